"""The symmetric QR algorithm (Golub & Van Loan, section 8.3) for small matrices.

The reflections and rotations are recorded, and then replayed only on the requested eigenvectors.
At these sizes, LAPACK's call overhead would dominate.
"""

import numpy as np

from numballe._runtime.arrays import EPSILON, Floats, Ints
from numballe._runtime.errors import ConvergenceError
from numballe._runtime.kernels import inlined_subroutine, subroutine
from numballe._runtime.simd_float64 import (
    LANES,
    add_vectors,
    broadcast_scalar,
    load_vector,
    scale_vector,
    store_vector,
    subtract_vectors,
)

# An eigenvalue takes fewer than two sweeps on average.
MAX_SWEEPS_PER_EIGENVALUE = 30
# In a matrix scaled to a maximum of 1, a column with a smaller squared norm counts as zero.
MIN_SQUARED_NORM = 1e-60


def get_workspace_size(n_rows: int) -> int:
    return (2 + LANES) * n_rows + 3 * MAX_SWEEPS_PER_EIGENVALUE * n_rows * (n_rows + 1)


@inlined_subroutine
def _tridiagonalize_matrix(
    matrix: Floats, diagonal: Floats, off_diagonal: Floats, w: Floats
) -> None:
    """Tridiagonalise by Householder reflections I - vvᵀ, storing each v in ``matrix[j, :j]``."""
    n_rows = matrix.shape[1]
    for j in range(n_rows - 1, 0, -1):
        v = matrix[j]
        squared_norm = 0.0
        for a in range(j):
            squared_norm += v[a] * v[a]
            w[a] = 0.0
        if j == 1 or squared_norm < MIN_SQUARED_NORM:
            off_diagonal[j - 1] = v[j - 1]
            v[:j] = 0.0
            continue
        off_diagonal[j - 1] = norm = -np.copysign(np.sqrt(squared_norm), v[j - 1])
        factor = 1.0 / np.sqrt(squared_norm - norm * v[j - 1])
        projection = 0.0
        v[j - 1] -= norm
        for a in range(j):
            v[a] *= factor
        for a in range(j):
            total = 0.0
            for b in range(j):
                total += matrix[a, b] * v[b]
            w[a] = total
            projection += 0.5 * total * v[a]
        for a in range(j):
            w[a] -= projection * v[a]
        for a in range(j):
            v_a, w_a, row = v[a], w[a], matrix[a]
            for b in range(j):
                row[b] -= v_a * w[b] + w_a * v[b]
    for a in range(n_rows):
        diagonal[a] = matrix[a, a]


@inlined_subroutine
def _can_deflate(diagonal: Floats, off_diagonal: Floats, row: int) -> bool:
    """Check whether the off-diagonal entry between ``row - 1`` and ``row`` is negligible."""
    scale = max(abs(diagonal[row - 1]) + abs(diagonal[row]), 0.25)
    return abs(off_diagonal[row - 1]) <= EPSILON * scale


