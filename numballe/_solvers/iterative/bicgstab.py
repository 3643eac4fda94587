"""Block BiCGStab (El Guennouni, Jbilou & Sadok 2003) on I - W, four right-hand sides at a time.

A few eigenvalues near or below zero account for most BiCGStab iterations. Four columns that share
one Krylov space resolve them in two to ten times fewer iterations than a single column.
"""

from typing import Any

import numpy as np

from numballe._runtime.arrays import EPSILON, Floats, Ints
from numballe._runtime.parallel import partition_by_cost
from numballe._runtime.simd_float64 import LANES
from numballe._solvers.eigenproblem import ConvergenceError, IterationCallback, ignore_iteration
from numballe._solvers.iterative.eisenstat import (
    HALF_UPDATE,
    NEW_DIRECTION,
    RELAXATION,
    SOLUTION,
    BicgstabState,
    begin_product,
    end_product,
    solve_lower_triangle,
)
from numballe._solvers.iterative.gauss_seidel import plan_sweep

# A solve restarts if its residual has not fallen tenfold in this many iterations, and fails if it
# has not fallen at all.
MAX_STAGNANT_ITERATIONS = 300
# A tiny ω makes the other coefficients inaccurate, so it is computed as if the cosine between the
# residual and its product were at least this (Sleijpen & van der Vorst 1995).
MIN_COSINE = 0.7
# The true residual may reach MAX_RESIDUAL_DRIFT times the tolerance, or SOLUTION_ULPS rounding
# errors of the solution.
MAX_RESIDUAL_DRIFT, SOLUTION_ULPS = 20, 20
MAX_REFINEMENTS = 2


def _compute_column_dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("gij,gij->gj", left, right)


