"""Landmarks replace the embedding of noisy samples only if that is wrong."""

import numpy as np
import pytest
from sklearn import manifold
from sklearn.datasets import make_swiss_roll
from support import compute_subspace_angle, fit_lle, fit_without_warnings, make_roll

from benchmarks.failure_modes import compute_knn_r2
from numballe import EmbeddingWarning, LocallyLinearEmbedding


@pytest.mark.parametrize(
    ("method", "n_neighbors", "seed"),
    [("standard", 10, 42), ("ltsa", 12, 0)],
    ids=["README example", "ltsa"],
)
def test_correct_scikit_learn_embedding_is_kept_under_mild_noise(method, n_neighbors, seed):
    X, ground_truth = make_roll(1000, noise=0.2, seed=seed)
    expected = manifold.LocallyLinearEmbedding(
        method=method, n_neighbors=n_neighbors, eigen_solver="dense"
    ).fit_transform(X)
    assert compute_knn_r2(expected, ground_truth) > 0.9
    model = fit_lle(X, method, n_neighbors)
    assert model.n_landmarks_ is None
    assert compute_subspace_angle(model.embedding_, expected) < 1e-5


def test_noise_flagged_embedding_is_kept_if_landmarks_agree():
    rng = np.random.default_rng(0)
    X = rng.random((4000, 3)) * [1, 1, 0] + rng.normal(scale=0.005, size=(4000, 3))
    model = fit_lle(X, "ltsa")
    original, reference = model.diagnostics_.trials
    assert (original["faults"], original["kept"]) == ("buried", True)
    assert reference["n_landmarks"] is not None
    with pytest.warns(EmbeddingWarning, match="may bend.*repair=True"):
        expected = fit_lle(X, "ltsa", repair=False).embedding_
    assert compute_subspace_angle(model.embedding_, expected) < 1e-9


@pytest.mark.parametrize("seed", range(6))
def test_repair_is_no_worse_on_small_very_noisy_roll(seed):
    X, ground_truth = make_roll(1500, noise=0.7, seed=seed)
    repaired, unrepaired = (
        compute_knn_r2(
            fit_without_warnings(X, n_neighbors=5, repair=repair).embedding_, ground_truth
        )
        for repair in (True, False)
    )
    assert repaired > unrepaired - 0.05


@pytest.mark.parametrize("seed", range(4))
def test_moderately_noisy_roll_is_unrolled(seed):
    X, ground_truth = make_roll(1500, noise=0.3, seed=seed)
    with pytest.warns(EmbeddingWarning, match="n_neighbors was raised from 5") as caught:
        model = fit_lle(X, n_neighbors=5)
    assert compute_knn_r2(model.embedding_, ground_truth) > 0.9
    assert "unreliable" not in str(caught[0].message)


@pytest.mark.parametrize("seed", range(3))
def test_roll_with_overlapping_layers_is_reported_as_unreliable(seed):
    X, ground_truth = make_roll(1500, noise=1.3, seed=seed)
    with pytest.warns(EmbeddingWarning, match=r"unreliable: \d+% of the samples .* distant in X"):
        model = fit_lle(X)
    assert compute_knn_r2(model.embedding_, ground_truth[:, :1]) < 0.9


@pytest.mark.parametrize("seed", [10, 13, 14])
def test_landmarks_denoise_standard_embedding(seed):
    X, angle = make_swiss_roll(10_000, random_state=seed)
    X += 0.5 * np.random.default_rng(seed).normal(size=X.shape)
    ground_truth = np.c_[angle**2, X[:, 1]]
    model = fit_without_warnings(X, "standard", n_neighbors=10)
    assert compute_knn_r2(model.embedding_, ground_truth) > 0.95


def test_outliers_between_layers_do_not_fold_roll():
    X, ground_truth = make_roll(20_000, 0.05)
    outliers = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (1000, 3))
    X = np.vstack([X, outliers])
    for repair in (False, True):
        Z = fit_without_warnings(X, "modified", repair=repair).embedding_
        assert (compute_knn_r2(Z[:20_000], ground_truth) > 0.95) == repair


@pytest.mark.parametrize(
    ("n_samples", "noise", "seed"), [(2000, 0.2, 0), (3000, 0.15, 1), (1500, 0.25, 3)]
)
def test_ltsa_keeps_the_height_of_a_mildly_noisy_roll(n_samples, noise, seed):
    X = make_swiss_roll(n_samples, noise=noise, random_state=seed)[0]
    embedding, height = fit_without_warnings(X, "ltsa").embedding_, X[:, 1] - X[:, 1].mean()
    residual = height - embedding @ np.linalg.lstsq(embedding, height)[0]
    assert residual.var() < 0.05 * height.var()


def test_noise_is_reported_if_all_embeddings_of_landmarks_are_folded():
    X = make_swiss_roll(1500, noise=0.25, random_state=0)[0]
    with pytest.warns(EmbeddingWarning, match="may bend the embedding"):
        LocallyLinearEmbedding(method="ltsa", n_neighbors=12).fit(X)
