"""Products of CSR matrices with blocks of vectors, parallelized over rows."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.memory import compute_batch_size, split_into_batches
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.simd_float64 import (
    LANES,
    add_vectors,
    broadcast_scalar,
    load_vector,
    scale_vector,
    store_vector,
)
from numballe._solvers.block_vectors import pad_to_lanes


class CsrArrays(NamedTuple):
    """The arrays of a CSR matrix, in the form that kernels accept."""

    indptr: Ints
    indices: Ints
    data: Floats


def view_csr_arrays(matrix: Any) -> CsrArrays:
    return CsrArrays(matrix.indptr, matrix.indices, matrix.data)


@parallel_kernel
def _multiply_rows(
    worker: int, start: int, stop: int, matrix: CsrArrays, block: Floats, out: Floats
) -> None:
    """Compute rows ``start:stop`` of ``out = matrix @ block``, four columns at a time.

    Two accumulators alternate, to hide the latency of the additions.
    """
    (indptr, indices, data), width = matrix, block.shape[1]
    for row in range(start, stop):
        for first_column in range(0, width, LANES):
            even_sum = odd_sum = broadcast_scalar(0.0)
            for entry in range(indptr[row], indptr[row + 1]):
                term = scale_vector(
                    data,
                    entry,
                    load_vector(block, indices[np.uint64(entry)] * width + first_column),
                )
                even_sum, odd_sum = odd_sum, add_vectors(even_sum, term)
            store_vector(out, row * width + first_column, add_vectors(even_sum, odd_sum))


def multiply_sparse(matrix: Any, block: Floats) -> Floats:
    """Return ``matrix @ block`` for a CSR matrix and a block with any memory layout."""
    width, n_rows = block.shape[1], matrix.shape[0]
    block = pad_to_lanes(block) if width % LANES else np.ascontiguousarray(block)
    out = np.empty((n_rows, block.shape[1]))
    nanoseconds_per_row = (2 + matrix.nnz / n_rows) * block.shape[1] / LANES
    _multiply_rows(n_rows, nanoseconds_per_row, view_csr_arrays(matrix), block, out)
    return out[:, :width]


def scale_symmetrically(matrix: Any, scales: Floats) -> Any:
    """Return S⁻¹ M S⁻¹, where M is ``matrix`` and S = diag(``scales``)."""
    data = np.repeat(scales, np.diff(matrix.indptr))
    for batch in split_into_batches(len(data), compute_batch_size(16)):  # take copies its indices
        data[batch] *= scales.take(matrix.indices[batch])
    np.divide(matrix.data, data, out=data)
    return sp.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)
