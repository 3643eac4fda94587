"""The label-free embedding score."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import (
    fit_without_warnings,
    make_roll,
    make_s_surface,
    rotate_into_dimension,
)

from benchmarks.failure_modes import make_head_direction_cells, make_skewed_plane
from numballe import embedding_score


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "precomputed"])
def test_embedding_score_matches_estimator_score(metric):
    X = rotate_into_dimension(make_s_surface(1200), 6)[0] + 9
    X = cdist(X, X) if metric == "precomputed" else X
    fitted = fit_without_warnings(X, "ltsa", metric=metric)
    actual = embedding_score(X, fitted.embedding_, metric=metric)
    assert actual == pytest.approx(fitted.score(X), abs=1e-3)


def test_score_ranks_isometry_above_every_failure():
    X, truth = make_roll(3000, noise=0.1)
    length, height = truth.T
    failures = [
        np.c_[np.abs(length - 50), height],
        X[:, :2],
        np.c_[length, length**2],
        np.round(truth / [25, 11]) + 1e-6 * truth,
        np.random.default_rng(0).random(truth.shape),
    ]
    isometry_score, *failure_scores = (
        embedding_score(X, Z) for Z in [truth @ [[1, 0.1], [0, 7]], *failures]
    )
    assert isometry_score > 0.9
    assert max(failure_scores) < isometry_score - 0.1
    assert abs(failure_scores[-1]) < 0.05


def test_score_prefers_continuous_ring_to_fragments():
    X = make_head_direction_cells(5000, smoothing=0)[0]
    continuous = fit_without_warnings(X, "ltsa").embedding_
    cells = cdist(X, X[:2500:50]).argmin(axis=1)
    fragmented = np.empty_like(continuous)
    for cell in np.unique(cells):
        centered = X[cells == cell] - X[cells == cell].mean(axis=0)
        projection = np.linalg.svd(centered, full_matrices=False)[0][:, :2]
        fragmented[cells == cell] = projection / np.abs(projection).max() + 3 * np.array(
            divmod(cell, 7)
        )
    assert embedding_score(X, continuous) > embedding_score(X, fragmented) + 0.05


@pytest.mark.parametrize(("n_samples", "cluster_size"), [(1000, 50), (20_000, 10)])
def test_score_rewards_separating_rare_cluster(n_samples, cluster_size):
    X = np.random.default_rng(0).normal(size=(n_samples, 20)) * np.r_[3, 3, np.ones(18)]
    X[:cluster_size] = X[:cluster_size] / 3 + 40 * np.eye(20)[5]
    overlapping, separated = (
        X[:, :2],
        X[:, :2] + X[:, 5:6] * (np.arange(n_samples) < cluster_size)[:, None] / 2,
    )
    assert embedding_score(X, separated) > 1.1 * embedding_score(X, overlapping)


def test_score_is_invariant_to_order_scale_and_skew():
    X, truth = make_skewed_plane(6000, 0)
    order, score = np.random.default_rng(0).permutation(6000), embedding_score(X, truth)
    assert score > 0.95
    assert embedding_score(1e200 * X[order], 1e-200 * truth[order]) == pytest.approx(score)


@pytest.mark.parametrize(
    ("X", "Z", "message"),
    [
        (np.eye(5), np.ones((4, 2)), "inconsistent numbers"),
        (np.eye(5), np.full((5, 2), np.nan), "Z contains NaN"),
        (np.ones((5, 3)), np.eye(5), "distinct samples"),
    ],
)
def test_embedding_score_rejects_invalid_input(X, Z, message):
    with pytest.raises(ValueError, match=message):
        embedding_score(X, Z)


def test_constant_components_do_not_change_the_score():
    X = np.random.default_rng(0).random((500, 2))
    assert embedding_score(X, np.c_[X, np.zeros(500)]) == pytest.approx(embedding_score(X, X))
