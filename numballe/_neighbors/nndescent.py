"""Refinement of a neighbour graph by pynndescent (Dong, Moses & Li 2011)."""

import functools
import warnings
from typing import Any

import numpy as np

from numballe._neighbors.base import KNeighborsResult
from numballe._runtime.arrays import NO_ROW, Floats, Ints
from numballe._runtime.third_party import call_third_party_parallel, import_pynndescent


def build_descent_graph(data: Any, **parameters: Any) -> Ints:
    """Return the lists of ``NNDescent(data, **parameters)``. Callers complete the short ones."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")
        return import_pynndescent().NNDescent(data, **parameters).neighbor_graph[0]


def run_descent(
    points: Floats, knn: KNeighborsResult, scale: float, n_iterations: int, seed: int
) -> Ints:
    """Return candidates for each row. ``points`` are the rows times ``scale``, in float32."""
    # pynndescent counts each point as its own nearest neighbour.
    indices = np.c_[np.arange(len(points), dtype=np.int32), knn.indices]
    squared_distances = np.zeros(indices.shape, np.float32)
    with np.errstate(over="ignore"):
        np.multiply(knn.squared_distances, scale**2, out=squared_distances[:, 1:])
    indices[np.isinf(squared_distances)] = NO_ROW
    call = functools.partial(
        build_descent_graph,
        points,
        metric="sqeuclidean",
        n_neighbors=indices.shape[1],
        init_graph=indices,
        init_dist=squared_distances,
        n_iters=n_iterations,
        random_state=seed,
    )
    return np.ascontiguousarray(call_third_party_parallel(call), np.int32)
