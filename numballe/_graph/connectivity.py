"""The connected components of a directed neighbour graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from numballe._neighbors.base import KNeighborsResult
from numballe._runtime.arrays import Bools, Ints, build_csr

NO_SINK = -1


@dataclass(frozen=True, eq=False)
class Connectivity:
    """A sink is a strongly connected component with no outgoing edge.

    Attributes
    ----------
    n_connected, labels : the weakly connected components
    n_sinks, sink_labels : the sinks; samples outside them have the label NO_SINK
    is_antihub : the samples with an in-degree of zero
    """

    n_connected: int
    labels: Ints
    n_sinks: int
    sink_labels: Ints
    is_antihub: Bools

    @classmethod
    def from_knn(cls, knn: KNeighborsResult) -> Self:
        neighbors, n_samples = knn.indices, len(knn.indices)
        adjacency = build_csr(neighbors, knn.squared_distances, n_samples)
        n_strong, strong_labels = connected_components(adjacency, connection="strong")
        if n_strong == 1:
            return cls(1, strong_labels, 1, strong_labels, np.zeros(n_samples, bool))
        # Every graph has a sink, so the largest component needs a test only if another is one.
        largest = np.bincount(strong_labels).argmax()
        others = np.flatnonzero(strong_labels != largest)
        has_exit = (strong_labels[neighbors[others]] != strong_labels[others, None]).any(axis=1)
        is_sink = np.ones(n_strong, bool)
        is_sink[strong_labels[others[has_exit]]] = False
        if is_sink.sum() > 1:
            is_sink[largest] = (strong_labels[neighbors[strong_labels == largest]] == largest).all()
        n_sinks = int(is_sink.sum())
        sink_labels = np.where(is_sink, np.cumsum(is_sink) - 1, NO_SINK)[strong_labels]
        n_connected, labels = 1, np.zeros_like(strong_labels)
        if n_sinks > 1:
            n_connected, labels = connected_components(adjacency, connection="weak")
        # An antihub is outside the sinks, and so are the sources of all edges to such samples.
        is_antihub = sink_labels == NO_SINK
        is_antihub[neighbors[sink_labels == NO_SINK]] = False
        return cls(n_connected, labels, n_sinks, sink_labels, is_antihub)


def group_by_label(labels: Ints) -> list[Ints]:
    """Return the indices that have each label, for labels from zero up."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.cumsum(np.bincount(labels))[:-1])
