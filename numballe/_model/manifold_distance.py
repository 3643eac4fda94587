"""The distance from a query to the manifold, as estimated from its nearest reference points."""

import numpy as np

from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._patches.interpolation import find_coincident_queries
from numballe._patches.tangent_planes import iterate_tangent_planes
from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats

# The disc's radius, in patch radii. The patch is centred on a neighbour, so a query on the
# manifold can lie slightly outside it.
DISC_RADIUS_RATIO = 2.0


def compute_manifold_distances(
    search_index: NeighborIndex, queries: Rows, n_neighbors: int, n_components: int
) -> Floats:
    """Return each query's distance from a disc in the tangent plane of nearby reference points.

    The disc is fitted around the query's median neighbour, because the nearest one could be an
    outlier too, and mask it. A query that is itself a reference point is excluded from the patch,
    so that training samples and new samples get comparable distances.
    """
    knn = search_index.query(queries, n_neighbors // 2 + 1)
    centers = search_index.rows.take(knn.indices[:, -1])
    candidates = search_index.query(centers, n_neighbors + 1).indices
    is_query = find_coincident_queries(knn)[:, None] & (candidates == knn.indices[:, :1])
    columns = np.argsort(is_query, axis=1, kind="stable")[:, :-1]
    neighbor_indices = np.take_along_axis(candidates, columns, axis=1)
    out = np.empty(len(queries))
    for batch, planes in iterate_tangent_planes(
        search_index.rows, queries, neighbor_indices, n_components
    ):
        tangent_distances = np.linalg.norm(planes.tangent_coordinates, axis=1)
        radial_excess = tangent_distances - DISC_RADIUS_RATIO * planes.radii
        out[batch] = np.hypot(planes.normal_distances, radial_excess.clip(0))
    return out
