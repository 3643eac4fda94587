import numpy as np
from solvers.problems import DATASETS, build_eigenproblem

from numballe._solvers.block_vectors import pad_to_lanes
from numballe._solvers.iterative import bicgstab
from numballe._solvers.iterative.krylov import KrylovInverse


def test_krylov_inverse_accepts_zero_padding_columns(monkeypatch):
    monkeypatch.setattr(bicgstab, "MAX_STAGNANT_ITERATIONS", 15)
    problem = build_eigenproblem(*DATASETS["high_dimensional"], "standard")
    block = pad_to_lanes(problem.generate_random_block(2))
    solution = problem.apply_matrix(KrylovInverse(problem)(block))
    np.testing.assert_allclose(solution, block, atol=1e-6)
