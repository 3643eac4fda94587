"""Locally Linear Embedding itself: local models, their alignment matrix, and its eigenvectors."""

import functools
from dataclasses import replace

import numpy as np

from numballe._config import FitConfig, Hyperparameters
from numballe._methods.result import EmbeddingResult
from numballe._methods.spectral import regularization
from numballe._methods.spectral.local_model import LocalModel, LocalModelOptions
from numballe._neighbors.neighbor_graph import NeighborGraph
from numballe._quality.report import QualityFlag, QualityReport
from numballe._runtime.arrays import Floats
from numballe._runtime.progress import time_stage
from numballe._runtime.threads import use_prange_backend
from numballe._solvers.eigenproblem import Eigenproblem
from numballe._solvers.selection import solve_eigenproblem

# Multigrid gets this many principal coordinates beyond n_components, for the curvature.
EXTRA_SMOOTH_VECTORS, MAX_SMOOTH_VECTORS = 3, 12
# An eigenvalue below this multiple of the matrix's resolution is zero.
NULL_TOLERANCE = 2


class UnconstrainedSamplesError(Exception):
    """M has zeros on its diagonal, so its bottom eigenvectors are indicators of single samples."""


def build_eigenproblem(
    model: LocalModel, graph: NeighborGraph, params: Hyperparameters, config: FitConfig
) -> Eigenproblem:
    """Fit the local models, assemble their matrix, and regularise it as ``params`` says."""
    rows, neighbors, d = graph.rows, graph.knn.indices, config.n_components
    options = LocalModelOptions(d, params.reg, config.modified_tol, params.normalize_diagonal)
    null_vector: Floats = np.ones(len(graph))
    with time_stage("local models"), use_prange_backend():
        matrix = model.fit_patches(rows, neighbors, options).assemble_matrix()
        if params.normalize_diagonal:
            matrix = regularization.constrain_all_rows(matrix, model, rows, neighbors, options)
            if params.add_laplacian:
                matrix = regularization.add_laplacian_term(matrix, neighbors)
            matrix, null_vector = regularization.normalize_diagonal(matrix)
    n_smooth_vectors = min(d + EXTRA_SMOOTH_VECTORS, MAX_SMOOTH_VECTORS)
    return Eigenproblem(
        matrix,
        model.is_factored and not params.normalize_diagonal,
        null_vector / np.linalg.norm(null_vector),
        d,
        config.tol,
        config.max_iter,
        config.seed,
        functools.cache(lambda: rows.compute_principal_coordinates(n_smooth_vectors)),
        fail_fast=config.repair and not params.add_laplacian,  # No fallback follows that term.
    )


def _find_unconstrained_samples(problem: Eigenproblem) -> dict[QualityFlag, str]:
    if problem.is_factored or not (n_zeros := np.sum(problem.diagonal <= problem.rounding_error)):
        return {}
    return {
        QualityFlag.UNCONSTRAINED_SAMPLES: f"the alignment matrix leaves {n_zeros} of "
        f"{problem.size} samples unconstrained"
    }


def compute_spectral_embedding(
    model: LocalModel,
    graph: NeighborGraph,
    params: Hyperparameters,
    config: FitConfig,
    n_sinks: int = 1,
) -> EmbeddingResult:
    """Embed the graph. Under ``repair``, this raises rather than solve a degenerate problem."""
    problem = build_eigenproblem(model, graph, params, config)
    findings = _find_unconstrained_samples(problem)
    if findings and config.repair:
        raise UnconstrainedSamplesError(*findings.values())
    if problem.is_factored and n_sinks > 1:
        # Solves with I - W allow for one null vector, and those with M for any number.
        problem = replace(problem, matrix=problem.alignment_matrix, is_factored=False)
    solution = solve_eigenproblem(problem, config.eigen_solver)
    if solution.next_eigenvalue <= NULL_TOLERANCE * problem.eigenvalue_resolution:
        findings[QualityFlag.EXCESS_NULL_SPACE] = (
            f"the alignment matrix has more null vectors than n_components={config.n_components} "
            f"(the next eigenvalue is {solution.next_eigenvalue:.1e})"
        )
    scales = problem.null_vector[:, None] if params.normalize_diagonal else 1.0
    return EmbeddingResult.from_component(
        solution.eigenvectors / scales,
        params,
        solution.solver_name,
        eigensolution=solution,
        quality=QualityReport(findings),
        loss=float(solution.eigenvalues.sum()),
    )
