"""Initial coordinates for a graph's samples, of which an update knows only the old ones'."""

import numpy as np
from scipy.sparse.csgraph import dijkstra

from numballe._neighbors.neighbor_graph import NeighborGraph, NeighborIndex
from numballe._runtime.arrays import Bools, Floats, build_csr, sample_indices

# Averaging over neighbours this often contracts a new cluster, so that it starts in one region.
N_SMOOTHING_STEPS = 30
# A sample with no path to a known one starts at the nearest of this many known samples.
MAX_SEARCHED_SAMPLES = 512


def impute_coordinates(graph: NeighborGraph, init: Floats) -> tuple[Floats, Bools]:
    """Return the graph's rows of ``init``, centred and scaled, and which of them were NaN.

    Those start at the known sample with the shortest path to them, and then diffuse.
    """
    coordinates, neighbors = init[graph.rows.ids], graph.knn.indices
    is_new = np.isnan(coordinates[:, 0])
    if is_new.all():  # Every known sample was excluded from the graph.
        return np.zeros_like(coordinates), is_new
    coordinates /= np.nanmax(np.abs(coordinates)) or 1.0
    coordinates -= np.nanmean(coordinates, axis=0)
    new, known = np.flatnonzero(is_new), np.flatnonzero(~is_new)
    # Paths stay in a manifold's layer, whereas the nearest known sample in X may be in another.
    edges = build_csr(neighbors, graph.knn.squared_distances * is_new[:, None], len(graph)).copy()
    edges.eliminate_zeros()
    nearest = dijkstra(edges, False, known, return_predecessors=True, min_only=True)[2][new]
    if (is_unreachable := nearest < 0).any():
        known = known[sample_indices(len(known), MAX_SEARCHED_SAMPLES)]
        search_index = NeighborIndex(graph.rows.take(known), 1)
        knn = search_index.query(graph.rows.take(new[is_unreachable]), 1)
        nearest[is_unreachable] = known[knn.indices[:, 0]]
    coordinates[new] = coordinates[nearest]
    k = graph.n_neighbors
    averaging = build_csr(neighbors[new], np.full((len(new), k), 1 / k), len(graph))
    for _ in range(N_SMOOTHING_STEPS):
        coordinates[new] = averaging @ coordinates
    return coordinates, is_new
