import numpy as np
import pytest
import scipy.sparse as sp
from support import fit_without_warnings

from numballe._solvers.eigenproblem import Eigenproblem
from numballe._solvers.iterative.lobpcg import solve_by_lobpcg


@pytest.mark.parametrize("multiplicity", [2, 7])
def test_lobpcg_widens_block_past_eigenvalue_cluster(multiplicity):
    eigenvalues = np.r_[0, np.full(multiplicity, 0.1), np.linspace(1, 2, 999 - multiplicity)]
    problem = Eigenproblem(sp.diags_array(eigenvalues).tocsr(), False, np.eye(1000)[0], 2)
    solution = solve_by_lobpcg(problem, lambda block: block, "multigrid")
    np.testing.assert_allclose(solution.eigenvalues, 0.1)
    assert abs(solution.eigenvectors[multiplicity + 1 :]).max() < problem.max_angle


def test_lobpcg_recovers_missed_eigenvector():
    """While a missed eigenvector emerges, SciPy returns its initial block, as in stagnation."""
    X = np.exp(2 * np.random.default_rng(1).normal(size=(8000, 30)))
    assert fit_without_warnings(X, "ltsa", n_components=3).diagnostics_.solver_route == "multigrid"
