"""Padding of incomplete neighbour lists by traversal of a precomputed graph.

A precomputed graph may separate rows that are near in X, such as the two sides of a cut in a mesh.
So a list is padded only with rows that are reachable along edges, in either direction.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from numballe._neighbors.base import KNeighborsResult
from numballe._rows.base import Rows
from numballe._runtime.arrays import NO_ROW, Floats, Ints, compute_offsets
from numballe._runtime.memory import compute_batch_size, split_into_batches

# The traversal follows only a row's shortest edges, this many times n_neighbors. Otherwise a hub
# would make all of X a candidate for every adjacent row.
MAX_EDGES_PER_NEIGHBOR = 3
# The source rows of edges are copied this many at a time.
EDGE_BATCH_ROWS = 4096


def compute_squared_edge_lengths(sources: Ints, targets: Ints, rows: Rows) -> Floats:
    """Compute each edge's squared length, batched by out-degree. ``sources`` must be sorted."""
    degrees, squared_distances = np.bincount(sources), np.empty(len(targets))
    indptr = compute_offsets(degrees)
    for degree in np.unique(degrees[degrees > 0]):
        row_indices = np.flatnonzero(degrees == degree)
        for batch in split_into_batches(len(row_indices), EDGE_BATCH_ROWS):
            entries = indptr[row_indices[batch], None] + np.arange(degree)
            squared_distances[entries] = rows.compute_squared_distances(
                rows.take(row_indices[batch]), targets[entries]
            )
    return squared_distances


def extract_edges(neighbor_indices: Ints) -> tuple[Ints, Ints]:
    """Return the sources and targets of neighbour lists, skipping NO_ROW."""
    return np.nonzero(neighbor_indices != NO_ROW)[0], neighbor_indices[neighbor_indices != NO_ROW]


def _build_pattern(sources: Ints, targets: Ints, shape: tuple[int, int]) -> Any:
    return sp.csr_array((np.ones(len(sources), bool), (sources, targets)), shape=shape)


def _build_adjacency(sources: Ints, targets: Ints, rows: Rows, max_degree: int) -> Any:
    """Symmetrise the edges, and keep each row's ``max_degree`` shortest."""
    adjacency = _build_pattern(sources, targets, (len(rows), len(rows)))
    adjacency = adjacency + adjacency.T
    for hub in np.flatnonzero(np.diff(adjacency.indptr) > max_degree):
        entries = slice(*adjacency.indptr[hub : hub + 2])
        adjacent = adjacency.indices[entries].astype(np.int32)
        hub_row = rows.take(np.array([hub]))
        squared_distances = rows.compute_squared_distances(hub_row, adjacent[None])[0]
        order = np.lexsort((rows.ids[adjacent], squared_distances))
        adjacency.data[entries][order[max_degree:]] = False
    adjacency.eliminate_zeros()
    return adjacency


def _select_nearest(candidates: Any, query_indices: Ints, rows: Rows, n_neighbors: int) -> Ints:
    """Select each query's nearest rows in the sparse ``candidates``, padded with NO_ROW."""
    candidate_counts = np.diff(candidates.indptr)
    is_candidate = np.arange(max(candidate_counts.max(), n_neighbors)) < candidate_counts[:, None]
    candidate_indices = np.repeat(
        query_indices[:, None].astype(np.int32), is_candidate.shape[1], axis=1
    )
    candidate_indices[is_candidate] = candidates.indices
    squared_distances = rows.compute_squared_distances(rows.take(query_indices), candidate_indices)
    squared_distances = np.where(is_candidate, squared_distances, np.inf)
    knn = KNeighborsResult.from_candidates(
        candidate_indices, squared_distances, rows.ids, n_neighbors
    )
    return np.where(knn.squared_distances < np.inf, knn.indices, NO_ROW)


def _find_additional_neighbors(
    query_indices: Ints, neighbor_lists: Ints, adjacency: Any, rows: Rows
) -> Ints:
    """Find a reachable row for each missing entry of each list. The other entries are NO_ROW.

    Each iteration expands the most recently selected rows by one edge, and keeps the nearest.
    """
    shape, n_neighbors = (len(query_indices), len(rows)), neighbor_lists.shape[1]
    is_needed = np.arange(n_neighbors) < (neighbor_lists == NO_ROW).sum(axis=1, keepdims=True)
    listed = frontier = _build_pattern(*extract_edges(np.c_[query_indices, neighbor_lists]), shape)
    added, selected = np.full_like(neighbor_lists, NO_ROW), sp.csr_array(shape, dtype=bool)
    while len(active := np.flatnonzero(np.diff(frontier.indptr))):
        candidates = (frontier @ adjacency + selected) > listed
        nearest = _select_nearest(candidates[active], query_indices[active], rows, n_neighbors)
        added[active] = np.where(is_needed[active], nearest, NO_ROW)
        previous, selected = selected, _build_pattern(*extract_edges(added), shape)
        frontier = selected > previous
    return added


def pad_by_graph_traversal(
    neighbor_indices: Ints, sources: Ints, targets: Ints, rows: Rows
) -> None:
    """Replace each NO_ROW in ``neighbor_indices`` (n, k) by a near row reachable along the edges.

    Entries remain missing only in a connected component of at most k rows.
    """
    n_neighbors = neighbor_indices.shape[1]
    incomplete = np.flatnonzero((neighbor_indices == NO_ROW).any(axis=1))
    adjacency = _build_adjacency(sources, targets, rows, MAX_EDGES_PER_NEIGHBOR * n_neighbors)
    batch_size = compute_batch_size(8 * n_neighbors * n_neighbors)
    for batch in split_into_batches(len(incomplete), batch_size):
        query_indices = incomplete[batch]
        neighbor_lists = neighbor_indices[query_indices]
        added = _find_additional_neighbors(query_indices, neighbor_lists, adjacency, rows)
        is_missing = neighbor_lists == NO_ROW
        n_missing = is_missing.sum(axis=1, keepdims=True)
        neighbor_lists[is_missing] = added[np.arange(n_neighbors) < n_missing]
        neighbor_indices[query_indices] = neighbor_lists


def extend_neighbor_lists(
    neighbor_indices: Ints, indices: Ints, n_neighbors: int, rows: Rows
) -> Ints:
    """Return ``neighbor_indices[indices]``, extended to ``n_neighbors`` by graph traversal.

    A list that exhausts its connected component is padded with its own sample.
    """
    adjacency = _build_adjacency(
        *extract_edges(neighbor_indices), rows, MAX_EDGES_PER_NEIGHBOR * n_neighbors
    )
    n_added = n_neighbors - neighbor_indices.shape[1]
    neighbor_lists = np.pad(
        neighbor_indices[indices], [(0, 0), (0, n_added)], constant_values=NO_ROW
    )
    added = _find_additional_neighbors(indices, neighbor_lists, adjacency, rows)[:, :n_added]
    neighbor_lists[:, -n_added:] = np.where(added == NO_ROW, indices[:, None], added)
    return neighbor_lists
