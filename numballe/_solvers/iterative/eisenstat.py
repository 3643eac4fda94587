"""Kernels of block BiCGStab: matrix products fused with vector updates and inner products.

ρ(I - W) = ρI + L + U + E is preconditioned on both sides by its triangular parts, as in SSOR.
Eisenstat's trick does so at no extra cost: with t = (I + U)⁻¹x, the preconditioned product is t +
(I + L)⁻¹(x - (2 - ρ) t + E t).

Vectors have the shape (n_groups, n, 4), and coefficients the shape (n_groups, 4, 4). A kernel's
work item is one chunk of rows of one group of four columns.
"""

from typing import Any, NamedTuple

from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.kernels import inlined_subroutine, subroutine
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
from numballe._solvers.iterative.gauss_seidel import Sweep, solve_triangle

# The mode selects the vector update before a product, and the vector that is multiplied.
NEW_DIRECTION, HALF_UPDATE, SOLUTION = range(3)
# The relaxation factor ρ. On real data, 1.2 to 1.4 take about 10% fewer iterations than 1.
RELAXATION = 1.25


class BicgstabState(NamedTuple):
    solution: Floats
    residual: Floats
    direction: Floats
    shadow: Floats
    direction_product: Floats  # (n_groups, 2n, 4): the product V, followed by its t
    residual_product: Floats  # likewise W, for the half-updated residual
    coefficients: Floats  # (n_groups, 5, 4, 4): α, then a, b, c and d of ``begin_product``
    omega: Floats  # (n_groups,)
    chunk_sums: Floats  # (n_groups, n_chunks, 4): the column sums of t
    inner_products: Floats  # (n_groups, n_chunks, 4, 4, 4)


@inlined_subroutine
def _multiply_row(vectors: Floats, offset: int, coefficients: Floats) -> Any:
    """Return the row of ``vectors`` at the flat ``offset``, times the (4, 4) ``coefficients``."""
    total = scale_vector(vectors, offset, load_vector(coefficients, 0))
    for j in range(1, LANES):
        total = add_vectors(
            total, scale_vector(vectors, offset + j, load_vector(coefficients, LANES * j))
        )
    return total


@subroutine
def _compute_block_inner_product(
    left: Floats, right: Floats, low: int, high: int, out: Floats
) -> None:
    """Compute ``out = left[low:high].T @ right[low:high]``."""
    sum0 = sum1 = sum2 = sum3 = broadcast_scalar(0.0)
    for offset in range(LANES * low, LANES * high, LANES):
        row = load_vector(right, offset)
        sum0 = add_vectors(sum0, scale_vector(left, offset, row))
        sum1 = add_vectors(sum1, scale_vector(left, offset + 1, row))
        sum2 = add_vectors(sum2, scale_vector(left, offset + 2, row))
        sum3 = add_vectors(sum3, scale_vector(left, offset + 3, row))
    for j, total in enumerate((sum0, sum1, sum2, sum3)):
        store_vector(out, LANES * j, total)


