"""The cosine and correlation metrics."""

import numpy as np
import pytest
import scipy.sparse as sp
from rows.rbf_data import RBF_FEATURES, RBF_QUERIES, X, assert_fits_match
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize
from support import (
    METHODS,
    fit_without_warnings,
)

# On so few rows "standard" is often repaired. These tests only compare code paths with each other.
pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angular_metrics_are_euclidean_on_unit_rows(metric, method):
    def normalize_rows(rows):
        return normalize(rows - rows.mean(axis=1, keepdims=True) * (metric == "correlation"))

    row_norms = np.geomspace(1e-200, 1e200, len(X))[:, None]
    fitted = fit_without_warnings(RBF_FEATURES * row_norms, method, metric=metric)
    assert_fits_match(
        fitted,
        RBF_QUERIES,
        fit_without_warnings(normalize_rows(RBF_FEATURES), method),
        normalize_rows(RBF_QUERIES),
    )
    np.testing.assert_allclose(
        fitted.nbrs_.kneighbors(RBF_QUERIES, 3)[0],
        np.sort(cdist(RBF_QUERIES, RBF_FEATURES, metric))[:, :3],
        atol=1e-12,
    )


@pytest.mark.parametrize("offset", [1e5, 1e8])
def test_correlation_of_full_sparse_rows_ignores_their_offset(offset):
    data = np.random.default_rng(0).random((300, 40)) + offset
    sparse = fit_without_warnings(sp.csr_array(data), metric="correlation")
    dense = fit_without_warnings(data, metric="correlation")
    np.testing.assert_allclose(sparse.embedding_, dense.embedding_, atol=1e-6)
