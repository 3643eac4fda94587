"""Repeated linear solves with one sparse positive semi-definite matrix."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from numballe._runtime.arrays import Floats
from numballe._solvers.block_vectors import pad_to_lanes
from numballe._solvers.direct.solver import DirectSolver
from numballe._solvers.eigenproblem import ConvergenceError, Eigenproblem
from numballe._solvers.sparse_products import multiply_sparse

# The matrix is factorized if that costs less than a few conjugate gradient solves, which take about
# this many flops per nonzero and per unit of graph diameter.
FLOPS_PER_ENTRY_AND_HOP = 1000
CG_TOLERANCE = 1e-6
# SciPy tests the recursively updated residual, which can drift far from the true one.
MAX_RELATIVE_RESIDUAL = 1e-3


class LinearSystem:
    """Uses a sparse Cholesky factorization if it is cheap enough, or else conjugate gradients."""

    def __init__(self, matrix: Any) -> None:
        n_rows = matrix.shape[0]
        direct_solver = DirectSolver(Eigenproblem(matrix, False, np.full(n_rows, n_rows**-0.5), 1))
        self._max_flops = (
            FLOPS_PER_ENTRY_AND_HOP * direct_solver.estimate_graph_diameter() * matrix.nnz
        )
        self._use_factorization = direct_solver.is_within_budget(self._max_flops)
        self._matrix, self._direct_solver = matrix, direct_solver
        self._inverse: Any = None

    def can_factorize_blocks(self, block_size: int) -> bool:
        """Return whether the factorization stays within budget if each entry becomes a block."""
        return self._use_factorization and self._direct_solver.is_within_budget(
            self._max_flops / block_size
        )

    def solve(self, rhs: Floats, initial_guess: Floats | None = None) -> Floats:
        """Solve for ``rhs`` (n, d), which must be orthogonal to the null space of the matrix."""
        if self._use_factorization:
            self._inverse = self._inverse or self._direct_solver.build_inverse()[0]
            return self._inverse(pad_to_lanes(rhs))[:, : rhs.shape[1]].copy()
        # The columns are solved as one vector, so that they share each pass over the matrix.
        shape = (rhs.size, rhs.size)
        inverse_diagonal = 1 / self._matrix.diagonal()[:, None]
        operator = LinearOperator(
            shape, lambda x: multiply_sparse(self._matrix, x.reshape(rhs.shape)), dtype=float
        )
        jacobi = LinearOperator(
            shape, lambda x: inverse_diagonal * x.reshape(rhs.shape), dtype=float
        )
        x0 = None if initial_guess is None else initial_guess.ravel()
        solution, exit_code = cg(operator, rhs.ravel(), x0, rtol=CG_TOLERANCE, M=jacobi)
        residual_norm = np.linalg.norm(operator @ solution - rhs.ravel())
        rhs_norm = np.linalg.norm(rhs)
        if exit_code or not residual_norm <= MAX_RELATIVE_RESIDUAL * rhs_norm:
            raise ConvergenceError(
                f"Conjugate gradients did not converge to rtol={CG_TOLERANCE:g}: the residual norm "
                f"is {residual_norm:.1e} for a right-hand side of norm {rhs_norm:.1e}."
            )
        return solution.reshape(rhs.shape)
