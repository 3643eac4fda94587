"""Dense matrix products on the thread pool. BLAS's threads would keep spinning afterwards."""

import numpy as np

from numballe._runtime import blas
from numballe._runtime.arrays import Floats
from numballe._runtime.float_bytes import FloatBytes, load_float, view_as_bytes
from numballe._runtime.kernels import subroutine
from numballe._runtime.memory import split_into_batches
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import MIN_PARALLEL_NANOSECONDS, allocate_per_worker, is_warm_up_mode

# Rows per BLAS call. It is independent of the thread count, so that rounding is reproducible.
MATMUL_CHUNK_ROWS = 128
# A chunk is converted to float64 this many columns at a time, which fit in the L2 cache.
MATMUL_CHUNK_COLUMNS = 256


@subroutine
def add_matrix_product(left: Floats, right: Floats, out: Floats) -> None:
    """Add ``left[:, :k] @ right`` to ``out[:, :n]``, where ``right`` is (k, n)."""
    k, n = right.shape
    m = len(left)
    no_transpose = blas.NO_TRANSPOSE
    ldb = left.strides[0] // left.itemsize
    ldc = out.strides[0] // out.itemsize
    # BLAS is column-major, so compute outᵀ += rightᵀ leftᵀ.
    blas.dgemm((no_transpose, no_transpose, n, m, k, 1.0, right, n, left, ldb, 1.0, out, ldc))


@parallel_kernel
def _multiply_row_chunks(
    worker: int,
    start: int,
    stop: int,
    left: FloatBytes,
    right: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    for first_row in range(start * MATMUL_CHUNK_ROWS, stop * MATMUL_CHUNK_ROWS, MATMUL_CHUNK_ROWS):
        chunk = scratch[worker][: min(MATMUL_CHUNK_ROWS, len(left) - first_row)]
        for first_column in range(0, len(right), MATMUL_CHUNK_COLUMNS):
            factor = right[first_column : first_column + MATMUL_CHUNK_COLUMNS]
            for i in range(len(chunk)):
                source, target = left[first_row + i], chunk[i]
                for column in range(len(factor)):
                    target[column] = load_float(source, first_column + column)
            add_matrix_product(chunk, factor, out[first_row:])


def multiply_matrices(left: Floats, right: Floats) -> Floats:
    """Compute ``left @ right`` in float64, without converting a float32 ``left`` as a whole.

    A small product uses NumPy, which avoids compiling a kernel.
    """
    right = right.astype(np.float64, copy=False)
    nanoseconds_per_row = left.shape[1] * (1 + right.shape[1] / 30)
    is_small = len(left) * nanoseconds_per_row < MIN_PARALLEL_NANOSECONDS / 4
    if is_small and not (is_warm_up_mode() and right.size):
        return left @ right
    out = np.zeros((len(left), right.shape[1]))
    scratch = allocate_per_worker(MATMUL_CHUNK_ROWS, min(len(right), MATMUL_CHUNK_COLUMNS))
    arguments = view_as_bytes(left), np.ascontiguousarray(right), out, scratch
    n_chunks = -(-len(left) // MATMUL_CHUNK_ROWS)
    _multiply_row_chunks(n_chunks, MATMUL_CHUNK_ROWS * nanoseconds_per_row, *arguments)
    return out


def multiply_transposed(left: Floats, right: Floats) -> Floats:
    """Compute ``left.T @ right`` in float64, without converting a float32 ``left`` as a whole."""
    out = np.zeros((right.shape[1], left.shape[1]))
    batch_size = max(MATMUL_CHUNK_ROWS * MATMUL_CHUNK_COLUMNS // left.shape[1], 8 * len(out))
    for batch in split_into_batches(len(left), batch_size):
        out += right[batch].T @ left[batch].astype(np.float64, copy=False)
    return out.T
