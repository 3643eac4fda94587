"""Shortest paths in the neighbour graph, and whether they fit a Euclidean space."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial.distance import cdist

from numballe._graph.geometry import Geometry
from numballe._neighbors.base import KNeighborsResult
from numballe._rows.principal_coordinates import compute_landmark_mds
from numballe._runtime.arrays import Floats, Ints, build_csr, sample_indices

# Paths are measured from this many pivots, and two more for each dimension.
N_PIVOTS = 10
# Flat manifolds have up to this stress, even in heavy noise. In two dimensions, real data that is
# no manifold has 0.07 to 0.6.
MAX_FLAT_STRESS = 0.05
# High-dimensional data whose median path has fewer edges is no manifold. One search shows that,
# which saves the others on large graphs.
MIN_PATH_EDGES, MIN_SCREENED_SAMPLES = 12, 5000
# Connected components with under this fraction of the samples are ignored, and so many may be.
MINOR_FRACTION = 0.1
# Paths do not pass through a sample whose patch is this many times as wide as its neighbours'.
MAX_RADIUS_RATIO = 1.5


def build_path_graph(knn: KNeighborsResult, max_radius_ratio: float = MAX_RADIUS_RATIO) -> Any:
    """Return the symmetric matrix of edge lengths.

    A sample in a sparse region keeps only its first edge, because it may lie between two layers.
    """
    lengths = np.sqrt(knn.squared_distances)
    radii = lengths[:, -1].copy()
    lengths[radii > max_radius_ratio * radii[knn.indices].mean(axis=1), 1:] = 0
    edges = build_csr(knn.indices, lengths, len(lengths))
    return edges.maximum(edges.T)


def embed_path_lengths(
    path_lengths: Floats, pivots: Ints, probes: Ints | slice, dimension: int
) -> tuple[Floats, float]:
    """Return the landmark Isomap coordinates for the (n, n_pivots) lengths, and their stress.

    The stress is the relative error of the distances from ``probes`` to the pivots.
    """
    coordinates = compute_landmark_mds(np.square(path_lengths, dtype=float), pivots, dimension)
    expected = path_lengths[probes]
    errors = cdist(coordinates[probes], coordinates[pivots]) - expected
    return coordinates, float(np.linalg.norm(errors) / (np.linalg.norm(expected) or 1.0))


def _compute_stress(edges: Any, geometry: Geometry) -> float:
    n_samples, d = edges.shape[0], geometry.n_components
    if n_samples > MIN_SCREENED_SAMPLES and geometry.is_high_dimensional:
        median_length = np.median(dijkstra(edges, indices=0))
        if median_length < MIN_PATH_EDGES * edges.data.mean():
            return np.inf
    pivots = sample_indices(n_samples, N_PIVOTS + 2 * d)
    return embed_path_lengths(dijkstra(edges, indices=pivots).T, pivots, slice(None), d)[1]


def has_flat_geodesics(
    geometry: Geometry,
    max_stress: float = MAX_FLAT_STRESS,
    max_radius_ratio: float = MAX_RADIUS_RATIO,
) -> bool:
    """Test whether shortest paths are as long as straight lines in ``n_components`` dimensions.

    They are not on a closed manifold, or where edges connect two layers.
    """
    graph, n_flat = geometry.graph, 0
    edges = build_path_graph(graph.knn, max_radius_ratio)
    labels = connected_components(edges, connection="strong")[1]
    min_size = max(MINOR_FRACTION * len(graph), geometry.n_components, 2)
    for label in np.flatnonzero(np.bincount(labels) > min_size):
        indices = np.flatnonzero(labels == label)
        subgraph = edges if len(indices) == len(graph) else edges[indices][:, indices]
        if _compute_stress(subgraph, geometry) < max_stress:
            n_flat += len(indices)
    return n_flat >= (1 - MINOR_FRACTION) * len(graph)
