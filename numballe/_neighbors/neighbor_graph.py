"""A search index over distinct rows, and their k-nearest-neighbour graph."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from numballe._neighbors.base import Index, KNeighborsResult
from numballe._neighbors.padding import extract_edges, pad_by_graph_traversal
from numballe._neighbors.selection import build_index, compute_training_knn
from numballe._rows.base import Rows
from numballe._rows.subset import DenseSubset, select_subset
from numballe._runtime.arrays import NO_ROW, Ints, invert_indices
from numballe._runtime.progress import time_stage

APPROXIMATE, PRECOMPUTED_NEIGHBORS = "nndescent", "supplied"
# A subset's search first asks its parent for this many extra neighbours. It multiplies the count
# for queries that lack some, up to MAX_PARENT_NEIGHBORS.
N_EXTRA_PARENT_NEIGHBORS, PARENT_NEIGHBOR_GROWTH, MAX_PARENT_NEIGHBORS = 2, 4, 1024


@dataclass(frozen=True, eq=False)
class NeighborIndex:
    """A search whose results index ``rows``, however its backend permutes them.

    It is exact unless ``algorithm`` is "nndescent".
    """

    rows: Rows
    expected_n_neighbors: int
    algorithm: str = "auto"

    @classmethod
    def from_reorderable_rows(cls, rows: Rows, n_neighbors: int, algorithm: str) -> Self:
        """Build an index that adopts its backend's row order. ``rows`` may be overwritten.

        Here "auto" may select the approximate search, which the index then records.
        """
        with time_stage("neighbors"):
            index = build_index(rows, n_neighbors, algorithm, True, may_approximate=True)
        algorithm = APPROXIMATE if index.name == APPROXIMATE else algorithm
        search_index = cls(index.rows, n_neighbors, algorithm)
        index.order = None
        vars(search_index)["backend"] = index
        return search_index

    @cached_property
    def backend(self) -> Index:
        is_subset = isinstance(self.rows, DenseSubset)
        rows = self.rows.take(np.arange(len(self.rows))) if is_subset else self.rows
        return build_index(rows, self.expected_n_neighbors, self.algorithm, is_subset)

    def select_rows(self, row_indices: Ints, n_neighbors: int) -> NeighborIndex:
        """Return the index of a subset. A large one shares this index's points and backend."""
        rows = select_subset(self.rows, row_indices)
        root = self.parent if isinstance(self, SubsetIndex) else self
        if isinstance(rows, DenseSubset) and rows.parent is root.rows:
            return SubsetIndex(rows, n_neighbors, self.algorithm, parent=root)
        return NeighborIndex(rows, n_neighbors, self.algorithm)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the backend, whose memory layout is specific to this processor."""
        return {name: value for name, value in vars(self).items() if name != "backend"}

    def _renumber_neighbors(self, knn: KNeighborsResult) -> KNeighborsResult:
        order = self.backend.order
        return knn if order is None else KNeighborsResult(order[knn.indices], knn.squared_distances)

    def _map_to_backend_indices(self, row_indices: Ints) -> Ints:
        order = self.backend.order
        return row_indices if order is None else invert_indices(order, len(order))[row_indices]

    def query(self, queries: Rows, n_neighbors: int) -> KNeighborsResult:
        return self._renumber_neighbors(
            self.backend.query(queries, min(n_neighbors, len(self.rows)))
        )

    def query_indexed_rows(self, row_indices: Ints, n_neighbors: int) -> KNeighborsResult:
        backend_indices = self._map_to_backend_indices(row_indices)
        knn = self.backend.query_indexed_rows(backend_indices, n_neighbors)
        return self._renumber_neighbors(knn)

    def build_graph(self, n_neighbors: int, seed: int) -> NeighborGraph:
        """Build the graph of all rows, with ``n_neighbors`` limited to the number of other rows."""
        n_rows = len(self.rows)
        n_neighbors = min(n_neighbors, n_rows - 1)
        knn = compute_training_knn(self.backend, n_neighbors, seed)
        if self.backend.order is not None:
            order = self._map_to_backend_indices(np.arange(n_rows))
            knn = KNeighborsResult(knn.indices[order], knn.squared_distances[order])
            knn = self._renumber_neighbors(knn)
        return NeighborGraph(self, knn, self.backend.name, recall=self.backend.recall)


@dataclass(frozen=True, eq=False)
class SubsetIndex(NeighborIndex):
    """The search of a subset, which filters ``parent``'s results for as long as that is cheap."""

    rows: DenseSubset
    parent: NeighborIndex = field(kw_only=True)

    @cached_property
    def _subset_indices(self) -> Ints:
        return invert_indices(self.rows.parent_indices, len(self.parent.rows))

    def _filter_parent_results(
        self,
        search_parent: Callable[[Ints, int], KNeighborsResult],
        n_queries: int,
        n_neighbors: int,
    ) -> KNeighborsResult | None:
        """Return None if the subset's own backend exists, or would be cheaper to build."""
        knn = KNeighborsResult.from_shape(n_queries, n_neighbors)
        pending, n_candidates = np.arange(n_queries), n_neighbors + N_EXTRA_PARENT_NEIGHBORS
        max_candidates = min(MAX_PARENT_NEIGHBORS, len(self.parent.rows) - 1)
        while "backend" not in vars(self) and n_candidates <= max_candidates:
            candidates = search_parent(pending, n_candidates)
            indices = self._subset_indices[candidates.indices]
            columns = np.argsort(indices == NO_ROW, axis=1, kind="stable")[:, :n_neighbors]
            knn.indices[pending] = np.take_along_axis(indices, columns, axis=1)
            knn.squared_distances[pending] = np.take_along_axis(
                candidates.squared_distances, columns, axis=1
            )
            pending = pending[knn.indices[pending, -1] == NO_ROW]
            n_candidates *= PARENT_NEIGHBOR_GROWTH
            if not len(pending):
                return knn
            if len(pending) * n_candidates > len(self.rows):
                break
        return None

    def query(self, queries: Rows, n_neighbors: int) -> KNeighborsResult:
        return self._filter_parent_results(
            lambda pending, k: self.parent.query(queries.take(pending), k),
            len(queries),
            min(n_neighbors, len(self.rows)),
        ) or super().query(queries, n_neighbors)

    def query_indexed_rows(self, row_indices: Ints, n_neighbors: int) -> KNeighborsResult:
        parent_indices = self.rows.parent_indices[row_indices]
        return self._filter_parent_results(
            lambda pending, k: self.parent.query_indexed_rows(parent_indices[pending], k),
            len(row_indices),
            n_neighbors,
        ) or super().query_indexed_rows(row_indices, n_neighbors)


