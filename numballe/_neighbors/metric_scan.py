"""Exact search under any metric: one pass over the rows for each query."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from numballe._neighbors.base import (
    Index,
    KNeighborsResult,
    NeighborBuffers,
    insert_neighbor,
    split_query_batches,
)
from numballe._rows.metric_rows import (
    DistanceCall,
    MetricRows,
    compute_metric_distance,
)
from numballe._rows.preprocessor import MAX_SCALED_VALUE
from numballe._rows.sparse import CsrArrays, get_csr_arrays
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.kernels import fastmath_subroutine, subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.progress import track_progress
from numballe._runtime.threads import allocate_per_worker

# This many queries share each load of a row from memory.
TILE_SIZE = 8
# Bounds the rounding error of a sum of absolute values, relative to that sum.
SUM_MARGIN = 1e-11


class OverlapIndex(NamedTuple):
    """The rows' magnitudes by feature, each row's sum of them, and an OverlapBound's terms."""

    columns: CsrArrays
    sums: Floats
    constant: float
    per_sum: float
    per_difference: float
    uses_support: bool


@parallel_kernel
def _scan_all_rows(
    worker: int,
    start: int,
    stop: int,
    first_query: int,
    call: DistanceCall,
    queries: CsrArrays,
    query_ids: Ints,
    rows: CsrArrays,
    buffers: NeighborBuffers,
    scratch: Floats,
) -> None:
    neighbor_indices, squared_distances, ids, excluded = buffers
    for tile in range(first_query + start, first_query + stop, TILE_SIZE):
        for j in range(len(ids)):
            for i in range(tile, min(tile + TILE_SIZE, first_query + stop)):
                if j != excluded[i]:
                    distance = compute_metric_distance(
                        call,
                        queries,
                        np.int64(query_ids[i]),
                        rows,
                        np.int64(ids[j]),
                        scratch[worker],
                    )
                    if distance <= squared_distances[i, -1]:
                        insert_neighbor(neighbor_indices[i], squared_distances[i], ids, j, distance)


@fastmath_subroutine
def _convert_overlaps(index: OverlapIndex, query_sum: float, scale: float, bounds: Floats) -> None:
    """Replace each overlap in ``bounds`` by a lower bound on the scaled squared distance."""
    for j in range(len(index.sums)):
        total = query_sum + index.sums[j]
        difference = max(total * (1 - SUM_MARGIN) - 2 * bounds[j], 0.0)
        denominator = index.constant + index.per_sum * total + index.per_difference * difference
        bounds[j] = min(scale * difference / max(denominator, 1e-300), MAX_SCALED_VALUE) ** 2


@subroutine
def _compute_lower_bounds(
    index: OverlapIndex, features: Ints, values: Floats, scale: float, bounds: Floats
) -> None:
    """Bound a query's distances from the inverted lists of its ``features``; -1 has no list."""
    indptr, row_indices, magnitudes = index.columns
    query_sum = 0.0
    for j in range(len(index.sums)):
        bounds[j] = 0.0
    for entry in range(len(features)):
        magnitude, feature = 1.0 if index.uses_support else abs(values[entry]), features[entry]
        query_sum += magnitude
        if feature >= 0:
            for slot in range(np.uint64(indptr[feature]), np.uint64(indptr[feature + 1])):
                bounds[np.uint32(row_indices[slot])] += min(magnitude, magnitudes[slot])
    _convert_overlaps(index, query_sum, scale, bounds)


