"""The neighbour graph of a given number of landmarks."""

import numpy as np
import scipy.sparse as sp

from numballe._config import FitConfig
from numballe._graph.analysis import GraphAnalysis, analyze_graph
from numballe._graph.gaps import label_clusters
from numballe._input.checks import check_distinct_count
from numballe._input.out_of_core import take_rows
from numballe._neighbors.densified import convert_to_dense_rows
from numballe._neighbors.neighbor_graph import NeighborGraph, NeighborIndex
from numballe._preprocessing.metric_landmarks import average_cells, compute_cell_coordinates
from numballe._preprocessing.quantization import (
    N_NEIGHBOR_CENTROIDS,
    add_isolated_samples,
    compute_landmarks,
)
from numballe._preprocessing.training_data import (
    POOL_SIZE,
    TrainingData,
    draw_pool,
    get_subsample_size,
)
from numballe._quality.score import N_OUTLYING_REFERENCES
from numballe._rows.base import Rows
from numballe._rows.dense import DenseRows
from numballe._rows.metric_rows import MetricRows
from numballe._rows.preprocessor import METRICS
from numballe._rows.sparse import SparseRows
from numballe._runtime.progress import time_stage


def _select_cluster_representatives(analysis: GraphAnalysis) -> DenseRows:
    first_indices = np.unique(label_clusters(analysis), return_index=True)[1]
    return convert_to_dense_rows(analysis.graph.rows.take(first_indices))


class LandmarkBuilder:
    """Builds landmark graphs from one pool. ``analysis`` is that of all samples, if it exists."""

    def __init__(
        self, data: TrainingData, config: FitConfig, analysis: GraphAnalysis | None = None
    ) -> None:
        self._data, self._config = data, config
        self._order = (
            data.pool_order if data.pool_order is not None else draw_pool(data.values, POOL_SIZE)
        )
        # Vector quantisation misses rare clusters, so one sample of each is added if necessary.
        self._representatives = None
        if analysis is not None and config.repair and config.metric in METRICS:
            self._representatives = _select_cluster_representatives(analysis)

    @time_stage("input")
    def draw_subsample(self, size: int) -> Rows:
        """Return up to ``size`` preprocessed samples, without those that have a norm of zero."""
        preprocessor = self._data.preprocessor
        values = take_rows(self._data.values, self._order[:size])
        rows = preprocessor.transform(values, training=True)
        is_zero = preprocessor.find_zero_norm_rows(rows)
        return rows.take(np.flatnonzero(~is_zero)) if is_zero.any() else rows

    def _find_representatives(self, subsample: DenseRows, landmarks: DenseRows) -> DenseRows:
        """Find the clusters among the landmarks and the most outlying samples."""
        order = np.argsort(subsample.compute_squared_distance_to_centroid())
        points = np.vstack([landmarks.points, subsample.points[order[-N_OUTLYING_REFERENCES:]]])
        index = NeighborIndex(
            DenseRows.from_points(np.unique(points, axis=0)), N_NEIGHBOR_CENTROIDS
        )
        graph = index.build_graph(N_NEIGHBOR_CENTROIDS, self._config.seed)
        return _select_cluster_representatives(analyze_graph(graph, self._config.n_components))

    def build_graph(self, n_landmarks: int, n_neighbors: int) -> NeighborGraph:
        config, source = self._config, "the subsample of X from which landmarks are computed"
        size = get_subsample_size(self._data.shape, n_landmarks)
        samples = self.draw_subsample(size)
        if isinstance(samples, MetricRows):
            subsample = compute_cell_coordinates(samples)
        else:
            subsample = convert_to_dense_rows(samples)
        check_distinct_count(config, len(subsample), source)
        landmarks = compute_landmarks(subsample, n_landmarks)
        check_distinct_count(config, len(landmarks), source)
        if config.repair:
            representatives = self._representatives or self._find_representatives(
                subsample, landmarks
            )
            landmarks = add_isolated_samples(landmarks, representatives)
        rows: Rows = landmarks
        if isinstance(samples, MetricRows):
            rows = self._data.preprocessor.transform(average_cells(samples, subsample, landmarks))
        elif self._data.preprocessor.is_sparse:  # Distances are defined between rows of one kind.
            rows = SparseRows(sp.csr_array(landmarks.points), np.zeros(len(rows)), rows.ids)
        index = NeighborIndex(rows, n_neighbors, config.neighbors_algorithm)
        return index.build_graph(n_neighbors, config.seed)
