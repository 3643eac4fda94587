"""Conversion between validated input and rows under a named or callable metric."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from numballe._rows.base import Rows
from numballe._rows.distance_validation import ROUNDING_TOLERANCE
from numballe._rows.metric import Metric, get_metric_definition
from numballe._rows.metric_rows import Features, MetricRows
from numballe._rows.preprocessor import Preprocessor, compute_scale_exponent, convert_to_dense
from numballe._runtime.arrays import Floats, sample_indices

# Aligning two sparse rows is faster than reading two dense ones up to this density.
MAX_SPARSE_DENSITY = 1 / 8
# The distances among this many samples set the scale, and validate a callable.
N_PROBES = 64
# Latitudes and longitudes that were converted in float32 may exceed their range by this factor.
ANGLE_TOLERANCE = 1 + 1e-6


def _check_coordinates(X: Floats) -> None:
    if X.shape[1] != 2:
        raise ValueError(
            "metric='haversine' needs 2 features, latitude and longitude in radians, but "
            f"n_features={X.shape[1]}."
        )
    latitude, longitude = np.abs(X).max(axis=0, initial=0.0)
    if latitude > ANGLE_TOLERANCE * np.pi / 2 or longitude > ANGLE_TOLERANCE * 2 * np.pi:
        raise ValueError(
            "metric='haversine' needs latitude (up to π/2) and then longitude (up to 2π) in "
            f"radians, but the columns of X reach {latitude:.3g} and {longitude:.3g}. Apply "
            "np.radians, and check the order of the columns."
        )


def _check_observed(X: Floats) -> None:
    if n_empty := np.count_nonzero(np.isnan(X).all(axis=1)):
        raise ValueError(
            f"metric='nan_euclidean' needs a value in each sample, but {n_empty} of the samples "
            "are NaN in every feature. Drop them."
        )


def _convert_features(X: Any, name: Any, stores_sparse: bool) -> Any:
    """Return a validated float64 copy of X, in which equal rows are bitwise equal."""
    if sp.issparse(X):
        X = sp.csr_array(X, dtype=np.float64, copy=True)
        X.sum_duplicates()
    if get_metric_definition(name).is_boolean:
        X = X.astype(bool, copy=False)
    if stores_sparse:
        X = sp.csr_array(X if sp.issparse(X) else _compress_rows(X), dtype=np.float64)
        X.eliminate_zeros()
        return X
    X = np.add(convert_to_dense(X), 0.0, dtype=np.float64, order="C")  # converts -0.0 to 0.0
    if name == "haversine":
        _check_coordinates(X)
    if name == "nan_euclidean":
        _check_observed(X)
        X[np.isnan(X)] = np.nan
    return X


def _compress_rows(X: Any) -> Any:
    """Convert to CSR without a dense float64 copy. SciPy rejects float16 and swapped bytes."""
    coordinates = np.divmod(np.flatnonzero(X), X.shape[1])
    return sp.csr_array((X[coordinates].astype(np.float64), coordinates), X.shape)


def _check_callable(metric: Metric, distances: Floats) -> None:
    tolerance = ROUNDING_TOLERANCE * distances.max()
    if (max_diagonal := distances.diagonal().max()) > tolerance:
        raise ValueError(
            f"{metric} must be a distance, but gives {max_diagonal:.3g} between a sample and "
            "itself. Convert a similarity to a distance."
        )
    if (asymmetry := np.abs(distances - distances.T).max()) > tolerance:
        raise ValueError(
            f"{metric} must be symmetric, but d(x, y) - d(y, x) reaches {asymmetry:.3g}."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class MetricPreprocessor(Preprocessor):
    """Keeps the features in their units, and scales their distances by ``2**exponent``.

    ``is_sparse`` is the format of the training input, and ``stores_sparse`` that of the rows.
    """

    bound_metric: Metric
    stores_sparse: bool
    default_distance: float | None

    @classmethod
    def from_metric(cls, X: Any, name: Any, params: dict[str, Any] | None) -> Self:
        n_nonzeros = X.nnz if sp.issparse(X) else np.count_nonzero(X)
        is_mostly_zero = n_nonzeros <= MAX_SPARSE_DENSITY * X.shape[0] * X.shape[1]
        definition = get_metric_definition(name)
        stores_sparse = bool(definition.skips_zeros and is_mostly_zero)
        # Only V and VI are estimated from the values of all samples.
        needs_values = bool({"V", "VI"} & {*definition.parameters})
        values = _convert_features(X, name, stores_sparse) if needs_values else X
        metric = Metric.from_data(values, name, params)
        default_distance = 0.0 if name == "nan_euclidean" else None
        unscaled = cls(
            name,
            sp.issparse(X),
            np.zeros(1),
            0,
            bound_metric=metric,
            stores_sparse=stores_sparse,
            default_distance=default_distance,
        )
        return unscaled._fit_scale(X[sample_indices(X.shape[0], N_PROBES)])

    def _fit_scale(self, sample: Any) -> Self:
        rows = self.transform(sample)
        # Features of extreme magnitude would overflow or underflow the squares at exponent zero.
        magnitude = np.nanmax(np.abs(rows.features.arrays.data), initial=0.0)
        for exponent in (0, int(compute_scale_exponent(magnitude))):
            distances = replace(rows, exponent=exponent).compute_pairwise_squared_distances(rows)
            distances = np.ldexp(np.sqrt(distances), -exponent)
            if 2.0**-50 < distances.max() < 2.0**50:
                break
        if callable(self.metric):
            _check_callable(self.bound_metric, distances)
        exponent = int(compute_scale_exponent(distances.max()))
        if self.default_distance is None:
            return replace(self, exponent=exponent)
        # Two samples with no feature in common are taken to be as far apart as two random samples.
        defined = np.ldexp(distances[distances > 0], exponent)
        typical_distance = float(np.sqrt(np.mean(defined**2))) if len(defined) else 1.0
        return replace(self, exponent=exponent, default_distance=typical_distance)

    @property
    def metric_params(self) -> dict[str, Any]:
        return self.bound_metric.params

    def build_rows(self, matrix: Any, ids: Any) -> MetricRows:
        return MetricRows(
            Features(matrix), ids, self.bound_metric, self.exponent, self.default_distance
        )

    def transform(self, X: Any, training: bool = False) -> MetricRows:
        matrix = _convert_features(X, self.metric, self.stores_sparse)
        return self.build_rows(matrix, np.arange(X.shape[0], dtype=np.int32))

    def inverse_transform(self, points: Floats) -> Floats:
        return points.copy()

    def restore_input(self, rows: Rows) -> Any:
        return sp.csr_array(rows.values) if self.is_sparse else convert_to_dense(rows.values)
