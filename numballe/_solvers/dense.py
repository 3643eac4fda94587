"""The dense LAPACK eigensolver, for small problems and for ``eigen_solver="dense"``."""

import contextlib

import numpy as np
import scipy.linalg

from numballe._runtime import memory, threads
from numballe._runtime.arrays import Floats
from numballe._solvers.eigenproblem import (
    MIN_RESIDUAL_ULPS,
    ConvergenceError,
    Eigenproblem,
    Eigensolution,
    format_verification_failure,
    verify_solution,
)

# BLAS threads busy-wait after a call and slow down the thread pool, so small problems avoid them.
MIN_THREADED_ROWS = 1500
# The number of square matrices that an SVD allocates at once.
N_SVD_MATRICES = 8


def require_dense_solver_memory(n_samples: int, n_matrices: int = 2) -> None:
    """Raise ``TooLargeError`` unless ``n_matrices`` square matrices of order ``n_samples`` fit."""
    memory.require_memory(
        8 * n_matrices * n_samples**2,
        f"the dense eigensolver with n_samples={n_samples:,}",
        "Use eigen_solver='auto'.",
    )


def _compute_eigenpairs_by_svd(problem: Eigenproblem, null_shift: float) -> tuple[Floats, Floats]:
    """Use the SVD of A = I - W, which resolves eigenvalues below the rounding error of AᵀA."""
    require_dense_solver_memory(problem.size, N_SVD_MATRICES)
    stacked = np.vstack([problem.matrix.toarray(), np.sqrt(null_shift) * problem.null_vector])
    _, singular_values, right_vectors = scipy.linalg.svd(
        stacked, full_matrices=False, overwrite_a=True
    )
    smallest_indices = np.arange(-1, -problem.n_components - 2, -1)
    return singular_values[smallest_indices] ** 2, right_vectors[smallest_indices].T


def solve_dense(problem: Eigenproblem) -> Eigensolution:
    """Solve the eigenproblem with ``scipy.linalg.eigh``, and verify the result."""
    n_samples, n_eigenpairs = problem.size, problem.n_components
    require_dense_solver_memory(n_samples)
    is_threaded = n_samples >= MIN_THREADED_ROWS
    with threads.enable_blas_threads() if is_threaded else contextlib.nullcontext():
        matrix = problem.matrix.toarray()
        matrix = problem.matrix.T @ matrix if problem.is_factored else matrix
        # Shift the null vector to the top of the spectrum, to exclude it from the result.
        null_shift = 2 * np.abs(matrix).sum(axis=1).max() or 1.0
        matrix += np.outer(null_shift * problem.null_vector, problem.null_vector)
        eigenvalues, eigenvectors = scipy.linalg.eigh(
            matrix.T, subset_by_index=(0, n_eigenpairs), overwrite_a=True, check_finite=False
        )
        if problem.is_factored and problem.max_angle * eigenvalues[-1] < np.spacing(null_shift):
            eigenvalues, eigenvectors = _compute_eigenpairs_by_svd(problem, null_shift)
    min_residual = MIN_RESIDUAL_ULPS * n_samples * np.spacing(null_shift)
    eigenvectors = problem.deflate_block(eigenvectors[:, :n_eigenpairs])
    if solution := verify_solution(
        problem, eigenvectors, eigenvalues[-1], "dense", 1, min_residual
    ):
        return solution
    raise ConvergenceError(
        format_verification_failure(problem, eigenvectors, eigenvalues[-1], "dense")
    )
