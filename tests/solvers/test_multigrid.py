import numpy as np
from solvers.problems import build_eigenproblem
from support import make_roll

from numballe._solvers import selection


def test_affine_multigrid_is_selected_for_slightly_noisy_surface():
    X = make_roll(8000)[0] + 0.03 * np.random.default_rng(0).normal(size=(8000, 3))
    solution = selection.solve_eigenproblem(build_eigenproblem(X, 12, 2, "ltsa"), "lobpcg")
    assert solution.solver_name == "lobpcg-multigrid"
    assert solution.n_iterations < 80
