"""Each fallback recovers the ground truth of the data that needs it."""

import numpy as np
import pytest
from fit_support import fit_with_repair, make_periodic_trajectory
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from support import (
    METHODS,
    PATCH_METHODS,
    compute_min_r2,
    fit_without_warnings,
    make_anisotropic_gaussian,
    make_roll,
)

from benchmarks import outcomes
from benchmarks.data import compute_affine_r2
from benchmarks.failure_modes import compute_knn_r2, make_head_direction_cells, make_ribbon


@pytest.mark.parametrize("n_neighbors", [5, 12])
def test_higher_reg_recovers_noisy_ring(n_neighbors):
    X, ring = make_head_direction_cells(5000)
    unrepaired = fit_without_warnings(X, n_neighbors=n_neighbors, repair=False)
    assert compute_knn_r2(unrepaired.embedding_, ring) < 0.8
    model = fit_with_repair(X, n_neighbors=n_neighbors, expected_repair="reg raised")
    assert compute_knn_r2(model.embedding_, ring) > 0.9
    assert model.reg_ > model.reg


def test_higher_reg_recovers_seven_components():
    ground_truth = np.random.default_rng(1).random((1500, 7))
    X = np.c_[np.cos(2.3 * ground_truth), np.sin(2.3 * ground_truth)]
    unrepaired = fit_without_warnings(X, n_neighbors=20, n_components=7, repair=False)
    assert compute_min_r2(unrepaired.embedding_, ground_truth) < 0.7
    model = fit_with_repair(X, n_neighbors=20, n_components=7, expected_repair="reg raised")
    assert compute_min_r2(model.embedding_, ground_truth) > 0.85


@pytest.mark.parametrize("n_neighbors", [20, 40])
def test_fallback_recovers_weak_principal_components(n_neighbors):
    X = np.random.default_rng(1).normal(size=(2000, 13)) * np.r_[1.4, 1.3, np.ones(11)]
    unrepaired = fit_without_warnings(X, n_neighbors=n_neighbors, repair=False)
    assert compute_knn_r2(unrepaired.embedding_, X[:, :2]) < 0.3
    model = fit_without_warnings(X, n_neighbors=n_neighbors)
    assert compute_knn_r2(model.embedding_, X[:, :2]) > 0.7


def test_lower_reg_recovers_width_of_dense_ribbon():
    X, ground_truth = make_ribbon(30_000, noise=0, width=4)
    unrepaired = fit_without_warnings(X, "modified", repair=False)
    assert compute_knn_r2(unrepaired.embedding_, ground_truth) < 0.5
    model = fit_with_repair(X, "modified", expected_repair="reg lowered")
    assert compute_knn_r2(model.embedding_, ground_truth) > 0.95


@pytest.mark.parametrize("reg", [1e-4, 2e-3])
def test_requested_reg_is_kept(reg):
    assert fit_without_warnings(make_head_direction_cells(2000)[0], reg=reg).reg_ == reg


@pytest.mark.parametrize("method", ["hessian", "ltsa"])
def test_diagonal_normalization_constrains_antihubs(method):
    rng = np.random.default_rng(0)
    ground_truth = rng.random((1500, 2)) * [30, 20]
    X = np.c_[ground_truth, rng.normal(size=(1500, 30)) * rng.uniform(0.2, 0.6, (1500, 1))]
    model = fit_with_repair(X, method, expected_repair="patches balanced")
    assert compute_min_r2(model.embedding_, ground_truth) > 0.9


@pytest.mark.parametrize("method", PATCH_METHODS)
def test_laplacian_term_removes_localization_on_lognormal_data(method):
    X = np.random.default_rng(0).lognormal(size=(1500, 20))
    model = fit_with_repair(X, method, expected_repair="rows tethered")
    assert compute_affine_r2(X, model.embedding_).min() > 0.5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["digits", "hubs"])
def test_embedding_of_high_dimensional_data_is_not_localized(name, method):
    X = (
        load_digits().data
        if name == "digits"
        else make_anisotropic_gaussian(2000, 100)
        * np.random.default_rng(0).lognormal(0, 0.3, (2000, 1))
    )
    model = fit_without_warnings(X, method)
    assert model.diagnostics_.participation.min() > 0.01 * len(X)
    assert trustworthiness(X, model.embedding_, n_neighbors=10) > (
        0.85 if name == "digits" else 0.7
    )


def test_only_default_n_neighbors_is_raised_for_quality():
    X = make_periodic_trajectory(1500, seed=2)
    for n_neighbors, expected in ((5, {5, 12, 30}), (6, {6})):
        trials = fit_without_warnings(X, n_neighbors=n_neighbors).diagnostics_.trials
        assert {trial["n_neighbors"] for trial in trials} == expected


def test_automatic_n_neighbors_maximizes_score():
    X = make_roll(700, noise=0.1)[0]
    model = fit_without_warnings(X, "ltsa", "auto")
    models = {k: fit_without_warnings(X, "ltsa", k) for k in (8, 12, 20, 30)}
    assert model.n_neighbors_ == max(models, key=lambda k: models[k].score(X))
    np.testing.assert_allclose(model.embedding_, models[model.n_neighbors_].embedding_, atol=1e-6)


@pytest.mark.parametrize("seed", [5365, 5600, 11738])
def test_fallback_does_not_replace_fold_by_missing_direction(seed):
    X, ground_truth, parameters, _ = outcomes.generate_problem(seed)
    repaired, unrepaired = (
        outcomes.evaluate_fit(X, ground_truth, {**parameters, "repair": repair})
        for repair in (True, False)
    )
    assert repaired["quality"] > unrepaired["quality"] - 0.05


def test_excess_components_trigger_no_repair():
    for seed in range(3):
        X = make_roll(1000, noise=0.2, seed=seed)[0]
        assert fit_without_warnings(X, "modified", n_components=3).diagnostics_.repairs == {}
