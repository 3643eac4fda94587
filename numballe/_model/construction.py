"""From the result of a fit to its model, and to the embedding that the caller sees."""

from dataclasses import replace
from typing import Any

import numpy as np

from numballe._graph.supervision import ClassLabels
from numballe._methods.protocol import Method
from numballe._methods.result import EmbeddingResult
from numballe._model.model import FittedModel
from numballe._model.orientation import align_to_init, select_axis_signs
from numballe._neighbors.densified import convert_to_dense_rows
from numballe._neighbors.neighbor_graph import (
    APPROXIMATE,
    PRECOMPUTED_NEIGHBORS,
    NeighborGraph,
    NeighborIndex,
)
from numballe._preprocessing.sample_graph import SampleGraph
from numballe._rows.preprocessor import Preprocessor
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.progress import time_stage
from numballe._runtime.threads import acquire_global_lock


def _get_precomputed_neighbors(graph: NeighborGraph, result: EmbeddingResult) -> Ints | None:
    if graph.algorithm != PRECOMPUTED_NEIGHBORS:
        return None
    # An isolated sample gets self-loops, which have no stress, in place of its padding from X.
    is_isolated = result.is_interpolated & np.isin(graph.rows.ids, graph.padded_ids)
    self_loops = np.arange(len(graph), dtype=np.int32)[:, None]
    return np.where(is_isolated[:, None], self_loops, graph.knn.indices)


def build_model(
    preprocessor: Preprocessor,
    method: Method,
    result: EmbeddingResult,
    samples: SampleGraph | None,
    landmarks: NeighborGraph | None,
    labels: ClassLabels | None,
) -> FittedModel:
    """``result`` embeds ``samples`` or, if that is None, ``landmarks``."""
    graph = landmarks if samples is None else samples.graph
    assert graph is not None
    search_index = graph.search_index
    if search_index.algorithm == APPROXIMATE:
        # Cells depend on the row order. Built from the final one, they equal a loaded model's.
        search_index = NeighborIndex(graph.rows, result.params.n_neighbors, APPROXIMATE)
    is_updatable = samples is not None and graph.algorithm != PRECOMPUTED_NEIGHBORS
    return FittedModel(
        preprocessor,
        search_index,
        np.array(result.coordinates, order="C"),
        result.component_labels if len(result.component_params) > 1 else None,
        None if samples is None else samples.inverse_indices,
        result.params.n_neighbors,
        result.params.reg,
        method,
        None if landmarks is None else convert_to_dense_rows(landmarks.rows).points,
        is_cut=result.is_cut,
        neighbor_indices=graph.knn.indices if method.has_warm_start and is_updatable else None,
        labels=labels,
        precomputed_neighbors=_get_precomputed_neighbors(graph, result),
    )


def compute_final_embedding(
    model: FittedModel, X: Any, init: Floats | None, n_jobs: int | None
) -> tuple[FittedModel, Floats]:
    """Return the normalised model, and the embedding of all of X.

    Call this without the global lock, which the tasks of a Dask array need.
    """
    if model.inverse_indices is None:
        with time_stage("placement"):
            embedding = np.ascontiguousarray(model.transform(X, n_jobs))
    else:
        embedding = model.row_coordinates
    with acquire_global_lock(n_jobs), time_stage("checks"):
        exponent = model.method.normalize_embedding(
            embedding, model.coordinates, model.preprocessor.exponent
        )
        if init is not None:
            exponent = align_to_init(model, embedding, exponent, init)
        elif model.method.has_isotropic_axes:
            signs = select_axis_signs(model)
            embedding *= signs
            model.coordinates[:] *= signs
    with np.errstate(over="ignore"):
        np.ldexp(embedding, exponent, out=embedding)
    if not np.isfinite(embedding).all():
        raise ValueError(
            f"The coordinates of method={model.method.name!r}, which are in the units of X, "
            f"exceed float64's maximum of {np.finfo(float).max:.1e}. Scale X down."
        )
    return replace(model, exponent=exponent), embedding
