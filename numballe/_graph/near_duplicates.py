"""Clusters of near-duplicates, which fill a neighbourhood without spanning it."""

import numpy as np

from numballe._graph.analysis import GraphAnalysis
from numballe._graph.connectivity import NO_SINK, Connectivity
from numballe._graph.geometry import SUBSAMPLE_SIZE, Geometry
from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS, NeighborGraph
from numballe._runtime.arrays import Bools, Floats, sample_indices

# A sample's nearest j are a cluster if the next neighbour is farther by a ratio that is improbable:
# even on a curve, one above r has the probability r**-j. Smaller ratios occur on lattices.
MIN_RATIO = 3
# The significance levels for data that consists of replicates, and for other data.
REPLICATE_SIGNIFICANCE, STRICT_SIGNIFICANCE = 0.02, 1e-9
# The data consists of replicates if this fraction of the samples is in such a cluster.
MIN_REPLICATED_FRACTION = 0.25
# Off a manifold, replicates are this many times closer than their clusters. Others are classes.
MIN_REPLICATE_RATIO = 30


def _find_cluster_radii(
    squared_distances: Floats, significance: float, min_size: int = 1
) -> Floats:
    """Return each sample's squared distance to its last neighbour before a gap, or -1."""
    sizes = np.arange(min_size, squared_distances.shape[1])
    ratios = np.maximum(significance ** (-2 / sizes), MIN_RATIO**2)
    inner, outer = squared_distances[:, min_size - 1 : -1], squared_distances[:, min_size:]
    return np.where(outer > ratios * inner, inner, -1.0).max(axis=1, initial=-1.0)