@parallel_kernel
def begin_product(
    worker: int,
    start: int,
    stop: int,
    chunk_bounds: Ints,
    upper_sweep: Sweep,
    mode: int,
    state: BicgstabState,
) -> None:
    """Update the vectors as ``mode`` specifies, then solve for t.

    V and W are the operator's products with the direction P and the residual R. HALF_UPDATE is R -=
    V α. The other modes do X += P a + R b, R = (R - ω W) c and P = R - (P - ω V) d.
    """
    for item in range(start, stop):
        group, chunk = divmod(item, len(chunk_bounds) - 1)
        low, high = chunk_bounds[chunk], chunk_bounds[chunk + 1]
        x = state.solution[group]
        r = state.residual[group]
        p = state.direction[group]
        coefficients = state.coefficients[group]
        direction_product = state.direction_product[group]
        residual_product = state.residual_product[group]
        omega = broadcast_scalar(state.omega[group])
        if mode == HALF_UPDATE:
            for offset in range(LANES * low, LANES * high, LANES):
                store_vector(
                    r,
                    offset,
                    subtract_vectors(
                        load_vector(r, offset),
                        _multiply_row(direction_product, offset, coefficients[0]),
                    ),
                )
        else:
            for offset in range(LANES * low, LANES * high, LANES):
                increment = add_vectors(
                    _multiply_row(p, offset, coefficients[1]),
                    _multiply_row(r, offset, coefficients[2]),
                )
                store_vector(x, offset, add_vectors(load_vector(x, offset), increment))
                store_vector(
                    r,
                    offset,
                    subtract_vectors(
                        load_vector(r, offset),
                        multiply_vectors(omega, load_vector(residual_product, offset)),
                    ),
                )
                store_vector(
                    p,
                    offset,
                    subtract_vectors(
                        load_vector(p, offset),
                        multiply_vectors(omega, load_vector(direction_product, offset)),
                    ),
                )
            for offset in range(LANES * low, LANES * high, LANES):
                new_residual = _multiply_row(r, offset, coefficients[3])
                store_vector(r, offset, new_residual)
                store_vector(
                    p,
                    offset,
                    subtract_vectors(new_residual, _multiply_row(p, offset, coefficients[4])),
                )
        source = p if mode == NEW_DIRECTION else r if mode == HALF_UPDATE else x
        total = broadcast_scalar(0.0)
        t = (residual_product if mode == HALF_UPDATE else direction_product)[chunk_bounds[-1] :]
        solve_triangle(upper_sweep, low, high, source, t)
        for offset in range(LANES * low, LANES * high, LANES):
            total = add_vectors(total, load_vector(t, offset))
        store_vector(state.chunk_sums, LANES * item, total)


@parallel_kernel
def end_product(
    worker: int,
    start: int,
    stop: int,
    chunk_bounds: Ints,
    lower_sweep: Sweep,
    rank_one_column: Floats,
    mode: int,
    state: BicgstabState,
) -> None:
    """Complete the product, and compute its inner products with the shadow residual S.

    For HALF_UPDATE they are SᵀW, SᵀR, RᵀR, and each column's W·R and W·W. Otherwise only SᵀV.
    """
    for item in range(start, stop):
        group, chunk = divmod(item, len(chunk_bounds) - 1)
        low = chunk_bounds[chunk]
        high = chunk_bounds[chunk + 1]
        inner_products = state.inner_products[group, chunk]
        x = (state.direction, state.residual, state.solution)[mode][group]
        y = state.residual_product[group] if mode == HALF_UPDATE else state.direction_product[group]
        diagonal_weight = broadcast_scalar(2 - RELAXATION)
        for offset in range(LANES * low, LANES * high, LANES):
            store_vector(
                y,
                offset,
                subtract_vectors(
                    load_vector(x, offset),
                    multiply_vectors(diagonal_weight, load_vector(y, offset + x.size)),
                ),
            )
        solve_triangle(lower_sweep, low, high, y, y)
        total = product_dot_residual = product_dot_product = broadcast_scalar(0.0)
        for other_chunk in range(len(chunk_bounds) - 1):
            total = add_vectors(total, load_vector(state.chunk_sums[group], LANES * other_chunk))
        for row in range(low, high):
            offset = LANES * row
            value = add_vectors(
                add_vectors(load_vector(y, offset), load_vector(y, offset + x.size)),
                scale_vector(rank_one_column, row, total),
            )
            store_vector(y, offset, value)
            product_dot_residual = add_vectors(
                product_dot_residual, multiply_vectors(value, load_vector(x, offset))
            )
            product_dot_product = add_vectors(product_dot_product, multiply_vectors(value, value))
        _compute_block_inner_product(state.shadow[group], y, low, high, inner_products[0])
        if mode == HALF_UPDATE:
            _compute_block_inner_product(state.shadow[group], x, low, high, inner_products[1])
            _compute_block_inner_product(x, x, low, high, inner_products[2])
            store_vector(inner_products[3], 0, product_dot_residual)
            store_vector(inner_products[3], LANES, product_dot_product)


@parallel_kernel
def solve_lower_triangle(
    worker: int, start: int, stop: int, chunk_bounds: Ints, lower_sweep: Sweep, work: Floats
) -> None:
    """Solve with I + L in place, in ``work`` (n_groups, 2n, 4), whose last n rows are zero."""
    for item in range(start, stop):
        group, chunk = divmod(item, len(chunk_bounds) - 1)
        solve_triangle(
            lower_sweep, chunk_bounds[chunk], chunk_bounds[chunk + 1], work[group], work[group]
        )
