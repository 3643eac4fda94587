"""Triangular solves with a multifrontal factorization, four right-hand sides at a time.

A solve is limited by memory bandwidth, so four columns cost about as much as one.
"""

from typing import NamedTuple

import numpy as np

from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.kernels import inlined_subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.simd_float64 import (
    LANES,
    add_vectors,
    broadcast_scalar,
    load_vector,
    multiply_vectors,
    scale_vector,
    store_vector,
    subtract_vectors,
)
from numballe._runtime.threads import allocate_per_worker
from numballe._solvers.direct.fronts import FrontArrays, get_border_slice, get_children
from numballe._solvers.direct.multifrontal import SparseFactorization, TriangularFactor


class _SolveScratch(NamedTuple):
    """Work arrays, each with four values per row."""

    permuted_solution: Floats  # the intermediate solution, in elimination order
    updates: Floats  # the vector that each front passes to its parent
    update_starts: Ints
    work: Floats  # one front's vector per worker


@inlined_subroutine
def _swap_rows(work: Floats, i: int, j: int) -> None:
    row_i = load_vector(work, LANES * i)
    store_vector(work, LANES * i, load_vector(work, LANES * j))
    store_vector(work, LANES * j, row_i)


@parallel_kernel
def _substitute_forward(
    worker: int,
    start: int,
    stop: int,
    front_order: Ints,
    fronts: FrontArrays,
    factor: TriangularFactor,
    block: Floats,
    column: int,
    scratch: _SolveScratch,
) -> None:
    """Solve L y = ``block[:, column:column + 4]`` on the fronts ``front_order[start:stop]``.

    A front gathers r from ``block`` and from its children, solves y = L₁₁⁻¹ P r₁ for its pivots,
    and passes r₂ - L₂₁ y to its parent. Four panel rows are processed at once, to pipeline their
    sums.
    """
    panels, swaps = factor
    permuted_solution, updates, update_starts, _ = scratch
    work, width = scratch.work[worker], block.shape[1]
    for front in front_order[start:stop]:
        pivot_start = fronts.pivot_starts[front]
        p = fronts.pivot_counts[front]
        panel_start = fronts.panel_starts[front]
        front_size = p + len(fronts.border[get_border_slice(fronts, front)])
        for i in range(front_size + 3):
            rhs = (
                load_vector(block, fronts.order[pivot_start + i] * width + column)
                if i < p
                else broadcast_scalar(0.0)
            )
            store_vector(work, LANES * i, rhs)
        for child in get_children(fronts, front):
            parent_indices = fronts.parent_indices[get_border_slice(fronts, child)]
            update_start = update_starts[child]
            for k in range(len(parent_indices)):
                offset = LANES * parent_indices[k]
                store_vector(
                    work,
                    offset,
                    add_vectors(
                        load_vector(work, offset), load_vector(updates, update_start + LANES * k)
                    ),
                )
        if len(swaps):
            for j in range(p):
                _swap_rows(work, j, np.int64(swaps[pivot_start + j] - 1))

        for block_start in range(0, front_size, 4):
            # Rows past the end repeat the last row, and their results go to padding.
            row0 = panel_start + block_start * p
            row1 = panel_start + min(block_start + 1, front_size - 1) * p
            row2 = panel_start + min(block_start + 2, front_size - 1) * p
            row3 = panel_start + min(block_start + 3, front_size - 1) * p
            x0 = load_vector(work, LANES * block_start)
            x1 = load_vector(work, LANES * (block_start + 1))
            x2 = load_vector(work, LANES * (block_start + 2))
            x3 = load_vector(work, LANES * (block_start + 3))
            for j in range(min(block_start, p)):
                solved = load_vector(work, LANES * j)
                x0 = subtract_vectors(x0, scale_vector(panels, row0 + j, solved))
                x1 = subtract_vectors(x1, scale_vector(panels, row1 + j, solved))
                x2 = subtract_vectors(x2, scale_vector(panels, row2 + j, solved))
                x3 = subtract_vectors(x3, scale_vector(panels, row3 + j, solved))
            store_vector(work, LANES * block_start, x0)
            store_vector(work, LANES * (block_start + 1), x1)
            store_vector(work, LANES * (block_start + 2), x2)
            store_vector(work, LANES * (block_start + 3), x3)
            for j in range(block_start, min(block_start + 4, p)):
                solved = multiply_vectors(
                    broadcast_scalar(1.0 / panels[panel_start + j * p + j]),
                    load_vector(work, LANES * j),
                )
                store_vector(work, LANES * j, solved)
                store_vector(permuted_solution, LANES * (pivot_start + j), solved)
                for i in range(j + 1, min(block_start + 4, front_size)):
                    remainder = subtract_vectors(
                        load_vector(work, LANES * i),
                        scale_vector(panels, panel_start + i * p + j, solved),
                    )
                    store_vector(work, LANES * i, remainder)
        for k in range(front_size - p):
            store_vector(
                updates, update_starts[front] + LANES * k, load_vector(work, LANES * (p + k))
            )


