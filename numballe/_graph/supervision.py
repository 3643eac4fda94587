"""Neighbours that class labels select among the nearest samples: supervised LLE."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from numballe._graph.connectivity import NO_SINK, Connectivity
from numballe._neighbors.base import KNeighborsResult
from numballe._neighbors.neighbor_graph import NeighborGraph
from numballe._runtime.arrays import NO_ROW, Floats, Ints

UNLABELED = -1
# More candidates gain little in benchmarks.updates, and lose accuracy if the labels are random.
MIN_CANDIDATES, CANDIDATES_PER_NEIGHBOR = 48, 3


def get_candidate_count(n_neighbors: int) -> int:
    return max(MIN_CANDIDATES, CANDIDATES_PER_NEIGHBOR * n_neighbors)


@dataclass(frozen=True, eq=False)
class ClassLabels:
    """``codes`` gives each sample of X its index in ``classes``, or UNLABELED."""

    codes: Ints
    classes: tuple[Any, ...]
    supervision: float

    def merge_duplicates(self, inverse_indices: Ints) -> Self:
        """Give equal samples the label that any of them has, or none if their labels conflict."""
        is_labeled = (self.codes != UNLABELED) & (inverse_indices != NO_ROW)
        groups, codes = inverse_indices[is_labeled], self.codes[is_labeled]
        merged = np.full(len(self.codes), UNLABELED)
        merged[groups] = codes
        merged[groups[merged[groups] != codes]] = UNLABELED
        return replace(self, codes=merged[inverse_indices])

    def penalize_distances(self, knn: KNeighborsResult, ids: Ints, sources: Any) -> Floats:
        """Divide the squared distances between different classes by √(1 - supervision)."""
        own, others = self.codes[ids[sources], None], self.codes[ids[knn.indices]]
        differs = (own != others) & (own != UNLABELED) & (others != UNLABELED)
        return knn.squared_distances / np.where(
            differs, max(1 - self.supervision, 1e-100) ** 0.5, 1.0
        )

    def select_neighbors(
        self, candidates: KNeighborsResult, ids: Ints, sources: Any, n_neighbors: int
    ) -> KNeighborsResult:
        """Select the nearest by penalised distance, and keep them sorted by that in X."""
        order = self.penalize_distances(candidates, ids, sources).argsort(kind="stable")
        columns = np.sort(order[:, :n_neighbors])
        return KNeighborsResult(
            np.take_along_axis(candidates.indices, columns, axis=1),
            np.take_along_axis(candidates.squared_distances, columns, axis=1),
        )


def _restore_connectivity(knn: KNeighborsResult, unsupervised: KNeighborsResult) -> None:
    """Restore unsupervised lists in place, until the labels have added no component and no sink.

    Each regains only the k lists with the shortest edges out of it, so the classes stay distinct.
    """
    while (connectivity := Connectivity.from_knn(knn)).n_sinks > 1:
        labels, sinks = connectivity.labels, connectivity.sink_labels
        is_exit = labels[unsupervised.indices] != labels[:, None]
        is_exit |= (sinks[unsupervised.indices] != sinks[:, None]) & (sinks != NO_SINK)[:, None]
        if not len(sources := np.flatnonzero(is_exit.any(axis=1))):
            return
        lengths = unsupervised.squared_distances[sources, is_exit[sources].argmax(axis=1)]
        sources = sources[np.lexsort((lengths, sinks[sources]))]
        ranks = np.arange(len(sources)) - np.searchsorted(sinks[sources], sinks[sources])
        restored = sources[ranks < knn.n_neighbors]
        knn.indices[restored] = unsupervised.indices[restored]
        knn.squared_distances[restored] = unsupervised.squared_distances[restored]


@dataclass(frozen=True, eq=False)
class SupervisedGraph(NeighborGraph):
    """A graph that selects from ``candidates`` again if a repair changes ``n_neighbors``.

    ``precomputed_ranks`` holds the neighbours' ranks by penalised distance.
    """

    candidates: NeighborGraph = field(kw_only=True)
    labels: ClassLabels = field(kw_only=True)

    @classmethod
    def from_candidates(cls, graph: NeighborGraph, labels: ClassLabels, n_neighbors: int) -> Self:
        knn = labels.select_neighbors(graph.knn, graph.rows.ids, slice(None), n_neighbors)
        _restore_connectivity(knn, graph.knn.truncate_neighbors(n_neighbors))
        order = labels.penalize_distances(knn, graph.rows.ids, slice(None)).argsort(kind="stable")
        supervised = cls(**vars(graph), candidates=graph, labels=labels)
        return replace(supervised, knn=knn, precomputed_ranks=order.argsort())

    def _convert_to_neighbor_graph(self, knn: KNeighborsResult) -> NeighborGraph:
        # The search index of ``candidates`` is stale if the rows were reduced to their span.
        return replace(self.candidates, search_index=self.search_index, knn=knn)

    def truncate_neighbors(self, n_neighbors: int) -> Self:
        candidates = self._convert_to_neighbor_graph(self.candidates.knn)
        return self.from_candidates(candidates, self.labels, n_neighbors)

    def extend_neighbors(self, n_neighbors: int, seed: int) -> NeighborGraph:
        candidates = self._convert_to_neighbor_graph(self.candidates.knn)
        n_candidates = get_candidate_count(n_neighbors)
        if candidates.n_neighbors < n_candidates:
            candidates = self.search_index.build_graph(n_candidates, seed)
        return self.from_candidates(candidates, self.labels, n_neighbors)

    def extend_along_edges(self, n_neighbors: int) -> NeighborGraph:
        return self._convert_to_neighbor_graph(self.knn).extend_along_edges(n_neighbors)

    def select_rows(self, row_indices: Ints) -> Self:
        if len(row_indices) == len(self):
            return self
        subgraph = self._convert_to_neighbor_graph(self.knn).select_rows(row_indices)
        return self.from_candidates(subgraph, self.labels, self.n_neighbors)
