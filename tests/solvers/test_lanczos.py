import numpy as np
import pytest
from solvers.problems import build_eigenproblem
from support import make_roll

from numballe import ConvergenceError
from numballe._solvers.lanczos import solve_by_lanczos


def test_lanczos_raises_on_incorrect_inverse():
    problem = build_eigenproblem(make_roll(600)[0], 12, 2, "ltsa")
    scales = np.geomspace(1e-9, 1, 600)[:, None] ** -1
    with pytest.raises(ConvergenceError, match=r"tol=1e-06.*residual.* is \d"):
        solve_by_lanczos(problem, lambda block: scales * block, 0.0, "wrong", lambda _: 1e-13)