def _find_small_cluster_duplicates(graph: NeighborGraph) -> Bools:
    """Find the samples that have a near-duplicate with a lower index, in a cluster of at most k."""
    squared_distances, k = graph.knn.squared_distances, graph.n_neighbors
    probes, significance = sample_indices(len(graph), SUBSAMPLE_SIZE), REPLICATE_SIGNIFICANCE / k
    probe_radii = _find_cluster_radii(squared_distances[probes], significance)
    if np.mean(probe_radii >= 0) > MIN_REPLICATED_FRACTION:
        # Replicates that lie beside other replicates show no gap, but have the same radius.
        candidates, typical_radius = np.arange(len(graph)), np.median(probe_radii[probe_radii >= 0])
        radii = _find_cluster_radii(squared_distances, significance).clip(typical_radius)
    else:
        min_size = max(k // 3, 1)  # A single cluster that fills less of a patch does no harm.
        has_gap = MIN_RATIO**2 * squared_distances[:, min_size - 1] < squared_distances[:, -1]
        candidates = np.flatnonzero(has_gap)
        radii = _find_cluster_radii(squared_distances[candidates], STRICT_SIGNIFICANCE, min_size)
    is_earlier = graph.knn.indices[candidates] < candidates[:, None]
    is_redundant = np.zeros(len(graph), bool)
    is_redundant[candidates] = (is_earlier & (squared_distances[candidates] <= radii[:, None])).any(
        1
    )
    return is_redundant


def _find_in_sinks(graph: NeighborGraph, connectivity: Connectivity) -> Bools:
    """Find all samples but one of each sink that is tiny beside the samples or sinks around it."""
    labels, rows, squared_radii = (
        connectivity.sink_labels,
        graph.rows,
        graph.knn.squared_distances[:, -1],
    )
    inside, outside = np.flatnonzero(labels != NO_SINK), np.flatnonzero(labels == NO_SINK)
    first = inside[np.unique(labels[inside], return_index=True)[1]]
    to_first = rows.compute_squared_distances(rows, first[labels][:, None].astype(np.int32))[:, 0]
    squared_extents = np.zeros(len(first))
    np.maximum.at(squared_extents, labels[inside], to_first[inside])
    neighbor_labels, sizes = labels[graph.knn.indices[outside]], np.bincount(labels[inside])
    if len(first) > graph.n_neighbors + 1 and sizes.max(initial=len(outside)) < len(graph) / 2:
        squared_spacing = np.median(graph.select_rows(first).knn.squared_distances[:, 0])
        is_tight = MIN_RATIO**2 * squared_extents < squared_spacing
    else:
        # A manifold among a few far outliers is such a sink too, but holds most of the samples.
        majority = (sizes / max(len(outside), 1)).clip(1)
        min_squared_radii = (MIN_RATIO * majority) ** 2 * squared_extents
        is_distant = squared_radii[outside, None] > min_squared_radii[neighbor_labels]
        is_tight = np.isin(np.arange(len(first)), neighbor_labels[is_distant])
        # So is a compact class, which is not tiny beside the other samples' patches.
        other_radii = squared_radii[(labels == NO_SINK) | ~is_tight[labels]]
        is_tight &= MIN_RATIO**2 * squared_extents < np.median(other_radii)
    is_redundant = (labels != NO_SINK) & is_tight[labels]
    # A cluster's outermost samples have edges into its sink, but none from it.
    is_within = squared_radii[outside, None] <= squared_extents[neighbor_labels]
    is_in_tight_sink = (neighbor_labels != NO_SINK) & is_tight[neighbor_labels]
    is_redundant[outside] = (is_within & is_in_tight_sink).any(axis=1)
    is_redundant[first] = False
    return is_redundant


def find_redundant_samples(analysis: GraphAnalysis) -> Bools:
    """Find all samples but one of each tight cluster, even if those clusters are classes."""
    graph, connectivity = analysis.graph, analysis.connectivity
    is_redundant = _find_small_cluster_duplicates(graph)
    if graph.algorithm == PRECOMPUTED_NEIGHBORS and is_redundant.any():
        # A precomputed list may skip nearer samples, as in thin triangles, so X must show the gap.
        is_redundant &= _find_small_cluster_duplicates(
            graph.search_index.build_graph(graph.n_neighbors, 0)
        )
    squared_radii, is_outside = (
        graph.knn.squared_distances[:, -1],
        connectivity.sink_labels == NO_SINK,
    )
    if connectivity.n_sinks > 1 or (
        np.count_nonzero(is_outside) > graph.n_neighbors
        and np.median(squared_radii[is_outside])
        > MIN_RATIO**2 * np.median(squared_radii[~is_outside])
    ):
        is_redundant |= _find_in_sinks(graph, connectivity)
    return is_redundant


def _are_classes(graph: NeighborGraph, is_redundant: Bools, n_components: int) -> bool:
    """Test whether the clusters are neither tiny nor the samples of a manifold."""
    kept, redundant = graph.select_rows(np.flatnonzero(~is_redundant)), np.flatnonzero(is_redundant)
    probes = graph.rows.take(redundant[sample_indices(len(redundant), SUBSAMPLE_SIZE)])
    squared_extent = np.median(kept.search_index.query(probes, 1).squared_distances)
    squared_spacing = np.median(kept.knn.squared_distances[:, 0])
    are_tiny = squared_spacing > MIN_REPLICATE_RATIO**2 * squared_extent
    return not are_tiny and Geometry(kept, n_components - 1).is_high_dimensional


def find_near_duplicates(analysis: GraphAnalysis) -> Bools:
    """Find the samples to exclude so that each cluster counts once. At least one patch remains."""
    graph, d, is_redundant = analysis.graph, analysis.n_components, find_redundant_samples(analysis)
    n_inliers = np.count_nonzero(~(is_redundant | analysis.is_outlier))
    if n_inliers <= max(graph.n_neighbors, 2 * d) + 1 or (
        is_redundant.mean() > MIN_REPLICATED_FRACTION and _are_classes(graph, is_redundant, d)
    ):
        is_redundant[:] = False
    return is_redundant
