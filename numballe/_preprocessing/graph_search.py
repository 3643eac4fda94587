"""The search for the training samples' neighbours: in full, or only for what an update changes."""

from typing import NamedTuple

import numpy as np

from numballe._graph.connectivity import Connectivity
from numballe._graph.supervision import ClassLabels, SupervisedGraph, get_candidate_count
from numballe._neighbors.base import KNeighborsResult
from numballe._neighbors.neighbor_graph import NeighborGraph, NeighborIndex
from numballe._runtime.arrays import NO_ROW, Ints, invert_indices
from numballe._runtime.progress import time_stage

# A new sample can enter the lists of this many times n_neighbors of its nearest old samples.
REVERSE_SEARCH_FACTOR = 2
# With a larger fraction of new samples, those wider searches cost as much as one of all samples.
MAX_NEW_FRACTION = 0.3


class PreviousGraph(NamedTuple):
    """The neighbour lists of an earlier fit. ``neighbor_indices`` index ``ids``, which index X."""

    ids: Ints
    neighbor_indices: Ints


def _reverse_edges(
    knn: KNeighborsResult, sources: Ints, n_rows: int, max_degree: int
) -> KNeighborsResult:
    """Return each row's nearest ``sources`` that list it, padded with infinite distances."""
    targets, squared_distances = knn.indices.ravel(), knn.squared_distances.ravel()
    order = np.lexsort((squared_distances, targets))
    ranks = np.arange(len(order)) - np.searchsorted(targets[order], targets[order])
    edges, ranks = order[ranks < max_degree], ranks[ranks < max_degree]
    reverse = KNeighborsResult.from_shape(n_rows, max_degree)
    reverse.indices[targets[edges], ranks] = sources[edges // knn.n_neighbors]
    reverse.squared_distances[targets[edges], ranks] = squared_distances[edges]
    return reverse


@time_stage("neighbors")
def _update_graph(
    index: NeighborIndex, old: Ints, old_neighbors: Ints, labels: ClassLabels | None
) -> NeighborGraph:
    """Search for the new rows only, and insert them in the lists of the ``old`` rows they find."""
    rows, k = index.rows, old_neighbors.shape[1]
    indices = np.zeros((len(rows), k), np.int32)
    indices[old] = old_neighbors
    knn = KNeighborsResult(indices, rows.compute_squared_distances(rows, indices))
    if len(new := np.flatnonzero(invert_indices(old, len(rows)) == NO_ROW)):
        n_candidates = REVERSE_SEARCH_FACTOR * k if labels is None else get_candidate_count(k)
        found = index.query_indexed_rows(new, min(n_candidates, len(rows) - 1))
        reverse = _reverse_edges(found, new, len(rows), k)
        changed = old[np.isfinite(reverse.squared_distances[old, 0])]
        merged = KNeighborsResult.from_candidates(
            np.hstack([knn.indices[changed], reverse.indices[changed]]),
            np.hstack([knn.squared_distances[changed], reverse.squared_distances[changed]]),
            rows.ids,
            2 * k,
        )
        for sources, lists in ((new, found), (changed, merged)):
            lists = labels.select_neighbors(lists, rows.ids, sources, k) if labels else lists
            knn.indices[sources] = lists.indices[:, :k]
            knn.squared_distances[sources] = lists.squared_distances[:, :k]
    return NeighborGraph(index, knn, index.backend.name, recall=np.nan)


def _has_more_sinks(graph: NeighborGraph, previous: PreviousGraph) -> bool:
    indices = previous.neighbor_indices
    before = Connectivity.from_knn(KNeighborsResult(indices, np.ones(indices.shape)))
    return Connectivity.from_knn(graph.knn).n_sinks > before.n_sinks


def search_neighbors(
    index: NeighborIndex,
    n_neighbors: int,
    seed: int,
    labels: ClassLabels | None,
    previous: PreviousGraph | None,
) -> NeighborGraph:
    """Build the graph of ``index.rows``, from ``previous`` if that is valid and saves time."""
    ids, graph = index.rows.ids, None
    if previous is not None and previous.neighbor_indices.shape[1] == n_neighbors:
        old = invert_indices(ids, max(ids.max(), previous.ids.max()) + 1)[previous.ids]
        if (old != NO_ROW).all() and len(old) >= (1 - MAX_NEW_FRACTION) * len(ids):
            graph = _update_graph(index, old, old[previous.neighbor_indices], labels)
            if labels is not None and _has_more_sinks(graph, previous):
                graph = None  # Only the unsupervised lists can restore the lost edges.
    if graph is None:
        n_searched = n_neighbors if labels is None else get_candidate_count(n_neighbors)
        graph = index.build_graph(n_searched, seed)
    return graph if labels is None else SupervisedGraph.from_candidates(graph, labels, n_neighbors)
