"""Array type aliases, and index conventions that all stages use."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)
NO_ROW = -1


def compute_offsets(lengths: Ints) -> Ints:
    """Return the start of each consecutive segment, followed by the end of the last."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def invert_indices(indices: Ints, n_rows: int) -> Ints:
    """Return the position in ``indices`` of each of ``n_rows`` rows, or NO_ROW if it is absent."""
    inverse = np.full(n_rows, NO_ROW, np.int32)
    inverse[indices] = np.arange(len(indices))
    return inverse


def sample_indices(n_items: int, max_samples: int) -> Ints:
    """Draw at most ``max_samples`` ascending indices by stratified sampling with a fixed seed."""
    if n_items <= max_samples:
        return np.arange(n_items)
    stratum_bounds = np.arange(max_samples + 1) * n_items // max_samples
    return np.random.default_rng(0).integers(stratum_bounds[:-1], stratum_bounds[1:])


def build_csr(column_indices: Ints, values: Any, n_columns: int) -> Any:
    """Build the CSR matrix whose row ``i`` has ``values[i]`` at ``column_indices[i]``."""
    n_rows, row_length = column_indices.shape
    index_dtype = np.int32 if column_indices.size < 2**31 else np.int64
    indptr = np.arange(0, column_indices.size + 1, row_length, dtype=index_dtype)
    return sp.csr_array((values.ravel(), column_indices.ravel(), indptr), shape=(n_rows, n_columns))
