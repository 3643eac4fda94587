"""``inverse_transform`` for dense, sparse and precomputed input."""

import numpy as np
import pytest
import scipy.sparse as sp
from rows.rbf_data import RBF_FEATURES, X
from scipy.spatial.distance import cdist
from support import (
    METHODS,
    fit_lle,
    fit_without_warnings,
    make_roll,
    rotate_into_dimension,
)

# On so few rows "standard" is often repaired. These tests only compare code paths with each other.
pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


@pytest.mark.parametrize("parameters", [{}, {"n_landmarks": 2000}])
def test_inverse_transform_reconstructs_held_out_rows(parameters):
    data = rotate_into_dimension(make_roll(21_000), 6)[0] + 500
    fitted, held_out = fit_lle(data[:20_000], "ltsa", **parameters), data[20_000:]
    errors = np.linalg.norm(fitted.inverse_transform(fitted.transform(held_out)) - held_out, axis=1)
    assert np.sqrt(np.mean(errors**2)) < 0.01 * np.linalg.norm(data.std(axis=0))


@pytest.mark.parametrize("method", METHODS)
def test_inverse_transform_returns_training_rows(method):
    fitted = fit_lle(X, method)
    np.testing.assert_array_equal(fitted.inverse_transform(fitted.embedding_), X)
    with pytest.raises(ValueError, match="embedding has 2"):
        fitted.inverse_transform(X)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize("padding", [0, 20_000])
def test_sparse_inverse_transform_equals_the_dense_result(metric, padding):
    data = np.pad(RBF_FEATURES[:300], [(0, 0), (0, padding)])
    sparse = fit_without_warnings(sp.csr_array(data), "ltsa", metric=metric)
    dense = fit_without_warnings(data, "ltsa", metric=metric)
    Z = 0.99 * dense.embedding_[:20]
    result = sparse.inverse_transform(Z)
    assert isinstance(result, sp.csr_array)
    np.testing.assert_allclose(result.toarray(), dense.inverse_transform(Z), atol=1e-6)


def test_inverse_transform_rejects_centered_rows_that_exceed_memory():
    data = sp.csr_array(RBF_FEATURES)
    data.resize(len(RBF_FEATURES), 2**30)
    fitted = fit_without_warnings(data, metric="correlation")
    with pytest.raises(MemoryError, match="500 centred rows"):
        fitted.inverse_transform(fitted.embedding_)


def test_inverse_transform_rejects_precomputed_metric():
    with pytest.raises(ValueError, match="needs features"):
        fit_lle(cdist(X, X), metric="precomputed").inverse_transform([[0, 0]])
