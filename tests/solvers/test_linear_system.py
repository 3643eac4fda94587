import numpy as np
import pytest
import scipy.sparse as sp

from numballe import ConvergenceError
from numballe._solvers import linear_system


def test_conjugate_gradients_raise_on_inconsistent_system(monkeypatch):
    monkeypatch.setattr(linear_system, "FLOPS_PER_ENTRY_AND_HOP", 0)
    differences = sp.diags_array([1.0, -1.0], offsets=[0, 1], shape=(49, 50))
    matrix = sp.csr_array(differences.T @ differences)
    rhs = np.linspace(-1, 1, 50)[:, None]
    system = linear_system.LinearSystem(matrix)
    np.testing.assert_allclose(matrix @ system.solve(rhs), rhs, atol=1e-5)
    with np.errstate(all="ignore"), pytest.raises(ConvergenceError, match="Conjugate gradients"):
        system.solve(rhs + 1)  # not orthogonal to the null space
