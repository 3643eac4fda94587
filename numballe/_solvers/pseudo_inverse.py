"""The pseudo-inverse of M = AᵀA from linear solves with A = I - W, without forming M."""

from collections.abc import Callable

import numpy as np

from numballe._runtime.arrays import Floats
from numballe._runtime.simd_float64 import LANES
from numballe._solvers.block_vectors import project_out_basis
from numballe._solvers.eigenproblem import Eigenproblem
from numballe._solvers.lanczos import InverseOperator

# Takes the right-hand sides, and whether to solve with the transposed matrix.
LinearSolver = Callable[[Floats, bool], Floats]


def _normalize_to_column(vector: Floats) -> Floats:
    return (vector / np.linalg.norm(vector)).reshape(-1, 1)


def tile_to_lanes(vector: Floats) -> Floats:
    """Repeat ``vector`` in ``LANES`` columns, the narrowest block that a solver accepts."""
    return np.repeat(vector, LANES).reshape(-1, LANES)


def build_pseudo_inverse(solve: LinearSolver, left_null_vector: Floats) -> InverseOperator:
    """Return the operator that maps x to z by solving Aᵀy = x, then Az = y.

    y is determined up to A's left null vector, which is projected out to make Az = y consistent. A
    transposed solve with the constant vector yields ``left_null_vector``.
    """
    left_null_vector = _normalize_to_column(left_null_vector)
    return lambda block: solve(project_out_basis(left_null_vector, solve(block, True)), False)


def build_refined_pseudo_inverse(
    problem: Eigenproblem, solve: LinearSolver, left_null_vector: Floats
) -> InverseOperator:
    """Return the pseudo-inverse with iterative refinement of each solve and the left null vector.

    The null vectors are projected out in every step, since refinement would diverge along them.
    """
    matrices = {False: problem.matrix, True: problem.transposed}
    null_vectors = {
        False: _normalize_to_column(problem.null_vector),
        True: _normalize_to_column(left_null_vector),
    }

    def solve_deflated(block: Floats, transposed: bool) -> Floats:
        block = project_out_basis(null_vectors[not transposed], block.copy())
        return project_out_basis(null_vectors[transposed], solve(block, transposed))

    def solve_refined(block: Floats, transposed: bool) -> Floats:
        solution = solve_deflated(block, transposed)
        return solution + solve_deflated(block - matrices[transposed] @ solution, transposed)

    correction = solve_deflated(tile_to_lanes(problem.transposed @ left_null_vector), True)[:, 0]
    null_vectors[True] = _normalize_to_column(left_null_vector - correction)
    return lambda block: solve_refined(solve_refined(block, True), False)
