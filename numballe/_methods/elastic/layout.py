"""The elastic embedding of a neighbour graph: an initialisation from the graph, then the layout."""

import numpy as np

from numballe._methods.elastic.affinities import build_affinity_matrix, compute_rank_weights
from numballe._methods.elastic.coarsening import refine_on_coarse_graph
from numballe._methods.elastic.initialization import initialize_embedding
from numballe._methods.elastic.optimizer import (
    FLAT_PROXIMAL_WEIGHT,
    PROXIMAL_WEIGHT,
    optimize_embedding,
)
from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS, NeighborGraph
from numballe._runtime.arrays import Floats, Ints, invert_indices
from numballe._runtime.progress import time_stage


def compute_edge_weights(graph: NeighborGraph) -> Floats:
    """Return the (n, k) edge weights. A precomputed graph's ranks override those in X."""
    weights = compute_rank_weights(graph.n_neighbors)
    if graph.precomputed_ranks is None:
        return np.broadcast_to(weights, graph.knn.indices.shape)
    weights = weights[graph.precomputed_ranks]
    # Sorted, or the order in X would change the rounding, and with it the coarsening's ties.
    return weights / np.sort(weights).sum(axis=1, keepdims=True)


def _compute_canonical_order(graph: NeighborGraph, weights: Floats) -> Ints:
    """Return an order of the samples that depends on neither the search nor the format of X.

    It selects the pivots and the random numbers. For a precomputed graph it is independent of X.
    """
    neighbors = graph.knn.indices
    if graph.algorithm != PRECOMPUTED_NEIGHBORS:
        return np.argsort(np.sqrt(graph.knn.squared_distances).sum(axis=1), kind="stable")
    # The storage order depends on X, so it must not set the rounding or break a mesh's ties.
    input_order = np.argsort(graph.rows.ids)
    targets, target_weights = neighbors[input_order].ravel(), weights[input_order].ravel()
    in_degrees = np.bincount(targets, target_weights, len(graph))
    sort_keys = (weights * np.sqrt(in_degrees)[neighbors]).sum(axis=1) + in_degrees
    # Ties are shuffled, because pivots at regular steps through a grid's vertices can be collinear.
    shuffled = np.random.default_rng(0).permutation(input_order)
    return shuffled[np.argsort(sort_keys[shuffled], kind="stable")]


def _sort_spatially(coordinates: Floats, order: Ints) -> Ints:
    """Return ``order`` grouped by grid cells, so that neighbours share cache lines."""
    cells = np.round(np.sqrt(len(order)) / 16 * coordinates[order, :2]).astype(np.int16)
    return order[np.lexsort(cells.T)]


def compute_layout(graph: NeighborGraph, n_components: int) -> Floats:
    neighbors, weights = graph.knn.indices, compute_edge_weights(graph)
    with time_stage("start"):
        order = _compute_canonical_order(graph, weights)
        initial, is_flat = initialize_embedding(graph, order, n_components, compute_layout)
        order = _sort_spatially(initial, order)
    with time_stage("layout"):
        inverse_indices = invert_indices(order, len(order))
        matrix = build_affinity_matrix(inverse_indices[neighbors[order]], weights[order])
        initial = initial[order]
        if not is_flat:
            initial = refine_on_coarse_graph(matrix, initial)
        proximal_weight = FLAT_PROXIMAL_WEIGHT if is_flat else PROXIMAL_WEIGHT
        return optimize_embedding(matrix, initial, proximal_weight)[inverse_indices]
