"""The splitting I + L + U + E of a unit-diagonal matrix, for parallel Gauss-Seidel sweeps.

The rows are partitioned into chunks. L and U are the strictly triangular parts within chunks, and E
holds the entries between chunks. The chunks, and so the results, are independent of the thread
count.
"""

from typing import Any, NamedTuple

import numpy as np

from numballe._runtime.arrays import Floats, Ints, compute_offsets, sample_indices
from numballe._runtime.kernels import inlined_subroutine, subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.simd_float64 import (
    LANES,
    load_vector,
    scale_vector,
    store_vector,
    subtract_vectors,
)
from numballe._solvers.sparse_products import CsrArrays, view_csr_arrays

MIN_CHUNK_ROWS, MAX_CHUNKS = 2048, 128
# With a larger fraction of the entries in E, a sweep is a much weaker preconditioner.
MAX_INTERCHUNK_FRACTION = 0.4
N_SAMPLED_ROWS = 500
# Rows are reordered only within windows of this length, to preserve cache locality.
REORDER_WINDOW_ROWS = 4096
ROW_LENGTH_BITS = 8


class Sweep(NamedTuple):
    """The row indices in solve order, chunk by chunk, and their entries in CSR form."""

    rows: Ints
    indptr: Ints
    indices: Ints
    data: Floats


def compute_chunk_bounds(matrix: Any) -> Ints:
    """Return the bounds of the finest partition that keeps most entries within their chunk."""
    n_rows = matrix.shape[0]
    n_chunks = min(1 << max((n_rows // MIN_CHUNK_ROWS).bit_length() - 1, 0), MAX_CHUNKS)
    sampled_rows = sample_indices(n_rows, N_SAMPLED_ROWS)
    entries = matrix[sampled_rows].tocoo()
    endpoints = np.stack([sampled_rows[entries.row], entries.col]).astype(np.int64)
    while np.not_equal(*(endpoints * n_chunks // n_rows)).mean() > MAX_INTERCHUNK_FRACTION:
        n_chunks //= 2
    return np.arange(n_chunks + 1) * n_rows // n_chunks


@inlined_subroutine
def _is_in_triangle(row: int, column: int, low: int, high: int, lower: bool) -> bool:
    """Return whether an entry is in L + E (if ``lower``) or in U, for the chunk ``low:high``."""
    return (column < row) | (column >= high) if lower else (column > row) & (column < high)


@parallel_kernel
def _compute_dependency_levels(
    worker: int,
    start: int,
    stop: int,
    matrix: CsrArrays,
    chunk_bounds: Ints,
    lower: bool,
    levels: Ints,
    row_lengths: Ints,
) -> None:
    """Count each row's entries, and assign it a level above those of the rows it depends on."""
    for chunk in range(start, stop):
        low, high = chunk_bounds[chunk], chunk_bounds[chunk + 1]
        for step in range(high - low):
            row = low + step if lower else high - 1 - step
            level = step - step % REORDER_WINDOW_ROWS
            row_length = 0
            for entry in range(matrix.indptr[row], matrix.indptr[row + 1]):
                column = np.int64(matrix.indices[np.uint64(entry)])
                is_included = _is_in_triangle(row, column, low, high, lower)
                is_dependency = is_included & (column >= low) & (column < high)
                level = max(level, (levels[np.uint64(column)] - low + 1) * is_dependency)
                row_length += is_included
            levels[row], row_lengths[row] = low + level, row_length


@parallel_kernel
def _copy_triangle_entries(
    worker: int,
    start: int,
    stop: int,
    matrix: CsrArrays,
    chunk_bounds: Ints,
    lower: bool,
    out: Sweep,
) -> None:
    """Copy the entries into ``out``. An entry of E is negated, and n is added to its column."""
    for chunk in range(start, stop):
        low, high = chunk_bounds[chunk], chunk_bounds[chunk + 1]
        for step in range(low, high):
            row = np.int64(out.rows[step])
            out_index = np.uint64(out.indptr[step])
            entry = np.uint64(matrix.indptr[row])
            while out_index < np.uint64(out.indptr[step + 1]):
                column = np.int64(matrix.indices[entry])
                is_interchunk = (column < low) | (column >= high)
                out.indices[out_index] = column + is_interchunk * chunk_bounds[-1]
                out.data[out_index] = (1 - 2 * is_interchunk) * matrix.data[entry]
                out_index += np.uint64(_is_in_triangle(row, column, low, high, lower))
                entry += np.uint64(1)


def plan_sweep(matrix: Any, chunk_bounds: Ints, lower: bool) -> Sweep:
    """Order the rows by dependency level, so that the CPU can pipeline independent rows."""
    n_rows, n_chunks = matrix.shape[0], len(chunk_bounds) - 1
    levels = np.zeros(n_rows, np.int64)
    row_lengths = np.empty(n_rows, np.int64)
    arguments = n_chunks, 3 * matrix.nnz / n_chunks, view_csr_arrays(matrix), chunk_bounds, lower
    _compute_dependency_levels(*arguments, levels, row_lengths)
    sort_keys = (levels << ROW_LENGTH_BITS) + row_lengths.clip(max=(1 << ROW_LENGTH_BITS) - 1)
    rows = np.argsort(sort_keys).astype(np.int32)
    indptr = compute_offsets(row_lengths[rows])
    sweep = Sweep(rows, indptr, np.empty(indptr[-1], np.int32), np.empty(indptr[-1]))
    _copy_triangle_entries(*arguments, sweep)
    return sweep


@subroutine
def solve_triangle(sweep: Sweep, low: int, high: int, rhs: Floats, solution: Floats) -> None:
    """Solve (I + U) y = x, or (I + L) y = x + E t, on one chunk and for four columns.

    ``rhs`` (n, 4) holds x, and may alias ``solution``. ``solution`` receives y in its first n rows,
    and holds t in the next n.
    """
    rows, indptr, indices, data = sweep
    for step in range(np.uint64(low), np.uint64(high)):
        total = load_vector(rhs, LANES * rows[step])
        for entry in range(indptr[step], indptr[step + np.uint64(1)]):
            solved = load_vector(solution, LANES * indices[np.uint64(entry)])
            total = subtract_vectors(total, scale_vector(data, entry, solved))
        store_vector(solution, LANES * rows[step], total)
