"""Exact search under a metric on few features, by scikit-learn's trees."""

import numpy as np
lazy from sklearn.neighbors import BallTree, KDTree

from numballe._neighbors.base import Index, KNeighborsResult
from numballe._rows.metric_rows import MetricRows
from numballe._runtime.arrays import Ints
from numballe._runtime.memory import compute_batch_size, split_into_batches

# The tree's distances and the metric's own agree to this relative error. That of "mahalanobis"
# rounds differences to float32.
DISTANCE_TOLERANCE = 1e-5
# The trees' names for the metrics that they rank in the same order.
_TREE_METRICS = {"wminkowski": "minkowski", "sqeuclidean": "euclidean"}


class MetricTreeIndex(Index):
    """The tree proposes candidates, and the metric's own function ranks them."""

    rows: MetricRows

    def __init__(self, rows: MetricRows) -> None:
        metric = rows.metric
        assert metric.definition.tree is not None
        self.rows, self.name = rows, metric.definition.tree
        tree_class = KDTree if self.name == "kd_tree" else BallTree
        name = _TREE_METRICS.get(metric.name, metric.name)
        self._tree = tree_class(rows.values, metric=name, **metric.params)

    def _search(self, queries: MetricRows, n_neighbors: int, excluded: Ints) -> KNeighborsResult:
        rows, knn = self.rows, KNeighborsResult.from_shape(len(queries), n_neighbors)
        pending, n_candidates = np.arange(len(queries)), n_neighbors + 2
        while len(pending):
            n_candidates, is_tied = min(n_candidates, len(rows)), np.empty(len(pending), bool)
            for batch in split_into_batches(len(pending), compute_batch_size(64 * n_candidates)):
                indices = pending[batch]
                subset = queries.take(indices)
                candidates = self._tree.query(subset.values, n_candidates, return_distance=False)
                squared_distances = rows.compute_squared_distances(subset, candidates)
                outermost = squared_distances.max(axis=1) * (1 - DISTANCE_TOLERANCE)
                squared_distances[candidates == excluded[indices, None]] = np.inf
                nearest = KNeighborsResult.from_candidates(
                    candidates, squared_distances, rows.ids, n_neighbors
                )
                knn.indices[indices] = nearest.indices
                knn.squared_distances[indices] = nearest.squared_distances
                is_tied[batch] = nearest.squared_distances[:, -1] >= outermost
            # A row with a lower id may tie with the last neighbour, beyond the candidates.
            pending = pending[is_tied & (n_candidates < len(rows))]
            n_candidates *= 2
        return knn
