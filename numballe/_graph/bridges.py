"""Edges that connect the clusters of one manifold across its small gaps."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from numballe._neighbors.base import KNeighborsResult
from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS, NeighborGraph, NeighborIndex
from numballe._patches.tangent_planes import iterate_tangent_planes
from numballe._rows.base import Rows
from numballe._rows.subset import select_subset
from numballe._runtime.arrays import Bools, Floats, Ints

# A gap is small if it is under this fraction of the largest cluster's radius.
MAX_GAP_FRACTION = 0.1


def find_nearest_in_other_cluster(rows: Rows, labels: Ints, is_query: Bools) -> tuple[Ints, Floats]:
    """Return each query's nearest sample with another label, and the distance to it.

    Any two labels differ in some bit, so two searches for each bit cover all pairs of clusters.
    """
    nearest, squared_distances = np.zeros(len(rows), np.int32), np.full(len(rows), np.inf)
    for bit in range(int(labels.max()).bit_length()):
        has_bit = (labels >> bit) & 1 == 1
        for is_on_side in (has_bit, ~has_bit):
            if len(queries := np.flatnonzero(is_on_side & is_query)):
                others = np.flatnonzero(~is_on_side)
                knn = NeighborIndex(select_subset(rows, others), 1).query(rows.take(queries), 1)
                is_nearer = knn.squared_distances[:, 0] < squared_distances[queries]
                nearest[queries[is_nearer]] = others[knn.indices[is_nearer, 0]]
                squared_distances[queries[is_nearer]] = knn.squared_distances[is_nearer, 0]
    return nearest, np.sqrt(squared_distances)


def _add_edges(graph: NeighborGraph, sources: Ints, targets: Ints) -> NeighborGraph:
    """Replace the farther half of each source's neighbours by its target and the target's own."""
    neighbors, k, rows = graph.knn.indices.copy(), graph.n_neighbors, graph.rows
    updated = np.c_[neighbors[sources, : k - k // 2], targets, neighbors[targets]][:, :k]
    # A list that crosses the gap already would repeat a sample, and is left unchanged.
    is_valid = np.diff(np.sort(np.c_[updated, sources]), axis=1).all(axis=1)
    neighbors[sources[is_valid]] = updated[is_valid]
    squared_distances = rows.compute_squared_distances(rows, neighbors)
    knn = KNeighborsResult.from_candidates(neighbors, squared_distances, rows.ids, k)
    return replace(graph, knn=knn)


def _is_tangential(graph: NeighborGraph, sources: Ints, targets: Ints, dimension: int) -> Bools:
    """Test whether each edge is within 45 degrees of the tangent plane at its target."""
    neighbors = graph.knn.indices[targets]
    # A second hop widens the patch, so that noise tilts its plane less.
    patches = np.c_[neighbors, graph.knn.indices[neighbors, -1]]
    is_tangential = np.empty(len(sources), bool)
    queries = graph.rows.take(sources)
    for batch, planes in iterate_tangent_planes(graph.rows, queries, patches, dimension):
        tangent_distances = np.linalg.norm(planes.tangent_coordinates, axis=1)
        is_tangential[batch] = planes.normal_distances < tangent_distances
    return is_tangential


def _estimate_radius(rows: Rows) -> float:
    center = rows.take(np.array([rows.compute_squared_distance_to_centroid().argmin()]))
    return float(np.sqrt(np.median(center.compute_pairwise_squared_distances(rows).clip(0))))


def bridge_gaps(graph: NeighborGraph, labels: Ints, dimension: int) -> tuple[NeighborGraph, Ints]:
    """Return the graph with edges across its small gaps, and the remaining clusters' labels.

    The gaps of a precomputed graph are intended, and stay open.
    """
    patch_radii = np.sqrt(graph.knn.squared_distances[:, -1])
    while (n_clusters := labels.max() + 1) > 1 and graph.algorithm != PRECOMPUTED_NEIGHBORS:
        is_in_largest = labels == np.bincount(labels).argmax()
        max_gap = MAX_GAP_FRACTION * _estimate_radius(
            select_subset(graph.rows, np.flatnonzero(is_in_largest))
        )
        if max_gap < np.median(patch_radii[is_in_largest]):  # Every gap is wider than a patch.
            break
        nearest, distances = find_nearest_in_other_cluster(graph.rows, labels, ~is_in_largest)
        gaps = np.full(n_clusters, np.inf)
        np.minimum.at(gaps, labels, distances)
        # A bridge is wider than it is long, so that it fixes the clusters' relative rotation.
        is_boundary = (gaps[labels] < max_gap) & (distances < 2 * gaps[labels] + patch_radii)
        if len(sources := np.flatnonzero(is_boundary)):
            # A gap that is normal to the manifold separates two layers, which must not overlap.
            votes = 2.0 * _is_tangential(graph, sources, nearest[sources], dimension) - 1
            sources = sources[np.bincount(labels[sources], votes)[labels[sources]] > 0]
        if not len(sources):
            break
        targets = nearest[sources]
        graph = _add_edges(graph, np.append(targets, sources), np.append(sources, targets))
        bridges = np.ones(len(sources)), (labels[sources], labels[targets])
        merged = connected_components(coo_array(bridges, (n_clusters, n_clusters)), directed=False)
        labels = merged[1][labels]
    return graph, labels
