"""The eigensolver for one neighbourhood, compared with NumPy's."""

import numpy as np
import pytest

from numballe import ConvergenceError
from numballe._rows.local_eigh import allocate_eigh_scratch, compute_top_eigenpairs
from numballe._runtime.kernels import serial_kernel


@serial_kernel
def _call_eigensolver(matrix, n_eigenpairs, eigenvalues, eigenvectors, work, integer_work):
    compute_top_eigenpairs(matrix, n_eigenpairs, eigenvalues, eigenvectors, work, integer_work)


def solve_eigenproblem(matrix, n_eigenpairs):
    """Return the eigenvalue buffer, and ``n_eigenpairs`` eigenvectors as columns."""
    work, integer_work = allocate_eigh_scratch(len(matrix))
    eigenvalues = np.zeros(len(matrix))
    eigenvectors = np.zeros(matrix.shape)
    _call_eigensolver(
        matrix.copy(), n_eigenpairs, eigenvalues, eigenvectors, work[0], integer_work[0]
    )
    return eigenvalues, eigenvectors[:n_eigenpairs].T


def generate_matrices(n_rows):
    """Yield matrices with graded, repeated and clustered spectra, and extreme scales."""
    rng = np.random.default_rng(n_rows)
    shape = n_rows, n_rows
    basis = np.linalg.qr(rng.normal(size=shape))[0]
    indices = np.arange(n_rows)
    identity = np.eye(n_rows)
    off_diagonals = np.eye(n_rows, k=1) + np.eye(n_rows, k=-1)
    spectra = [
        rng.normal(size=n_rows),
        10.0**-indices,
        indices // 3,
        indices == 0,
        1 + 1e-15 * indices,
    ]
    yield from ((basis * spectrum) @ basis.T for spectrum in spectra)
    yield from (scale * (basis * indices) @ basis.T for scale in (0, 1e-270, 1e200))
    yield np.ones(shape) + n_rows * identity + 3e-15 * rng.normal(size=shape)
    yield np.diag(rng.permutation(indices) * 1.0)
    yield np.diag(abs(indices - n_rows // 2)) + off_diagonals  # Wilkinson's matrix
    yield off_diagonals
    yield np.outer(1e-9**indices, 1e-9**indices)[::-1, ::-1] * (1 + identity)


@pytest.mark.parametrize("n_rows", [1, 2, 3, 5, 13, 32, 33])
@pytest.mark.parametrize("max_eigenpairs", [0, 2, 33])
def test_eigenpairs_match_numpy(n_rows, max_eigenpairs):
    n_eigenpairs = min(max_eigenpairs, n_rows)
    n_values = n_eigenpairs or n_rows
    for matrix in generate_matrices(n_rows):
        matrix = (matrix + matrix.T) / 2
        values, vectors = solve_eigenproblem(matrix, n_eigenpairs)
        expected = np.linalg.eigvalsh(matrix)[::-1]
        tolerance = 2e-14 * abs(expected).max()
        np.testing.assert_allclose(values[:n_values], expected[:n_values], rtol=0, atol=tolerance)
        np.testing.assert_allclose(
            matrix @ vectors, vectors * values[:n_eigenpairs], rtol=0, atol=tolerance
        )
        np.testing.assert_allclose(vectors.T @ vectors, np.eye(n_eigenpairs), atol=1e-13)


@pytest.mark.parametrize("n_rows", [5, 40])
def test_nan_matrix_raises_convergence_error(n_rows):
    with pytest.raises(ConvergenceError, match="no eigenvalues"):
        solve_eigenproblem(np.full((n_rows, n_rows), np.nan), n_rows)
