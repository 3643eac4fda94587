"""Estimated run times of the eigensolvers, in seconds on the machine of docs/benchmarks.md.

Only the ratios matter. ``python -m benchmarks.routes`` measures the resulting selection.
"""

from numballe._runtime.simd_float64 import LANES
from numballe._solvers.eigenproblem import Eigenproblem
from numballe._solvers.lanczos import get_block_width

# Throughput of a complete sparse factorization on two threads.
FLOPS_PER_SECOND = 50e9
N_KRYLOV_SOLVES = 10


def estimate_iterations(problem: Eigenproblem, graph_diameter: int) -> float:
    """Estimate the iteration count of one BiCGStab solve, or of multigrid-preconditioned LOBPCG."""
    return 25 + 1.5 * graph_diameter if problem.is_factored else 15 + graph_diameter / 2


def estimate_krylov_seconds(problem: Eigenproblem, n_iterations: float) -> float:
    """Estimate the time of the Krylov eigensolver, given ``n_iterations`` per linear solve."""
    n_column_groups = get_block_width(problem.n_components) // LANES
    return N_KRYLOV_SOLVES * n_iterations * (1e-4 + 1.5e-9 * n_column_groups * problem.matrix.nnz)


def estimate_multigrid_seconds(problem: Eigenproblem, n_iterations: float, affine: bool) -> float:
    """Estimate the time of the setup plus, per iteration, the V-cycle and the basis update."""
    n_column_groups = get_block_width(problem.n_components + 1) // LANES
    nnz = problem.matrix.nnz
    setup_seconds_per_entry, n_products = (
        (2e-8 * (problem.n_components + 4), 9) if affine else (1.2e-8, 5)
    )
    seconds_per_iteration = 5e-4 + n_column_groups * (
        n_products * 0.5e-9 * nnz + (4 + n_column_groups) * 1e-8 * problem.size
    )
    return setup_seconds_per_entry * nnz + n_iterations * seconds_per_iteration