class BlockBicgstab:
    """Solves with ``matrix + 11ᵀ/n``, where ``matrix`` is I - W or its transpose.

    The rank-one term moves the zero eigenvalue to 1, and leaves the other eigenvalues unchanged.
    """

    def __init__(self, matrix: Any, chunk_bounds: Ints, max_iterations: int, seed: int) -> None:
        n_rows = matrix.shape[0]
        self._chunk_bounds = chunk_bounds
        self._max_iterations = max_iterations
        relaxed_matrix = RELAXATION * matrix
        self._upper_sweep, self._lower_sweep = (
            plan_sweep(relaxed_matrix, chunk_bounds, lower) for lower in (False, True)
        )
        self._chunk_costs = [
            np.diff(sweep.indptr[chunk_bounds]) + 8 * np.diff(chunk_bounds)
            for sweep in (self._upper_sweep, self._lower_sweep)
        ]
        self._rng = np.random.default_rng(seed)
        rank_one_block = self._apply_lower_inverse(np.full((n_rows, LANES), 1 / n_rows))
        self._rank_one_column = rank_one_block[0, :, 0].copy()

    def _apply_lower_inverse(self, block: Floats) -> Floats:
        """Return ρ(I + L)⁻¹ ``block``, reshaped from (n, n_columns) to (n_groups, n, 4)."""
        n_rows, n_groups = len(block), block.shape[1] // LANES
        work = np.zeros((n_groups, 2 * n_rows, LANES))
        work[:, :n_rows] = RELAXATION * block.reshape(n_rows, n_groups, LANES).transpose(1, 0, 2)
        solve_lower_triangle.run_with_costs(
            np.tile(self._chunk_costs[1], n_groups), self._chunk_bounds, self._lower_sweep, work
        )
        return np.ascontiguousarray(work[:, :n_rows])

    def __call__(
        self, block: Floats, tolerance: Any, callback: IterationCallback = ignore_iteration
    ) -> Floats:
        """Solve for ``block`` to the relative residual ``tolerance``, scalar or per column."""
        rhs, n_rows = self._apply_lower_inverse(block), len(block)
        n_groups, n_chunks = len(rhs), len(self._chunk_bounds) - 1
        solution, residual, direction, shadow = np.zeros((4, *rhs.shape))
        direction_product, residual_product = np.zeros((2, n_groups, 2 * n_rows, LANES))
        state = BicgstabState(
            solution,
            residual,
            direction,
            shadow,
            direction_product,
            residual_product,
            coefficients=np.zeros((n_groups, 5, LANES, LANES)),
            omega=np.zeros(n_groups),
            chunk_sums=np.empty((n_groups, n_chunks, LANES)),
            inner_products=np.zeros((n_groups, n_chunks, 4, LANES, LANES)),
        )
        self._worker_bounds = [
            partition_by_cost(np.tile(costs, n_groups)) for costs in self._chunk_costs
        ]
        with np.errstate(all="ignore"):
            self._run_with_restarts(rhs, np.resize(tolerance, (n_groups, LANES)), state, callback)
        result = state.direction_product[:, n_rows:].transpose(1, 0, 2)
        return np.ascontiguousarray(result).reshape(block.shape)

    def _apply_operator(self, mode: int, state: BicgstabState) -> Floats:
        """Update the vectors and apply the preconditioned matrix; return the inner products."""
        begin_product.run_chunks(
            self._worker_bounds[0], self._chunk_bounds, self._upper_sweep, mode, state
        )
        end_product.run_chunks(
            self._worker_bounds[1],
            self._chunk_bounds,
            self._lower_sweep,
            self._rank_one_column,
            mode,
            state,
        )
        return state.inner_products.sum(axis=1).swapaxes(0, 1)

    def _run_with_restarts(
        self, rhs: Floats, tolerance: Floats, state: BicgstabState, callback: IterationCallback
    ) -> None:
        """Iterate to ``tolerance``, leaving the solution in ``state.direction_product[:, n:]``."""
        squared_norms = _compute_column_dots(rhs, rhs)
        n_iterations = 0
        residual = rhs
        n_refinements = 0
        # Padding columns are zero, and must count as converged.
        squared_norms = squared_norms.clip(1e-8 * squared_norms.max())
        squared_tolerances = (tolerance**2 * squared_norms).clip(1e-300)
        while n_iterations < self._max_iterations:
            rho, residual_factor = self._restart_recurrence(residual, state)
            # An error is the largest ratio of a squared residual norm to its squared tolerance.
            error = (_compute_column_dots(residual, residual) / squared_tolerances).max()
            best_error = initial_error = error
            stagnation_limit = n_iterations + MAX_STAGNANT_ITERATIONS
            while error > 1 and n_iterations < min(stagnation_limit, self._max_iterations):
                try:
                    rho, residual_factor, squared_norms = self._run_iteration(
                        rho, residual_factor, state
                    )
                except np.linalg.LinAlgError as breakdown:
                    raise ConvergenceError(
                        f"BiCGStab on I - W broke down after {n_iterations} iterations "
                        f"({breakdown})"
                    ) from None
                n_iterations += 1
                if (error := (squared_norms / squared_tolerances).max()) < best_error / 100:
                    best_error = error
                    stagnation_limit = n_iterations + MAX_STAGNANT_ITERATIONS
                callback(n_iterations)
            self._apply_operator(SOLUTION, state)
            residual = rhs - state.direction_product[:, : rhs.shape[1]]
            if error <= 1:
                # The updated residual drifts from the true one. A restart removes the difference.
                squared_solution_norms = _compute_column_dots(state.solution, state.solution)
                squared_rounding_errors = (SOLUTION_ULPS * EPSILON) ** 2 * squared_solution_norms
                squared_norms = _compute_column_dots(residual, residual)
                squared_drift_limits = MAX_RESIDUAL_DRIFT**2 * squared_tolerances
                squared_limits = np.maximum(squared_drift_limits, squared_rounding_errors)
                is_converged = (squared_norms <= squared_limits).all()
                if (
                    is_converged
                    or n_refinements == MAX_REFINEMENTS
                    or n_iterations >= self._max_iterations
                ):
                    return
                n_refinements += 1
                squared_tolerances = np.maximum(squared_tolerances, squared_rounding_errors)
            elif not error < initial_error:
                break
        raise ConvergenceError(
            f"BiCGStab on I - W stalled after {n_iterations} of at most {self._max_iterations} "
            f"iterations: its residual norm is {np.sqrt(error):.1e} times the tolerance"
        )

    def _restart_recurrence(self, residual: Floats, state: BicgstabState) -> tuple[Floats, Floats]:
        """Draw a shadow residual S and orthonormalize the residual block R.

        Returns SᵀR and the factor C for which RC is the true residual.
        """
        state.shadow[:] = self._rng.random(state.shadow.shape) - 0.5
        # A perturbation far below rounding error keeps even a zero column linearly independent.
        state.residual[:], residual_factor = np.linalg.qr(
            residual + 1e-22 * abs(residual).max() * state.shadow
        )
        state.coefficients[:], state.omega[:] = 0.0, 0.0
        state.coefficients[:, 3] = np.eye(LANES)
        return state.shadow.mT @ state.residual, residual_factor

    def _run_iteration(
        self, rho: Floats, residual_factor: Floats, state: BicgstabState
    ) -> tuple[Floats, Floats, Floats]:
        """Run one iteration; return the new SᵀR, residual factor and squared residual norms.

        R is whitened in every iteration, since its columns would soon become linearly dependent.
        """
        projected_inverse = np.linalg.inv(self._apply_operator(NEW_DIRECTION, state)[0])
        alpha = state.coefficients[:, 0] = projected_inverse @ rho
        shadow_product, shadow_residual, residual_gram, omega_terms = self._apply_operator(
            HALF_UPDATE, state
        )
        omega_terms = omega_terms.sum(axis=2)
        min_numerator = MIN_COSINE * np.sqrt(
            omega_terms[:, 1] * residual_gram.trace(axis1=1, axis2=2)
        )
        numerator = np.copysign(
            np.maximum(abs(omega_terms[:, 0]), min_numerator), omega_terms[:, 0]
        )
        omega = np.divide(numerator, omega_terms[:, 1].clip(1e-300), out=state.omega)[:, None, None]
        gram_eigenvalues, gram_eigenvectors = np.linalg.eigh(residual_gram)
        singular_values = np.sqrt(
            np.maximum(gram_eigenvalues, 100 * EPSILON * gram_eigenvalues[:, -1:] + 1e-300)
        )[:, None]
        whitening = gram_eigenvectors / singular_values
        next_factor = (gram_eigenvectors * singular_values).mT @ residual_factor
        state.coefficients[:, 1] = alpha @ residual_factor
        state.coefficients[:, 2] = omega * residual_factor
        state.coefficients[:, 3] = whitening
        state.coefficients[:, 4] = projected_inverse @ shadow_product @ whitening
        return (
            (shadow_residual - omega * shadow_product) @ whitening,
            next_factor,
            _compute_column_dots(next_factor, next_factor),
        )
