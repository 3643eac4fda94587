"""Rows of features under any metric, whose distances are computed on demand."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from numballe._rows.base import Rows
from numballe._rows.dense import DenseRows
from numballe._rows.distance_rows import MAX_EXACT_ROWS, DistanceRows
from numballe._rows.metric import Metric
from numballe._rows.preprocessor import MAX_SCALED_VALUE
from numballe._rows.sparse import CsrArrays, SparseRows, get_csr_arrays
from numballe._runtime.arrays import Floats, Ints, sample_indices
from numballe._runtime.distance_functions import call_distance_function
from numballe._runtime.kernels import subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker

# What a kernel returns if the metric's value is negative, infinite or NaN. It sorts first.
INVALID_DISTANCE = -1.0
# A value down to this is a rounding error, as of 1 - cosine in float32.
MIN_VALID_DISTANCE = -1e-6
# The mean squared distance to this many samples stands for the distance to the centroid.
N_CENTROID_PIVOTS = 16


class DistanceCall(NamedTuple):
    """How a kernel turns two rows into their scaled squared distance."""

    address: int
    argument_address: int
    is_sparse: bool
    feature_weight: float  # 1 / n_features for a mean over the features, and otherwise 0
    power: int
    scale: float
    undefined: float  # the result if the function's value is negative, infinite or NaN


@subroutine
def compute_metric_distance(
    call: DistanceCall, left: CsrArrays, i: int, right: CsrArrays, j: int, scratch: Floats
) -> float:
    """Compute the scaled squared distance. Sparse rows are first aligned on their nonzeros."""
    a, a_stop, b, b_stop = left.indptr[i], left.indptr[i + 1], right.indptr[j], right.indptr[j + 1]
    x, y, length = left.data[a:a_stop], right.data[b:b_stop], a_stop - a
    if call.is_sparse:
        x, y, length = scratch[0], scratch[1], 0
        while a < a_stop and b < b_stop:
            in_left = left.indices[np.uint64(a)] <= right.indices[np.uint64(b)]
            in_right = right.indices[np.uint64(b)] <= left.indices[np.uint64(a)]
            x[np.uint64(length)] = left.data[np.uint64(a)] * in_left
            y[np.uint64(length)] = right.data[np.uint64(b)] * in_right
            a, b, length = a + in_left, b + in_right, length + 1
        for entry in range(a, a_stop):
            x[length], y[length], length = left.data[entry], 0.0, length + 1
        for entry in range(b, b_stop):
            x[length], y[length], length = 0.0, right.data[entry], length + 1
        if length == 0:
            return 0.0
    distance = call_distance_function(call.address, x, y, length, call.argument_address)
    if not MIN_VALID_DISTANCE <= distance < np.inf:
        return call.undefined
    if call.feature_weight:  # Rounding recovers the count, so that equal counts tie exactly.
        distance = np.rint(distance * length) * call.feature_weight
    if call.power == 2:
        distance *= distance
    return min(max(distance, 0.0) * call.scale, MAX_SCALED_VALUE) ** 2


@parallel_kernel
def _fill_pair_distances(
    worker: int,
    start: int,
    stop: int,
    call: DistanceCall,
    queries: CsrArrays,
    query_ids: Ints,
    rows: CsrArrays,
    ids: Ints,
    out: Floats,
    scratch: Floats,
) -> None:
    for pair in range(start, stop):
        i, j = np.int64(query_ids[pair]), np.int64(ids[pair])
        out[pair] = compute_metric_distance(call, queries, i, rows, j, scratch[worker])


@dataclass(frozen=True, eq=False)
class Features:
    """A C-contiguous float64 array, or a CSR matrix with sorted indices and no stored zeros."""

    matrix: Any

    @cached_property
    def arrays(self) -> CsrArrays:
        """The rows as a kernel argument. Dense rows have no ``indices``."""
        if sp.issparse(self.matrix):
            return get_csr_arrays(self.matrix)
        indptr = np.arange(len(self.matrix) + 1) * self.matrix.shape[1]
        return CsrArrays(indptr, np.empty(0, np.int32), self.matrix.ravel())

    @cached_property
    def max_nonzeros(self) -> int:
        """The most stored values in a sparse row; zero for dense rows, which need no scratch."""
        return int(np.diff(self.matrix.indptr).max()) if sp.issparse(self.matrix) else 0


def convert_to_euclidean_rows(values: Any) -> DenseRows | SparseRows:
    if not sp.issparse(values):
        return DenseRows.from_points(values)
    n_rows = values.shape[0]
    return SparseRows(values, np.zeros(n_rows), np.arange(n_rows, dtype=np.int32))


@dataclass(frozen=True, eq=False)
class MetricRows(DistanceRows):
    """The rows ``ids`` of ``features``. Their distances are multiplied by ``2**exponent``.

    ``default_distance``, which is scaled too, replaces an undefined one. If it is None, an
    undefined distance is an error.
    """

    features: Features
    ids: Ints
    metric: Metric
    exponent: int
    default_distance: float | None

    @property
    def n_features(self) -> int:
        return self.features.matrix.shape[1]

    @cached_property
    def values(self) -> Any:
        return self.features.matrix[self.ids]

    @property
    def is_sparse(self) -> bool:
        return sp.issparse(self.features.matrix)

    @property
    def distance_cost(self) -> float:
        """The estimated nanoseconds for one distance."""
        mean_length = len(self.features.arrays.data) / self.features.matrix.shape[0]
        cost_per_value = (7 if self.is_sparse else 0.4) + 15 * ("p" in self.metric.params)
        return 20 + mean_length * (cost_per_value + self.n_features * ("VI" in self.metric.params))

    def take(self, indices: Ints) -> Self:
        return replace(self, ids=self.ids[indices])

    def prepare_call(self, queries: Self, undefined: float) -> tuple[DistanceCall, Floats]:
        """Return the arguments and the per-worker scratch of ``compute_metric_distance``."""
        function, definition = self.metric.bound_function, self.metric.definition
        call = DistanceCall(
            function.address,
            function.argument_address,
            self.is_sparse,
            definition.is_feature_mean / self.n_features,
            definition.power,
            2.0**self.exponent,
            INVALID_DISTANCE if self.default_distance is None else undefined,
        )
        max_length = self.features.max_nonzeros + queries.features.max_nonzeros
        return call, allocate_per_worker(2, max_length + 1)

    def check_distances(self, squared_distances: Floats) -> None:
        if squared_distances.min(initial=0.0) < 0:
            cause = "raised an error, or " if callable(self.metric.name) else ""
            raise ValueError(
                f"{self.metric} {cause}gave a negative, infinite or NaN distance between two "
                "samples. Distances must be finite and nonnegative."
            )

    def compute_known_distances(self, queries: Self, query_ids: Ints, ids: Ints) -> Floats:
        (call, scratch), out = self.prepare_call(queries, np.inf), np.empty(len(ids))
        pairs = queries.features.arrays, query_ids, self.features.arrays, ids
        _fill_pair_distances(len(ids), self.distance_cost, call, *pairs, out, scratch)
        self.check_distances(out)
        return out

    def estimate_unknown_distances(self, queries: Self, query_ids: Ints, ids: Ints) -> Floats:
        assert self.default_distance is not None
        return np.full(len(ids), self.default_distance**2)

    def find_duplicate_indices(self) -> Ints:
        return convert_to_euclidean_rows(self.features.matrix[self.ids]).find_duplicate_indices()

    def compute_squared_distance_to_centroid(self) -> Floats:
        pivots = self
        if len(self) > MAX_EXACT_ROWS:
            # Ranking the rows by a random projection makes the pivots independent of their order.
            matrix, rng = self.features.matrix, np.random.default_rng(0)
            if self.is_sparse:
                weights = rng.random(2**16)[matrix.indices % 2**16]
                arrays = matrix.data * weights, matrix.indices, matrix.indptr
                keys = sp.csr_array(arrays, matrix.shape).sum(axis=1)
            else:
                keys = np.einsum("ij,j->i", np.nan_to_num(matrix), rng.random(self.n_features))
            ranking = np.argsort(keys[self.ids])
            pivots = self.take(ranking[sample_indices(len(self), N_CENTROID_PIVOTS)])
        return pivots.compute_pairwise_squared_distances(self).mean(axis=1)


def is_locally_euclidean(rows: Rows) -> bool:
    if not isinstance(rows, MetricRows):
        return True
    definition, params = rows.metric.definition, rows.metric.params
    is_two_norm = "p" in definition.parameters and params.get("p", 2) == 2
    return definition.is_locally_euclidean or is_two_norm
