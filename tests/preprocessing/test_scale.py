"""The automatic selection of n_landmarks for a noisy manifold."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from fit_support import fit_with_repair
from support import (
    METHODS,
    compute_min_r2,
    compute_subspace_angle,
    fit_lle,
    fit_without_warnings,
    make_roll,
    make_s_surface,
)

from benchmarks.failure_modes import compute_knn_r2
from numballe._preprocessing import landmarks

NOISY_ROLL, GROUND_TRUTH = make_roll(12_000, noise=0.2)


def make_l_shaped_surface(seed):
    """Return 48,000 noisy samples of an L-shaped region of a cylinder, and their coordinates."""
    rng = np.random.default_rng(seed)
    wide = rng.uniform([0, 0], [14, 12], (36_000, 2))
    narrow = rng.uniform([14, 0], [23, 6], (12_000, 2))
    arc_length, height = np.vstack([wide, narrow]).T
    X = np.c_[5 * np.cos(arc_length / 5), 5 * np.sin(arc_length / 5), height]
    X += rng.normal(scale=0.3, size=X.shape)
    return X, np.c_[arc_length, X[:, 2]]


@pytest.mark.parametrize(
    ("method", "n_landmarks", "seed"),
    [("ltsa", None, 3), ("ltsa", "auto", 1), ("modified", None, 2), ("modified", "auto", 0)],
)
def test_l_shaped_surface_keeps_both_coordinates_in_one_trial(method, n_landmarks, seed):
    X, ground_truth = make_l_shaped_surface(seed)
    model = fit_without_warnings(X, method, n_landmarks=n_landmarks)
    assert compute_min_r2(model.embedding_, ground_truth) > 0.98
    assert len(model.diagnostics_.trials) == 1


def test_all_methods_select_same_n_landmarks():
    X = make_l_shaped_surface(seed=0)[0]
    counts = {fit_without_warnings(X, method).n_landmarks_ for method in (*METHODS, "rigid")}
    assert len(counts) == 1
    assert None not in counts


def test_landmarks_unroll_noise_dominated_roll():
    X, ground_truth = make_roll(25_000, noise=0.25)
    model = fit_with_repair(X, "hessian", 10, expected_repair="landmarks used")
    assert compute_min_r2(model.embedding_, ground_truth) > 0.99
    assert model.n_landmarks_ == len(model.landmarks_)
    # With n_landmarks=None, the attributes describe the samples and not the landmarks.
    assert model.diagnostics_.piece_labels.shape == (len(X),)
    np.testing.assert_array_equal(model.nbrs_.kneighbors(X[:50], 1)[1][:, 0], np.arange(50))
    np.testing.assert_array_equal(model.transform(X[:50]), model.embedding_[:50])
    X_new, new_ground_truth = make_roll(500, noise=0.25, seed=1)
    assert compute_min_r2(model.transform(X_new), new_ground_truth) > 0.99


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_landmarks_agree_for_sparse_and_dense_input(metric):
    X, ground_truth = make_roll(20_000, noise=0.3)
    X = np.c_[X, np.full(len(X), 300), np.full(len(X), -300)]
    dense, sparse = (
        fit_with_repair(convert(X), "ltsa", metric=metric, expected_repair="landmarks used")
        for convert in (np.array, sp.csr_array)
    )
    assert compute_knn_r2(sparse.embedding_, ground_truth) > 0.97
    assert compute_subspace_angle(sparse.embedding_, dense.embedding_) < 1e-4
    np.testing.assert_allclose(sparse.landmarks_, dense.landmarks_, atol=1e-6)
    restored = pickle.loads(pickle.dumps(sparse))
    np.testing.assert_allclose(restored.transform(X[:50]), dense.transform(X[:50]), atol=1e-6)


def test_landmark_search_stops_at_noise_scale(monkeypatch):
    counts, compute_landmarks = [], landmarks.compute_landmarks
    monkeypatch.setattr(
        landmarks,
        "compute_landmarks",
        lambda rows, count: counts.append(count) or compute_landmarks(rows, count),
    )
    rng = np.random.default_rng(0)
    X, sphere = rng.normal(scale=0.02, size=(8000, 100)), rng.normal(size=(8000, 3))
    # A sphere has no isometric chart, so no count of landmarks has straight geodesics.
    X[:, :3] += sphere / np.linalg.norm(sphere, axis=1, keepdims=True)
    fit_without_warnings(X, "rigid", n_landmarks="auto")
    assert 400 <= max(counts) < 2200


@pytest.mark.parametrize(
    ("make_dataset", "method"),
    [
        (lambda: (NOISY_ROLL, GROUND_TRUTH), "modified"),
        (lambda: make_s_surface(20_000, noise=0.1), "hessian"),
        (lambda: make_roll(2000), "ltsa"),
    ],
    ids=["noisy roll", "noisy S surface", "clean roll"],
)
def test_automatic_n_neighbors_and_n_landmarks_unroll_surface(make_dataset, method):
    X, ground_truth = make_dataset()
    model = fit_lle(X, method, "auto", n_landmarks="auto")
    assert compute_min_r2(model.embedding_, ground_truth) > 0.98


@pytest.mark.parametrize("repair", [True, False])
def test_automatic_landmarks_keep_requested_n_neighbors(repair):
    X, ground_truth = make_roll(1500, noise=0.2)
    model = fit_without_warnings(X, "ltsa", 6, n_landmarks="auto", repair=repair)
    assert model.n_neighbors_ == 6
    assert compute_knn_r2(model.embedding_, ground_truth) > 0.95


def test_automatic_landmarks_are_not_used_for_small_clean_data():
    X = make_s_surface(150)[0]
    model = fit_without_warnings(X, "ltsa", n_landmarks="auto", n_neighbors=20)
    assert model.n_landmarks_ is None
    np.testing.assert_array_equal(model.embedding_, fit_without_warnings(X, "ltsa", 20).embedding_)


def test_background_outliers_get_no_landmarks():
    background = np.random.default_rng(0).uniform(
        NOISY_ROLL.min(axis=0), NOISY_ROLL.max(axis=0), (100, 3)
    )
    model = fit_lle(np.vstack([NOISY_ROLL, background]), "ltsa", "auto", n_landmarks="auto")
    assert compute_min_r2(model.embedding_, GROUND_TRUTH) > 0.98


def test_selected_n_landmarks_reproduces_landmarks_beyond_pool_size():
    X = make_roll(450_000, noise=0.2)[0]
    automatic = fit_lle(X, "ltsa", n_landmarks="auto")
    explicit = fit_lle(X, "ltsa", n_landmarks=automatic.n_landmarks_)
    assert np.array_equal(automatic.landmarks_, explicit.landmarks_)
