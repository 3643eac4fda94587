import numpy as np
import pytest
from solvers.problems import build_eigenproblem

from numballe._solvers.iterative import bicgstab, gauss_seidel
from numballe._solvers.iterative.gauss_seidel import compute_chunk_bounds


@pytest.mark.parametrize("transposed", [False, True])
def test_bicgstab_converges_with_multiple_chunks(transposed, force_parallel, monkeypatch):
    """In five dimensions the weights overfit, which slows single-vector BiCGStab far more."""
    monkeypatch.setattr(gauss_seidel, "MIN_CHUNK_ROWS", 300)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 5))
    problem = build_eigenproblem(X[np.argsort(X[:, 0])], 12, 2, "standard")
    matrix = problem.transposed if transposed else problem.matrix
    iteration_counts = []
    chunk_bounds = compute_chunk_bounds(matrix)
    assert len(chunk_bounds) > 2
    block = rng.normal(size=(3000, 8))
    block[:, 5], block[:, 7] = block[:, 4], 0
    solution = bicgstab.BlockBicgstab(matrix, chunk_bounds, 1500, 0)(
        block, 1e-9, iteration_counts.append
    )
    np.testing.assert_allclose(matrix @ solution + solution.mean(axis=0), block, atol=1e-5)
    assert iteration_counts[-1] < 200


def test_bicgstab_refinement_corrects_residual_drift(monkeypatch):
    problem = build_eigenproblem(np.random.default_rng(0).normal(size=(3000, 5)), 12, 2, "standard")
    matrix = problem.matrix
    block = problem.generate_random_block(4)
    errors = []
    for max_refinements in (0, bicgstab.MAX_REFINEMENTS):
        monkeypatch.setattr(bicgstab, "MAX_REFINEMENTS", max_refinements)
        solution = bicgstab.BlockBicgstab(matrix, compute_chunk_bounds(matrix), 1500, 0)(
            block, 1e-14
        )
        errors.append(abs(matrix @ solution + solution.mean(axis=0) - block).max())
    assert errors[1] < min(errors[0] / 10, 1e-13 * abs(solution).max())
