"""The estimator's interface under method="elastic", and with it under "auto"."""

import pickle

import dask.array as da
import numpy as np
import pytest
import reference
import scipy.sparse as sp
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, make_blobs
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import (
    fit_lle,
    make_anisotropic_gaussian,
)

import numballe
from benchmarks.quality import compute_spacing_ratio
from numballe import (
    LocallyLinearEmbedding,
)
from numballe._preprocessing import training_data

DIGITS, LABELS = load_digits(return_X_y=True)
X, X_TEST = DIGITS[::2], DIGITS[1::2]
Y_TRAIN, Y_TEST = LABELS[::2], LABELS[1::2]


def compute_knn_accuracy(Z, Z_test):
    return KNeighborsClassifier(10).fit(Z, Y_TRAIN).score(Z_test, Y_TEST)


@pytest.fixture(scope="module")
def digits_model():
    return LocallyLinearEmbedding(method="elastic").fit(X)


def test_transform_preserves_sample_spacing(digits_model):
    assert (
        0.85 < compute_spacing_ratio(digits_model.embedding_, digits_model.transform(X_TEST)) < 1.2
    )


def test_transform_is_independent_of_batch(digits_model):
    expected = digits_model.transform(X_TEST)[:20]
    np.testing.assert_array_equal(
        [digits_model.transform([row])[0] for row in X_TEST[:20]], expected
    )


def test_digits_keep_classes_and_global_arrangement(digits_model):
    assert compute_knn_accuracy(digits_model.embedding_, digits_model.transform(X_TEST)) > 0.95
    assert spearmanr(pdist(digits_model.embedding_[:500]), pdist(X[:500])).statistic > 0.4


def test_fit_reports_diagnostics_and_loss(digits_model):
    diagnostics, Z = digits_model.diagnostics_, digits_model.embedding_
    assert (digits_model.method_, digits_model.n_neighbors_, diagnostics.solver_route) == (
        "elastic",
        12,
        "layout",
    )
    assert (
        len(diagnostics.trials) == 1
        and not diagnostics.repairs
        and "eigensolver" not in diagnostics.seconds
    )
    squared_distances = ((Z[reference.find_neighbors(X, 12)] - Z[:, None]) ** 2).sum(axis=2)
    assert digits_model.reconstruction_error_ == pytest.approx(
        np.log1p(squared_distances).mean(), rel=0.01
    )
    assert [fit_lle(X, "elastic", k).n_neighbors_ for k in (4, "auto", 30)] == [4, 12, 30]


def test_query_between_clusters_is_interpolated_in_one():
    rng = np.random.default_rng(0)
    clusters = rng.normal(size=(600, 20)) + 30 * (np.arange(600) % 2)[:, None] * np.eye(20)[0]
    model, queries = fit_lle(clusters, "elastic"), rng.normal(size=(200, 20))
    queries[:, 0] = 15
    assert np.mean(np.ptp(reference.find_neighbors(clusters, 12, queries) % 2, axis=1)) > 0.5
    gap = cdist(model.embedding_[::2], model.embedding_[1::2]).min()
    assert cdist(model.transform(queries), model.embedding_).min(axis=1).max() < gap / 8


def test_transform_is_continuous_at_training_samples(digits_model):
    np.testing.assert_array_equal(digits_model.transform(X), digits_model.embedding_)
    np.testing.assert_allclose(digits_model.transform(X + 1e-4), digits_model.embedding_, atol=1e-3)


def test_inverse_transform_and_pickle_round_trip(digits_model):
    reconstructed = digits_model.inverse_transform(digits_model.transform(X_TEST))
    assert np.square(reconstructed - X_TEST).mean() < 0.5 * X_TEST.var(axis=0).mean()
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(digits_model)).transform(X_TEST), digits_model.transform(X_TEST)
    )


def test_outliers_do_not_set_embedding_scale():
    Z = fit_lle(np.vstack([X, 1e6 * make_anisotropic_gaussian(5, 64)]), "elastic").embedding_
    assert (np.ptp(Z[:-5], axis=0) > 0.25 * np.ptp(Z, axis=0)).all()


@pytest.mark.parametrize(
    ("parameters", "convert"),
    [
        ({"n_components": 1}, np.asarray),
        ({"n_components": 20}, sp.csr_array),
        ({"metric": "cosine"}, np.asarray),
        ({"metric": "cosine"}, sp.csr_array),
        ({"metric": "correlation"}, np.asarray),
        ({"metric": "correlation"}, sp.csr_array),
        ({"n_landmarks": 300}, np.asarray),
        ({"n_landmarks": 300}, sp.csr_array),
        ({"n_landmarks": "auto"}, np.asarray),
        ({"repair": False}, np.asarray),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_held_out_accuracy_is_high_across_parameters(parameters, convert):
    model = fit_lle(convert(X), "elastic", **parameters)
    assert compute_knn_accuracy(model.embedding_, model.transform(convert(X_TEST))) > 0.88


def test_precomputed_distances_give_high_held_out_accuracy():
    model = fit_lle(cdist(X, X), "auto", metric="precomputed")
    assert compute_knn_accuracy(model.embedding_, model.transform(cdist(X_TEST, X))) > 0.95


@pytest.mark.parametrize("method", ["elastic", "auto"])
def test_large_dask_array_uses_landmarks(method, monkeypatch):
    monkeypatch.setattr(training_data, "MAX_AUTO_SAMPLES", 1000)
    monkeypatch.setattr(training_data, "POOL_LANDMARKS", 300)
    data, labels = make_blobs(3000, n_features=10, centers=6, random_state=0)
    model = fit_lle(da.from_array(data, chunks=(1000, 10)), method, n_landmarks="auto")
    assert (model.method_, model.n_landmarks_) == ("elastic", 300)
    assert (labels[reference.find_neighbors(model.embedding_, 1)[:, 0]] == labels).all()


def test_duplicates_have_equal_coordinates():
    model = fit_lle(np.vstack([X, X[:1].repeat(50, axis=0)]), "elastic")
    assert (model.embedding_[-50:] == model.embedding_[0]).all()
    assert model.diagnostics_.n_duplicates == 50


@pytest.mark.parametrize("method", ["elastic", "auto"])
def test_alignment_matrix_and_linear_map_reject_method(method):
    with pytest.raises(ValueError, match="quadratic form"):
        numballe.alignment_matrix(X, n_neighbors=12, n_components=2, method=method)
    with pytest.raises(ValueError, match="quadratic form"):
        numballe.LinearLocalEmbedding(method=method).fit(X)


@pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")
@parametrize_with_checks([LocallyLinearEmbedding(method=name) for name in ("elastic", "auto")])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)
