"""Wide samples are embedded in their span, with the results of their original features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import make_s_curve

from numballe import LocallyLinearEmbedding
from numballe._preprocessing import wide_data
from numballe._rows.dense import DenseRows
from numballe._rows.span import RowSpan

pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


def make_wide_curve(n_samples=300, n_features=3601, noise=0.0):
    rng = np.random.default_rng(0)
    X = make_s_curve(n_samples, random_state=0)[0] @ rng.normal(size=(3, n_features))
    return X + rng.normal(5, noise, X.shape)


@pytest.fixture
def reductions(monkeypatch):
    """Record each fit's reduction, or None where it has none."""
    results, from_samples = [], wide_data.SpanReduction.from_samples

    def record_reduction(samples):
        results.append(from_samples(samples))
        return results[-1]

    monkeypatch.setattr(wide_data.SpanReduction, "from_samples", record_reduction)
    return results


@pytest.mark.parametrize(("noise", "dtype"), [(0.0, "f8"), (0.1, "f8"), (0.1, "f4")])
def test_span_keeps_distances_and_restores_means(noise, dtype):
    X = make_wide_curve(n_features=1001, noise=noise).astype(dtype)
    X[7] *= 1e6
    span, expected = RowSpan.from_rows(DenseRows.from_points(X)), X.astype(np.float64)
    assert_allclose(pdist(span.coordinates), pdist(expected), rtol=1e-9)
    means = span.coordinates[8:].reshape(4, 73, -1).mean(axis=1)
    assert_allclose(
        span.restore_features(means), expected[8:].reshape(4, 73, -1).mean(axis=1), atol=1e-9
    )


@pytest.mark.parametrize("method", ["standard", "modified", "ltsa", "hessian", "rigid"])
def test_reduced_fit_equals_unreduced_fit(method, reductions, monkeypatch):
    X = make_wide_curve(noise=0.01)
    X = np.vstack([X, X[:5]])
    reduced = LocallyLinearEmbedding(n_neighbors=10, method=method, random_state=0).fit(X)
    monkeypatch.setattr(wide_data, "MAX_SAMPLES", 0)
    expected = LocallyLinearEmbedding(n_neighbors=10, method=method, random_state=0).fit(X)
    assert [each is not None for each in reductions] == [True, False]
    assert subspace_angles(reduced.embedding_, expected.embedding_).max() < 1e-4
    assert_array_equal(reduced.transform(X), reduced.embedding_)
    assert_array_equal(reduced.nbrs_.kneighbors(), expected.nbrs_.kneighbors())


@pytest.mark.parametrize("n_landmarks", [None, "auto"])
def test_landmarks_are_restored_to_the_original_features(n_landmarks, reductions, monkeypatch):
    monkeypatch.setattr(wide_data, "MIN_FEATURES_PER_SAMPLE", 0)
    monkeypatch.setattr(wide_data, "MIN_ENTRIES", 0)
    clean = make_wide_curve(2400, 20)
    X = clean + np.random.default_rng(1).normal(0, 0.3, clean.shape)
    estimator = LocallyLinearEmbedding(method="ltsa", n_neighbors=8, n_landmarks=n_landmarks).fit(X)
    assert reductions[0] is not None
    # A landmark is a mean of several samples, so it is nearer to the surface than they are.
    landmark_errors, sample_errors = (
        cdist(each, clean).min(axis=1) for each in (estimator.landmarks_, X)
    )
    assert np.median(landmark_errors) < 0.7 * np.median(sample_errors)
    assert_allclose(estimator.transform(X[:20]), estimator.embedding_[:20], atol=1e-12)


def test_distant_clusters_are_not_reduced(reductions):
    X = make_wide_curve(noise=0.01)
    X[:100] += 1e6
    LocallyLinearEmbedding(n_neighbors=10).fit(X)
    assert reductions == [None]
