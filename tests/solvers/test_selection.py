import dataclasses
import functools
import sys
import traceback

import numpy as np
import pytest
import reference
from solvers.problems import DATASETS, build_eigenproblem
from support import (
    METHODS,
    compute_subspace_angle,
    fit_lle,
    fit_without_warnings,
    make_anisotropic_gaussian,
    make_curved_box,
    make_roll,
)

from numballe import ConvergenceError, EmbeddingWarning
from numballe._runtime import memory
from numballe._solvers import cost_model, selection
from numballe._solvers.arpack_eigsh import solve_by_arpack
from numballe._solvers.dense import solve_dense
from numballe._solvers.direct.solver import DirectSolver
from numballe._solvers.iterative import bicgstab, krylov
from numballe._solvers.iterative.krylov import solve_by_krylov
from numballe._solvers.iterative.lobpcg import solve_by_lobpcg
from numballe._solvers.iterative.multigrid import MultigridPreconditioner

SOLVERS = {
    "direct": lambda problem: DirectSolver(problem).solve(),
    "krylov": solve_by_krylov,
    "affine": lambda problem: solve_by_lobpcg(
        problem, MultigridPreconditioner(problem), "multigrid"
    ),
    "constant": lambda problem: solve_by_lobpcg(
        problem, MultigridPreconditioner(problem, False), "multigrid"
    ),
    "arpack": solve_by_arpack,
}


@functools.cache
def compute_dense_solution(dataset, method):
    normalize_diagonal = dataset == "high_dimensional" and method != "standard"
    problem = build_eigenproblem(*DATASETS[dataset], method, normalize_diagonal)
    return problem, solve_dense(problem)


@functools.cache
def compute_reference_eigenpairs(make_data, n_components, method, n_eigenpairs):
    problem = build_eigenproblem(make_data(), 12, n_components, method)
    return problem, *reference.compute_bottom_eigenpairs(
        problem.alignment_matrix.toarray(), n_eigenpairs
    )


def make_circle():
    angles = np.arange(600) * 2 * np.pi / 600
    return np.c_[np.cos(angles), np.sin(angles), 0 * angles]


