"""The Krylov eigensolver, for standard LLE on data such as images, where fill-in is heavy.

It runs the direct eigensolver's Lanczos iteration, with BiCGStab on I - W for the linear solves.
"""

import numpy as np

from numballe._runtime import memory
from numballe._runtime.arrays import Floats
from numballe._solvers.block_vectors import project_out_basis
from numballe._solvers.eigenproblem import (
    MIN_RESIDUAL_ULPS,
    Eigenproblem,
    Eigensolution,
    IterationCallback,
    ignore_iteration,
)
from numballe._solvers.iterative.bicgstab import BlockBicgstab
from numballe._solvers.iterative.gauss_seidel import compute_chunk_bounds
from numballe._solvers.lanczos import estimate_basis_bytes, get_block_width, solve_by_lanczos
from numballe._solvers.pseudo_inverse import build_pseudo_inverse

# The iteration limit of each linear solve at max_iter=100.
MAX_ITERATIONS = 1500
# The solve tolerance is max_angle times this factor, to allow for small spectral gaps.
SOLVE_TOLERANCE_FACTOR = 1e-4
# BiCGStab monitors the preconditioned residual. The true one can be this many times larger.
TRUE_RESIDUAL_FACTOR = 100
MIN_TOLERANCE = 1e-14
# The error of the left null vector is its residual over the smallest singular value, and affects
# every solve, so its tolerance is scaled by this factor. BiCGStab stagnates at smaller values.
NULL_TOLERANCE_FACTOR = 3e-3
# The initial Lanczos block needs only low accuracy.
INITIAL_BLOCK_TOLERANCE = 0.1


class KrylovInverse:
    """The pseudo-inverse of M, applied by iterative solves.

    ``callback`` monitors only the first solve, whose iteration count predicts that of the others.
    """

    def __init__(
        self, problem: Eigenproblem, callback: IterationCallback = ignore_iteration
    ) -> None:
        memory.require_memory(
            2 * estimate_basis_bytes(problem),
            f"the Krylov basis with n_components={problem.n_components}",
            "Lower n_components, or set n_landmarks.",
        )
        self._problem = problem
        self._tolerance = max(SOLVE_TOLERANCE_FACTOR * problem.max_angle, MIN_TOLERANCE)
        solver_arguments = (
            compute_chunk_bounds(problem.matrix),
            problem.scale_iteration_limit(MAX_ITERATIONS),
            problem.seed,
        )
        transposed_solver = BlockBicgstab(problem.transposed, *solver_arguments)
        # Column 0 gives the left null vector. ``compute_initial_block`` uses the other columns.
        block = problem.generate_random_block(get_block_width(problem.n_components))
        block[:, 0] = problem.null_vector
        tolerances = np.full(block.shape[1], INITIAL_BLOCK_TOLERANCE)
        tolerances[0] = max(NULL_TOLERANCE_FACTOR * self._tolerance, MIN_TOLERANCE)
        self._first_solution = transposed_solver(block, tolerances, callback)
        left_null_vector = self._first_solution[:, 0]
        self._left_null_vector = left_null_vector / np.linalg.norm(left_null_vector)
        self._solvers = BlockBicgstab(problem.matrix, *solver_arguments), transposed_solver

    def __call__(self, block: Floats) -> Floats:
        def solve(block: Floats, transposed: bool) -> Floats:
            return self._solvers[transposed](block, self._tolerance)

        return build_pseudo_inverse(solve, self._left_null_vector)(block)

    def compute_initial_block(self) -> Floats:
        """Apply the inverse approximately to a random block, reusing the first solve."""
        block = self._first_solution.copy()
        block[:, 0] = np.random.default_rng(self._problem.seed).normal(size=len(block))
        return self._solvers[False](
            project_out_basis(self._left_null_vector[:, None], block), INITIAL_BLOCK_TOLERANCE
        )

    def estimate_min_residual(self, eigenvalue: float) -> float:
        """Estimate the residual norm attainable at ``eigenvalue``, given the solve tolerance."""
        # A solve's residual is relative to the singular value, and enters M's through (I - W)ᵀ.
        solve_error = (
            TRUE_RESIDUAL_FACTOR * self._tolerance * (eigenvalue * self._problem.norm) ** 0.5
        )
        return MIN_RESIDUAL_ULPS * self._problem.rounding_error + solve_error


def solve_by_krylov(
    problem: Eigenproblem, callback: IterationCallback = ignore_iteration
) -> Eigensolution:
    """Run block Lanczos on ``KrylovInverse(problem, callback)``."""
    inverse = KrylovInverse(problem, callback)
    return solve_by_lanczos(
        problem,
        inverse,
        0.0,
        "krylov",
        inverse.estimate_min_residual,
        inverse.compute_initial_block(),
    )
