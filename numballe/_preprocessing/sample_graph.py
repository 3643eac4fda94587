"""The neighbour graph of the distinct samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from numballe._config import FitConfig, get_neighbor_grid
from numballe._graph.supervision import ClassLabels
from numballe._input.checks import check_distinct_count, check_n_neighbors
from numballe._neighbors.neighbor_graph import NeighborGraph, NeighborIndex
from numballe._neighbors.precomputed_neighbors import (
    PrecomputedNeighbors,
    build_precomputed_graph,
    parse_neighbors,
)
from numballe._patches.batches import MIN_SQUARED_PATCH_NORM
from numballe._preprocessing.duplicates import (
    FLOAT32_TOLERANCE,
    FLOAT64_TOLERANCE,
    N_PROBES,
    find_rounding_duplicates,
    split_duplicates,
)
from numballe._preprocessing.graph_search import PreviousGraph, search_neighbors
from numballe._preprocessing.training_data import TrainingData
from numballe._rows.base import Rows
from numballe._runtime.arrays import EPSILON, NO_ROW, Ints, invert_indices, sample_indices
from numballe._runtime.progress import time_stage

# From this many features on, a second search costs more than the neighbours that repairs may need.
MIN_WIDE_FEATURES = 32


@dataclass(frozen=True, eq=False)
class SampleGraph:
    """``graph`` has at least ``n_neighbors``, and its samples are in the search's order.

    ``inverse_indices`` gives each sample of X its index in ``graph``, as ``np.unique`` does, or
    NO_ROW if it has no direction under an angular metric.
    """

    graph: NeighborGraph
    n_neighbors: int
    inverse_indices: Ints


def _remove_duplicates(
    rows: Rows, data: TrainingData, config: FitConfig, neighbors: PrecomputedNeighbors | None
) -> tuple[Rows, Ints]:
    """Return the distinct samples, and the id of each sample's representative among them."""
    first = rows.find_duplicate_indices()
    has_direction = ~data.preprocessor.find_zero_norm_rows(rows)
    check_distinct_count(config, int(np.sum((first == rows.ids) & has_direction)))
    if not config.repair:
        first = rows.ids
    if neighbors is not None:
        first = split_duplicates(first, neighbors)
    if len(kept := np.flatnonzero((first == rows.ids) & has_direction)) < len(rows):
        rows = rows.take_in_place(kept)
    # With the samples in a geometric order, no subsample and no tie depends on their order in X.
    order = np.argsort(rows.compute_squared_distance_to_centroid())
    return rows.take_in_place(order), first


def _check_underflow(graph: NeighborGraph) -> None:
    """Distinct samples have a distance of zero only if their squared differences underflow."""
    squared_radii = graph.knn.squared_distances[sample_indices(len(graph), N_PROBES), -1]
    is_tiny = np.median(squared_radii) < MIN_SQUARED_PATCH_NORM / EPSILON
    if is_tiny and len(np.unique(graph.rows.find_duplicate_indices())) == len(graph):
        raise ValueError(
            "The largest values of X are over 1e130 times the distances between most neighbours, "
            "which float64 cannot square. Remove or clip them."
        )


def _merge_rounding_duplicates(
    graph: NeighborGraph, inverse_indices: Ints, dtype: Any, config: FitConfig
) -> tuple[NeighborGraph, Ints]:
    # Centring adds a sample's largest feature to all others, whose differences would then fall
    # within the float32 tolerance.
    is_single = dtype == np.float32 and config.metric != "correlation"
    tolerance = FLOAT32_TOLERANCE if is_single else FLOAT64_TOLERANCE
    # More duplicates than neighbours hide each other, so this repeats.
    while (first := find_rounding_duplicates(graph, tolerance, inverse_indices)) is not None:
        kept = np.unique(first)
        check_distinct_count(config, len(kept))
        new_indices = np.append(invert_indices(kept, len(first))[first], NO_ROW)
        graph, inverse_indices = graph.select_rows(kept), new_indices[inverse_indices]
    return graph, inverse_indices


def build_sample_graph(
    data: TrainingData,
    config: FitConfig,
    n_neighbors: int,
    neighbors: Any = None,
    labels: ClassLabels | None = None,
    previous: PreviousGraph | None = None,
) -> SampleGraph:
    """Search for ``n_neighbors``, or take the caller's ``neighbors`` with their own number."""
    (n_samples, n_features), n_searched = data.values.shape, n_neighbors
    with time_stage("input"):
        rows = data.preprocessor.transform(data.values, training=True)
        if neighbors is not None:
            neighbors = parse_neighbors(neighbors, rows, config.min_neighbors)
            n_neighbors = n_searched = neighbors.n_neighbors
            check_n_neighbors(config, n_neighbors, n_samples, n_features)
        elif n_features >= MIN_WIDE_FEATURES and config.repair:
            n_searched = max(
                n_neighbors, get_neighbor_grid(config.min_neighbors, config.n_components)[1]
            )
        rows, first = _remove_duplicates(rows, data, config, neighbors)
    index = NeighborIndex.from_reorderable_rows(rows, n_searched, config.neighbors_algorithm)
    inverse_indices = invert_indices(index.rows.ids, n_samples)[first]
    if neighbors is not None:
        graph = build_precomputed_graph(index, neighbors, inverse_indices)
        return SampleGraph(graph, n_neighbors, inverse_indices)
    if labels is not None:
        codes, labels = labels.codes, labels.merge_duplicates(inverse_indices)
        if previous and (codes != labels.codes)[previous.ids].any():
            previous = None  # A duplicate has relabelled an old sample, whose list may change.
    graph = search_neighbors(index, n_searched, config.seed, labels, previous)
    _check_underflow(graph)
    if config.repair:
        graph, inverse_indices = _merge_rounding_duplicates(
            graph, inverse_indices, data.values.dtype, config
        )
    return SampleGraph(graph, n_neighbors, inverse_indices)
