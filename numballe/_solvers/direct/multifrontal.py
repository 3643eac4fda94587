"""Multifrontal Cholesky and LU factorization (Duff & Reid 1983), with BLAS.

A front with p pivots and b border vertices stores a row-major (p + b, p) panel of L and, for LU,
one of Uᵀ. LU interchanges rows only among the pivots of one front, which keeps the structure
static. Verification of the eigenpairs detects the rare case where this pivoting is unstable.
"""

import contextlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numballe._runtime import threads
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.kernels import subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.progress import track_progress
from numballe._solvers.direct.elimination import eliminate_cholesky, eliminate_lu
from numballe._solvers.direct.fronts import FrontArrays, FrontTree, get_border_slice, get_children
from numballe._solvers.direct.schedule import Schedule, generate_kernel_calls
from numballe._solvers.sparse_products import CsrArrays, view_csr_arrays

ENTRIES_PER_PAGE, MAX_ENTRIES_PER_CALL = 512, 2**24


class TriangularFactor(NamedTuple):
    """The panels of one triangular factor, and its row interchanges, if any."""

    panels: Floats
    swaps: Ints


class _FactorBuffers(NamedTuple):
    """For Cholesky, ``lower`` and ``upper`` are one array and ``swaps`` is empty."""

    lower: Floats
    upper: Floats
    swaps: Ints
    updates: Floats
    update_starts: Ints


@subroutine
def _scatter_add(source: Floats, indices: Ints, stride: int, offset: int, target: Floats) -> None:
    for i in range(len(indices)):
        target[np.uint64(indices[i] * stride + offset)] += source[i]


@subroutine
def _load_matrix_entries(
    vertices: Ints,
    matrix: CsrArrays,
    positions: Ints,
    min_position: int,
    front_indices: Ints,
    panel: Floats,
) -> None:
    """Zero ``panel``, then fill column j with row ``vertices[j]`` from ``min_position`` on."""
    indptr, indices, data = matrix
    for i in range(len(panel)):
        panel[i] = 0.0
    for j in range(len(vertices)):
        for entry in range(np.uint64(indptr[vertices[j]]), np.uint64(indptr[vertices[j] + 1])):
            position = positions[np.uint32(indices[entry])]
            if position >= min_position:
                front_index = np.int64(front_indices[np.uint32(position)])
                panel[np.uint64(front_index * len(vertices) + j)] += data[entry]


@subroutine
def _add_to_panels(
    child_update: Floats, parent_indices: Ints, p: int, is_lu: bool, lower: Floats, upper: Floats
) -> None:
    """Add the entries of ``child_update`` that lie in a pivot row or column (extend-add).

    ``parent_indices`` holds the indices of the child's border in this front, ascending.
    """
    border_size, n_pivot_rows = len(parent_indices), 0
    while n_pivot_rows < border_size and parent_indices[n_pivot_rows] < p:
        n_pivot_rows += 1
    for i in range(border_size):
        row = child_update[i * border_size :]
        if is_lu and i < n_pivot_rows:
            _scatter_add(row, parent_indices, p, np.int64(parent_indices[i]), upper)
        else:
            _scatter_add(
                row,
                parent_indices[: n_pivot_rows if is_lu else min(n_pivot_rows, i + 1)],
                np.int64(1),
                parent_indices[i] * p,
                lower,
            )


@subroutine
def _add_to_update(
    child_update: Floats, parent_indices: Ints, p: int, b: int, is_lu: bool, update: Floats
) -> None:
    """Add the remaining entries of ``child_update``, which lie in the border block F₂₂."""
    border_size, n_pivot_rows = len(parent_indices), 0
    while n_pivot_rows < border_size and parent_indices[n_pivot_rows] < p:
        n_pivot_rows += 1
    for i in range(n_pivot_rows, border_size):
        row = child_update[i * border_size + n_pivot_rows :]
        column_indices = parent_indices[n_pivot_rows : border_size if is_lu else i + 1]
        _scatter_add(row, column_indices, np.int64(1), (parent_indices[i] - p) * b - p, update)


