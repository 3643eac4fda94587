"""Shift-invert block Lanczos.

With a block wider than ``n_components``, no eigenvector of a repeated eigenvalue is missed, as it
can be with a single vector. The columns of a block also share each pass over the factorization.
"""

from collections.abc import Callable

import numpy as np

from numballe._runtime.arrays import EPSILON, Floats
from numballe._runtime.progress import track_progress
from numballe._runtime.simd_float64 import LANES
from numballe._solvers.block_vectors import (
    combine_blocks,
    compute_inner_products,
    pad_to_lanes,
    project_out_basis,
)
from numballe._solvers.eigenproblem import (
    ConvergenceError,
    Eigenproblem,
    Eigensolution,
    count_converged_eigenpairs,
    format_verification_failure,
    verify_solution,
)

InverseOperator = Callable[[Floats], Floats]

# Applications of the inverse at max_iter=100, and the minimum for any max_iter.
MAX_ITERATIONS, MIN_ITERATIONS = 200, 30
MAX_BASIS_BLOCKS = 12
MAX_FAILED_VERIFICATIONS = 3
# A Ritz value this many times smaller than the largest is dominated by rounding errors. The largest
# is then locked, and the iteration restarts. The second limit applies after a failed verification.
MAX_RITZ_RATIO, MAX_RITZ_RATIO_AFTER_FAILURE = 1e8, 1e4
MAX_ORTHOGONALIZATION_PASSES = 4


