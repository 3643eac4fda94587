"""Elimination of the pivots ``begin:end`` of one dense front, with BLAS and LAPACK.

A front has p pivots and b border vertices. Block 1 is the pivots in the range, and block 2 is all
later rows. The panels are row-major (p + b, p), and the update matrix is (b, b).
"""

from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.blas import (
    LEFT,
    LOWER,
    NO_TRANSPOSE,
    TRANSPOSE,
    UNIT,
    UPPER,
    dgemm,
    dgetrf,
    dpotrf,
    dsyrk,
    dtrsm,
)
from numballe._runtime.kernels import subroutine

# (p, b, begin, end), as defined in the module docstring.
PivotRange = tuple[int, int, int, int]


@subroutine
def eliminate_cholesky(
    panel: Floats, pivot_range: PivotRange, update: Floats, status: Ints
) -> bool:
    """Compute L₁₁L₁₁ᵀ = F₁₁, L₂₁ = F₂₁L₁₁⁻ᵀ and F₂₂ -= L₂₁L₂₁ᵀ.

    Returns False if F₁₁ is not positive definite.
    """
    p, b, begin, end = pivot_range
    width = end - begin
    n_remaining = p - end
    beta = 1.0 if begin else 0.0
    n_trailing = n_remaining + b
    block_11 = panel[begin * p + begin :]
    block_21 = panel[end * p + begin :]
    border_rows = panel[p * p :]
    dpotrf((UPPER, width, block_11, p, status))
    if status[0]:
        return False
    dtrsm((LEFT, UPPER, TRANSPOSE, NO_TRANSPOSE, width, n_trailing, 1.0, block_11, p, block_21, p))
    if n_remaining:
        dsyrk((UPPER, TRANSPOSE, n_remaining, width, -1.0, block_21, p, 1.0, block_21[width:], p))
        dgemm(
            (
                TRANSPOSE,
                NO_TRANSPOSE,
                n_remaining,
                b,
                width,
                -1.0,
                block_21,
                p,
                border_rows[begin:],
                p,
                1.0,
                border_rows[end:],
                p,
            )
        )
    if b:
        dsyrk((UPPER, TRANSPOSE, b, width, -1.0, border_rows[begin:], p, beta, update, b))
    return True


@subroutine
def eliminate_lu(
    lower: Floats,
    upper: Floats,
    pivot_range: PivotRange,
    update: Floats,
    swaps: Ints,
    min_pivot: float,
) -> None:
    """Compute L₁₁U₁₁ = PF₁₁, U₁₂ = L₁₁⁻¹PF₁₂, L₂₁ = F₂₁U₁₁⁻¹ and F₂₂ -= L₂₁U₁₂.

    ``upper`` holds the pivot rows, transposed, and ``lower`` the border rows. A pivot smaller in
    magnitude than ``min_pivot`` is replaced by it.
    """
    p, b, begin, end = pivot_range
    width = end - begin
    n_remaining = p - end
    beta = 1.0 if begin else 0.0
    block_11 = upper[begin * p + begin :]
    block_12 = upper[end * p + begin :]
    upper_12 = upper[p * p + begin :]
    lower_21 = lower[p * p + begin :]
    dgetrf((p - begin, width, block_11, p, swaps[begin:], 0))
    for j in range(begin, end):
        if abs(upper[j * p + j]) < min_pivot:
            upper[j * p + j] = min_pivot
        swaps[j] += begin
        swap_index = swaps[j] - 1
        if swap_index != j:
            for i in range(p + b):
                if not begin <= i < end:
                    upper[i * p + j], upper[i * p + swap_index] = (
                        upper[i * p + swap_index],
                        upper[i * p + j],
                    )
    dtrsm((LEFT, LOWER, NO_TRANSPOSE, UNIT, width, n_remaining + b, 1.0, block_11, p, block_12, p))
    dtrsm((LEFT, UPPER, TRANSPOSE, NO_TRANSPOSE, width, b, 1.0, block_11, p, lower_21, p))
    if n_remaining:
        block_21 = block_11[width:]
        block_22 = block_12[width:]
        lower_22 = lower_21[width:]
        dgemm(
            (
                NO_TRANSPOSE,
                NO_TRANSPOSE,
                n_remaining,
                n_remaining + b,
                width,
                -1.0,
                block_21,
                p,
                block_12,
                p,
                1.0,
                block_22,
                p,
            )
        )
        dgemm(
            (
                TRANSPOSE,
                NO_TRANSPOSE,
                n_remaining,
                b,
                width,
                -1.0,
                block_12,
                p,
                lower_21,
                p,
                1.0,
                lower_22,
                p,
            )
        )
    else:
        for i in range(p):
            for j in range(i):
                lower[i * p + j] = upper[j * p + i]
            lower[i * p + i] = 1.0
    if b:
        dgemm(
            (TRANSPOSE, NO_TRANSPOSE, b, b, width, -1.0, upper_12, p, lower_21, p, beta, update, b)
        )