@parallel_kernel
def _factorize_fronts(
    worker: int,
    start: int,
    stop: int,
    tasks: Ints,
    fronts: FrontArrays,
    matrix: CsrArrays,
    transposed: CsrArrays,
    shift: float,
    out: _FactorBuffers,
    front_indices_per_worker: Ints,
    status: Ints,
) -> None:
    """Run ``tasks`` (m, 3), each a front whose children are factorized and a range of its pivots.

    A front F = [F₁₁ F₁₂; F₂₁ F₂₂], partitioned after its p pivots, is the sum of the matrix entries
    in the pivot rows and columns and of its children's update matrices. Elimination turns F₁₁, F₁₂
    and F₂₁ into panels of the factors, and passes the (b, b) Schur complement F₂₂ - F₂₁F₁₁⁻¹F₁₂ to
    the parent. F₂₂ is added after the product, so the update matrix never has to be zeroed.
    """
    front_indices = front_indices_per_worker[worker]
    is_lu = len(out.swaps) > 0
    for task in range(start, stop):
        front = tasks[task, 0]
        begin = tasks[task, 1]
        end = tasks[task, 2]
        pivot_start = fronts.pivot_starts[front]
        p = fronts.pivot_counts[front]
        border = fronts.border[get_border_slice(fronts, front)]
        b = len(border)
        update = out.updates[out.update_starts[front] :]
        panel = slice(fronts.panel_starts[front], fronts.panel_starts[front + 1])
        lower = out.lower[panel]
        upper = out.upper[panel]
        vertices = fronts.order[pivot_start : pivot_start + p]
        if begin == 0:
            for i in range(p + b):
                front_indices[pivot_start + i if i < p else border[i - p]] = i
            _load_matrix_entries(
                vertices, matrix, fronts.positions, pivot_start, front_indices, upper
            )
            if is_lu:
                _load_matrix_entries(
                    vertices, transposed, fronts.positions, pivot_start + p, front_indices, lower
                )
            for j in range(p):
                upper[j * p + j] += shift
            for child in get_children(fronts, front):
                parent_indices = fronts.parent_indices[get_border_slice(fronts, child)]
                _add_to_panels(
                    out.updates[out.update_starts[child] :], parent_indices, p, is_lu, lower, upper
                )

        if p == 0:
            for i in range(b * b):
                update[i] = 0.0
        elif is_lu:
            eliminate_lu(
                lower, upper, (p, b, begin, end), update, out.swaps[pivot_start:], 1e-3 * shift
            )
        elif not eliminate_cholesky(upper, (p, b, begin, end), update, status[worker]):
            return
        if end < p:
            continue
        for child in get_children(fronts, front):
            parent_indices = fronts.parent_indices[get_border_slice(fronts, child)]
            _add_to_update(
                out.updates[out.update_starts[child] :], parent_indices, p, b, is_lu, update
            )


@dataclass(frozen=True, eq=False)
class SparseFactorization:
    """For Cholesky, ``lower`` and ``upper`` are one array and ``swaps`` is empty."""

    tree: FrontTree
    schedule: Schedule
    lower: Floats
    upper: Floats
    swaps: Ints

    def get_triangular_factors(self, transposed: bool) -> tuple[TriangularFactor, TriangularFactor]:
        """Return the factors for the forward and the backward substitution, in that order."""
        lower = TriangularFactor(self.lower, self.swaps)
        upper = TriangularFactor(self.upper, self.swaps[:0])
        return (upper, lower) if transposed else (lower, upper)


def estimate_factorization_bytes(tree: FrontTree, schedule: Schedule, symmetric: bool) -> float:
    n_panel_entries = (1 if symmetric else 2) * tree.panel_sizes.sum()
    return 8.0 * (n_panel_entries + schedule.compute_update_offsets(tree.border_sizes**2)[1])


def _allocate_prefaulted(length: int, max_front_entries: int) -> Floats:
    """Allocate an array and, if a front is large, touch its pages.

    Page faults on a gigabyte can take seconds, and Ctrl-C is handled here but not in a kernel.
    """
    array = np.empty(length)
    if max_front_entries > MAX_ENTRIES_PER_CALL:
        for start in range(0, length, MAX_ENTRIES_PER_CALL):
            array[start : start + MAX_ENTRIES_PER_CALL : ENTRIES_PER_PAGE] = 0.0
    return array


def factorize_matrix(
    matrix: Any, transposed: Any, shift: float, tree: FrontTree, schedule: Schedule
) -> SparseFactorization | None:
    """Factorize ``matrix + shift * I``: by Cholesky if ``transposed is matrix``, or else by LU.

    Returns None if Cholesky finds a non-positive pivot.
    """
    n_rows, symmetric = matrix.shape[0], matrix is transposed
    update_starts, update_capacity = schedule.compute_update_offsets(tree.border_sizes**2)
    max_front_entries = (tree.pivot_counts + tree.border_sizes).max() ** 2
    upper = _allocate_prefaulted(int(tree.panel_sizes.sum()), max_front_entries)
    lower = upper if symmetric else _allocate_prefaulted(len(upper), max_front_entries)
    swaps = np.empty(0 if symmetric else n_rows, np.int32)
    out = _FactorBuffers(
        lower, upper, swaps, _allocate_prefaulted(update_capacity, max_front_entries), update_starts
    )
    csr_arrays = view_csr_arrays(matrix), view_csr_arrays(transposed)
    front_indices = threads.allocate_per_worker(n_rows, dtype=np.int32)
    status = threads.allocate_per_worker(1, dtype=np.int32)
    for bounds, tasks, uses_blas_threads in track_progress(
        list(generate_kernel_calls(tree, schedule)), "batch"
    ):
        with threads.enable_blas_threads() if uses_blas_threads else contextlib.nullcontext():
            _factorize_fronts.run_chunks(
                bounds, tasks, tree.arrays, *csr_arrays, shift, out, front_indices, status
            )
        if status.any():
            return None
    return SparseFactorization(tree, schedule, lower, upper, swaps)
