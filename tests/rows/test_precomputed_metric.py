"""Fits on a precomputed distance matrix, and its validation."""

import numpy as np
import pytest
from rows.rbf_data import QUERIES, RBF_FEATURES, X, assert_fits_match
from scipy.spatial.distance import cdist, squareform
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import kneighbors_graph
from support import (
    METHODS,
    compute_subspace_angle,
    fit_lle,
    fit_without_warnings,
)

from numballe import (
    LocallyLinearEmbedding,
)

# On so few rows "standard" is often repaired. These tests only compare code paths with each other.
pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


@pytest.mark.parametrize("method", METHODS)
def test_precomputed_euclidean_distances_match_features(method):
    with_duplicates = np.vstack([X, X[:5]])
    fitted = fit_lle(cdist(with_duplicates, with_duplicates), method, metric="precomputed")
    assert_fits_match(
        fitted, cdist(QUERIES, with_duplicates), fit_lle(with_duplicates, method), QUERIES
    )


@pytest.mark.parametrize("method", METHODS)
def test_chebyshev_distances_give_a_finite_embedding(method):
    fitted = fit_without_warnings(cdist(X, X, "chebyshev"), method, metric="precomputed")
    assert np.isfinite(fitted.transform(cdist(QUERIES, X, "chebyshev"))).all()
    assert fitted.diagnostics_.participation.min() > 50


def compute_time_warping_distances():
    series, costs = RBF_FEATURES[:150, :12].T, np.full((13, 13, 150, 150), np.inf)
    costs[0, 0] = 0
    for i, j in np.ndindex(12, 12):
        previous_cost = np.minimum(costs[i, j], np.minimum(costs[i + 1, j], costs[i, j + 1]))
        costs[i + 1, j + 1] = previous_cost + np.subtract.outer(series[i], series[j]) ** 2
    return costs[-1, -1]


@pytest.mark.parametrize(
    "distances",
    [
        compute_time_warping_distances(),
        cdist(X, X) ** 4,
        cdist(X, X).clip(max=0.3),
        cdist(RBF_FEATURES, RBF_FEATURES, "braycurtis"),
        squareform(np.random.default_rng(0).random(150 * 149 // 2)),
        1 - np.eye(150),
    ],
    ids=["time warping", "fourth powers", "capped", "Bray-Curtis", "random", "equal"],
)
def test_non_metric_distances_give_a_finite_embedding(distances):
    fitted = fit_without_warnings(distances, metric="precomputed", repair=False)
    assert np.isfinite(fitted.embedding_).all()


def compute_distances_from_norms(rows):
    norms = np.square(rows).sum(axis=1)
    return np.sqrt((norms[:, None] - 2 * rows @ rows.copy().T + norms).clip(0))


@pytest.mark.parametrize(
    "compute_distances",
    [
        lambda dtype: 1 - cosine_similarity(RBF_FEATURES.astype(dtype)),
        lambda dtype: 1 - cosine_similarity(RBF_FEATURES.astype(dtype) + 1),
        lambda dtype: compute_distances_from_norms((X + 1).astype(dtype)),
    ],
    ids=["cosine", "small cosine", "norms"],
)
def test_float32_rounding_in_distances_is_accepted(compute_distances):
    rounded, exact = compute_distances(np.float32), compute_distances(np.float64)
    assert rounded.min() < 0 or rounded.diagonal().max() > 1e-4 * rounded.max()
    fitted, expected = (
        fit_without_warnings(matrix, "ltsa", metric="precomputed") for matrix in (rounded, exact)
    )
    assert compute_subspace_angle(fitted.embedding_, expected.embedding_) < 0.02
    assert compute_subspace_angle(fitted.transform(rounded), expected.embedding_) < 0.02


def test_precomputed_cross_validation_matches_euclidean():
    scores = [
        cross_val_score(
            LocallyLinearEmbedding(n_neighbors=12, method="ltsa", metric=metric), data, cv=2
        )
        for metric, data in [("precomputed", cdist(X, X)), ("euclidean", X)]
    ]
    np.testing.assert_allclose(*scores, atol=1e-4)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X, "square"),
        (-cdist(X, X), "Negative"),
        (np.where(cdist(X, X) > 3, -1, 1000 * cdist(X, X)), "Negative"),
        (cdist(X, X) + 0.2 * np.eye(500), "centred float64"),
        (np.exp(-cdist(X, X)), "similarities"),
        *[
            (kernel * (1 - np.eye(500)), "kernel or an affinity")
            for kernel in (
                *(np.exp(-((cdist(X, X) / width) ** 2)) for width in (0.1, 1, 30)),
                cosine_similarity(RBF_FEATURES),
                RBF_FEATURES @ RBF_FEATURES.T,
                (kneighbors_graph(X, 8) + kneighbors_graph(X, 8).T).toarray(),
            )
        ],
        (np.triu(cdist(X, X)), "symmetric"),
    ],
)
def test_invalid_distances_raise_value_error(data, message):
    with pytest.raises(ValueError, match=message):
        fit_lle(np.abs(data) if message == "square" else data, metric="precomputed")
