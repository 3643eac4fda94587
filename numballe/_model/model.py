"""A fitted embedding: its reference points, their coordinates, and the out-of-sample extension."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
lazy import dask

from numballe._graph.intrinsic_dimension import estimate_intrinsic_dimension
from numballe._graph.supervision import ClassLabels
from numballe._input.out_of_core import is_dask_array, validate_chunk
from numballe._methods.extension import interpolate_queries
from numballe._methods.protocol import Method
from numballe._model.manifold_distance import compute_manifold_distances
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._patches.interpolation import (
    ReferencePoints,
)
from numballe._rows.base import Rows
from numballe._rows.preprocessor import Preprocessor
from numballe._runtime.arrays import NO_ROW, Floats, Ints
from numballe._runtime.memory import compute_batch_size, split_into_batches
from numballe._runtime.progress import track_progress
from numballe._runtime.threads import acquire_global_lock

# A batch this large keeps every thread of a brute-force search busy.
MIN_BATCH_SIZE = 2048

type BatchFunction = Callable[[FittedModel, Rows], Floats]


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The embedded reference points, which are the distinct training samples or the landmarks.

    Attributes
    ----------
    component_labels : each reference point's connected component, or None if there is only one
    inverse_indices : each training sample's reference point or NO_ROW; None if those are landmarks
    landmarks : any that were used, preprocessed, whether or not they are the reference points
    exponent : the output is ``coordinates * 2**exponent``, which keeps squares finite here
    is_cut : whether the embedding has a seam
    precomputed_neighbors : the reference points' neighbours, if the caller supplied them
    neighbor_indices : their searched neighbours, if the method has a warm start, for an update
    labels : the training samples' classes, if the fit was supervised
    """

    preprocessor: Preprocessor
    search_index: NeighborIndex
    coordinates: Floats
    component_labels: Ints | None
    inverse_indices: Ints | None
    n_neighbors: int
    reg: float
    method: Method
    landmarks: Floats | None = None
    exponent: int = 0
    is_cut: bool = False
    precomputed_neighbors: Ints | None = None
    neighbor_indices: Ints | None = None
    labels: ClassLabels | None = None
    _cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def row_reference_indices(self) -> Ints:
        """The reference point of each training sample or, in a landmark model, each landmark."""
        return (
            np.arange(len(self.coordinates))
            if self.inverse_indices is None
            else self.inverse_indices
        )

    @property
    def row_coordinates(self) -> Floats:
        coordinates = self.coordinates.take(self.row_reference_indices, axis=0)
        coordinates[self.row_reference_indices == NO_ROW] = self.coordinates.mean(axis=0)
        return coordinates

    @property
    def references(self) -> ReferencePoints:
        return ReferencePoints(
            self.search_index,
            self.coordinates,
            self.component_labels,
            self.n_neighbors,
            self.reg,
            self.is_cut or self.precomputed_neighbors is not None,
        )

    def compute_cached[T](self, function: Callable[[FittedModel], T]) -> T:
        """Return ``function(self)``, which is evaluated only on the first call."""
        if function not in self._cache:
            self._cache[function] = function(self)
        return self._cache[function]

    def interpolate_rows(self, queries: Rows) -> Floats:
        """Interpolate preprocessed queries. Zero-norm ones map to the embedding's centroid."""
        coordinates = interpolate_queries(self.method, self.references, queries)[0]
        if (is_zero_norm := self.preprocessor.find_zero_norm_rows(queries)).any():
            coordinates[is_zero_norm] = self.coordinates.mean(axis=0)
        return coordinates

    def transform(self, X: Any, n_jobs: int | None) -> Any:
        return _map_batches(self, _transform_batch, self.coordinates.shape[1], X, n_jobs)

    def score_samples(self, X: Any, n_jobs: int | None) -> Any:
        return _map_batches(self, _score_batch, 1, X, n_jobs)[:, 0]


def estimate_model_dimension(model: FittedModel) -> float:
    return estimate_intrinsic_dimension(model.search_index)


def _transform_batch(model: FittedModel, queries: Rows) -> Floats:
    return np.ldexp(model.interpolate_rows(queries), model.exponent)


def _score_batch(model: FittedModel, queries: Rows) -> Floats:
    n_components = model.coordinates.shape[1]
    distances = compute_manifold_distances(
        model.search_index, queries, model.n_neighbors, n_components
    )
    return -np.ldexp(distances, -model.preprocessor.exponent)[:, None]


def _choose_batch_size(model: FittedModel, X: Any) -> int:
    is_sparse = model.preprocessor.is_sparse and hasattr(X, "nnz")
    values_per_row = X.nnz / X.shape[0] if is_sparse else X.shape[1]
    return compute_batch_size(2 * values_per_row + 6 * model.n_neighbors, min_size=MIN_BATCH_SIZE)


def _map_batches(
    model: FittedModel, function: BatchFunction, n_outputs: int, X: Any, n_jobs: int | None
) -> Any:
    """Compute ``n_outputs`` values per sample of validated X; lazily for a Dask array."""
    if is_dask_array(X):
        # One task holds the model, so that it is sent to each worker once.
        task = dask.delayed(model, name=f"numballe-model-{uuid.uuid4().hex}", traverse=False)
        layout = {"chunks": (X.chunks[0], (n_outputs,)), "meta": np.empty((0, n_outputs))}
        return X.map_blocks(_map_dask_chunk, task, function, n_outputs, n_jobs, **layout)
    out = np.empty((X.shape[0], n_outputs))
    batches = split_into_batches(len(out), _choose_batch_size(model, X))
    for batch in track_progress(batches, "block"):
        with acquire_global_lock(n_jobs):
            out[batch] = function(model, model.preprocessor.transform(X[batch]))
    return out


def _map_dask_chunk(
    chunk: Any, model: FittedModel, function: BatchFunction, n_outputs: int, n_jobs: int | None
) -> Any:
    return _map_batches(model, function, n_outputs, validate_chunk(chunk), n_jobs)
