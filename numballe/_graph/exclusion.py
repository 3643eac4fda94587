"""Samples that are left out of a graph before it is embedded, to be interpolated afterwards."""

from dataclasses import dataclass

import numpy as np

from numballe._config import FitConfig, Repair
from numballe._graph.analysis import GraphAnalysis, analyze_graph
from numballe._graph.near_duplicates import find_near_duplicates
from numballe._graph.outliers import add_antihubs
from numballe._neighbors.neighbor_graph import NeighborGraph
from numballe._runtime.arrays import Bools


@dataclass(frozen=True, eq=False)
class Exclusion:
    """``core`` is ``graph`` without the samples ``is_excluded``, which ``repair`` left out."""

    graph: NeighborGraph
    core: NeighborGraph
    is_excluded: Bools
    repair: Repair


def exclude_samples(
    analysis: GraphAnalysis, is_excluded: Bools, repair: Repair
) -> tuple[GraphAnalysis, list[Exclusion]]:
    """Return the analysis of the other samples, and the exclusion unless it is empty."""
    if not is_excluded.any():
        return analysis, []
    remaining = analysis.widest_graph.select_rows(np.flatnonzero(~is_excluded))
    core = analyze_graph(remaining, analysis.n_components, analysis.graph.n_neighbors)
    return core, [Exclusion(analysis.graph, core.graph, is_excluded, repair)]


def exclude_isolated_samples(
    analysis: GraphAnalysis, config: FitConfig
) -> tuple[GraphAnalysis, list[Exclusion]]:
    """Exclude the connected components of a precomputed graph that cannot fill a neighbour list.

    Their lists were padded from X, and would constrain samples that the graph separates.
    """
    graph = analysis.graph
    n_connected = len(graph) - graph.n_padded
    if not (config.repair and graph.n_padded) or n_connected < max(
        graph.n_padded, config.min_samples
    ):
        return analysis, []
    is_isolated = np.isin(graph.rows.ids, graph.padded_ids)
    return exclude_samples(analysis, is_isolated, Repair.PADDED_NEIGHBORS)


def exclude_contamination(
    analysis: GraphAnalysis, min_samples: int, excludes_antihubs: bool = False
) -> tuple[GraphAnalysis, list[Exclusion]]:
    """Exclude the near-duplicates, and then the outliers unless they connect the other samples."""
    is_redundant = find_near_duplicates(analysis)
    analysis, exclusions = exclude_samples(analysis, is_redundant, Repair.NEAR_DUPLICATES)
    is_outlier = analysis.is_outlier
    # In high-dimensional data, samples with an in-degree of one are hardly better constrained.
    if excludes_antihubs and not analysis.geometry.is_high_dimensional:
        is_outlier = add_antihubs(analysis.graph.knn, is_outlier)
    if np.count_nonzero(~is_outlier) > max(analysis.graph.n_neighbors, min_samples):
        inliers, outlier_exclusions = exclude_samples(analysis, is_outlier, Repair.OUTLIERS)
        if inliers.connectivity.n_connected <= analysis.connectivity.n_connected:
            return inliers, exclusions + outlier_exclusions
    return analysis, exclusions