@parallel_kernel
def _substitute_backward(
    worker: int,
    start: int,
    stop: int,
    front_order: Ints,
    fronts: FrontArrays,
    factor: TriangularFactor,
    block: Floats,
    column: int,
    scratch: _SolveScratch,
) -> None:
    """Solve Lᵀx = y into ``block[:, column:column + 4]``, on the fronts in reverse order.

    A front's border x₂ is already solved, so its pivots are x₁ = Pᵀ L₁₁⁻ᵀ (y₁ - L₂₁ᵀ x₂).
    """
    panels, swaps = factor
    permuted_solution = scratch.permuted_solution
    work, width = scratch.work[worker], block.shape[1]
    for item in range(stop - 1, start - 1, -1):
        front = front_order[item]
        pivot_start = fronts.pivot_starts[front]
        p = fronts.pivot_counts[front]
        panel_start = fronts.panel_starts[front]
        border = fronts.border[get_border_slice(fronts, front)]
        front_size = p + len(border)
        for i in range(front_size):
            position = pivot_start + i if i < p else border[np.uint64(i - p)]
            store_vector(work, LANES * i, load_vector(permuted_solution, LANES * position))
        for i in range(front_size, front_size + 3):
            store_vector(work, LANES * i, broadcast_scalar(0.0))

        # The border rows are all solved, so they are read in ascending memory order.
        n_blocks = (front_size + 3) // 4
        n_border_blocks = (front_size + 3) // 4 - (p + 3) // 4
        for step in range(n_blocks):
            block_start = 4 * (
                n_blocks - n_border_blocks + step if step < n_border_blocks else n_blocks - 1 - step
            )
            for j in range(min(block_start + 4, p) - 1, block_start - 1, -1):
                remainder = load_vector(work, LANES * j)
                for i in range(j + 1, min(block_start + 4, front_size)):
                    remainder = subtract_vectors(
                        remainder,
                        scale_vector(panels, panel_start + i * p + j, load_vector(work, LANES * i)),
                    )
                store_vector(
                    work,
                    LANES * j,
                    multiply_vectors(
                        broadcast_scalar(1.0 / panels[panel_start + j * p + j]), remainder
                    ),
                )
            row0 = panel_start + block_start * p
            row1 = panel_start + min(block_start + 1, front_size - 1) * p
            row2 = panel_start + min(block_start + 2, front_size - 1) * p
            row3 = panel_start + min(block_start + 3, front_size - 1) * p
            x0 = load_vector(work, LANES * block_start)
            x1 = load_vector(work, LANES * (block_start + 1))
            x2 = load_vector(work, LANES * (block_start + 2))
            x3 = load_vector(work, LANES * (block_start + 3))
            for j in range(min(block_start, p)):
                remainder = subtract_vectors(
                    load_vector(work, LANES * j), scale_vector(panels, row0 + j, x0)
                )
                remainder = subtract_vectors(remainder, scale_vector(panels, row1 + j, x1))
                remainder = subtract_vectors(remainder, scale_vector(panels, row2 + j, x2))
                store_vector(
                    work, LANES * j, subtract_vectors(remainder, scale_vector(panels, row3 + j, x3))
                )

        if len(swaps):
            for j in range(p - 1, -1, -1):
                _swap_rows(work, j, np.int64(swaps[pivot_start + j] - 1))
        for j in range(p):
            store_vector(permuted_solution, LANES * (pivot_start + j), load_vector(work, LANES * j))
            store_vector(
                block, fronts.order[pivot_start + j] * width + column, load_vector(work, LANES * j)
            )


class TriangularSolver:
    """Solves with one factorization. Blocks are C-contiguous, with a multiple of four columns."""

    def __init__(self, factorization: SparseFactorization) -> None:
        tree = factorization.tree
        self._factorization = factorization
        update_starts, update_capacity = factorization.schedule.compute_update_offsets(
            LANES * tree.border_sizes
        )
        work = allocate_per_worker(LANES * int((tree.pivot_counts + tree.border_sizes).max() + 4))
        permuted_solution = np.empty((len(tree.order), LANES))
        self._scratch = _SolveScratch(
            permuted_solution, np.empty(update_capacity), update_starts, work
        )

    def __call__(self, block: Floats, transposed: bool = False) -> Floats:
        fronts = self._factorization.tree.arrays
        phases = self._factorization.schedule.phases
        forward_factor, backward_factor = self._factorization.get_triangular_factors(transposed)
        out, scratch = np.empty(block.shape), self._scratch
        for column in range(0, block.shape[1], LANES):
            for phase in phases:
                _substitute_forward.run_chunks(
                    phase.bounds, phase.fronts, fronts, forward_factor, block, column, scratch
                )
            for phase in reversed(phases):
                _substitute_backward.run_chunks(
                    phase.bounds, phase.fronts, fronts, backward_factor, out, column, scratch
                )
        return out
