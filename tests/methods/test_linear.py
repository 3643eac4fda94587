"""The linear map of LinearLocalEmbedding."""

import numpy as np
import pytest
import reference
import scipy.linalg
import scipy.sparse as sp
from support import (
    METHODS,
    assert_standardized,
    compute_subspace_angle,
    fit_lle,
    make_anisotropic_gaussian,
    make_s_surface,
    rotate_into_dimension,
)

from numballe import (
    LinearLocalEmbedding,
)

X = make_anisotropic_gaussian(300, 8) + 5


@pytest.mark.parametrize("method", METHODS)
def test_components_solve_generalized_eigenproblem(method):
    model = LinearLocalEmbedding(n_neighbors=12, method=method).fit(X)
    centered = X - X.mean(axis=0)
    projected_matrix = centered.T @ reference.build_alignment_matrix(X, 12, 2, method) @ centered
    eigenvalues, eigenvectors = scipy.linalg.eigh(projected_matrix, centered.T @ centered)
    np.testing.assert_allclose(np.abs(model.components_), np.abs(eigenvectors[:, :2].T), atol=1e-8)
    assert model.reconstruction_error_ == pytest.approx(eigenvalues[:2].sum())
    assert_standardized(model.embedding_)
    np.testing.assert_allclose(model.transform(X), model.embedding_, atol=1e-13)
    np.testing.assert_allclose(model.transform(X + 1), (X + 1 - model.mean_) @ model.components_.T)


def test_small_scale_feature_counts_toward_rank():
    model = LinearLocalEmbedding(n_neighbors=12, n_components=3).fit(X[:, :3] * [1, 1, 1e-9])
    assert compute_subspace_angle(model.embedding_, X[:, :3] - X[:, :3].mean(axis=0)) < 1e-5


@pytest.mark.parametrize("n_features", [30, 500])
def test_rank_deficient_features_do_not_change_embedding(n_features):
    expected = LinearLocalEmbedding(n_neighbors=12).fit_transform(X)
    padded_data = rotate_into_dimension((X, None), n_features)[0]
    actual = LinearLocalEmbedding(n_neighbors=12).fit_transform(padded_data)
    np.testing.assert_allclose(actual, expected, atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_wide_data_matches_nonlinear_embedding(method):
    wide = rotate_into_dimension(make_s_surface(300), 400, noise=0.002)[0]
    model = LinearLocalEmbedding(n_neighbors=10, method=method).fit(wide)
    expected = fit_lle(wide, method, 10).embedding_
    assert compute_subspace_angle(model.transform(wide), expected) < 1e-5


@pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize("n_features", [40, 300])
def test_sparse_input_matches_dense_input(metric, n_features):
    loadings = np.random.default_rng(0).normal(size=(5, n_features))
    data = (make_anisotropic_gaussian(220, 5) @ loadings).clip(0.5) - 0.5
    data = data[data.any(axis=1)]
    sparse, dense = (
        LinearLocalEmbedding(n_neighbors=10, metric=metric).fit(convert(data[20:]))
        for convert in (sp.csr_array, np.array)
    )
    np.testing.assert_allclose(
        sparse.transform(sp.csr_array(data)), dense.transform(data), atol=1e-5
    )
    np.testing.assert_allclose(
        sparse.transform(data), dense.transform(sp.csr_array(data)), atol=1e-5
    )


@pytest.mark.parametrize(
    ("data", "parameters", "message"),
    [
        (X, {"metric": "precomputed"}, "needs features"),
        (X, {"n_neighbors": "auto"}, "must be an integer"),
        (np.outer(X[:, 0], [1, 2, 3]), {}, "spans only 1"),
    ],
)
def test_invalid_input_raises_value_error(data, parameters, message):
    with pytest.raises(ValueError, match=message):
        LinearLocalEmbedding(**parameters).fit(data)