@parallel_kernel
def _scan_bounded_rows(
    worker: int,
    start: int,
    stop: int,
    first_query: int,
    call: DistanceCall,
    queries: CsrArrays,
    query_ids: Ints,
    rows: CsrArrays,
    buffers: NeighborBuffers,
    scratch: Floats,
    index: OverlapIndex,
    renumbered: CsrArrays,
    worker_bounds: Floats,
) -> None:
    """Take a radius from the rows with the k lowest bounds, then compute each distance within it.

    Row ``i`` of ``renumbered`` is query ``i``, with the feature numbers of ``index``.
    """
    bounds, (neighbor_indices, squared_distances, ids, excluded) = worker_bounds[worker], buffers
    for i in range(first_query + start, first_query + stop):
        neighbors, distances, query = (
            neighbor_indices[i],
            squared_distances[i],
            np.int64(query_ids[i]),
        )
        entries = slice(renumbered.indptr[i], renumbered.indptr[i + 1])
        _compute_lower_bounds(
            index, renumbered.indices[entries], renumbered.data[entries], call.scale, bounds
        )
        radius = np.inf
        for j in range(len(ids)):
            if bounds[j] < radius and j != excluded[i]:
                insert_neighbor(neighbors, distances, ids, j, bounds[j])
                radius = distances[-1]
        for a in range(len(neighbors)):
            row = np.int64(ids[neighbors[a]])
            distance = compute_metric_distance(call, queries, query, rows, row, scratch[worker])
            radius, distances[a] = max(radius, distance), np.inf
        for j in range(len(ids)):
            if bounds[j] <= radius and j != excluded[i]:
                row = np.int64(ids[j])
                distance = compute_metric_distance(call, queries, query, rows, row, scratch[worker])
                insert_neighbor(neighbors, distances, ids, j, distance)
                radius = min(radius, distances[-1])


class MetricScanIndex(Index):
    """Sparse rows are screened by their overlap with the query, if the metric has such a bound."""

    rows: MetricRows

    def __init__(self, rows: MetricRows) -> None:
        self.rows = rows
        self._bound = rows.metric.definition.overlap_bound if rows.is_sparse else None
        self.name = "brute" if self._bound is None else "sparse"

    @cached_property
    def _used_features(self) -> tuple[Ints, Ints]:
        """The nonempty columns and their counts. Feature hashing leaves most columns empty."""
        return np.unique(self.rows.values.indices, return_counts=True)

    def _renumber_features(self, matrix: Any) -> CsrArrays:
        indptr, features, values = get_csr_arrays(matrix)
        used = np.append(self._used_features[0], -1)
        positions = np.searchsorted(used[:-1], features)
        positions[used[positions] != features] = -1
        return CsrArrays(indptr, positions.astype(np.int32), values)

    @cached_property
    def _overlap_index(self) -> OverlapIndex:
        bound = self._bound
        assert bound is not None
        indptr, features, values = self._renumber_features(self.rows.values)
        magnitudes = np.ones(len(values)) if bound.uses_support else np.abs(values)
        shape = len(self.rows), len(self._used_features[0])
        matrix = sp.csr_array((magnitudes, features, indptr), shape)
        return OverlapIndex(
            get_csr_arrays(matrix.tocsc()),
            matrix.sum(axis=1),
            bound.constant + bound.per_feature * self.rows.n_features,
            bound.per_sum,
            bound.per_difference,
            bound.uses_support,
        )

    def estimate_query_cost(self) -> float:
        """Estimate the nanoseconds for one query."""
        if self._bound is None:
            return len(self.rows) * self.rows.distance_cost
        counts = self._used_features[1].astype(np.float64)
        return 4 * len(self.rows) + float(counts @ counts) / len(self.rows)

    def _search(self, queries: MetricRows, n_neighbors: int, excluded: Ints) -> KNeighborsResult:
        rows, knn = self.rows, KNeighborsResult.from_shape(len(queries), n_neighbors)
        call, scratch = rows.prepare_call(queries, (rows.default_distance or 0.0) ** 2)
        buffers, kernel = knn.get_buffers(rows.ids, excluded), _scan_all_rows
        arguments: list[Any] = [queries.features.arrays, queries.ids, rows.features.arrays]
        arguments += buffers, scratch
        if self._bound is not None:
            kernel, renumbered = _scan_bounded_rows, self._renumber_features(queries.values)
            arguments += self._overlap_index, renumbered, allocate_per_worker(len(rows))
        cost = self.estimate_query_cost()
        for batch in track_progress(split_query_batches(len(queries), cost), "batch"):
            kernel(batch.stop - batch.start, cost, batch.start, call, *arguments)
            rows.check_distances(knn.squared_distances[batch])
        return knn
