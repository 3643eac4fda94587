"""SciPy's ``eigsh`` (ARPACK), for ``eigen_solver="arpack"``.

Single-vector Lanczos can miss an eigenvector of a repeated eigenvalue. Each result is therefore
followed by a run on its orthogonal complement, which finds that eigenvector or the spectral gap.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from numballe._runtime.arrays import Floats
from numballe._solvers.block_vectors import pad_to_lanes, project_out_basis
from numballe._solvers.eigenproblem import (
    MIN_RESIDUAL_ULPS,
    ConvergenceError,
    Eigenproblem,
    Eigensolution,
    format_verification_failure,
    verify_solution,
)
from numballe._solvers.lanczos import InverseOperator, apply_inverse_iteration

# Restarts per run at max_iter=100, when the operator is the inverse and when it is M.
INVERSE_RESTARTS, MATRIX_RESTARTS = 20, 200
# ARPACK's basis has 2 * n_eigenpairs vectors plus this many.
INVERSE_EXTRA_VECTORS, MATRIX_EXTRA_VECTORS = 5, 24
# ARPACK's tolerance is max_angle times this factor, to allow for small spectral gaps.
INVERSE_TOLERANCE_FACTOR, MATRIX_TOLERANCE_FACTOR = 1e-3, 1e-6
MAX_DEFLATED_RUNS = 8


def _run_eigsh(
    problem: Eigenproblem, inverse: InverseOperator | None, locked: Floats, n_eigenpairs: int
) -> Floats:
    """Return the ``n_eigenpairs`` lowest eigenvectors orthogonal to the orthonormal ``locked``."""

    def apply_operator(vector: Floats) -> Floats:
        block = pad_to_lanes(project_out_basis(locked, vector.reshape(-1, 1).copy()))
        product = inverse(block) if inverse else problem.norm * block - problem.apply_matrix(block)
        if not np.isfinite(product).all():
            raise ConvergenceError(
                f"the arpack operator returned {np.sum(~np.isfinite(product))} non-finite values"
            )
        return project_out_basis(locked, product[:, :1].copy())

    rng = np.random.default_rng([problem.seed, locked.shape[1]])
    n_extra_vectors = INVERSE_EXTRA_VECTORS if inverse else MATRIX_EXTRA_VECTORS
    tolerance_factor = INVERSE_TOLERANCE_FACTOR if inverse else MATRIX_TOLERANCE_FACTOR
    try:
        _, vectors = eigsh(
            LinearOperator((problem.size, problem.size), apply_operator, dtype=float),
            n_eigenpairs,
            which="LA",
            v0=rng.random(problem.size) - 0.5,
            ncv=min(2 * n_eigenpairs + n_extra_vectors, problem.size - locked.shape[1]),
            maxiter=problem.scale_iteration_limit(INVERSE_RESTARTS if inverse else MATRIX_RESTARTS),
            tol=problem.max_angle * tolerance_factor,
            rng=rng,
        )
    except ArpackError as error:
        raise ConvergenceError(
            f"arpack had not converged to tol={problem.tol:g} with max_iter={problem.max_iter} "
            f"({error})"
        ) from error
    combined = np.hstack([locked, vectors[:, ::-1]])
    orthonormal = (
        apply_inverse_iteration(inverse, combined) if inverse else np.linalg.qr(combined)[0][:, 1:]
    )
    return orthonormal[:, -n_eigenpairs:]


def solve_by_arpack(
    problem: Eigenproblem,
    inverse: InverseOperator | None = None,
    estimate_min_residual: Callable[[float], float] | None = None,
) -> Eigensolution:
    """Run ARPACK on ``inverse``, or on M itself if ``inverse`` is None.

    ``estimate_min_residual`` maps an eigenvalue to the residual norm attainable with ``inverse``.
    """
    locked = problem.null_vector.reshape(-1, 1)
    n_eigenpairs = problem.n_components
    locked = np.hstack([locked, _run_eigsh(problem, inverse, locked, n_eigenpairs)])
    for n_runs in range(2, MAX_DEFLATED_RUNS + 2):
        vectors = locked[:, 1:].copy()
        next_vector = _run_eigsh(problem, inverse, locked, 1)
        locked = np.linalg.qr(np.hstack([locked, next_vector]))[0].copy()
        eigenvalues = problem.compute_rayleigh_quotients(locked[:, 1:])[0]
        last_eigenvalue = np.sort(eigenvalues[:-1])[n_eigenpairs - 1]
        lower_bound = last_eigenvalue * (1 - problem.max_angle) - problem.eigenvalue_resolution
        if eigenvalues[-1] < lower_bound:
            continue  # The previous runs missed this eigenvector.
        min_residual = (
            estimate_min_residual(last_eigenvalue)
            if estimate_min_residual
            else MIN_RESIDUAL_ULPS * problem.rounding_error
        )
        if solution := verify_solution(
            problem, vectors, eigenvalues[-1], "arpack", n_runs, min_residual
        ):
            return solution
    raise ConvergenceError(format_verification_failure(problem, vectors, eigenvalues[-1], "arpack"))
