"""Conversion between validated input and scaled rows in Euclidean space."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from numballe._rows.base import Rows
from numballe._rows.dense import DenseRows
from numballe._rows.distance_validation import ROUNDING_TOLERANCE, clean_training_distances
from numballe._rows.precision import convert_in_batches, round_float32_rows
from numballe._rows.precomputed import PrecomputedRows
from numballe._rows.sparse import SparseRows
from numballe._runtime.arrays import Bools, Floats
from numballe._runtime.memory import compute_batch_size, require_memory, split_into_batches

METRICS = ("euclidean", "cosine", "correlation", "precomputed")
ANGULAR_METRICS = ("cosine", "correlation")
# Queries are clipped to this multiple of the training range, so that their squares stay finite.
MAX_SCALED_VALUE = 2.0**60
# A negative distance counts as rounding error up to this fraction of the largest distance, or of 1,
# because the error of 1 - cosine is relative to 1.
NEGATIVE_TOLERANCE = 1e-5


def compute_scale_exponent(magnitude: Any) -> Any:
    """Return e such that ``magnitude * 2**e`` is near 1. Scaling by a power of two is exact."""
    return -np.frexp(magnitude)[1].clip(-1000, 1000)


def _normalize_dense_rows(X: Floats, subtract_mean: bool) -> Floats:
    X = np.array(X, np.float64, order="C")
    exponents = compute_scale_exponent(np.maximum(X.max(axis=1), -X.min(axis=1)))
    np.ldexp(X, exponents[:, None], out=X)
    if subtract_mean:
        X -= X[:, :1].copy()  # zeroes a constant row exactly, unlike subtracting its mean
        X -= X.mean(axis=1, keepdims=True)
    norms = np.sqrt(np.einsum("ij,ij->i", X, X))
    X /= np.where(norms > 0, norms, 1.0)[:, None]
    return X


def _normalize_sparse_rows(X: Any, subtract_mean: bool) -> tuple[Any, Floats]:
    """Normalise the rows of ``X`` in place, and return it with their constant components."""
    row_lengths = np.diff(X.indptr)
    exponents = compute_scale_exponent(abs(X).max(axis=1).toarray().ravel())
    X.data = np.ldexp(X.data, np.repeat(exponents, row_lengths))
    if subtract_mean:
        # Shift each fully stored row, because a large offset would cause cancellation below.
        shifts = np.zeros(len(row_lengths))
        is_full = row_lengths == X.shape[1]
        shifts[is_full] = X.data[X.indptr[:-1][is_full]]
        X.data -= np.repeat(shifts, row_lengths)
    constant_components = X.sum(axis=1) / np.sqrt(X.shape[1]) * subtract_mean
    squared_norms = X.power(2).sum(axis=1)
    is_nonzero = squared_norms - constant_components**2 > 1e-14 * squared_norms
    norms = np.sqrt(np.where(is_nonzero, squared_norms - constant_components**2, np.inf))
    X.data /= np.repeat(norms, row_lengths)
    return X, constant_components / norms


def convert_to_dense(X: Any) -> Floats:
    """Densify sparse ``X``, if memory allows for up to two further copies in a dense model."""
    if not sp.issparse(X):
        return X
    require_memory(
        24 * X.shape[0] * X.shape[1],
        f"a dense copy of {X.shape[0]:,} sparse rows with n_features={X.shape[1]:,}",
        "Use n_landmarks=None and a metric that keeps X sparse, or reduce X with TruncatedSVD.",
    )
    return X.toarray()


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Maps Euclidean input to ``(X - offset) * 2**exponent``, which is exact for training data.

    ``rounds_unit_vectors`` says that float32 samples are rounded to float32 again once normalised.
    """

    metric: Any
    is_sparse: bool
    offset: Floats
    exponent: int
    rounds_unit_vectors: bool = False

    @classmethod
    def from_data(cls, X: Any, metric: str) -> Self:
        is_sparse = sp.issparse(X)
        offset = np.zeros(1)
        if metric in ANGULAR_METRICS:
            max_magnitude = 0.5
        elif is_sparse:
            max_magnitude = np.abs(X.data, dtype=np.float64).max(initial=0.0)
        elif metric == "precomputed":
            max_magnitude = float(X.max()) or -float(X.min())
        else:
            minima = X.min(axis=0).astype(np.float64)
            maxima = X.max(axis=0).astype(np.float64)
            # Values within a factor of two of each other subtract exactly (Sterbenz's lemma).
            offset = np.where((maxima / 2 <= minima) | (minima / 2 >= maxima), minima, 0.0)
            max_magnitude = np.maximum(maxima - offset, offset - minima).max()
        # Centring adds a sample's largest feature to all others, and rounding would erase those.
        rounds_unit_vectors = metric == "cosine" and not is_sparse and X.dtype.type is np.float32
        exponent = int(compute_scale_exponent(max_magnitude))
        return cls(metric, is_sparse, offset, exponent, rounds_unit_vectors)

    @property
    def metric_params(self) -> dict[str, Any]:
        return {}

    def transform(self, X: Any, training: bool = False) -> Rows:
        """Return a preprocessed copy of ``X``, in the representation of the training rows."""
        ids = np.arange(X.shape[0], dtype=np.int32)
        if self.metric == "precomputed":
            return PrecomputedRows(self._square_distances(X, training), ids)
        if self.is_sparse:
            X = sp.csr_array(X, dtype=np.float64, copy=True)
            constant_components = np.zeros(X.shape[0])
            X.sum_duplicates()
            if self.metric in ANGULAR_METRICS:
                X, constant_components = _normalize_sparse_rows(X, self.metric == "correlation")
            X.data = self._scale_values(X.data, training)
            X.eliminate_zeros()
            return SparseRows(X, constant_components, ids)
        X, is_angular = convert_to_dense(X), self.metric in ANGULAR_METRICS
        is_single = self.rounds_unit_vectors if is_angular else np.can_cast(X.dtype, np.float32)
        convert = partial(self._transform_dense_batch, training=training)
        return DenseRows(convert_in_batches(X, convert, training and is_single), ids)

    def _transform_dense_batch(self, X: Floats, training: bool) -> Floats:
        if self.metric in ANGULAR_METRICS:
            unit_vectors = _normalize_dense_rows(X, self.metric == "correlation")
            X = round_float32_rows(unit_vectors, X) if self.rounds_unit_vectors else unit_vectors
        return self._scale_values(X, training)

    @np.errstate(over="ignore")
    def _scale_values(self, X: Floats, training: bool) -> Floats:
        out = np.empty(X.shape)
        has_offset = self.offset.any()
        for batch in split_into_batches(len(X), compute_batch_size(256 * X[:1].size + 1)):
            out_batch = out[batch]
            values = X[batch] - self.offset if has_offset else X[batch]
            np.multiply(values, 2.0**self.exponent, out=out_batch, dtype=np.float64)
            out_batch += 0.0  # converts -0.0 to 0.0, so that equal rows are bitwise equal
            if not training:
                out_batch.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE, out=out_batch)
        return out

    def scale_distances(self, X: Floats, training: bool) -> Floats:
        """Validate and scale precomputed distances."""
        scale = 2.0**-self.exponent
        min_entry = float(X.min())
        epsilon = float(np.finfo(X.dtype).eps) if X.dtype.kind == "f" else 0.0
        tolerance = max(NEGATIVE_TOLERANCE, 4 * epsilon)
        lower_bound = -min(tolerance * max(scale, 1.0), ROUNDING_TOLERANCE * scale)
        if min_entry < lower_bound:
            raise ValueError(
                "Negative values in data: metric='precomputed' needs distances, but the minimum "
                f"of X is {min_entry:.3g}. Rounding error is tolerated down to {lower_bound:.3g}."
            )
        distances = self._scale_values(X, training)
        if min_entry < 0:
            distances.clip(min=0.0, out=distances)
        return distances

    def _square_distances(self, X: Floats, training: bool) -> Floats:
        distances = self.scale_distances(X, training)
        if training:
            clean_training_distances(distances)
        return np.square(distances, out=distances)

    def find_zero_norm_rows(self, rows: Rows) -> Bools:
        """Mark the rows with no defined angle: zero rows or, for correlation, constant rows."""
        if self.metric not in ANGULAR_METRICS:
            return np.zeros(len(rows), bool)
        return np.diff(rows.values.indptr) == 0 if self.is_sparse else ~rows.values.any(axis=1)

    def inverse_transform(self, points: Floats) -> Floats:
        """Convert dense preprocessed points to the units of the input."""
        return np.multiply(points, 2.0**-self.exponent, dtype=np.float64) + self.offset

    def restore_input(self, rows: Rows) -> Any:
        """Convert preprocessed rows to the input format. Angular metrics do not restore norms."""
        if isinstance(rows, PrecomputedRows):
            return self.restore_distances(rows.compute_pairwise_squared_distances(rows))
        if self.is_sparse:
            return rows.values * 2.0**-self.exponent
        return self.inverse_transform(rows.values)

    def restore_distances(self, squared_distances: Floats) -> Floats:
        """Convert squared distances between preprocessed rows to distances under ``metric``."""
        if self.metric in ANGULAR_METRICS:
            return squared_distances / 2
        return np.ldexp(np.sqrt(squared_distances), -self.exponent)
