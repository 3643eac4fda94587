"""Samples that are better interpolated than solved for."""

import numpy as np

from numballe._graph.connectivity import NO_SINK, Connectivity
from numballe._neighbors.base import KNeighborsResult
from numballe._runtime.arrays import Bools, Ints

# An outlier's patch radius is this many times that of the samples around it.
MIN_RADIUS_RATIO = 4
# Beyond this fraction of the samples, antihubs are a property of the distribution.
MAX_ANTIHUB_FRACTION = 0.02


def find_outliers(knn: KNeighborsResult, connectivity: Connectivity) -> Bools:
    """Find samples that are far from all others, alone or in groups smaller than a patch."""
    squared_radii = knn.squared_distances[:, -1]
    candidates = np.flatnonzero(connectivity.sink_labels == NO_SINK)
    is_outlier = np.zeros(len(squared_radii), bool)
    if not len(candidates):
        return is_outlier
    # Outliers can be each other's only neighbours, so the reference radius comes from two hops.
    reference = squared_radii.copy()
    for _ in range(2):
        reference[candidates] = np.sort(reference[knn.indices[candidates]])[:, knn.n_neighbors // 4]
    is_outlier[candidates] = squared_radii[candidates] > MIN_RADIUS_RATIO**2 * reference[candidates]
    # Inliers beside a dense region pass that test too, but they are neighbours of other inliers.
    inliers: Ints = candidates[~is_outlier[candidates]]
    while is_outlier.any() and len(inliers):
        neighbors = np.unique(knn.indices[inliers])
        inliers = neighbors[is_outlier[neighbors]]
        is_outlier[inliers] = False
    return is_outlier


def add_antihubs(knn: KNeighborsResult, is_excluded: Bools) -> Bools:
    """Extend the mask until no other sample has an in-degree of zero, unless that takes many."""
    extended = is_excluded.copy()
    budget = MAX_ANTIHUB_FRACTION * len(is_excluded) + knn.n_neighbors
    in_degrees = np.bincount(knn.indices[~is_excluded].ravel(), minlength=len(is_excluded))
    while len(antihubs := np.flatnonzero((in_degrees == 0) & ~extended)):
        budget -= len(antihubs)
        if budget < 0:
            return is_excluded
        extended[antihubs] = True
        np.subtract.at(in_degrees, knn.indices[antihubs].ravel(), 1)
    return extended
