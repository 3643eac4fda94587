"""The eigenproblem that every solver takes, and the convergence test that verifies its result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from numballe._runtime.arrays import EPSILON, Floats
from numballe._runtime.errors import ConvergenceError as ConvergenceError
from numballe._solvers.block_vectors import project_out_basis
from numballe._solvers.sparse_products import multiply_sparse

# scikit-learn's default for max_iter, at which each solver has its documented iteration limit.
DEFAULT_MAX_ITER = 100
# The bound on the subspace angle is this multiple of tol. True angles are usually far smaller.
ANGLE_PER_TOL = 10
MIN_ANGLE, MAX_ANGLE = 1e-9, 1e-2
# The smallest residual norm attainable in float64, in multiples of M's rounding error.
MIN_RESIDUAL_ULPS = 16


# An iterative solver calls this with its iteration count. It may raise ConvergenceError to abort.
IterationCallback = Callable[[int], None]


def ignore_iteration(n_iterations: int) -> None:
    """Do nothing. This is the default ``IterationCallback``."""


@dataclass(frozen=True, eq=False)
class Eigenproblem:
    """The ``n_components`` lowest eigenvectors of M that are orthogonal to ``null_vector``.

    If ``is_factored``, M is ``matrix.T @ matrix``; otherwise it is ``matrix``. ``null_vector`` is
    M's known null vector, of unit norm. ``compute_smooth_vectors`` returns a few near-null-space
    vectors for multigrid. ``fail_fast`` means that the caller has a fallback, and prefers an early
    ``ConvergenceError`` to an expensive factorization.
    """

    matrix: Any
    is_factored: bool
    null_vector: Floats
    n_components: int
    tol: float = 1e-6
    max_iter: int = DEFAULT_MAX_ITER
    seed: int = 0
    compute_smooth_vectors: Any = None
    fail_fast: bool = False

    @property
    def size(self) -> int:
        return self.matrix.shape[0]

    @cached_property
    def transposed(self) -> Any:
        return self.matrix.T.tocsr() if self.is_factored else self.matrix

    @cached_property
    def alignment_matrix(self) -> Any:
        return self.transposed @ self.matrix if self.is_factored else self.matrix

    @cached_property
    def diagonal(self) -> Floats:
        return self.alignment_matrix.diagonal()

    @cached_property
    def norm(self) -> float:
        """An estimate of the largest eigenvalue of M, or 1 if M is zero."""
        if self.is_factored:
            values = self.matrix.data
            return 4 * float(values @ values) / self.size
        return 2 * float(self.diagonal.max()) or 1.0

    @property
    def rounding_error(self) -> float:
        """The magnitude of the rounding errors in M."""
        return EPSILON * self.norm

    @property
    def eigenvalue_resolution(self) -> float:
        """The difference below which two eigenvalues are numerically equal."""
        return 1e-8 * self.rounding_error if self.is_factored else self.rounding_error

    @property
    def max_angle(self) -> float:
        """The bound, in radians, on the angle between the result and the exact eigenspace."""
        return min(max(ANGLE_PER_TOL * self.tol, MIN_ANGLE), MAX_ANGLE)

    def scale_iteration_limit(self, default_limit: int) -> int:
        """Scale a solver's ``default_limit`` by ``max_iter / DEFAULT_MAX_ITER``."""
        return max(default_limit * self.max_iter // DEFAULT_MAX_ITER, 1)

    def generate_random_block(self, width: int) -> Floats:
        return self.deflate_block(np.random.default_rng(self.seed).random((self.size, width)) - 0.5)

    def deflate_block(self, block: Floats) -> Floats:
        """Project ``null_vector`` out of the columns of ``block``, which may be overwritten."""
        return project_out_basis(self.null_vector.reshape(-1, 1), np.ascontiguousarray(block))

    def apply_matrix(self, block: Floats) -> Floats:
        product = multiply_sparse(self.matrix, block)
        return multiply_sparse(self.transposed, product) if self.is_factored else product

    def compute_rayleigh_quotients(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Return xᵀMx and Mx for each column x. If M = AᵀA, xᵀMx is computed as ‖Ax‖²."""
        product = multiply_sparse(self.matrix, vectors)
        if not self.is_factored:
            return np.einsum("ij,ij->j", product, vectors), product
        return np.einsum("ij,ij->j", product, product), multiply_sparse(self.transposed, product)


@dataclass(frozen=True, eq=False)
class Eigensolution:
    """Orthonormal eigenvectors, in ascending order of eigenvalue.

    ``next_eigenvalue`` is the smallest eigenvalue whose eigenvector is not included.
    """

    eigenvectors: Floats
    eigenvalues: Floats
    residual_norms: Floats
    next_eigenvalue: float
    solver_name: str
    n_iterations: int


def count_converged_eigenpairs(
    ritz_values: Floats,
    residual_norms: Floats,
    n_eigenpairs: int,
    max_angle: float,
    min_residual: float,
) -> int:
    """Return the size of the smallest converged eigenspace with at least ``n_eigenpairs``, or 0.

    By the Davis-Kahan theorem, a vector's angle to the eigenspace is at most its residual norm
    divided by its gap to the next eigenvalue. If ``n_eigenpairs`` splits a cluster of eigenvalues,
    the whole cluster must converge, relative to the gap after it.
    """
    # Ritz values overestimate eigenvalues, so the trailing ones are lowered by their error bounds.
    trailing_values = ritz_values[n_eigenpairs:].clip(0)
    error_bounds = residual_norms[n_eigenpairs:]
    trailing_values = trailing_values * np.divide(
        trailing_values,
        trailing_values + error_bounds,
        out=np.ones(len(error_bounds)),
        where=error_bounds > 0,
    )
    min_next_values = np.where(
        residual_norms <= min_residual, -np.inf, ritz_values + residual_norms / max_angle
    )
    converged_offsets = np.flatnonzero(
        np.maximum.accumulate(min_next_values)[n_eigenpairs - 1 : -1] <= trailing_values
    )
    return n_eigenpairs + int(converged_offsets[0]) if len(converged_offsets) else 0


def _compute_residual_norms(problem: Eigenproblem, vectors: Floats) -> tuple[Floats, Floats]:
    """Return the Rayleigh quotient λ and the residual norm ‖Mx - λx‖ of each column x."""
    eigenvalues, product = problem.compute_rayleigh_quotients(vectors)
    residuals = product - vectors * eigenvalues
    return eigenvalues, np.sqrt(np.einsum("ij,ij->j", residuals, residuals))


def format_verification_failure(
    problem: Eigenproblem, vectors: Floats, next_eigenvalue: float, solver_name: str
) -> str:
    """Return the error message for ``vectors`` that ``verify_solution`` rejected."""
    eigenvalues, residual_norms = _compute_residual_norms(problem, vectors)
    return (
        f"the {solver_name} solver failed verification at tol={problem.tol:g}: its residual norm "
        f"is {residual_norms.max():.1e} and the spectral gap is "
        f"{next_eigenvalue - eigenvalues.max():.1e}"
    )


def verify_solution(
    problem: Eigenproblem,
    vectors: Floats,
    next_eigenvalue: float,
    solver_name: str,
    n_iterations: int,
    min_residual: float,
) -> Eigensolution | None:
    """Return ``vectors`` as a solution if their residuals in M pass the test, or else None.

    ``next_eigenvalue`` estimates the eigenvalue that follows those of ``vectors``.
    """
    eigenvalues, residual_norms = _compute_residual_norms(problem, vectors)
    order = np.argsort(eigenvalues, kind="stable")
    n_eigenpairs = problem.n_components
    eigenvalues = np.append(eigenvalues[order].clip(0), next_eigenvalue)
    if not count_converged_eigenpairs(
        eigenvalues,
        np.append(residual_norms[order], 0.0),
        n_eigenpairs,
        problem.max_angle,
        min_residual,
    ):
        return None
    vectors = vectors.take(order[:n_eigenpairs], axis=1)
    residual_norms = residual_norms[order[:n_eigenpairs]]
    return Eigensolution(
        vectors,
        eigenvalues[:n_eigenpairs],
        residual_norms,
        eigenvalues[n_eigenpairs],
        solver_name,
        n_iterations,
    )
