"""Chebyshev iteration on M x = b, with Jacobi scaling.

It is the multigrid smoother (Adams, Brezina, Hu & Tuminaro 2003). It needs only matrix products,
which run in parallel.
"""

from typing import Any

import numpy as np

from numballe._runtime.arrays import Floats
from numballe._runtime.parallel import parallel_kernel
from numballe._solvers.sparse_products import multiply_sparse

# The largest eigenvalue is estimated by this many Lanczos iterations, times the safety factor.
N_LANCZOS_ITERATIONS, SAFETY_FACTOR = 6, 1.1


def _estimate_max_eigenvalue(matrix: Any, scales: Floats) -> float:
    """Slightly overestimate the largest eigenvalue of S ``matrix`` S, for S = diag(``scales``)."""
    vector = np.random.default_rng(0).normal(size=len(scales))
    previous_vector = 0 * scales
    beta = 0.0
    vector /= np.linalg.norm(vector)
    tridiagonal = np.zeros((N_LANCZOS_ITERATIONS + 1, N_LANCZOS_ITERATIONS + 1))
    for i in range(N_LANCZOS_ITERATIONS):
        product = (
            scales * multiply_sparse(matrix, (scales * vector)[:, None])[:, 0]
            - beta * previous_vector
        )
        tridiagonal[i, i] = product @ vector
        product -= tridiagonal[i, i] * vector
        tridiagonal[i + 1, i] = beta = float(np.linalg.norm(product))
        if beta <= 1e-10 * tridiagonal[0, 0]:
            break
        previous_vector, vector = vector, product / beta
    ritz_values, ritz_vectors = np.linalg.eigh(tridiagonal[:-1, :-1])
    return SAFETY_FACTOR * max(ritz_values[-1] + beta * abs(ritz_vectors[-1, -1]), 1.0)


@parallel_kernel
def _take_step(
    worker: int,
    start: int,
    stop: int,
    rhs: Floats,
    product: Floats,
    scales: Floats,
    weights: tuple[float, float],
    step: Floats,
    solution: Floats,
) -> None:
    """Update ``step`` and ``solution``. ``product`` is M times ``solution``, or empty for zero."""
    step_decay, residual_weight = weights
    for i in range(start, stop):
        for j in range(rhs.shape[1]):
            residual = rhs[i, j] - product[i, j] if len(product) else rhs[i, j]
            step[i, j] = step_decay * step[i, j] + residual_weight * scales[i] * residual
            solution[i, j] += step[i, j]


class ChebyshevSmoother:
    """A polynomial smoother. The spectrum of ``diag(scales) @ matrix`` lies in [0, 1]."""

    def __init__(self, matrix: Any, diagonal: Floats) -> None:
        is_nonzero = diagonal > 1e-14 * diagonal.max()
        scales = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=is_nonzero)
        self.max_eigenvalue = _estimate_max_eigenvalue(matrix, np.sqrt(scales))
        self.scales = scales / self.max_eigenvalue
        self._matrix = matrix

    def __call__(self, rhs: Floats, degree: int, initial_guess: Floats | None = None) -> Floats:
        """Return the iterate after ``degree`` steps from zero, or update ``initial_guess``."""
        # A polynomial of this degree damps the eigenvalues from about this bound up to 1.
        lower_bound = 0.5 / degree**2
        center, radius = (1 + lower_bound) / 2, (1 - lower_bound) / 2
        rho, step = radius / center, np.zeros_like(rhs)
        solution, step_decay, residual_weight = initial_guess, 0.0, 1 / center
        for _ in range(degree):
            product = rhs[:0] if solution is None else multiply_sparse(self._matrix, solution)
            solution = np.zeros_like(rhs) if solution is None else solution
            weights = step_decay, residual_weight
            _take_step(
                len(rhs), 2 * rhs.shape[1], rhs, product, self.scales, weights, step, solution
            )
            next_rho = 1 / (2 * center / radius - rho)
            rho, step_decay, residual_weight = next_rho, next_rho * rho, 2 * next_rho / radius
        assert solution is not None
        return solution
