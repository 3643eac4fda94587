"""The components, sinks and antihubs of a directed neighbour graph."""

import numpy as np

from numballe._graph.connectivity import NO_SINK, Connectivity
from numballe._neighbors.base import KNeighborsResult


def test_connectivity_labels_components_sinks_and_antihubs():
    neighbor_indices = np.array([[1], [0], [3], [2], [0], [4]], np.int32)
    connectivity = Connectivity.from_knn(KNeighborsResult(neighbor_indices, np.ones((6, 1))))
    assert (connectivity.n_connected, connectivity.n_sinks) == (2, 2)
    assert list(connectivity.sink_labels == NO_SINK) == [False] * 4 + [True] * 2
    assert list(np.flatnonzero(connectivity.is_antihub)) == [5]
