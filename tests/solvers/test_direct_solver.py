import dataclasses

import numpy as np
import pytest
from solvers.problems import DATASETS, build_eigenproblem
from support import compute_subspace_angle, make_roll

from numballe._solvers.dense import solve_dense
from numballe._solvers.direct.multifrontal import factorize_matrix
from numballe._solvers.direct.solver import DirectSolver


@pytest.mark.parametrize(
    ("shape", "method", "n_neighbors", "n_components"),
    [("surface", "ltsa", 20, 5), ("curve", "ltsa", 35, 30), ("curve", "standard", 20, 20)],
)
def test_direct_solver_resolves_widely_spread_eigenvalues(shape, method, n_neighbors, n_components):
    """If n_components exceeds the intrinsic dimension, the eigenvalues span many magnitudes."""
    angles = 4 * np.pi * np.random.default_rng(0).random(2500)
    X = (
        make_roll(2500)[0]
        if shape == "surface"
        else np.c_[np.cos(angles), np.sin(angles), angles / 3]
    )
    problem = build_eigenproblem(X, n_neighbors, n_components, method)
    solution = DirectSolver(problem).solve()
    assert solution.eigenvalues[-1] > 1e5 * solution.eigenvalues[0]
    assert compute_subspace_angle(solution.eigenvectors, solve_dense(problem).eigenvectors) < 1e-4


def test_iterative_refinement_corrects_inaccurate_factorization(monkeypatch):
    def factorize_with_noise(*arguments):
        factorization = factorize_matrix(*arguments)
        factorization.upper[:] *= 1 + 1e-10 * np.random.default_rng(0).normal(
            size=len(factorization.upper)
        )
        return factorization

    problem = build_eigenproblem(*DATASETS["surface"], "standard")
    exact = DirectSolver(problem).solve()
    monkeypatch.setattr("numballe._solvers.direct.solver.factorize_matrix", factorize_with_noise)
    refined = DirectSolver(problem).solve()
    assert refined.residual_norms.max() < 1e-11
    assert compute_subspace_angle(refined.eigenvectors, exact.eigenvectors) < 1e-6


def test_direct_solver_resolves_null_vectors_and_large_eigenvalues():
    problem = build_eigenproblem(
        np.random.default_rng(0).random((400, 3)) * [2, 1, 0], 12, 2, "ltsa"
    )
    problem = dataclasses.replace(problem, n_components=5)
    solution = DirectSolver(problem).solve()
    assert compute_subspace_angle(solution.eigenvectors, solve_dense(problem).eigenvectors) < 1e-5