@dataclass(frozen=True, eq=False)
class NeighborGraph:
    """Rows and their k nearest neighbours.

    Attributes
    ----------
    knn : the neighbours, always sorted by the distances in X
    algorithm : the name of the search that built the graph, or PRECOMPUTED_NEIGHBORS
    padded_ids : the ids of the rows whose precomputed lists graph traversal could not complete
    precomputed_ranks : (n, k), each neighbour's rank in the precomputed graph; zero if unweighted
    recall : the fraction of true neighbours in a sample of the lists; NaN if it was not measured
    """

    search_index: NeighborIndex
    knn: KNeighborsResult
    algorithm: str
    padded_ids: Ints = field(default_factory=lambda: np.empty(0, np.int32))
    precomputed_ranks: Ints | None = None
    recall: float = 1.0

    @classmethod
    def from_edges(
        cls, search_index: NeighborIndex, neighbor_indices: Ints, sources: Ints, targets: Ints
    ) -> Self:
        """Build a precomputed graph, filling each NO_ROW by traversal, or else by search."""
        rows = search_index.rows
        with time_stage("neighbors"):
            if (neighbor_indices == NO_ROW).any():
                pad_by_graph_traversal(neighbor_indices, sources, targets, rows)
            incomplete = _pad_by_search(neighbor_indices, search_index)
            squared_distances = rows.compute_squared_distances(rows, neighbor_indices)
            knn = KNeighborsResult.from_candidates(
                neighbor_indices, squared_distances, rows.ids, neighbor_indices.shape[1]
            )
        return cls(search_index, knn, PRECOMPUTED_NEIGHBORS, rows.ids[incomplete], recall=np.nan)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def rows(self) -> Rows:
        return self.search_index.rows

    @property
    def n_neighbors(self) -> int:
        return self.knn.n_neighbors

    @property
    def n_padded(self) -> int:
        """The number of precomputed neighbour lists that were padded by a search of X."""
        return len(self.padded_ids)

    def truncate_neighbors(self, n_neighbors: int) -> Self:
        ranks = self.precomputed_ranks if n_neighbors >= self.n_neighbors else None
        return replace(self, knn=self.knn.truncate_neighbors(n_neighbors), precomputed_ranks=ranks)

    def extend_neighbors(self, n_neighbors: int, seed: int) -> NeighborGraph:
        """Return the graph with more neighbours. Precomputed edges are always kept."""
        if self.algorithm != PRECOMPUTED_NEIGHBORS:
            return self.search_index.build_graph(n_neighbors, seed)
        return self.extend_along_edges(n_neighbors)

    def extend_along_edges(self, n_neighbors: int) -> NeighborGraph:
        """Add neighbours by traversing the graph, so that no list reaches another layer."""
        neighbor_indices = np.full((len(self), min(n_neighbors, len(self) - 1)), NO_ROW, np.int32)
        neighbor_indices[:, : self.n_neighbors] = self.knn.indices
        return self._build_padded_graph(self.search_index, neighbor_indices)

    def select_rows(self, row_indices: Ints) -> Self:
        """Return the subgraph on ``row_indices``, replacing only the neighbours it removes."""
        if len(row_indices) == len(self):
            return self
        renumbering = invert_indices(row_indices, len(self))
        search_index = self.search_index.select_rows(row_indices, self.n_neighbors)
        rows = search_index.rows
        knn = KNeighborsResult(
            renumbering[self.knn.indices[row_indices]], self.knn.squared_distances[row_indices]
        )
        knn = knn.truncate_neighbors(min(self.n_neighbors, len(row_indices) - 1))
        if self.algorithm == PRECOMPUTED_NEIGHBORS:
            subgraph = self._build_padded_graph(search_index, knn.indices.copy())
            if self.precomputed_ranks is None:
                return subgraph
            # A neighbour that replaces a removed one takes the list's last rank.
            ranks = self.precomputed_ranks[row_indices, : knn.n_neighbors]
            is_match = subgraph.knn.indices[:, :, None] == knn.indices[:, None, :]
            kept_ranks = np.take_along_axis(ranks, is_match.argmax(axis=2), axis=1)
            ranks = np.where(is_match.any(axis=2), kept_ranks, ranks.max(axis=1, keepdims=True))
            return replace(subgraph, precomputed_ranks=ranks.clip(max=knn.n_neighbors - 1))
        if len(incomplete := _pad_by_search(knn.indices, search_index)):
            neighbor_indices = knn.indices[incomplete]
            squared_distances = rows.compute_squared_distances(
                rows.take(incomplete), neighbor_indices
            )
            sorted_knn = KNeighborsResult.from_candidates(
                neighbor_indices, squared_distances, rows.ids, knn.n_neighbors
            )
            knn.indices[incomplete] = sorted_knn.indices
            knn.squared_distances[incomplete] = sorted_knn.squared_distances
        return type(self)(search_index, knn, self.algorithm, recall=self.recall)

    def _build_padded_graph(self, search_index: NeighborIndex, neighbor_indices: Ints) -> Self:
        graph = self.from_edges(search_index, neighbor_indices, *extract_edges(neighbor_indices))
        inherited_ids = self.padded_ids[np.isin(self.padded_ids, search_index.rows.ids)]
        return replace(graph, padded_ids=np.union1d(inherited_ids, graph.padded_ids))


def _pad_by_search(neighbor_indices: Ints, search_index: NeighborIndex) -> Ints:
    """Replace each NO_ROW by the nearest row not yet listed. Return the padded lists' indices."""
    if len(incomplete := np.flatnonzero((neighbor_indices == NO_ROW).any(axis=1))):
        with time_stage("neighbors"):
            nearest = search_index.query_indexed_rows(incomplete, neighbor_indices.shape[1]).indices
        padded_lists = neighbor_indices[incomplete]
        is_missing = padded_lists == NO_ROW
        n_missing = is_missing.sum(axis=1, keepdims=True)
        # A distinct offset for each list lets one membership test serve all lists.
        key_offsets = np.arange(len(incomplete))[:, None] * len(neighbor_indices)
        is_new = ~np.isin(key_offsets + nearest, (key_offsets + padded_lists)[~is_missing])
        padded_lists[is_missing] = nearest[is_new & (is_new.cumsum(axis=1) <= n_missing)]
        neighbor_indices[incomplete] = padded_lists
    return incomplete
