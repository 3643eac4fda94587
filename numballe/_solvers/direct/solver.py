"""The direct eigensolver: a sparse factorization, then shift-invert Lanczos.

It suits data of low intrinsic dimension, whose neighbor graphs have small separators.
"""

import numpy as np

from numballe._runtime import memory
from numballe._runtime.progress import time_stage
from numballe._solvers.direct.dissection import NestedDissection, symmetrize_pattern
from numballe._solvers.direct.multifrontal import estimate_factorization_bytes, factorize_matrix
from numballe._solvers.direct.schedule import build_schedule
from numballe._solvers.direct.substitution import TriangularSolver
from numballe._solvers.eigenproblem import (
    MIN_RESIDUAL_ULPS,
    ConvergenceError,
    Eigenproblem,
    Eigensolution,
)
from numballe._solvers.lanczos import InverseOperator, estimate_basis_bytes, solve_by_lanczos
from numballe._solvers.pseudo_inverse import (
    build_pseudo_inverse,
    build_refined_pseudo_inverse,
    tile_to_lanes,
)

# Subgraphs this small are not bisected: the overhead of a front would exceed the fill-in saved.
LU_LEAF_SIZE, CHOLESKY_LEAF_SIZE = 24, 48
# The matrices are singular. A shift of a few rounding errors makes them invertible. It is
# multiplied by SHIFT_GROWTH in the rare case that Cholesky still finds a non-positive pivot.
LU_SHIFT = 1e-15
CHOLESKY_SHIFT_ULPS = 2
SHIFT_GROWTH = 30
MAX_SHIFT_ATTEMPTS = 4
# The restricted pivoting of LU amplifies rounding errors by up to about this factor.
LU_GROWTH_FACTOR = 100


class DirectSolver:
    """Computes the ordering incrementally, so that it can stop when a flop budget is exceeded."""

    def __init__(self, problem: Eigenproblem) -> None:
        self._problem = problem
        self._dissection: NestedDissection | None = None

    def start_ordering(self) -> NestedDissection:
        """Return the nested dissection, which the first call allocates."""
        if self._dissection is None:
            problem = self._problem
            leaf_size = LU_LEAF_SIZE if problem.is_factored else CHOLESKY_LEAF_SIZE
            pattern = symmetrize_pattern(problem.matrix, problem.transposed)
            self._dissection = NestedDissection(*pattern, leaf_size)
        return self._dissection

    def estimate_graph_diameter(self) -> int:
        """Estimate the diameter of the matrix's graph, in edges."""
        with time_stage("ordering"):
            return max(len(self.start_ordering().compute_bfs_level_sizes()) - 1, 1)

    def estimate_bfs_level_size(self) -> float:
        """Return the mean, over vertices, of the size of the vertex's breadth-first level."""
        with time_stage("ordering"):
            level_sizes = self.start_ordering().compute_bfs_level_sizes()
        return float(level_sizes @ level_sizes / level_sizes.sum())

    def is_within_budget(self, max_flops: float) -> bool:
        """Return whether the factorization takes at most ``max_flops`` and may fit in memory."""
        n_factors = 2 if self._problem.is_factored else 1
        # The cost lies between those of dense factorizations of one BFS level and of all rows.
        max_dense_order = (3 * max_flops / n_factors) ** (1 / 3)
        if (
            self._problem.size > max_dense_order
            and self.estimate_bfs_level_size() > max_dense_order
        ):
            return False
        with time_stage("ordering"):
            return self.start_ordering().dissect_within_budget(
                max_flops / n_factors,
                lambda n_entries: memory.fits_in_memory(8.0 * n_factors * n_entries),
            )

    def build_inverse(self, refined: bool = False) -> tuple[InverseOperator, float]:
        """Factorize the matrix; return the operator (M + shift I)⁻¹ and the shift."""
        problem = self._problem
        advice = "Lower n_neighbors, or set n_landmarks."
        purpose = f"the sparse factorization with n_samples={problem.size:,}"
        if not self.is_within_budget(np.inf):
            n_bytes = 8.0 * (1 + problem.is_factored) * self.start_ordering().n_entries
            raise memory.create_too_large_error(n_bytes, purpose, advice)
        with time_stage("ordering"):
            tree = self.start_ordering().build_front_tree()
        schedule = build_schedule(tree)
        n_bytes = estimate_factorization_bytes(tree, schedule, symmetric=not problem.is_factored)
        memory.require_memory(n_bytes + estimate_basis_bytes(problem), purpose, advice)
        shift = LU_SHIFT if problem.is_factored else CHOLESKY_SHIFT_ULPS * problem.rounding_error
        for _ in range(MAX_SHIFT_ATTEMPTS):
            with time_stage("factorisation"):
                factorization = factorize_matrix(
                    problem.matrix, problem.transposed, shift, tree, schedule
                )
            if factorization:
                break
            shift *= SHIFT_GROWTH
        else:
            raise ConvergenceError(
                "the alignment matrix is not positive semi-definite: Cholesky found a non-positive "
                f"pivot with shift={shift / SHIFT_GROWTH:.1e}"
            )
        solve = TriangularSolver(factorization)
        if not problem.is_factored:
            return solve, shift
        left_null_vector = solve(tile_to_lanes(problem.null_vector), True)[:, 0]
        if refined:
            return build_refined_pseudo_inverse(problem, solve, left_null_vector), 0.0
        return build_pseudo_inverse(solve, left_null_vector), 0.0

    def estimate_min_residual(self, eigenvalue: float) -> float:
        """Estimate the attainable residual norm, which does not depend on ``eigenvalue``."""
        growth_factor = LU_GROWTH_FACTOR if self._problem.is_factored else 1
        return MIN_RESIDUAL_ULPS * self._problem.rounding_error * growth_factor

    def solve(self) -> Eigensolution:
        """Run Lanczos on the inverse. If that fails with LU, retry with iterative refinement."""
        problem = self._problem
        try:
            return solve_by_lanczos(
                problem, *self.build_inverse(), "direct", self.estimate_min_residual
            )
        except ConvergenceError:
            if not problem.is_factored:
                raise
        return solve_by_lanczos(
            problem, *self.build_inverse(refined=True), "direct", self.estimate_min_residual
        )
