"""A degenerate eigenproblem is made well posed by the least change to its hyperparameters."""

import numpy as np
import pytest
import reference
from fit_support import fit_with_repair
from scipy.spatial import KDTree
from support import (
    METHODS,
    compute_min_r2,
    compute_subspace_angle,
    fit_lle,
    fit_without_warnings,
    make_anisotropic_gaussian,
    make_helix,
    make_roll,
    make_s_surface,
)

from benchmarks.data import compute_affine_r2
from benchmarks.failure_modes import compute_knn_r2, make_skewed_plane, match_nearest_labels
from numballe import ConvergenceError, EmbeddingWarning, LocallyLinearEmbedding
from numballe._runtime import memory
from numballe._solvers import selection


def test_n_neighbors_is_raised_to_remove_sinks():
    scores = []
    for seed in range(5):
        X, ground_truth = make_roll(20_000, seed=seed)
        with pytest.warns(EmbeddingWarning, match="n_neighbors was raised from 5") as caught:
            model = fit_lle(X, n_neighbors=5)
        assert len(caught) == 1
        assert "closed groups" in model.diagnostics_.trials[0]["faults"]
        scores.append(compute_min_r2(model.embedding_, ground_truth[:, :1]))
    assert np.median(scores) >= 0.8


def test_precomputed_edges_are_kept_when_n_neighbors_is_raised(monkeypatch):
    X = make_roll(5000)[0]
    neighbors = KDTree(X).query(X, 26)[1][:, [1, 2, 3, 25]]
    for first in (0, 5):  # Two sinks of five samples each.
        neighbors[first : first + 5] = [first + np.delete(np.arange(5), i) for i in range(5)]
    problems, solve = [], selection.solve_eigenproblem
    monkeypatch.setattr(
        "numballe._methods.spectral.embedding.solve_eigenproblem",
        lambda problem, name: problems.append(problem) or solve(problem, name),
    )
    with pytest.warns(EmbeddingWarning, match="raised from 4"):
        model = LocallyLinearEmbedding(neighbors_algorithm="brute").fit(X, neighbors=neighbors)
    ids = model._model.search_index.rows.ids
    inverse_indices = np.argsort(ids)
    assert all(
        problems[0].matrix[inverse_indices.repeat(4), inverse_indices[neighbors.ravel()]] != 0
    )


def test_antihubs_trigger_no_repair_under_standard():
    X = make_anisotropic_gaussian(600, 60)
    model = fit_without_warnings(X)
    assert model.diagnostics_.n_unlisted > 0
    assert model.diagnostics_.repairs == {}
    matrix = reference.build_alignment_matrix(X, 12, 2, "standard")
    expected = reference.compute_bottom_eigenpairs(matrix, 2)[1]
    assert compute_subspace_angle(model.embedding_, expected) < 1e-5


def test_ill_conditioning_is_predicted_from_subsample():
    X = np.random.default_rng(0).random((8000, 12))
    model = fit_with_repair(X, expected_repair="reg raised")
    assert model.diagnostics_.trials[0]["faults"] == "noise ahead"
    assert compute_affine_r2(X, model.embedding_).min() > 0.6


@pytest.mark.parametrize("method", ["standard", "modified", "ltsa"])
def test_heavy_tails_get_laplacian_term_in_one_solve(method):
    X = np.random.default_rng(0).standard_cauchy((6000, 8))
    model = fit_with_repair(X, method, expected_repair="rows tethered")
    *unsolved, last = model.diagnostics_._trials
    assert last["kept"]
    assert all(np.isnan(trial["score"]) and trial["faults"] for trial in unsolved)
    dominant_features = np.abs(X).argmax(axis=1)
    # The chance level is 1/8.
    assert match_nearest_labels(model.embedding_, dominant_features).mean() > 0.4


def test_categorical_data_is_solved_at_most_twice():
    rng = np.random.default_rng(0)
    columns = [np.eye(levels)[rng.integers(levels, size=2500)] for levels in (2, 5, 12)]
    model = fit_without_warnings(np.hstack([*columns, rng.random((2500, 3))]), n_neighbors=5)
    unsolved_flags = ("disconnected", "closed groups")
    assert (
        sum(not trial["faults"].startswith(unsolved_flags) for trial in model.diagnostics_.trials)
        <= 2
    )


@pytest.mark.parametrize("method", ["modified", "ltsa"])
@pytest.mark.parametrize("seed", range(5))
def test_skewed_plane_is_recovered(seed, method):
    X, ground_truth = make_skewed_plane(3000, seed)
    assert compute_affine_r2(fit_without_warnings(X, method).embedding_, ground_truth).min() > 0.99


@pytest.mark.parametrize("n_neighbors", [12, 20, 30])
@pytest.mark.parametrize("seed", range(4))
def test_hessian_unrolls_helix(n_neighbors, seed):
    X, ground_truth = make_helix(500, seed)
    model = fit_without_warnings(X, "hessian", n_neighbors, n_components=1)
    assert compute_min_r2(model.embedding_, ground_truth) > 0.999


def test_standard_is_repaired_when_solvers_exceed_memory_limit(monkeypatch):
    monkeypatch.setattr(memory, "MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 15e6)
    X = np.random.default_rng(0).random((3000, 12))
    assert compute_affine_r2(X, fit_without_warnings(X).embedding_).min() > 0.8


@pytest.mark.parametrize("method", METHODS)
def test_convergence_failure_is_repaired_unless_solver_was_requested(method, monkeypatch):
    def solve_or_raise(problem, eigen_solver):
        if np.ptp(problem.null_vector) == 0:
            raise ConvergenceError("stalled")
        return selection.solve_eigenproblem(problem, eigen_solver)

    monkeypatch.setattr("numballe._methods.spectral.embedding.solve_eigenproblem", solve_or_raise)
    X, ground_truth = make_s_surface(800)
    assert compute_knn_r2(fit_without_warnings(X, method).embedding_, ground_truth[:, :1]) > 0.9
    for parameters in ({"eigen_solver": "lobpcg"}, {"repair": False}):
        with pytest.raises(ConvergenceError):
            fit_lle(X, method, **parameters)