def make_sphere():
    points = np.random.default_rng(0).normal(size=(900, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def make_torus():
    angles = np.indices((30, 30)).reshape(2, -1).T * 2 * np.pi / 30
    return np.c_[np.cos(angles), np.sin(angles)]


def make_plane():
    return np.random.default_rng(0).random((700, 3)) * [2, 1, 0]


@pytest.mark.parametrize(
    ("solver_name", "method", "dataset", "max_iterations"),
    [
        *[("direct", method, dataset, 12) for method in METHODS for dataset in DATASETS],
        *[("krylov", "standard", dataset, 9) for dataset in DATASETS],
        *[("affine", method, dataset, 80) for method in METHODS[1:] for dataset in DATASETS],
        *[("constant", method, "high_dimensional", 32) for method in METHODS[1:]],
        ("constant", "ltsa", "solid", 100),
        ("arpack", "ltsa", "high_dimensional", 2),
    ],
)
def test_solver_agrees_with_dense_within_iteration_limit(
    solver_name, method, dataset, max_iterations
):
    problem, dense = compute_dense_solution(dataset, method)
    solution = SOLVERS[solver_name](problem)
    assert compute_subspace_angle(solution.eigenvectors, dense.eigenvectors) < 1e-4
    np.testing.assert_allclose(solution.eigenvalues, dense.eigenvalues, rtol=1e-6, atol=1e-13)
    assert solution.n_iterations <= max_iterations


@pytest.mark.parametrize("eigen_solver", ["auto", "lobpcg", "arpack"])
@pytest.mark.parametrize("method", ["standard", "ltsa"])
@pytest.mark.parametrize(
    ("make_data", "n_components", "multiplicity"),
    [
        (make_circle, 1, 2),
        (make_circle, 2, 2),
        (make_plane, 2, 2),
        (make_sphere, 2, 3),
        (make_torus, 2, 4),
        (make_torus, 4, 4),
    ],
)
def test_solvers_find_all_eigenvectors_of_repeated_eigenvalue(
    make_data, n_components, multiplicity, method, eigen_solver
):
    problem, eigenvalues, eigenvectors = compute_reference_eigenpairs(
        make_data, n_components, method, multiplicity + 1
    )
    solution = selection.solve_eigenproblem(problem, eigen_solver)
    np.testing.assert_allclose(
        solution.eigenvalues, eigenvalues[:n_components], rtol=1e-5, atol=1e-13
    )
    if eigenvalues[multiplicity] > 1.01 * eigenvalues[multiplicity - 1]:
        assert compute_subspace_angle(solution.eigenvectors, eigenvectors[:, :multiplicity]) < 1e-4


def test_auto_agrees_with_dense_for_fifty_components():
    problem = build_eigenproblem(make_anisotropic_gaussian(1500, 60), 20, 50, "standard")
    solution = selection.solve_eigenproblem(problem, "auto")
    assert compute_subspace_angle(solution.eigenvectors, solve_dense(problem).eigenvectors) < 1e-4


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dataset", DATASETS)
def test_eigen_solver_options_give_same_subspace(dataset, method):
    X, n_neighbors, n_components = DATASETS[dataset]
    expected = fit_without_warnings(X, method, n_neighbors, n_components=n_components).embedding_
    for eigen_solver in ("arpack", "dense", "lobpcg"):
        fitted = fit_without_warnings(
            X, method, n_neighbors, n_components=n_components, eigen_solver=eigen_solver
        )
        assert fitted.diagnostics_.solver_route.startswith(eigen_solver)
        assert compute_subspace_angle(fitted.embedding_, expected) < 1e-4


@pytest.mark.parametrize(
    ("X", "n_neighbors", "n_components", "method", "solver_name"),
    [
        (make_anisotropic_gaussian(1200, 60), 12, 2, "standard", "krylov"),
        (make_anisotropic_gaussian(1200, 60), 12, 2, "modified", "multigrid"),
        (make_curved_box(3000, 3)[0], 15, 3, "ltsa", "multigrid"),
    ],
)
def test_auto_selects_iterative_solver_if_factorization_is_expensive(
    X, n_neighbors, n_components, method, solver_name, monkeypatch
):
    monkeypatch.setattr(cost_model, "FLOPS_PER_SECOND", 1)
    problem = build_eigenproblem(X, n_neighbors, n_components, method)
    assert selection.solve_eigenproblem(problem, "auto").solver_name == solver_name


def test_auto_falls_back_after_stagnation_or_memory_limit(monkeypatch):
    problem = build_eigenproblem(*DATASETS["high_dimensional"], "standard")
    expected = solve_dense(problem).eigenvectors
    with monkeypatch.context() as patch:
        patch.setattr(cost_model, "FLOPS_PER_SECOND", 1)
        patch.setattr(krylov, "MAX_ITERATIONS", 3)
        after_stagnation = selection.solve_eigenproblem(problem, "auto")
    assert after_stagnation.solver_name == "direct"
    assert compute_subspace_angle(after_stagnation.eigenvectors, expected) < 1e-4

    monkeypatch.setattr(memory, "MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 1.5e6)
    with_memory_limit = selection.solve_eigenproblem(problem, "auto")
    assert with_memory_limit.solver_name == "krylov"
    assert compute_subspace_angle(with_memory_limit.eigenvectors, expected) < 1e-4


def test_fail_fast_skips_factorization_of_high_dimensional_graph(monkeypatch):
    monkeypatch.setattr(cost_model, "FLOPS_PER_SECOND", 1)
    monkeypatch.setattr(krylov, "MAX_ITERATIONS", 3)
    high_dimensional, low_dimensional = (
        dataclasses.replace(build_eigenproblem(*DATASETS[dataset], "standard"), fail_fast=True)
        for dataset in ("high_dimensional", "surface")
    )
    with pytest.raises(ConvergenceError, match="stalled"):
        selection.solve_eigenproblem(high_dimensional, "auto")
    assert selection.solve_eigenproblem(low_dimensional, "auto").solver_name == "direct"


def test_auto_falls_back_after_lapack_error(monkeypatch):
    def raise_lapack_error(*_):
        raise np.linalg.LinAlgError("did not converge")

    monkeypatch.setattr(DirectSolver, "solve", raise_lapack_error)
    problem = build_eigenproblem(*DATASETS["surface"], "ltsa")
    assert selection.solve_eigenproblem(problem, "auto").solver_name == "multigrid"


@pytest.mark.parametrize("eigen_solver", selection.EIGEN_SOLVERS)
def test_zero_alignment_matrix_emits_warning(eigen_solver):
    """Every patch consists of duplicates of one sample, and adds no constraint."""
    X = np.random.default_rng(0).integers(0, 3, (700, 3))
    with pytest.warns(EmbeddingWarning, match="not determined"):
        fitted = fit_lle(X, "hessian", n_components=3, repair=False, eigen_solver=eigen_solver)
    assert np.isfinite(fitted.embedding_).all()
    assert fitted.reconstruction_error_ == 0


@pytest.mark.parametrize(
    ("parameters", "advice"),
    [
        ({"eigen_solver": "dense"}, "eigen_solver='auto'"),
        ({"n_neighbors": 200_000}, "Lower n_neighbors"),
    ],
)
def test_oversized_problem_raises_memory_error(parameters, advice):
    with pytest.raises(MemoryError, match=f"GB.*{advice}"):
        fit_lle(make_roll(400_000)[0], **parameters)


@pytest.mark.parametrize(("method", "solver_name"), [("standard", "krylov"), ("ltsa", "multigrid")])
def test_solvers_fall_back_after_failed_allocation(method, solver_name, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    problem = build_eigenproblem(*DATASETS["surface"], method)
    expected = selection.solve_eigenproblem(problem, "auto")
    monkeypatch.setattr("numballe._solvers.direct.solver.factorize_matrix", raise_memory_error)
    for eigen_solver in ("auto", "arpack"):
        solution = selection.solve_eigenproblem(problem, eigen_solver)
        assert (expected.solver_name, solution.solver_name) == ("direct", solver_name)
        assert compute_subspace_angle(solution.eigenvectors, expected.eigenvectors) < 1e-4


def test_auto_aborts_slow_iteration_for_factorization(monkeypatch):
    problem = build_eigenproblem(make_roll(6000)[0], 12, 2, "standard")
    iteration_calls = []
    run_iteration = bicgstab.BlockBicgstab._run_iteration
    monkeypatch.setattr(
        bicgstab.BlockBicgstab,
        "_run_iteration",
        lambda *arguments: iteration_calls.append(1) or run_iteration(*arguments),
    )
    monkeypatch.setattr(selection, "NEGLIGIBLE_SECONDS", 0)
    monkeypatch.setattr(cost_model, "estimate_iterations", lambda *_: 0)
    assert selection.solve_eigenproblem(problem, "auto").solver_name == "direct"
    assert 0 < len(iteration_calls) <= 2 * selection.CALLBACK_INTERVAL


@pytest.mark.parametrize("method", ["standard", "ltsa"])
def test_eigensolvers_run_at_most_two_frames_below_solve_eigenproblem(method):
    solver_names = {"solve_by_lanczos", "solve_by_lobpcg", "solve_by_arpack", "solve_dense"}
    depths = {}

    def record_depth(frame, event, _):
        if event == "call" and (name := frame.f_code.co_name) in solver_names:
            callers = [caller.f_code.co_name for caller, _ in traceback.walk_stack(frame)]
            depths[name] = max(depths.get(name, 0), callers.index("run_all_solvers"))

    problem = build_eigenproblem(make_roll(400)[0], 12, 2, method)
    selection.run_all_solvers(problem)  # compiles, which is slow under a profile function
    previous_profiler = sys.getprofile()
    sys.setprofile(record_depth)
    try:
        selection.run_all_solvers(problem)  # has the same loop, but does not stop at a solution
    finally:
        sys.setprofile(previous_profiler)
    assert depths.keys() == solver_names
    assert max(depths.values()) <= 2
