"""The Gram matrix of one neighbourhood, and its factorisation. All matrices are row-major."""

import numpy as np

from numballe._runtime.arrays import EPSILON, Floats
from numballe._runtime.kernels import fastmath_subroutine, inlined_subroutine, subroutine


@inlined_subroutine
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@fastmath_subroutine
def compute_gram_matrix(vectors: Floats, out: Floats) -> None:
    """Write the inner products of the rows of ``vectors`` (k, D) into ``out[:k, :k]``.

    With 3 × 3 register blocking, each loaded value contributes to three sums. At these sizes that
    is faster than BLAS, which packs its operands first.
    """
    n_vectors, n_features = vectors.shape
    last_index = n_vectors - 1
    for a in range(0, n_vectors, 3):
        a1, a2 = min(a + 1, last_index), min(a + 2, last_index)
        x0, x1, x2 = vectors[a], vectors[a1], vectors[a2]
        for b in range(0, a + 1, 3):
            b1, b2 = min(b + 1, last_index), min(b + 2, last_index)
            y0, y1, y2 = vectors[b], vectors[b1], vectors[b2]
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for i in range(n_features):
                s00, s01, s02 = s00 + x0[i] * y0[i], s01 + x0[i] * y1[i], s02 + x0[i] * y2[i]
                s10, s11, s12 = s10 + x1[i] * y0[i], s11 + x1[i] * y1[i], s12 + x1[i] * y2[i]
                s20, s21, s22 = s20 + x2[i] * y0[i], s21 + x2[i] * y1[i], s22 + x2[i] * y2[i]
            out[a, b], out[a, b1], out[a, b2] = s00, s01, s02
            out[a1, b], out[a1, b1], out[a1, b2] = s10, s11, s12
            out[a2, b], out[a2, b1], out[a2, b2] = s20, s21, s22
    for a in range(n_vectors):
        for b in range(a):
            out[b, a] = out[a, b]


@subroutine
def factorize_gram_matrix(gram: Floats, residual_diagonal: Floats, out: Floats) -> None:
    """Write points whose Gram matrix is ``gram`` (k, k) into the columns of ``out`` (r, k).

    Cholesky with diagonal pivoting gives outᵀ out = gram. ``gram`` is overwritten, and
    ``residual_diagonal`` (k,) is scratch space.
    """
    rank, n_points = out.shape
    tolerance = 0.0
    for a in range(n_points):
        residual_diagonal[a] = gram[a, a]
        tolerance += EPSILON * gram[a, a]
    for axis in range(rank):
        pivot = 0
        for a in range(n_points):
            out[axis, a] = 0.0
            if residual_diagonal[a] > residual_diagonal[pivot]:
                pivot = a
        if residual_diagonal[pivot] <= tolerance:
            continue
        row, scale = gram[pivot], 1.0 / np.sqrt(residual_diagonal[pivot])
        for previous_axis in range(axis):
            factor, previous_row = out[previous_axis, pivot], out[previous_axis]
            for a in range(n_points):
                row[a] -= factor * previous_row[a]
        for a in range(n_points):
            if residual_diagonal[a] > 0.0:
                out[axis, a] = row[a] * scale
                residual_diagonal[a] -= out[axis, a] ** 2
        residual_diagonal[pivot] = 0.0
