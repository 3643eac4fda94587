"""The clusters of samples that gaps separate."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from numballe._graph.analysis import GraphAnalysis
from numballe._graph.connectivity import NO_SINK
from numballe._graph.geometry import SUBSAMPLE_SIZE
from numballe._neighbors.base import KNeighborsResult
from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS
from numballe._runtime.arrays import Floats, Ints, build_csr, sample_indices

# A gap is at least this many times as wide as the neighbourhoods on both of its sides.
MIN_SEPARATION_RATIO = 2.0


def _find_widest_gaps(squared_distances: Floats, min_rank: int) -> tuple[Ints, Floats]:
    """Return the number of neighbours before each sample's widest gap, or all if it has none.

    Also returns the squared distance to the last of those neighbours.
    """
    n_samples, n_neighbors = squared_distances.shape
    previous = np.column_stack([np.full(n_samples, np.inf), squared_distances[:, :-1]])
    ratios = squared_distances / previous.clip(1e-200)
    ratios[:, :min_rank] = 0.0
    has_gap = ratios.max(axis=1) > MIN_SEPARATION_RATIO
    counts = np.where(has_gap, ratios.argmax(axis=1), n_neighbors)
    return counts, squared_distances[np.arange(n_samples), counts - 1]


def _count_neighbors_in_cluster(knn: KNeighborsResult, indices: Ints, are_landmarks: bool) -> Ints:
    """Count the neighbours of the samples ``indices`` that are on their own side of a gap.

    MIN_SEPARATION_RATIO applies to a cluster's geometric mean, and its root to each sample.
    """
    k, squared_distances = knn.n_neighbors, knn.squared_distances
    counts, near_radii = _find_widest_gaps(squared_distances[indices], 1)
    if are_landmarks:  # One landmark can represent a whole cluster.
        neighbor_radii = squared_distances[knn.indices[indices, 0], -1]
        is_isolated = squared_distances[indices, 0] > MIN_SEPARATION_RATIO**2 * neighbor_radii
        counts[is_isolated] = near_radii[is_isolated] = 0
    has_gap = counts < k
    sources, gap_ranks = indices[has_gap], counts[has_gap]
    far_radii = _find_widest_gaps(squared_distances[knn.indices[sources, gap_ranks]], 2)[1]
    radii = np.maximum(near_radii[has_gap], far_radii).clip(1e-200)
    log_ratios = np.zeros(len(knn.indices))
    log_ratios[sources] = np.log(squared_distances[sources, gap_ranks].clip(1e-200) / radii) / 2
    is_before_gap = np.arange(k) < gap_ranks[:, None]
    totals = log_ratios[sources] + (log_ratios[knn.indices[sources]] * is_before_gap).sum(axis=1)
    # Close pairs occur by chance, so a pair needs the square of the ratio.
    thresholds = np.log(MIN_SEPARATION_RATIO) * (1 + (gap_ranks == 1))
    counts[has_gap] = np.where(totals / (gap_ranks + 1) > thresholds, gap_ranks, k)
    return counts


def label_clusters(analysis: GraphAnalysis, are_landmarks: bool = False) -> Ints:
    """Label the connected components of the graph without its edges across gaps.

    Every edge of a precomputed graph counts, because the caller chose it.
    """
    knn, connectivity = analysis.graph.knn, analysis.connectivity
    if analysis.graph.algorithm == PRECOMPUTED_NEIGHBORS:
        return connectivity.labels
    n_samples, k = knn.indices.shape
    # With one sink, the other clusters lie outside it, unless most samples have gaps.
    probes = sample_indices(n_samples, SUBSAMPLE_SIZE)
    has_few_gaps = np.median(_find_widest_gaps(knn.squared_distances[probes], 2)[0]) == k
    candidates = np.arange(n_samples)
    if connectivity.n_sinks == 1 and has_few_gaps:
        candidates = np.flatnonzero(connectivity.sink_labels == NO_SINK)
    counts = np.full(n_samples, k)
    if len(candidates):
        counts[candidates] = _count_neighbors_in_cluster(knn, candidates, are_landmarks)
    if connectivity.n_sinks == 1 and counts.min() == k:
        return np.zeros(n_samples, np.int32)
    targets = np.where(np.arange(k) < counts[:, None], knn.indices, np.arange(n_samples)[:, None])
    # An outlier joins its nearest inlier, and must not connect that to other clusters.
    outliers = np.flatnonzero(analysis.is_outlier & (counts == k))
    inlier_ranks = analysis.is_outlier[knn.indices[outliers]].argmin(axis=1)
    targets[outliers] = knn.indices[outliers, inlier_ranks][:, None]
    adjacency = build_csr(targets, np.ones(targets.shape), n_samples)
    return connected_components(adjacency, connection="weak")[1]
