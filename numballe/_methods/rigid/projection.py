"""The principal-component projection, where the data is so nearly affine that it cannot fold."""

import numpy as np

from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS, NeighborGraph
from numballe._runtime.arrays import Floats

# Layers that are less than a patch's radius apart are one layer of the graph. The densest parts
# decide that, so this quantile represents the radii.
RADIUS_QUANTILE = 0.1
# A component with less variance is rounding error, which standardising it would amplify.
MIN_RELATIVE_VARIANCE = 1e-24


def find_unfolded_projection(graph: NeighborGraph, n_components: int) -> Floats | None:
    """Return the principal coordinates if the data is thinner, normal to them, than a patch."""
    if graph.algorithm == PRECOMPUTED_NEIGHBORS:  # It can separate layers at any distance.
        return None
    rows = graph.rows
    projection = rows.compute_principal_coordinates(n_components)
    squared_distances = rows.take(np.array([0])).compute_pairwise_squared_distances(rows)[:, 0]
    squared_heights = squared_distances - np.square(projection - projection[0]).sum(axis=1)
    # The thickness is at most twice the largest height above any one sample.
    squared_radius = np.quantile(graph.knn.squared_distances[:, -1], RADIUS_QUANTILE)
    if 4 * squared_heights.max() > squared_radius:
        return None
    variances = projection.var(axis=0)
    projection[:, variances < MIN_RELATIVE_VARIANCE * variances.max()] = 0.0
    return np.pad(projection, [(0, 0), (0, n_components - projection.shape[1])])
