import numpy as np
import pytest
import scipy.sparse as sp

from numballe._solvers.direct import schedule
from numballe._solvers.direct.dissection import NestedDissection, symmetrize_pattern
from numballe._solvers.direct.multifrontal import factorize_matrix
from numballe._solvers.direct.substitution import TriangularSolver


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("density", [0.001, 0.004, 0.3])
@pytest.mark.parametrize("split_fronts", [False, True])
def test_factorization_solves_any_sparsity_pattern(
    symmetric, density, split_fronts, force_parallel, monkeypatch
):
    """The lowest density gives many tiny components, and the highest cannot be bisected."""
    if split_fronts:
        monkeypatch.setattr(schedule, "MIN_THREADED_FLOPS", 0)
        monkeypatch.setattr(schedule, "TASK_FLOPS", 1)
        monkeypatch.setattr(schedule, "MIN_TASK_PIVOTS", 3)
        monkeypatch.setattr(schedule, "MAX_CALL_NANOSECONDS", 1e5)
    rng = np.random.default_rng(0)
    A = sp.random_array((500, 500), density=density, rng=rng, data_sampler=rng.standard_normal)
    A = sp.csr_array((A @ A.T if symmetric else A) + 0.5 * sp.eye_array(500))
    transposed = A if symmetric else A.T.tocsr()
    tree = NestedDissection(*symmetrize_pattern(A, transposed), 8).build_front_tree()
    np.testing.assert_array_equal(np.sort(tree.order), np.arange(500))
    solve = TriangularSolver(
        factorize_matrix(A, transposed, 1e-15, tree, schedule.build_schedule(tree))
    )
    block = rng.random((500, 8))
    np.testing.assert_allclose(A @ solve(block), block, atol=1e-7)
    np.testing.assert_allclose(A.T @ solve(block, transposed=True), block, atol=1e-7)
