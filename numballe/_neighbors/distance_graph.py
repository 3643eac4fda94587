"""Search among the known distances of a graph, and beyond them along its paths."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from numballe._neighbors.base import Index, KNeighborsResult
from numballe._rows.dense import DenseRows
from numballe._rows.distance_graph import select_smallest_entries
from numballe._rows.graph_rows import GraphRows
from numballe._runtime.arrays import NO_ROW, Ints, invert_indices
from numballe._runtime.memory import compute_batch_size, split_into_batches


class GraphIndex(Index):
    """A query with too few known neighbours also gets the nearest by estimated distance."""

    name = "graph"
    recall = np.nan  # The true neighbours are unknown.
    rows: GraphRows

    def __init__(self, rows: GraphRows, build_dense_index: Callable[[DenseRows], Index]) -> None:
        self.rows, self._build_dense_index = rows, build_dense_index
        self._row_indices = invert_indices(rows.ids, rows.n_features)

    @cached_property
    def _path_index(self) -> Index:
        return self._build_dense_index(self.rows.path_rows)

    def _search(self, queries: GraphRows, n_neighbors: int, excluded: Ints) -> KNeighborsResult:
        known = queries.graph.matrix[queries.ids]
        row_indices = self._row_indices[known.indices]
        is_excluded = row_indices == np.repeat(excluded, np.diff(known.indptr))
        known.data[is_excluded | (row_indices == NO_ROW)] = np.inf
        ids, distances = select_smallest_entries(known, n_neighbors)
        knn = KNeighborsResult(self._row_indices[ids], distances**2)
        knn.indices[np.isinf(distances)] = NO_ROW
        for propose in (self._propose_by_two_edges, self._propose_by_long_paths):
            incomplete = np.flatnonzero(knn.indices[:, -1] == NO_ROW)
            batch_size = compute_batch_size(32 * (n_neighbors + 256))
            for batch in split_into_batches(len(incomplete), batch_size):
                indices = incomplete[batch]
                subset = queries.take(indices)
                candidates = np.c_[knn.indices[indices], propose(subset, n_neighbors)]
                candidates[candidates == excluded[indices, None]] = NO_ROW
                nearest = self._rank_candidates(subset, candidates, n_neighbors)
                knn.indices[indices] = nearest.indices
                knn.squared_distances[indices] = nearest.squared_distances
        return knn

    def _propose_by_two_edges(self, queries: GraphRows, n_neighbors: int) -> Ints:
        ids = self.rows.graph.nearest_ids[queries.graph.nearest_ids[queries.ids]]
        return self._row_indices[ids.reshape(len(queries), -1)]

    def _propose_by_long_paths(self, queries: GraphRows, n_neighbors: int) -> Ints:
        index = self._path_index
        indices = index.query(queries.path_rows, min(n_neighbors + 1, len(self.rows))).indices
        return indices if index.order is None else index.order[indices]

    def _rank_candidates(
        self, queries: GraphRows, candidates: Ints, n_neighbors: int
    ) -> KNeighborsResult:
        """Select the nearest distinct candidates, padded with NO_ROW."""
        candidates.sort(axis=1)
        candidates[:, 1:][candidates[:, 1:] == candidates[:, :-1]] = NO_ROW
        is_valid, squared_distances = candidates != NO_ROW, np.full(candidates.shape, np.inf)
        squared_distances[is_valid] = self.rows.compute_pair_distances(
            queries, queries.ids[np.nonzero(is_valid)[0]], self.rows.ids[candidates[is_valid]]
        )
        return KNeighborsResult.from_candidates(
            candidates, squared_distances, self.rows.ids, n_neighbors
        )
