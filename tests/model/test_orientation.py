"""``init``, and the signs of the axes without it."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from support import fit_lle, make_anisotropic_gaussian, make_s_surface

from benchmarks.updates import compute_agreement, compute_shift
from numballe import LocallyLinearEmbedding

REFLECTION = np.array([[0.6, 0.8], [0.8, -0.6]])


@pytest.mark.parametrize("scale", [1e-200, 3.0, 1e200])
def test_elastic_keeps_arrangement_scale_and_position_of_init(scale):
    X, y = load_digits(return_X_y=True)
    init = PCA(2).fit_transform(X[:600]) @ REFLECTION + 50
    model = LocallyLinearEmbedding(method="elastic")
    Z = model.fit_transform(X[:600], init=scale * init) / scale
    assert compute_shift(Z, init) < 0.4
    assert Z.var(axis=0).sum() == pytest.approx(init.var(axis=0).sum())
    assert compute_agreement(Z, y[:600]) > 0.9 > compute_agreement(init, y[:600])
    all_coordinates = np.vstack([Z, model.transform(X[600:900]) / scale])
    assert compute_agreement(all_coordinates, y[:900], slice(600, None)) > 0.8


def test_elastic_follows_arrangement_that_alignment_cannot_give():
    X, y = load_digits(return_X_y=True)
    init = np.c_[np.cos(0.2 * np.pi * y), np.sin(0.2 * np.pi * y)][:600]
    Z = LocallyLinearEmbedding(method="elastic").fit_transform(X[:600], init=init)
    assert compute_shift(Z, init) < 0.4


@pytest.mark.parametrize("n_landmarks", [None, 200])
def test_rigid_is_aligned_with_init_but_keeps_units_of_input(n_landmarks):
    X = 1000 * make_s_surface(600)[0]
    model = fit_lle(X, "rigid", n_landmarks=n_landmarks)
    expected = model.embedding_ @ REFLECTION
    Z = model.fit_transform(X, init=expected / 50 + 7)
    np.testing.assert_allclose(Z, expected + 7, atol=1e-6)
    np.testing.assert_allclose(pdist(model.transform(X)), pdist(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ("pca", "is a str"),
        (np.eye(50, 3), r"shape \(50, 3\)"),
        (np.ones((50, 2)), "rows of init are equal"),
        (np.full((50, 2), np.nan), "init contains NaN"),
    ],
)
def test_invalid_init_is_rejected(init, message):
    with pytest.raises(ValueError, match=message):
        LocallyLinearEmbedding().fit(make_s_surface(50)[0], init=init)


@pytest.mark.parametrize("method", ["rigid", "elastic"])
def test_removing_extreme_samples_flips_no_axis(method):
    X = make_s_surface(600)[0]
    Z = fit_lle(X, method).embedding_
    kept = np.setdiff1d(np.arange(600), np.argsort(-Z, axis=0)[:10])
    correlations = np.corrcoef(Z[kept].T, fit_lle(X[kept], method).embedding_.T).diagonal(2)
    assert correlations.min() > 0.9


@pytest.mark.parametrize(("metric", "n_columns"), [("correlation", 20), ("euclidean", 2**31 - 1)])
def test_sparse_input_has_signs_of_dense_input(metric, n_columns):
    X = make_anisotropic_gaussian(300, 20) + 5 * make_anisotropic_gaussian(300, 1, seed=1)
    sparse = sp.csr_array(X)
    sparse.resize(300, n_columns)
    expected = fit_lle(X, "elastic", metric=metric).embedding_
    assert compute_shift(fit_lle(sparse, "elastic", metric=metric).embedding_, expected) < 0.5
