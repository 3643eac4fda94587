"""The initial coordinates of an elastic embedding: pivot MDS of each connected component."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.csgraph import connected_components

from numballe._graph.arrangement import separate_boxes
from numballe._graph.connectivity import group_by_label
from numballe._graph.geodesics import MINOR_FRACTION, build_path_graph
from numballe._methods.elastic.pivot_mds import compute_pivot_mds
from numballe._neighbors.base import KNeighborsResult
from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS, NeighborGraph, NeighborIndex
from numballe._rows.principal_coordinates import compute_landmark_mds
from numballe._runtime.arrays import (
    Floats,
    Ints,
    compute_offsets,
    invert_indices,
    sample_indices,
)

# Coordinates beyond this many median radii are compressed, or outliers would set the scale.
COMPRESSION_RADIUS = 2.0
# A connected component with less stress is flat. Rolls have up to 0.03, even with noise or a hole;
# two parallel layers that a few edges link have 0.05 to 0.13.
MAX_FLAT_STRESS = 0.04
# This many of the largest connected components are initialised with an extent, the rest as points.
MAX_EXTENDED_COMPONENTS = 256
# More connected components than this are arranged by an elastic embedding, not by a projection.
MAX_PROJECTED_COMPONENTS = 50
# The connected components' centroids are estimated from about this many samples in all.
CENTROID_SAMPLE_SIZE, N_CENTROID_PIVOTS = 2048, 128

type GraphEmbedder = Callable[[NeighborGraph, int], Floats]


def _standardize_points(points: Floats) -> Floats:
    """Return the points centred, with outliers compressed and a root mean square radius of one."""
    points = points - np.median(points, axis=0)
    radius = COMPRESSION_RADIUS * np.median(np.linalg.norm(points, axis=1))
    points = np.arctan(points / (radius or 1.0))
    points -= points.mean(axis=0)
    return points * (np.sqrt(len(points)) / (np.linalg.norm(points) or 1.0))


def _embed_centroids(
    graph: NeighborGraph, components: list[Ints], n_components: int, embed_graph: GraphEmbedder
) -> Floats:
    """Return a position for each connected component, from its samples' positions in X."""
    rows, n_neighbors = graph.rows, graph.n_neighbors
    if len(components) > MAX_PROJECTED_COMPONENTS:
        representatives = rows.take(np.array([indices[0] for indices in components]))
        coarse_graph = NeighborIndex(representatives, n_neighbors).build_graph(n_neighbors, seed=0)
        return embed_graph(coarse_graph, n_components)
    sample_size = max(CENTROID_SAMPLE_SIZE // len(components), 1)
    samples = [indices[sample_indices(len(indices), sample_size)] for indices in components]
    sample = rows.take(np.concatenate(samples))
    sample_sizes = np.array([len(indices) for indices in samples])
    pivots = sample_indices(len(sample), N_CENTROID_PIVOTS)
    squared_distances = sample.take(pivots).compute_pairwise_squared_distances(sample)
    points = compute_landmark_mds(squared_distances, pivots, n_components)
    return np.add.reduceat(points, compute_offsets(sample_sizes)[:-1]) / sample_sizes[:, None]


def initialize_embedding(
    graph: NeighborGraph, order: Ints, n_components: int, embed_graph: GraphEmbedder
) -> tuple[Floats, bool]:
    """Return the initial coordinates, and whether a large connected component is flat.

    Each component takes its coordinates from its paths. X only arranges the components, about
    which the graph has no information, and they do not overlap even if they do in X.
    ``embed_graph`` arranges them if there are more than MAX_PROJECTED_COMPONENTS.
    """
    knn, n_samples = graph.knn, len(graph)
    # Distances in X may contain effects that a precomputed graph has removed.
    if graph.algorithm == PRECOMPUTED_NEIGHBORS:
        lengths = np.ones_like(knn.squared_distances)
    else:
        lengths = knn.squared_distances.clip(1e-300)  # A sparse matrix would drop zeros.
    edges = build_path_graph(KNeighborsResult(knn.indices, lengths))
    n_connected, labels = connected_components(edges, connection="strong")
    components = [order[positions] for positions in group_by_label(labels[order])]
    ranks = invert_indices(order, n_samples)
    components.sort(key=lambda indices: (-len(indices), ranks[indices[0]]))

    coordinates, is_flat = np.zeros((n_samples, n_components)), False
    half_extents = []
    for indices in components[:MAX_EXTENDED_COMPONENTS]:
        ascending = np.sort(indices)
        subgraph = edges if n_connected == 1 else edges[ascending][:, ascending]
        suborder = invert_indices(ascending, n_samples)[indices]
        points, stress = compute_pivot_mds(subgraph, suborder, n_components)
        points = _standardize_points(points) * (len(indices) / n_samples) ** (1 / n_components)
        half_extents.append(np.ptp(points, axis=0) / 2)
        coordinates[ascending] = points - points.min(axis=0) - half_extents[-1]
        is_flat |= stress < MAX_FLAT_STRESS and len(indices) > MINOR_FRACTION * n_samples
    if n_connected > 1:
        centroids = _embed_centroids(graph, components, n_components, embed_graph)
        centroids = _standardize_points(centroids)
        separate_boxes(centroids, np.array(half_extents), np.arange(len(half_extents)))
        for indices, centroid in zip(components, centroids, strict=True):
            coordinates[indices] += centroid
    return coordinates, is_flat
