"""The elastic layout from given coordinates: those of ``init``, or of the previous fit."""

import numpy as np

from numballe._graph.imputation import impute_coordinates
from numballe._methods.elastic.affinities import build_affinity_matrix
from numballe._methods.elastic.layout import compute_edge_weights
from numballe._methods.elastic.optimizer import (
    INITIAL_REPULSION,
    MAX_STEPS,
    REPULSION_EXPONENT,
    WarmStart,
    choose_step_count,
    optimize_embedding,
)
from numballe._neighbors.neighbor_graph import NeighborGraph
from numballe._runtime.arrays import Floats
from numballe._runtime.progress import time_stage

# A converged layout has a root mean square radius of about n_samples to this power in two or more
# dimensions, and to the second in one.
RADIUS_EXPONENT, LINE_RADIUS_EXPONENT = 0.3, 0.5
# Given coordinates may be far from converged. A higher weight then keeps neighbours apart, and a
# lower one loses their arrangement.
INIT_PROXIMAL_WEIGHT = 0.1
# An update starts from a converged layout, unless more than this fraction of the samples is new.
MAX_NEW_FRACTION = 0.5
# In benchmarks.updates, fewer steps lose label agreement, and a lower weight moves the old samples.
UPDATE_STEP_FRACTION, UPDATE_PROXIMAL_WEIGHT = 0.3, 0.3


@time_stage("layout")
def resume_layout(graph: NeighborGraph, init: Floats) -> Floats:
    """Optimise from ``init``, whose NaN rows mark the new samples of an update."""
    n_samples, (initial, is_new) = len(graph), impute_coordinates(graph, init)
    matrix = build_affinity_matrix(graph.knn.indices, compute_edge_weights(graph))
    radius = n_samples ** (RADIUS_EXPONENT if init.shape[1] > 1 else LINE_RADIUS_EXPONENT)
    start = WarmStart(radius, INITIAL_REPULSION, is_new)
    if not np.isnan(init).any() or is_new.mean() > MAX_NEW_FRACTION:
        return optimize_embedding(matrix, initial, INIT_PROXIMAL_WEIGHT, MAX_STEPS, start)
    start = start._replace(repulsion=n_samples**REPULSION_EXPONENT)
    n_steps = round(UPDATE_STEP_FRACTION * choose_step_count(n_samples))
    return optimize_embedding(matrix, initial, UPDATE_PROXIMAL_WEIGHT, n_steps, start)
