"""The exact stages of an approximate search: reranking, outliers and the recall."""

import numpy as np

from numballe._neighbors.base import KNeighborsResult, NeighborBuffers, insert_neighbor
from numballe._rows.base import Rows
from numballe._runtime.arrays import NO_ROW, Floats, Ints
from numballe._runtime.parallel import parallel_kernel

# The recall is measured on this many rows. Its standard error is under .01 above a recall of .9.
RECALL_SAMPLE_SIZE = 200
# This many of the most isolated rows are searched exactly.
N_EXACT_OUTLIERS = 100


@parallel_kernel
def _select_nearest(
    worker: int,
    start: int,
    stop: int,
    candidates: Ints,
    candidate_distances: Floats,
    buffers: NeighborBuffers,
) -> None:
    neighbor_indices, squared_distances, ids, excluded = buffers
    for i in range(start, stop):
        for a, candidate in enumerate(candidates[i]):
            if candidate != NO_ROW and candidate != excluded[i]:
                distance = candidate_distances[i, a]
                insert_neighbor(neighbor_indices[i], squared_distances[i], ids, candidate, distance)


def rerank_candidates(
    rows: Rows, queries: Rows, candidates: Ints, n_neighbors: int, excluded: Ints
) -> KNeighborsResult:
    """Select the nearest candidates by exact distance. A missing one has a distance of inf."""
    knn = KNeighborsResult.from_shape(len(queries), n_neighbors)
    distances = rows.compute_squared_distances(queries, candidates.clip(0))
    buffers = knn.get_buffers(rows.ids, excluded)
    _select_nearest(len(queries), 10 * candidates.shape[1], candidates, distances, buffers)
    return knn


def replace_if_nearer(knn: KNeighborsResult, indices: Ints, other: KNeighborsResult) -> None:
    is_nearer = other.squared_distances[:, -1] <= knn.squared_distances[indices, -1]
    knn.indices[indices[is_nearer]] = other.indices[is_nearer]
    knn.squared_distances[indices[is_nearer]] = other.squared_distances[is_nearer]


def find_outliers(knn: KNeighborsResult) -> Ints:
    """Find the incomplete lists, and those whose radius most exceeds their last neighbour's."""
    squared_radii = knn.squared_distances[:, -1]
    isolation = squared_radii / squared_radii[knn.indices[:, -1]].clip(1e-100, 1e100)
    n_outliers = min(N_EXACT_OUTLIERS + np.isinf(squared_radii).sum(), len(isolation))
    return np.argpartition(isolation, -n_outliers)[-n_outliers:]


def compute_recall(squared_distances: Floats, true_squared_radii: Floats) -> float:
    """Return the fraction of the neighbours (m, k) within the true k-th neighbour's distance."""
    return float(np.mean(squared_distances <= true_squared_radii[:, None]))