def get_block_width(n_components: int) -> int:
    """Return the block width: a multiple of ``LANES`` that exceeds ``n_components``."""
    return LANES * (n_components * 9 // 8 // LANES + 1)


def estimate_basis_bytes(problem: Eigenproblem) -> float:
    return 8.0 * problem.size * get_block_width(problem.n_components) * (MAX_BASIS_BLOCKS + 4)


def extend_basis(locked: Floats, basis: Floats, n_blocks: int, block: Floats) -> Floats:
    """Orthonormalize ``block`` into ``basis[n_blocks]``; return its coefficients in the basis."""
    width = block.shape[1]
    basis_coefficients = np.zeros((n_blocks * width, width))
    block_coefficients = np.eye(width)
    for pass_index in range(MAX_ORTHOGONALIZATION_PASSES):
        if n_blocks:
            projections = compute_inner_products(basis[:n_blocks], block)
            combine_blocks(basis[:n_blocks], -projections, add_to=block)
            basis_coefficients += projections @ block_coefficients
        project_out_basis(locked, block)
        gram_eigenvalues, gram_eigenvectors = np.linalg.eigh(
            compute_inner_products(block[None], block)
        )
        singular_values = np.sqrt(
            gram_eigenvalues.clip(max(EPSILON * gram_eigenvalues[-1], 1e-290))
        )
        block_coefficients = (gram_eigenvectors * singular_values).T @ block_coefficients
        if pass_index and (
            gram_eigenvalues[0] > 0.01 or pass_index == MAX_ORTHOGONALIZATION_PASSES - 1
        ):
            break
        block = combine_blocks(block[None], gram_eigenvectors / singular_values)
    basis[n_blocks] = combine_blocks(block[None], gram_eigenvectors / singular_values)
    return np.vstack([basis_coefficients, block_coefficients])


def solve_by_lanczos(
    problem: Eigenproblem,
    inverse: InverseOperator,
    shift: float,
    solver_name: str,
    estimate_min_residual: Callable[[float], float],
    initial_block: Floats | None = None,
) -> Eigensolution:
    """Run block Lanczos with restarts and locking on ``inverse``, which is (M + shift I)⁻¹.

    ``estimate_min_residual`` maps an eigenvalue to the residual norm attainable with ``inverse``.
    """
    width = get_block_width(problem.n_components)
    max_blocks = min(MAX_BASIS_BLOCKS, (problem.size - 2 - problem.n_components) // width - 1)
    basis = np.empty((max_blocks + 1, problem.size, width))
    projected_matrix = np.zeros(((max_blocks + 1) * width, max_blocks * width))
    locked = problem.null_vector.reshape(-1, 1)
    if initial_block is None:
        initial_block = problem.generate_random_block(width)
    extend_basis(locked, basis, 0, initial_block)
    del initial_block  # It is as large as a block of the basis.
    n_blocks = n_failures = 0

    max_iterations = max(problem.scale_iteration_limit(MAX_ITERATIONS), MIN_ITERATIONS)
    for iteration in track_progress(range(1, max_iterations + 1), "iteration"):
        product = inverse(basis[n_blocks])
        n_blocks += 1
        basis_size = n_blocks * width
        new_columns = projected_matrix[: basis_size + width, basis_size - width : basis_size]
        new_columns[:] = extend_basis(locked, basis, n_blocks, product)
        if not np.isfinite(projected_matrix).all():
            raise ConvergenceError(
                f"the {solver_name} solver produced non-finite values in iteration {iteration}"
            )
        ritz_values, ritz_vectors = np.linalg.eigh(
            projected_matrix[:basis_size, :basis_size], UPLO="U"
        )
        n_reliable = max(basis_size - width, width)
        ritz_values = ritz_values[::-1][:n_reliable]
        ritz_vectors = ritz_vectors[:, ::-1][:, :n_reliable]
        ritz_values = ritz_values.clip(max(EPSILON * ritz_values[0], 1e-140))
        # The recurrence also gives the inverse times each Ritz vector, which is more accurate.
        residuals = new_columns[basis_size:] @ ritz_vectors[-width:] / ritz_values
        refined_vectors = np.vstack([ritz_vectors, residuals])
        relative_residuals = np.linalg.norm(residuals, axis=0)
        n_eigenpairs = problem.n_components + 1 - locked.shape[1]
        # Numerically equal eigenvalues never separate, so their tolerance grows per iteration.
        cluster_tolerance = problem.eigenvalue_resolution * min(10.0 ** (iteration - 8), 1.0)
        n_converged = count_converged_eigenpairs(
            1 / ritz_values,
            relative_residuals / ritz_values,
            n_eigenpairs,
            problem.max_angle / 2,
            cluster_tolerance,
        )

        n_to_lock = 0
        max_ratio = MAX_RITZ_RATIO_AFTER_FAILURE if n_failures else MAX_RITZ_RATIO
        if ritz_values[n_eigenpairs - 1] * max_ratio < ritz_values[0]:
            ratios = ritz_values[: n_eigenpairs - 1] / ritz_values[1:n_eigenpairs]
            n_to_lock = int(np.argmax(ratios)) + 1
            n_to_lock *= bool(relative_residuals[:n_to_lock].max() <= problem.max_angle)
            n_converged = 0
        if n_converged:
            vectors = _append_orthonormalized(
                locked, combine_blocks(basis[: n_blocks + 1], refined_vectors[:, :n_converged])
            )
            next_eigenvalue = 1 / ritz_values[n_converged] - shift
            min_residual = estimate_min_residual(1 / ritz_values[n_converged - 1])
            verification_arguments = next_eigenvalue, solver_name, iteration, min_residual
            candidates = vectors[:, 1:].copy()
            if solution := verify_solution(problem, candidates, *verification_arguments):
                return solution
            candidates = apply_inverse_iteration(inverse, vectors)
            if solution := verify_solution(problem, candidates, *verification_arguments):
                return solution
            n_failures += 1
            if n_failures == MAX_FAILED_VERIFICATIONS:
                raise ConvergenceError(
                    format_verification_failure(problem, candidates, next_eigenvalue, solver_name)
                )
        if n_to_lock:
            locked = _append_orthonormalized(
                locked, combine_blocks(basis[: n_blocks + 1], refined_vectors[:, :n_to_lock])
            )
            restart_block = problem.generate_random_block(width)
        elif n_converged or n_blocks == max_blocks:
            restart_block = combine_blocks(basis[: n_blocks + 1], refined_vectors[:, :width])
        else:
            continue
        extend_basis(locked, basis, 0, restart_block)
        n_blocks = 0
    raise ConvergenceError(
        f"the {solver_name} solver had not converged to tol={problem.tol:g} after {iteration} "
        f"iterations (max_iter={problem.max_iter}): its relative residual is "
        f"{relative_residuals[:n_eigenpairs].max():.1e}"
    )


def apply_inverse_iteration(inverse: InverseOperator, vectors: Floats) -> Floats:
    """Apply one step of inverse iteration to the columns after the first, the null vector.

    In a Lanczos block, the rounding errors from the dominant eigenvector contaminate every column.
    Here each column is close to one eigenvector, so its error is proportional to its own norm.
    """
    products = inverse(pad_to_lanes(vectors[:, 1:]))[:, : vectors.shape[1] - 1]
    return np.linalg.qr(np.column_stack([vectors[:, 0], products]))[0][:, 1:].copy()


def _append_orthonormalized(locked: Floats, vectors: Floats) -> Floats:
    """Return ``locked`` followed by the nearly orthonormal ``vectors``, reorthonormalized."""
    project_out_basis(locked, vectors)
    gram_eigenvalues, gram_eigenvectors = np.linalg.eigh(
        compute_inner_products(vectors[None], vectors)
    )
    return np.hstack(
        [
            locked,
            combine_blocks(
                vectors[None], gram_eigenvectors / np.sqrt(gram_eigenvalues) @ gram_eigenvectors.T
            ),
        ]
    )
