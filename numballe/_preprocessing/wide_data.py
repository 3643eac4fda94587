"""The fit of samples with far more features than their number, in the span of the samples.

After the search, every stage depends only on distances. Checks, scores and landmarks would each
take another pass over all features for every pair of samples; one Gram matrix replaces them all.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from numballe._neighbors.neighbor_graph import NeighborGraph, NeighborIndex
from numballe._preprocessing.sample_graph import SampleGraph
from numballe._preprocessing.training_data import TrainingData
from numballe._rows.dense import DenseRows
from numballe._rows.preprocessor import Preprocessor
from numballe._rows.span import RowSpan
from numballe._rows.subset import DenseSubset
from numballe._runtime.arrays import NO_ROW
from numballe._runtime.progress import time_stage

# The Gram matrix costs n² D, and the subsampled stages that it replaces stop growing with n.
MAX_SAMPLES, MIN_FEATURES_PER_SAMPLE = 2500, 3
# With fewer values, those stages take milliseconds.
MIN_ENTRIES = 1 << 20
# The error of a neighbour's squared distance, relative to the patch's squared radius. It is
# exceeded if a patch is under about 1e-3 of its distance from the centre of the data.
MAX_RELATIVE_ERROR = 1e-9


def _replace_rows(graph: NeighborGraph, rows: DenseRows) -> NeighborGraph:
    index = graph.search_index
    return replace(
        graph, search_index=NeighborIndex(rows, index.expected_n_neighbors, index.algorithm)
    )


@dataclass(frozen=True, eq=False)
class SpanReduction:
    """``samples`` has the exact graph of ``original``, and its coordinates in ``span``."""

    span: RowSpan
    original: SampleGraph
    samples: SampleGraph

    @classmethod
    @time_stage("input")
    def from_samples(cls, samples: SampleGraph) -> Self | None:
        """Return None if the samples are not wide, or if the span would round their patches."""
        rows, knn = samples.graph.rows, samples.graph.knn
        min_features = max(MIN_FEATURES_PER_SAMPLE * len(rows), MIN_ENTRIES / len(rows))
        is_wide = len(rows) <= MAX_SAMPLES and rows.n_features >= min_features
        if not (is_wide and type(rows) in (DenseRows, DenseSubset)):
            return None
        assert isinstance(rows, DenseRows)
        span = RowSpan.from_rows(rows)
        reduced = DenseRows(span.coordinates, rows.ids)
        errors = abs(
            reduced.compute_squared_distances(reduced, knn.indices) - knn.squared_distances
        )
        if (errors > MAX_RELATIVE_ERROR * knn.squared_distances.max(axis=1, keepdims=True)).any():
            return None
        return cls(span, samples, replace(samples, graph=_replace_rows(samples.graph, reduced)))

    def reduce_data(self, data: TrainingData) -> TrainingData:
        """Return the data from which landmarks are computed in the span."""
        indices = self.samples.inverse_indices
        values = self.span.coordinates[indices[indices != NO_ROW]]
        identity = Preprocessor("euclidean", False, np.zeros(1), 0)
        shape = len(values), values.shape[1]
        return replace(data, values=values, preprocessor=identity, shape=shape, pool_order=None)

    def restore_graphs(
        self, samples: SampleGraph | None, landmarks: NeighborGraph | None
    ) -> tuple[SampleGraph | None, NeighborGraph | None]:
        """Return the graphs in the original features, in which the model receives its queries."""
        if landmarks is not None:
            points = self.span.restore_features(landmarks.rows.values)
            landmarks = _replace_rows(landmarks, DenseRows(points, landmarks.rows.ids))
        return samples and self.original, landmarks
