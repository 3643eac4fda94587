"""SciPy's LOBPCG, restarted in rounds until its result passes verification.

SciPy's tolerance is absolute, and accepts wrong subspaces when the eigenvalues are small. Each
round therefore derives its tolerance from the estimated spectral gap, and only ``verify_solution``
decides convergence.
"""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import lobpcg

from numballe._runtime import memory
from numballe._runtime.arrays import Floats
from numballe._runtime.progress import track_progress
from numballe._solvers.block_vectors import pad_to_lanes
from numballe._solvers.eigenproblem import (
    MIN_RESIDUAL_ULPS,
    ConvergenceError,
    Eigenproblem,
    Eigensolution,
    IterationCallback,
    count_converged_eigenpairs,
    ignore_iteration,
    verify_solution,
)

Preconditioner = Callable[[Floats], Floats]

# The number of blocks that SciPy's implementation allocates at once.
N_WORK_BLOCKS = 20
# The round limit at max_iter=100, and the iterations per round for each kind of preconditioner.
MAX_ROUNDS = 25
MULTIGRID_ROUND_ITERATIONS = 16
INVERSE_ROUND_ITERATIONS = 4
# The solver fails if the residual norm has not halved in this many rounds.
MAX_STAGNANT_ROUNDS = 4
# SciPy requires this many rows per column of the block.
MIN_ROWS_PER_COLUMN = 6


def _is_block_within_cluster(
    ritz_values: Floats, residual_norms: Floats, n_eigenpairs: int, min_residual: float
) -> bool:
    """Return whether the Ritz values from index ``n_eigenpairs - 1`` on form one cluster.

    The spectral gap then lies beyond the block.
    """
    gap = np.diff(ritz_values[n_eigenpairs - 1 :]).max()
    is_nearly_converged = residual_norms.max() < max(1e-2 * ritz_values[-1], min_residual)
    return bool(is_nearly_converged and gap < max(1e-3 * ritz_values[-1], min_residual))


def solve_by_lobpcg(
    problem: Eigenproblem,
    precondition: Preconditioner,
    solver_name: str,
    callback: IterationCallback = ignore_iteration,
    iterations_per_round: int = MULTIGRID_ROUND_ITERATIONS,
) -> Eigensolution:
    """Run preconditioned LOBPCG, widening the block if it stagnates or contains no gap."""
    n_eigenpairs = problem.n_components
    # Extra columns accelerate the last eigenpair's convergence, and reveal the gap after it.
    width = problem.n_components + 2 + problem.n_components // 5
    advice = "Lower n_components, or set n_landmarks."
    purpose = f"the LOBPCG blocks with n_components={problem.n_components}"
    memory.require_memory(8.0 * N_WORK_BLOCKS * problem.size * width, purpose, advice)
    min_residual = MIN_RESIDUAL_ULPS * problem.rounding_error
    n_iterations = 0

    def precondition_and_count(block: Floats) -> Floats:
        nonlocal n_iterations
        n_iterations += 1
        return precondition(block)

    block = problem.generate_random_block(width)
    tolerance = min_residual
    best_residual = np.inf
    stagnation_limit = MAX_STAGNANT_ROUNDS
    for round_index in track_progress(range(problem.scale_iteration_limit(MAX_ROUNDS)), "round"):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # SciPy warns if a round ends unconverged
                ritz_values, block = lobpcg(
                    problem.apply_matrix,
                    block,
                    M=precondition_and_count,
                    Y=problem.null_vector[:, None],
                    tol=tolerance,
                    maxiter=iterations_per_round - 1,
                    largest=False,
                )
        except ValueError as error:
            raise ConvergenceError(
                f"the {solver_name} solver broke down after {n_iterations} iterations ({error})"
            ) from error
        block = problem.deflate_block(block)
        residual_norms = np.linalg.norm(problem.apply_matrix(block) - block * ritz_values, axis=0)
        if n_converged := count_converged_eigenpairs(
            ritz_values, residual_norms, n_eigenpairs, problem.max_angle, min_residual
        ):
            vectors = block[:, :n_converged].copy()
            if solution := verify_solution(
                problem, vectors, ritz_values[n_converged], solver_name, n_iterations, min_residual
            ):
                return solution
        max_residual = residual_norms[:n_eigenpairs].max()
        gap = np.diff(ritz_values[n_eigenpairs - 1 :]).max()
        tolerance = max(problem.max_angle * gap, min_residual) / 2
        if has_improved := max_residual < max(best_residual / 2, 2 * tolerance):
            best_residual = max_residual
            stagnation_limit = round_index + MAX_STAGNANT_ROUNDS
        if round_index == stagnation_limit:
            break
        callback((round_index + 1) * iterations_per_round)
        # SciPy returns the iterate with the smallest residual, so it discards a round in which a
        # missed eigenvector starts to emerge. The falling residual of a new column prevents that.
        width = len(ritz_values)
        new_width = width + (not has_improved)
        if _is_block_within_cluster(ritz_values, residual_norms, n_eigenpairs, min_residual):
            new_width = 2 * width  # until the block extends past the cluster
        new_width = min(new_width, (problem.size - 1) // MIN_ROWS_PER_COLUMN)
        if new_width > width:
            block = np.hstack([block, problem.generate_random_block(new_width)[:, width:]])
    raise ConvergenceError(
        f"the {solver_name} solver had not converged to tol={problem.tol:g} after {n_iterations} "
        f"iterations (max_iter={problem.max_iter}): its residual norm is {max_residual:.1e} and "
        f"the spectral gap is {gap:.1e}"
    )


def build_inverse_preconditioner(problem: Eigenproblem, inverse: Preconditioner) -> Preconditioner:
    """Adapt a direct or Krylov ``inverse`` of M for use as LOBPCG's preconditioner."""

    def precondition(block: Floats) -> Floats:
        # The inverse makes all columns nearly parallel, and SciPy needs them independent.
        product = problem.deflate_block(inverse(problem.deflate_block(pad_to_lanes(block))))
        return np.linalg.qr(product[:, : block.shape[1]])[0]

    return precondition
