"""Reading input that may not fit in memory: arrays, memory maps and Dask collections."""

import sys
from typing import Any

import numpy as np
import scipy.sparse as sp

from numballe._input.conversion import convert_to_numeric
from numballe._quality.score import MAX_REFERENCES
from numballe._runtime.arrays import Floats, Ints, sample_indices
from numballe._runtime.memory import compute_batch_size, split_into_batches

# A score reads at most this many values of X.
MAX_SCORED_VALUES = 2**24


def is_dask_array(X: Any) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(X, module.Array)


def is_dask_frame(X: Any) -> bool:
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(X, module.DataFrame)


def validate_chunk(chunk: Any) -> Any:
    """Validate one chunk of a Dask array, which cannot be validated as a whole."""
    return convert_to_numeric(
        chunk.tocsr() if hasattr(chunk, "tocsr") else chunk, ensure_min_samples=0
    )


def rechunk_by_rows(X: Any) -> Any:
    """Return the Dask array with whole rows in each chunk."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array, but X is a Dask array with ndim={X.ndim}.")
    if np.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    return X.rechunk({1: -1})


def get_row_count(X: Any) -> int:
    if np.isnan(X.shape[0]):
        raise ValueError("X has an unknown number of rows. Call X.compute_chunk_sizes() first.")
    return X.shape[0]


def take_rows(X: Any, indices: Ints) -> Any:
    """Load the rows at these ascending indices into memory."""
    return validate_chunk(X[indices].compute()) if is_dask_array(X) else X[indices]


def project_rows(X: Any, direction: Floats) -> Floats:
    """Compute ``X @ direction`` in batches. A short direction repeats along the columns."""
    if is_dask_array(X):
        return X.map_blocks(_project_chunk, direction, drop_axis=1, meta=np.empty(0)).compute()
    if sp.issparse(X):
        wrapped_arrays = (X.data, X.indices % len(direction), X.indptr)
        return sp.csr_array(wrapped_arrays, (X.shape[0], len(direction))) @ direction
    direction, out = np.resize(direction, X.shape[1]), np.empty(len(X))
    for batch in split_into_batches(len(X), compute_batch_size(8 * X.shape[1])):
        out[batch] = np.einsum("ij,j->i", X[batch], direction)  # BLAS would ignore n_jobs
    return out


def _project_chunk(chunk: Any, direction: Floats) -> Floats:
    return project_rows(validate_chunk(chunk), direction)


def select_scored_rows(X: Any, metric: str) -> Ints:
    """Return the indices of the samples to score: all, unless they exceed MAX_SCORED_VALUES."""
    n_samples = get_row_count(X)
    if metric == "precomputed":
        return sample_indices(n_samples, n_samples)
    values_per_row = X.nnz // n_samples + 1 if sp.issparse(X) else X.shape[1]
    return sample_indices(n_samples, max(MAX_SCORED_VALUES // values_per_row, MAX_REFERENCES))
