"""Fits with a given number of landmarks."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.model_selection import GridSearchCV
from support import (
    METHODS,
    assert_standardized,
    compute_min_r2,
    fit_lle,
    fit_without_warnings,
    make_roll,
    make_s_surface,
)

from benchmarks.failure_modes import match_nearest_labels
from numballe import EmbeddingWarning, LocallyLinearEmbedding
from numballe._preprocessing.quantization import select_farthest_points
from numballe._rows.dense import DenseRows

NOISY_ROLL, GROUND_TRUTH = make_roll(12_000, noise=0.2)


def test_farthest_points_match_naive_selection():
    X, expected = make_roll(700)[0], [0]
    while len(expected) < 80:
        expected.append(cdist(X, X[expected]).min(axis=1).argmax())
    np.testing.assert_array_equal(select_farthest_points(DenseRows.from_points(X), 80), expected)


@pytest.mark.parametrize("method", METHODS)
def test_landmarks_unroll_noisy_roll(method):
    model = fit_without_warnings(NOISY_ROLL, method, n_landmarks=1000)
    assert (
        compute_min_r2(model.embedding_, GROUND_TRUTH[:, : 1 if method == "standard" else 2]) > 0.98
    )
    assert model.n_landmarks_ == model.nbrs_.n_samples_fit_ == len(model.landmarks_) == 1000
    assert_standardized(model.embedding_)
    np.testing.assert_allclose(model.transform(NOISY_ROLL), model.embedding_, atol=1e-13)
    np.testing.assert_array_equal(
        model.nbrs_.kneighbors(model.landmarks_, 1)[1][:, 0], np.arange(1000)
    )


def test_n_landmarks_is_capped_by_distinct_sample_count():
    model = fit_lle(np.repeat(make_s_surface(300)[0], 2, axis=0), "ltsa", n_landmarks=5000)
    assert model.n_landmarks_ == 300


@pytest.mark.parametrize("seed", range(3))
def test_rare_cluster_gets_one_of_requested_landmarks(seed):
    X, is_rare = np.random.default_rng(seed).normal(size=(3008, 10)), np.arange(3008) >= 3000
    X[is_rare, 0] += 50
    model = fit_without_warnings(X, n_landmarks=100)
    assert model.n_landmarks_ == 100
    assert match_nearest_labels(model.embedding_, is_rare)[is_rare].all()


def test_duplicates_do_not_lower_score():
    model = fit_lle(NOISY_ROLL, "ltsa", n_landmarks=1000)
    assert model.score(NOISY_ROLL[np.r_[:8000, [0] * 4000]]) > model.score(NOISY_ROLL) - 0.03
    assert np.isfinite(model.score(NOISY_ROLL[[0] * 50]))


def test_grid_search_selects_best_n_landmarks():
    search = GridSearchCV(
        LocallyLinearEmbedding(method="ltsa", n_neighbors=12, repair=False),
        {"n_landmarks": [None, 60, 900]},
        cv=2,
    )
    with pytest.warns(EmbeddingWarning):
        search.fit(make_roll(30_000, noise=0.25)[0])
    assert search.best_params_ == {"n_landmarks": 900}


def test_memory_map_is_read_in_chunks(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (600_000, 30))
    X[:, :3], ground_truth = make_roll(len(X), noise=0.2)
    fit_lle(X[:20_000], "ltsa", n_landmarks=900)
    tracemalloc.start()
    model = fit_lle(X, "ltsa", n_landmarks=900)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 0.7 * 8 * X.size
    assert compute_min_r2(model.embedding_, ground_truth) > 0.99
