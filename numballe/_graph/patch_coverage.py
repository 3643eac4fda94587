"""Whether a graph of distances stores enough of those within its neighbourhoods."""

import numpy as np

from numballe._graph.geometry import Geometry
from numballe._neighbors.neighbor_graph import NeighborGraph
from numballe._rows.graph_rows import GraphRows
from numballe._runtime.arrays import Ints, sample_indices

N_PROBES = 200
# The fraction of the distances within patches that may be unknown. The spectral methods unroll a
# Swiss roll of 20,000 samples at 1.2%, and start to bend it at 2.5%.
MAX_UNKNOWN_FRACTION = 0.02
# No patch of high-dimensional data is flat, and the digits lose no accuracy at 35%.
MAX_HIGH_DIMENSIONAL_FRACTION = 0.25
# This many stored neighbours for each one used cover almost every patch of a surface.
STORED_PER_NEIGHBOR = 6


def _find_unknown_pairs(graph: NeighborGraph, n_neighbors: int) -> tuple[Ints, Ints, int]:
    """Return the ids of the probed patches' pairs with unknown distances, and the pair count."""
    rows, probes = graph.rows, sample_indices(len(graph), N_PROBES)
    assert isinstance(rows, GraphRows)
    neighbors = graph.knn.indices[probes, :n_neighbors]
    if n_neighbors > graph.n_neighbors:
        neighbors = graph.search_index.query_indexed_rows(probes, n_neighbors).indices
    patches = rows.ids[np.c_[probes, neighbors]]
    first, second = (patches[:, each].ravel() for each in np.tril_indices(patches.shape[1], -1))
    is_unknown = np.isinf(rows.compute_known_distances(rows, first, second))
    return first[is_unknown], second[is_unknown], len(first)


def _measure_unknown_fraction(graph: NeighborGraph, n_neighbors: int) -> float:
    if not isinstance(graph.rows, GraphRows):
        return 0.0
    first, _, n_pairs = _find_unknown_pairs(graph, n_neighbors)
    return len(first) / n_pairs


def has_patch_distances(graph: NeighborGraph) -> bool:
    """Test whether enough distances are known to embed a manifold."""
    return _measure_unknown_fraction(graph, graph.n_neighbors) <= MAX_UNKNOWN_FRACTION


def _estimate_required_neighbors(
    graph: NeighborGraph, n_neighbors: int, max_fraction: float
) -> int:
    """Estimate the stored neighbours at which half of ``max_fraction`` would be unknown."""
    rows = graph.rows
    assert isinstance(rows, GraphRows)
    first, second, n_pairs = _find_unknown_pairs(graph, n_neighbors)
    quantile = 1 - max_fraction / 2 * n_pairs / len(first)
    all_ids, ranks = np.arange(rows.n_features), []
    for pair in sample_indices(len(first), N_PROBES // 4):
        distances = rows.compute_pair_distances(rows, first[pair, None], all_ids)
        ranks.append(np.count_nonzero(distances <= distances[second[pair]]))
    estimate = max(np.quantile(ranks, quantile), STORED_PER_NEIGHBOR * n_neighbors)
    return min(int(np.ceil(estimate / 10)) * 10, rows.n_features - 1)


def describe_unknown_distances(geometry: Geometry, method_name: str, n_neighbors: int) -> str:
    """Return an empty string if enough distances are known among ``n_neighbors`` neighbours."""
    graph = geometry.graph
    fraction, max_fraction = _measure_unknown_fraction(graph, n_neighbors), MAX_UNKNOWN_FRACTION
    if fraction > max_fraction and geometry.is_high_dimensional:
        max_fraction = MAX_HIGH_DIMENSIONAL_FRACTION
    if fraction <= max_fraction:
        return ""
    return (
        f"method={method_name!r} needs the distances among each sample's "
        f"n_neighbors={n_neighbors} neighbours, but X lacks {fraction:.1%} of them, and at most "
        f"{max_fraction:.0%} may be unknown. Store "
        f"{_estimate_required_neighbors(graph, n_neighbors, max_fraction)} neighbours for each "
        "sample, or use method='elastic', which needs only the graph."
    )


def check_patch_distances(geometry: Geometry, method_name: str) -> None:
    if message := describe_unknown_distances(geometry, method_name, geometry.graph.n_neighbors):
        raise ValueError(message)
