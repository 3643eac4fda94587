import dataclasses

import numpy as np
import pytest
import scipy.sparse as sp
from solvers.problems import build_eigenproblem
from support import make_roll

from numballe import ConvergenceError
from numballe._solvers.arpack_eigsh import solve_by_arpack
from numballe._solvers.dense import solve_dense
from numballe._solvers.eigenproblem import Eigenproblem, verify_solution
from numballe._solvers.iterative.lobpcg import solve_by_lobpcg


@pytest.mark.parametrize("method", ["hessian", "ltsa"])
def test_diagonal_normalization_does_not_amplify_rounding_errors(method):
    """Each sample off the line is the only one that spans its patch's second direction."""
    rng = np.random.default_rng(0)
    line = np.outer(rng.random(500), [0.6, 0.8])
    off_line = np.outer(np.linspace(0.1, 0.9, 8), [0.6, 0.8]) + np.array([0.04, -0.03])
    problem = build_eigenproblem(np.vstack([line, off_line]), 8, 2, method, normalize_diagonal=True)
    M = problem.matrix.toarray()
    np.testing.assert_allclose(M.diagonal(), 1)
    np.testing.assert_allclose(M, M.T, rtol=0, atol=1e-15)
    assert np.linalg.eigvalsh(M)[0] > -1e-14


def test_verification_is_relative_to_spectral_gap():
    problem = build_eigenproblem(make_roll(1500)[0], 12, 1, "standard")
    exact = solve_dense(dataclasses.replace(problem, n_components=2))
    mixed = exact.eigenvectors @ [[0.8], [0.6]]
    assert np.linalg.norm(problem.apply_matrix(mixed)) < 1e-6
    assert verify_solution(problem, mixed, exact.eigenvalues[1], "", 0, min_residual=1e-15) is None
    eigenvector = exact.eigenvectors[:, :1]
    solution = verify_solution(
        problem, eigenvector, exact.eigenvalues[1], "", 0, min_residual=1e-14
    )
    assert solution is not None


def test_lobpcg_and_arpack_raise_at_iteration_limit():
    n_samples = 3000
    second_differences = sp.diags_array(
        [1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(n_samples - 2, n_samples)
    )
    matrix = sp.csr_array(second_differences.T @ second_differences)
    problem = Eigenproblem(matrix, False, np.full(n_samples, n_samples**-0.5), 2, max_iter=10)
    with pytest.raises(ConvergenceError, match="not converged"):
        solve_by_lobpcg(problem, lambda block: block, "multigrid")
    with pytest.raises(ConvergenceError, match="not converged"):
        solve_by_arpack(problem)
