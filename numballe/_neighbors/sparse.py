"""Exact search over sparse rows: one pass for each query."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from numballe._neighbors.base import (
    Index,
    KNeighborsResult,
    NeighborBuffers,
    insert_neighbor,
    split_query_batches,
)
from numballe._rows.sparse import (
    SparseRowArrays,
    SparseRows,
    compute_sparse_squared_distance,
    get_csr_arrays,
)
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.kernels import subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.progress import track_progress
from numballe._runtime.threads import allocate_per_worker

# Bounds the rounding error of a distance computed from norms, relative to those norms.
NORM_MARGIN = 1e-11


class InvertedIndex(NamedTuple):
    """The rows in CSC format: for each feature, the rows where it is nonzero and their values."""

    indptr: Ints
    row_indices: Ints
    values: Floats


@subroutine
def _compute_lower_bounds(
    queries: SparseRowArrays,
    i: int,
    rows: SparseRowArrays,
    inverted_index: InvertedIndex,
    bounds: Floats,
) -> None:
    """Set ``bounds[j]`` to |q|² + |x|² - 2 q·x for query ``i`` and row ``j``, less a margin.

    The inner products are accumulated from the inverted lists of the query's nonzero features.
    """
    indptr, row_indices, values = inverted_index
    squared_norms, constant_components = rows.squared_norms, rows.constant_components
    query_squared_norm, query_constant = queries.squared_norms[i], queries.constant_components[i]
    for j in range(len(squared_norms)):
        norm_sum = (squared_norms[j] + query_squared_norm) * (1 - NORM_MARGIN)
        bounds[j] = norm_sum - (query_constant - constant_components[j]) ** 2
    for entry in range(queries.indptr[i], queries.indptr[i + 1]):
        column, factor = queries.indices[entry], 2 * queries.data[entry]
        for slot in range(np.uint64(indptr[column]), np.uint64(indptr[column + 1])):
            bounds[np.uint32(row_indices[slot])] -= factor * values[slot]


@parallel_kernel
def _scan_sparse_rows(
    worker: int,
    start: int,
    stop: int,
    first_query: int,
    rows: SparseRowArrays,
    inverted_index: InvertedIndex,
    queries: SparseRowArrays,
    buffers: NeighborBuffers,
    worker_bounds: Floats,
) -> None:
    """Take a search radius from the k lowest bounds, then compute each exact distance within it."""
    bounds, squared_norms = worker_bounds[worker], rows.squared_norms
    neighbor_indices, squared_distances, ids, excluded = buffers
    for i in range(first_query + start, first_query + stop):
        _compute_lower_bounds(queries, i, rows, inverted_index, bounds)
        query_neighbors, query_distances = neighbor_indices[i], squared_distances[i]
        squared_radius = np.inf
        for j in range(len(squared_norms)):
            if bounds[j] < squared_radius and j != excluded[i]:
                margin = 2 * NORM_MARGIN * (squared_norms[j] + queries.squared_norms[i])
                upper_bound = bounds[j] + margin
                insert_neighbor(query_neighbors, query_distances, ids, j, upper_bound)
                squared_radius = query_distances[-1]
        for a in range(len(query_distances)):
            query_distances[a] = np.inf
        for j in range(len(squared_norms)):
            if bounds[j] <= squared_radius and j != excluded[i]:
                squared_distance = compute_sparse_squared_distance(queries, i, rows, j)
                insert_neighbor(query_neighbors, query_distances, ids, j, squared_distance)


def estimate_sparse_exact_cost(rows: SparseRows) -> float:
    """Estimate the nanoseconds for each row: its features' postings, and three passes over all."""
    list_lengths = np.bincount(rows.compacted.matrix.indices).astype(np.float64)
    return float(list_lengths @ list_lengths) / len(rows) + 2.5 * len(rows)


class SparseIndex(Index):
    name = "sparse"
    rows: SparseRows

    @cached_property
    def _inverted_index(self) -> InvertedIndex:
        return InvertedIndex(*get_csr_arrays(self.rows.compacted.matrix.tocsc()))

    def _search(self, queries: SparseRows, n_neighbors: int, excluded: Ints) -> KNeighborsResult:
        rows, queries = self.rows.compacted, self.rows.compact_queries(queries)
        knn = KNeighborsResult.from_shape(len(queries), n_neighbors)
        buffers = knn.get_buffers(rows.ids, excluded)
        arguments = rows.arrays, self._inverted_index, queries.arrays, buffers
        bounds, cost = allocate_per_worker(len(rows)), 5 * len(rows)
        for batch in track_progress(split_query_batches(len(queries), cost), "batch"):
            _scan_sparse_rows(batch.stop - batch.start, cost, batch.start, *arguments, bounds)
        return knn
