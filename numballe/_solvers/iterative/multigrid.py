"""Aggregation multigrid V-cycles, which precondition LOBPCG.

On noisy data M resembles a graph Laplacian, and a piecewise constant coarse space suffices. On a
noise-free manifold the affine functions are also in M's near-null space. The coarse space then
includes the leading principal coordinates, and the prolongator is smoothed (Vaněk, Mandel & Brezina
1996).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from numballe._runtime import memory
from numballe._runtime.arrays import Floats, Ints, sample_indices
from numballe._solvers.block_vectors import pad_to_lanes
from numballe._solvers.eigenproblem import Eigenproblem
from numballe._solvers.iterative.aggregation import (
    AggregationRule,
    aggregate_rows,
    build_indicator_matrix,
    build_tentative_prolongator,
)
from numballe._solvers.iterative.chebyshev import ChebyshevSmoother
from numballe._solvers.sparse_matmul import multiply_csr
from numballe._solvers.sparse_products import multiply_sparse


@dataclass(frozen=True)
class _MultigridConfig:
    aggregation_rule: AggregationRule
    smoother_degree: int
    # Scales the coarse correction, which the excess energy of a piecewise constant makes too small.
    overcorrection: float
    max_coarsest_rows: int
    # Memory for the levels and their Galerkin products, per nonzero of M.
    bytes_per_entry: int


CONSTANT_CONFIG = _MultigridConfig(AggregationRule(0.3, 1.0, 2), 2, 1.3, 400, 12)
AFFINE_CONFIG = _MultigridConfig(AggregationRule(0.0, 0.0, 1), 4, 1.0, 500, 60)

# A level with far fewer nonzeros than M uses a smoother of up to this degree.
MAX_SMOOTHER_DEGREE = 8
# The eigenvalue bound of a diagonally scaled graph Laplacian, which one Jacobi step smooths.
MAX_LAPLACIAN_EIGENVALUE = 2
# The limit on (Σ terms)² / Σ terms² in a row. This ratio is below 0.001 on noise-free manifolds,
# and near 1 on noisy data.
MAX_CANCELLATION_RATIO = 0.01
N_SAMPLED_ROWS = 500


def annihilates_coordinates(problem: Eigenproblem) -> bool:
    """Return whether the terms Mᵢⱼ (zⱼ - zᵢ) cancel in most rows, for the leading coordinate z."""
    rows = sample_indices(problem.size, N_SAMPLED_ROWS)
    z = problem.compute_smooth_vectors()[:, 0]
    entries = problem.matrix[rows].tocoo()
    differences = z[entries.col] - z[rows[entries.row]]
    terms = entries.data * problem.null_vector[entries.col] * differences
    row_sums = np.bincount(entries.row, terms)
    row_squared_norms = np.bincount(entries.row, terms**2)
    return bool(np.mean(row_sums**2 < MAX_CANCELLATION_RATIO * row_squared_norms) > 0.5)


@dataclass(frozen=True, eq=False)
class _Level:
    matrix: Any
    smoother: ChebyshevSmoother
    smoother_degree: int
    prolongator: Any
    restrictor: Any


class MultigridPreconditioner:
    """One V-cycle, with a piecewise affine coarse space if ``affine``, or else a constant one."""

    def __init__(self, problem: Eigenproblem, affine: bool = True) -> None:
        matrix = graph = problem.alignment_matrix
        config = AFFINE_CONFIG if affine else CONSTANT_CONFIG
        advice = "Lower n_neighbors, or set n_landmarks."
        purpose = f"the multigrid hierarchy of a matrix with {matrix.nnz:,} nonzeros"
        memory.require_memory(config.bytes_per_entry * matrix.nnz, purpose, advice)
        candidates = problem.null_vector[:, None]
        if affine:
            candidates = np.hstack([candidates, candidates * problem.compute_smooth_vectors()])
        row_nodes: Ints = np.arange(problem.size)  # each row's node in the graph
        self._levels: list[_Level] = []
        while matrix.shape[0] > config.max_coarsest_rows:
            labels = aggregate_rows(graph, config.aggregation_rule)
            if labels.max() + 1 > 0.8 * len(labels):  # Isolated rows can be grouped arbitrarily.
                labels = labels // 4
            prolongator, candidates, row_nodes = build_tentative_prolongator(
                labels[row_nodes], candidates
            )
            affordable_degree = min(
                problem.alignment_matrix.nnz // (3 * matrix.nnz + 1), MAX_SMOOTHER_DEGREE
            )
            diagonal = matrix.diagonal() if self._levels else problem.diagonal
            smoother = ChebyshevSmoother(matrix, diagonal)
            is_laplacian_like = not affine and smoother.max_eigenvalue < MAX_LAPLACIAN_EIGENVALUE
            smoother_degree = max(
                1 if is_laplacian_like else config.smoother_degree, affordable_degree
            )
            if affine:
                damping = sp.diags_array(1.5 * smoother.scales)
                prolongator = sp.csr_array(
                    prolongator - damping @ multiply_csr(matrix, prolongator)
                )
            restrictor = prolongator.T.tocsr()
            self._levels.append(
                _Level(
                    matrix,
                    smoother,
                    smoother_degree,
                    config.overcorrection * prolongator,
                    restrictor,
                )
            )
            matrix = multiply_csr(restrictor, multiply_csr(matrix, prolongator))
            if affine:
                indicator = build_indicator_matrix(labels)
                strengths = type(graph)((abs(graph.data), graph.indices, graph.indptr), graph.shape)
                graph = indicator.T.tocsr() @ strengths @ indicator
            else:
                graph = matrix
        eigenvalues, self._coarse_eigenvectors = np.linalg.eigh(matrix.toarray())
        # Without a shift, the near-null vectors would dominate every column of the result.
        shift = eigenvalues[min(problem.n_components + 1, len(eigenvalues) - 1)] / 10
        self._coarse_inverse_eigenvalues = (
            1 / (eigenvalues.clip(0) + max(shift, 100 * problem.rounding_error))[:, None]
        )
        self._problem = problem

    def _apply_v_cycle(self, depth: int, rhs: Floats) -> Floats:
        if depth == len(self._levels):
            coefficients = self._coarse_eigenvectors.T @ rhs
            return self._coarse_eigenvectors @ (self._coarse_inverse_eigenvalues * coefficients)
        level = self._levels[depth]
        solution = level.smoother(rhs, level.smoother_degree)
        coarse_rhs = multiply_sparse(
            level.restrictor, rhs - multiply_sparse(level.matrix, solution)
        )
        solution += multiply_sparse(level.prolongator, self._apply_v_cycle(depth + 1, coarse_rhs))
        return level.smoother(rhs, level.smoother_degree, solution)

    def __call__(self, block: Floats) -> Floats:
        rhs = self._problem.deflate_block(pad_to_lanes(block))
        return self._apply_v_cycle(0, rhs)[:, : block.shape[1]]
