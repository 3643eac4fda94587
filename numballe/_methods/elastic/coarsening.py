"""Refining the initial coordinates by a layout of a coarsened graph.

A few edges between two clusters make their paths short, so pivot MDS overlays them. A layout of the
full graph then fragments both. In a coarse graph, whose affinities sum those of its aggregates,
they are weakly linked and small enough to pass through each other.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp

from numballe._methods.elastic.optimizer import MIN_STEPS, optimize_embedding
from numballe._runtime.arrays import Floats, Ints
from numballe._solvers.iterative.aggregation import (
    AggregationRule,
    aggregate_rows,
    build_indicator_matrix,
)

# With 1,000 aggregates, nested surfaces are still fragmented.
MAX_AGGREGATES = 300
# Two rounds of reassignment keep an aggregate from crossing a weak link.
AGGREGATION_RULE = AggregationRule(max_overlap=0.5, min_relative_strength=1.0, n_reassignments=2)
# Coarsening stops if a level keeps more of its vertices, as when they are connected components.
MAX_KEPT_FRACTION = 0.7
# More keeps overlaid clusters interleaved. With zero, one changed edge can rearrange all clusters.
COARSE_PROXIMAL_WEIGHT = 0.01
N_SMOOTHING_STEPS = 2


def coarsen_graph(matrix: Any) -> tuple[Any, Ints]:
    """Return the summed affinities between aggregates, and each vertex's aggregate."""
    labels = np.arange(matrix.shape[0])
    while MAX_AGGREGATES < matrix.shape[0] <= matrix.nnz:
        level_labels = aggregate_rows(matrix, AGGREGATION_RULE)
        prolongation = build_indicator_matrix(level_labels)
        if prolongation.shape[1] > MAX_KEPT_FRACTION * matrix.shape[0]:
            break
        matrix = prolongation.T.tocsr() @ (matrix @ prolongation)
        matrix, labels = matrix - sp.diags_array(matrix.diagonal()), level_labels[labels]
    return matrix, labels


def refine_on_coarse_graph(matrix: Any, initial: Floats) -> Floats:
    """Return coordinates interpolated from a coarse layout, which starts from ``initial``."""
    coarse, labels = coarsen_graph(matrix)
    # Aggregates that are whole connected components have no edges, and would only diffuse.
    if coarse is matrix or coarse.nnz < coarse.shape[0]:
        return initial
    aggregate_sizes = np.bincount(labels)
    centroids = build_indicator_matrix(labels).T @ initial / aggregate_sizes[:, None]
    coarse *= len(aggregate_sizes) / coarse.sum()
    coordinates = optimize_embedding(coarse, centroids, COARSE_PROXIMAL_WEIGHT, MIN_STEPS)[labels]
    degrees = matrix.sum(axis=1)[:, None]
    for _ in range(N_SMOOTHING_STEPS):
        coordinates = matrix @ coordinates / degrees
    return coordinates
