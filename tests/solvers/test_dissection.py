import numpy as np
import pytest
import scipy.sparse as sp
from solvers.problems import build_eigenproblem
from support import make_roll

from numballe._solvers.direct.dissection import NestedDissection
from numballe._solvers.direct.solver import DirectSolver


def test_nested_dissection_limits_fill_in():
    solver = DirectSolver(build_eigenproblem(make_roll(20_000)[0], 12, 2, "standard"))
    assert solver.is_within_budget(np.inf)
    assert solver.start_ordering().n_entries / 20_000 < 60


@pytest.mark.parametrize("seed", range(8))
def test_nested_dissection_bisects_curve_from_interior_root(seed):
    """Most vertices lie on one side of vertex 0, and the farthest vertex on the other."""
    rng = np.random.default_rng(seed)
    positions = np.r_[0.45, rng.uniform(0, 0.45, 2000), np.linspace(0.4501, 1, 1000)]
    adjacency = sp.csr_array(np.abs(positions[:, None] - positions) < 0.003)
    tree = NestedDissection(adjacency.indptr, adjacency.indices, 24).build_front_tree()
    assert tree.pivot_counts.max() < 100
