"""Best-first search of a neighbour graph over sparse rows."""

from typing import NamedTuple

import numpy as np

from numballe._neighbors.base import NeighborBuffers, insert_neighbor
from numballe._rows.sparse import (
    CANCELLATION_THRESHOLD,
    SparseRowArrays,
    SparseRows,
    compute_sparse_squared_distance,
)
from numballe._runtime.arrays import NO_ROW, Floats, Ints
from numballe._runtime.kernels import fastmath_subroutine, inlined_subroutine, serial_kernel
from numballe._runtime.parallel import parallel_kernel


class NormalizedRows(NamedTuple):
    """Sparse rows, and the values of their unit vectors, which float32 holds at any scale."""

    arrays: SparseRowArrays
    unit_values: Floats


def normalize_rows(rows: SparseRows) -> NormalizedRows:
    norms = np.sqrt(np.where(rows.squared_norms > 0, rows.squared_norms, np.inf))
    unit_values = rows.matrix.data / np.repeat(norms, np.diff(rows.matrix.indptr))
    return NormalizedRows(rows.arrays, unit_values.astype(np.float32))


@serial_kernel
def _fill_reverse_edges(neighbor_indices: Ints, counts: Ints, graph: Ints) -> None:
    for rank in range(neighbor_indices.shape[1]):
        for i in range(len(graph)):
            j = neighbor_indices[i, rank]
            is_listed = False
            for neighbor in neighbor_indices[j]:
                is_listed |= neighbor == i
            if counts[j] < graph.shape[1] and not is_listed:
                graph[j, counts[j]] = i
                counts[j] += 1


def add_reverse_edges(neighbor_indices: Ints) -> Ints:
    """Append to each list (n, k) at most k reverse neighbours, those of the lowest rank."""
    graph = np.hstack([neighbor_indices, np.full_like(neighbor_indices, NO_ROW)])
    _fill_reverse_edges(neighbor_indices, np.full(len(graph), neighbor_indices.shape[1]), graph)
    return graph


@fastmath_subroutine
def _compute_product(columns: Ints, values: Floats, dense_query: Floats) -> float:
    product = np.float32(0)
    for a in range(len(columns)):
        product += values[a] * dense_query[np.uint32(columns[a])]
    return float(product)


@inlined_subroutine
def _estimate_squared_distance(
    queries: SparseRowArrays, i: int, dense_query: Floats, normalized: NormalizedRows, j: int
) -> float:
    """Compute the distance from a float32 cosine, or exactly if that would cancel."""
    rows, unit_values = normalized
    entries = slice(rows.indptr[j], rows.indptr[j + 1])
    cosine = _compute_product(rows.indices[entries], unit_values[entries], dense_query)
    norm_sum = queries.squared_norms[i] + rows.squared_norms[j]
    product = cosine * np.sqrt(queries.squared_norms[i]) * np.sqrt(rows.squared_norms[j])
    constant_difference = queries.constant_components[i] - rows.constant_components[j]
    squared_distance = norm_sum - 2 * product - constant_difference**2
    if squared_distance >= CANCELLATION_THRESHOLD * norm_sum:
        return squared_distance
    return compute_sparse_squared_distance(queries, i, rows, j)


@parallel_kernel
def search_graph(
    worker: int,
    start: int,
    stop: int,
    query_order: Ints,
    queries: NormalizedRows,
    rows: NormalizedRows,
    entry_points: Ints,
    graph: Ints,
    buffers: NeighborBuffers,
    worker_queries: Floats,
    worker_marks: Ints,
) -> None:
    """Visit ``entry_points[i]``, then the edges of each row in the list, until all are expanded.

    For query ``i``, a row's mark is 2i + 1 once it is visited and 2i + 2 once it is expanded.
    """
    neighbor_indices, squared_distances, ids, excluded = buffers
    dense_query, marks = worker_queries[worker], worker_marks[worker]
    for i in query_order[start:stop]:
        entries = range(queries.arrays.indptr[i], queries.arrays.indptr[i + 1])
        for entry in entries:
            dense_query[queries.arrays.indices[entry]] = queries.unit_values[entry]
        neighbors, distances, candidates = (
            neighbor_indices[i],
            squared_distances[i],
            entry_points[i],
        )
        visited, expanded, rank = 2 * i + 1, 2 * i + 2, 0
        while rank < len(neighbors):
            for candidate in candidates:
                j = np.int64(candidate)
                if j != NO_ROW and j != excluded[i] and marks[j] not in (visited, expanded):
                    marks[j] = visited
                    distance = _estimate_squared_distance(queries.arrays, i, dense_query, rows, j)
                    insert_neighbor(neighbors, distances, ids, j, distance)
            rank = 0
            while rank < len(neighbors) and marks[neighbors[rank]] != visited:
                rank += 1
            if rank < len(neighbors):
                marks[neighbors[rank]], candidates = expanded, graph[neighbors[rank]]
        for entry in entries:
            dense_query[queries.arrays.indices[entry]] = 0
