"""The division of a graph into connected components, each of which is embedded separately."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from numballe._config import NEIGHBOR_GRID, FitConfig, Hyperparameters, Repair
from numballe._graph.analysis import (
    GraphAnalysis,
    analyze_graph,
    has_heavy_tails,
    resize_neighborhoods,
)
from numballe._graph.bridges import bridge_gaps
from numballe._graph.connectivity import group_by_label
from numballe._graph.exclusion import Exclusion, exclude_samples
from numballe._graph.gaps import label_clusters
from numballe._graph.near_duplicates import find_near_duplicates
from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS, NeighborGraph
from numballe._runtime.arrays import Ints

# A smaller component is hardly more than a patch, and is embedded by its principal coordinates.
MIN_COMPONENT_SIZE = 50


@dataclass(frozen=True, eq=False)
class Component:
    """The indices of a component's samples, and their graph unless it is too small for one."""

    indices: Ints
    analysis: GraphAnalysis | None


@dataclass(frozen=True, eq=False)
class ComponentPartition:
    """The components of ``graph``, which is what the ``exclusions`` leave; the largest is first.

    ``params`` has the ``n_neighbors`` at which each is connected. ``n_bridged`` samples were given
    edges across a gap.
    """

    graph: NeighborGraph
    components: list[Component]
    params: Hyperparameters
    exclusions: list[Exclusion] = field(default_factory=list)
    n_bridged: int = 0

    @classmethod
    def from_whole_graph(cls, analysis: GraphAnalysis, params: Hyperparameters) -> Self:
        return cls(analysis.graph, [Component(np.arange(len(analysis.graph)), analysis)], params)


def get_next_neighbor_count(analysis: GraphAnalysis) -> int | None:
    """Return the next ``n_neighbors`` that may remove a degeneracy, or None beyond the grid."""
    # In high-dimensional data, a sink that 8 neighbours barely open would still dominate an
    # eigenvector, and one that 12 do not open is a cluster.
    grid = NEIGHBOR_GRID[1:2] if analysis.geometry.is_high_dimensional else NEIGHBOR_GRID[:3]
    graph = analysis.graph
    return next((k for k in grid if graph.n_neighbors < min(k, len(graph) - 1)), None)


def _widen_if_broken(analysis: GraphAnalysis, seed: int) -> GraphAnalysis:
    """With few neighbours, a graph has several sinks by chance where the data has no gap."""
    if analysis.connectivity.n_sinks == 1:
        return analysis
    return resize_neighborhoods(analysis, max(analysis.graph.n_neighbors, NEIGHBOR_GRID[1]), seed)


def _split_at_gaps(
    analysis: GraphAnalysis, wider: GraphAnalysis, params: Hyperparameters
) -> ComponentPartition:
    """Split ``analysis`` at the gaps that ``wider`` shows."""
    graph, d, k = analysis.graph, analysis.n_components, analysis.graph.n_neighbors
    if graph.algorithm != PRECOMPUTED_NEIGHBORS:
        analysis = replace(analysis, widest_graph=wider.widest_graph)
    labels = label_clusters(wider, params.n_landmarks is not None)
    # Heavy tails have gaps by chance too, and in affine data an edge across a gap is exact.
    is_in_largest = labels == np.bincount(labels).argmax()
    if not labels.any() or (
        analysis.connectivity.n_sinks == 1
        and (analysis.geometry.is_affine or has_heavy_tails(analysis, is_in_largest))
    ):
        return ComponentPartition.from_whole_graph(analysis, params)
    bridged, labels = bridge_gaps(graph, labels, d)
    n_bridged = int((bridged.knn.indices != graph.knn.indices).any(axis=1).sum())
    widest = bridged if n_bridged else analysis.widest_graph
    min_size = min(max(MIN_COMPONENT_SIZE, k + 1, 2 * d + 2), len(graph))
    components = [
        Component(indices, analyze_graph(widest.select_rows(indices), d, k))
        if len(indices) >= min_size
        else Component(indices, None)
        for indices in sorted(group_by_label(labels), key=len, reverse=True)
    ]
    repair = Repair.COMPONENTS if params.repair == Repair.NONE else params.repair
    return ComponentPartition(bridged, components, replace(params, repair=repair), [], n_bridged)


def partition_graph(
    analysis: GraphAnalysis, params: Hyperparameters, config: FitConfig
) -> ComponentPartition:
    """Split the graph at its wide gaps, and raise ``n_neighbors`` until each part is connected."""
    if not config.repair:
        return ComponentPartition.from_whole_graph(analysis, params)
    exclusions: list[Exclusion] = []
    wider = _widen_if_broken(analysis, config.seed)
    # A cluster of more near-duplicates than neighbours is a sink.
    if analysis.connectivity.n_sinks > 1 and (is_redundant := find_near_duplicates(wider)).any():
        analysis, exclusions = exclude_samples(analysis, is_redundant, Repair.NEAR_DUPLICATES)
        wider = _widen_if_broken(analysis, config.seed)
    while True:
        partition = _split_at_gaps(analysis, wider, params)
        analyses = [component.analysis for component in partition.components]
        if all(each is None or each.connectivity.n_connected == 1 for each in analyses):
            return replace(partition, exclusions=exclusions)
        n_neighbors = get_next_neighbor_count(analysis) or 2 * analysis.graph.n_neighbors
        analysis = resize_neighborhoods(wider, n_neighbors, config.seed)
        wider = _widen_if_broken(analysis, config.seed)
        params = replace(
            params, n_neighbors=analysis.graph.n_neighbors, repair=Repair.NEIGHBORS_RAISED
        )


def resize_component(analysis: GraphAnalysis, n_neighbors: int, seed: int) -> GraphAnalysis:
    """Change a component's ``n_neighbors``, and restore the bridges that a new search loses."""
    resized = resize_neighborhoods(analysis, n_neighbors, seed)
    if resized.connectivity.n_connected <= analysis.connectivity.n_connected:
        return resized
    bridged = bridge_gaps(resized.graph, resized.connectivity.labels, resized.n_components)[0]
    return analyze_graph(bridged, resized.n_components)
