"""A neighbour graph together with what later stages need to know about it."""

from dataclasses import dataclass

import numpy as np

from numballe._graph.connectivity import Connectivity
from numballe._graph.geometry import Geometry
from numballe._graph.localization import is_localized
from numballe._graph.outliers import find_outliers
from numballe._neighbors.neighbor_graph import NeighborGraph
from numballe._runtime.arrays import Bools
from numballe._runtime.progress import time_stage


@dataclass(frozen=True, eq=False)
class GraphAnalysis:
    """``graph`` is ``widest_graph`` with fewer neighbours, so that more need no second search."""

    graph: NeighborGraph
    widest_graph: NeighborGraph
    connectivity: Connectivity
    geometry: Geometry
    is_outlier: Bools

    @property
    def n_components(self) -> int:
        return self.geometry.n_components


def analyze_graph(
    graph: NeighborGraph, n_components: int, n_neighbors: int | None = None
) -> GraphAnalysis:
    """Analyse the graph, or the subgraph of each sample's nearest ``n_neighbors``."""
    widest_graph = graph
    if n_neighbors is not None and n_neighbors < graph.n_neighbors:
        graph = graph.truncate_neighbors(n_neighbors)
    with time_stage("checks"):
        connectivity = Connectivity.from_knn(graph.knn)
        is_outlier = find_outliers(graph.knn, connectivity)
    return GraphAnalysis(
        graph, widest_graph, connectivity, Geometry(graph, n_components), is_outlier
    )


def resize_neighborhoods(analysis: GraphAnalysis, n_neighbors: int, seed: int) -> GraphAnalysis:
    """Analyse the same samples with ``n_neighbors``, or with all other samples if that is fewer."""
    graph = analysis.widest_graph
    n_neighbors = min(n_neighbors, len(graph) - 1)
    if n_neighbors == analysis.graph.n_neighbors:
        return analysis
    if n_neighbors > graph.n_neighbors:
        graph = graph.extend_neighbors(n_neighbors, seed)
    return analyze_graph(graph, analysis.n_components, n_neighbors)


def has_heavy_tails(analysis: GraphAnalysis, is_included: Bools | bool = True) -> bool:
    """Test whether a few inliers of high-dimensional data dominate its principal components."""
    if not analysis.geometry.is_high_dimensional:
        return False
    graph, is_inlier = analysis.graph, is_included & ~analysis.is_outlier
    # Nearly orthogonal samples, such as documents, have localised components but no tail.
    radii = np.sqrt(graph.knn.squared_distances[is_inlier, -1])
    if radii.max() < 2 * np.median(radii):
        return False
    return is_localized(analysis.geometry.principal_coordinates[is_inlier])