@inlined_subroutine
def _diagonalize_tridiagonal(
    diagonal: Floats, off_diagonal: Floats, n_rows: int, rotations: Floats
) -> int:
    """Run implicit QR sweeps with Wilkinson's shift.

    Append each Givens rotation to ``rotations`` as (cosine, sine, row), and return the length used.
    """
    last, rotations_end = n_rows - 1, 0
    for _ in range(MAX_SWEEPS_PER_EIGENVALUE * n_rows):
        while last > 0 and _can_deflate(diagonal, off_diagonal, last):
            last -= 1
        if last == 0:
            return rotations_end
        first = last - 1
        while first > 0 and not _can_deflate(diagonal, off_diagonal, first):
            first -= 1
        half_gap = 0.5 * (diagonal[last - 1] - diagonal[last])
        squared_coupling = off_diagonal[last - 1] ** 2
        root = np.copysign(np.sqrt(half_gap * half_gap + squared_coupling), half_gap)
        shift = diagonal[last] - squared_coupling / (half_gap + root)
        x, bulge = diagonal[first] - shift, off_diagonal[first]
        upper, coupling = diagonal[first], off_diagonal[first]
        for k in range(np.uint64(first), np.uint64(last)):
            squared_norm = x * x + bulge * bulge
            norm = np.sqrt(squared_norm)
            inverse_squared_norm = 1.0 / squared_norm
            cosine = x * norm * inverse_squared_norm
            sine = bulge * norm * inverse_squared_norm
            if squared_norm < 1e-290:
                cosine, sine = 1.0, 0.0
            if k > np.uint64(first):
                off_diagonal[k - np.uint64(1)] = norm
            lower = diagonal[k + np.uint64(1)]
            next_coupling = off_diagonal[k + np.uint64(1)]
            update = (lower - upper) * sine + 2.0 * coupling * cosine
            diagonal[k] = upper + sine * update
            upper = lower - sine * update
            x = cosine * update - coupling
            bulge, coupling = sine * next_coupling, cosine * next_coupling
            rotations[rotations_end] = cosine
            rotations[rotations_end + 1] = sine
            rotations[rotations_end + 2] = k
            rotations_end += 3
        diagonal[last], off_diagonal[last - 1] = upper, x
    raise ConvergenceError(
        "The QR algorithm did not converge, and found no eigenvalues for a neighbourhood's matrix."
    )


@subroutine
def compute_eigenpairs_by_qr(
    matrix: Floats,
    n_eigenpairs: int,
    eigenvalues: Floats,
    eigenvectors: Floats,
    work: Floats,
    ranks: Ints,
) -> None:
    """Compute all eigenvalues in descending order, and ``n_eigenpairs`` eigenvectors as rows."""
    n_rows = matrix.shape[1]
    max_magnitude = 1e-300
    diagonal = work
    off_diagonal = work[n_rows:]
    block = work[2 * n_rows :]
    rotations = work[(2 + LANES) * n_rows :]
    for a in range(n_rows):
        for b in range(a + 1):
            max_magnitude = max(max_magnitude, abs(matrix[a, b]))
    factor = 1.0 / max_magnitude
    for a in range(n_rows):
        for b in range(n_rows):
            matrix[a, b] *= factor
    off_diagonal[n_rows - 1] = 0.0
    _tridiagonalize_matrix(matrix, diagonal, off_diagonal, block)
    rotations_end = _diagonalize_tridiagonal(diagonal, off_diagonal, n_rows, rotations)
    for a in range(n_rows):
        rank = 0
        for b in range(n_rows):
            rank += (diagonal[b] > diagonal[a]) | ((diagonal[b] == diagonal[a]) & (b < a))
        ranks[a] = rank
        eigenvalues[rank] = max_magnitude * diagonal[a]

    # Apply the rotations, then the reflections, to LANES unit vectors at a time.
    for first in range(0, n_eigenpairs, LANES):
        for a in range(n_rows):
            for lane in range(LANES):
                block[LANES * a + lane] = ranks[a] == first + lane
        for offset in range(rotations_end - 3, -1, -3):
            k = LANES * np.int64(rotations[offset + 2])
            x, y = load_vector(block, k), load_vector(block, k + LANES)
            cosine_x = scale_vector(rotations, offset, x)
            sine_y = scale_vector(rotations, offset + 1, y)
            store_vector(block, k, subtract_vectors(cosine_x, sine_y))
            cosine_y = scale_vector(rotations, offset, y)
            sine_x = scale_vector(rotations, offset + 1, x)
            store_vector(block, k + LANES, add_vectors(cosine_y, sine_x))
        for j in range(2, n_rows):
            projection = broadcast_scalar(0.0)
            for a in range(j):
                term = scale_vector(matrix, j * n_rows + a, load_vector(block, LANES * a))
                projection = add_vectors(projection, term)
            for a in range(j):
                change = scale_vector(matrix, j * n_rows + a, projection)
                reflected = subtract_vectors(load_vector(block, LANES * a), change)
                store_vector(block, LANES * a, reflected)
        for lane in range(min(LANES, n_eigenpairs - first)):
            for a in range(n_rows):
                eigenvectors[first + lane, a] = block[LANES * a + lane]
