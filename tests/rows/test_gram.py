"""The Gram matrices of patches, including rank-deficient ones."""

import numpy as np
import pytest
import scipy.sparse as sp

from numballe._patches.barycentric_weights import fill_weights
from numballe._rows.dense import DenseRows
from numballe._rows.preprocessor import Preprocessor
from numballe._runtime.threads import acquire_global_lock


@pytest.mark.parametrize("n_neighbors", [10, 60, 100])
@pytest.mark.parametrize("rank", [4, 120])
@pytest.mark.parametrize("storage", ["dense", "full sparse", "sparse"])
def test_patches_preserve_inner_products(n_neighbors, rank, storage):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, rank)) @ rng.normal(size=(rank, 120)) / 100
    n_zero_columns = 9000 if storage == "sparse" else 0
    data = X if storage == "dense" else sp.csr_array(np.pad(X, [(0, 0), (0, n_zero_columns)]))
    preprocessor = Preprocessor.from_data(data, "euclidean")
    neighbor_indices = np.argsort(rng.random((7, 150)))[:, :n_neighbors].astype(np.int32)
    rows = preprocessor.transform(data)
    patches = np.empty((7, n_neighbors, n_neighbors))
    assert isinstance(rows, DenseRows) == (storage == "dense")
    with acquire_global_lock(None):
        rows.fill_patches(rows, 3, neighbor_indices, patches)
    differences = np.ldexp(X[neighbor_indices] - X[3:10, None], preprocessor.exponent)
    np.testing.assert_allclose(patches.mT @ patches, differences @ differences.mT, atol=1e-11)


@pytest.mark.parametrize("n_neighbors", [6, 30, 200])
def test_singular_gram_matrix_gives_exact_weights_without_regularization(n_neighbors):
    rng = np.random.default_rng(0)
    patches = rng.normal(size=(4, n_neighbors, 3)) @ rng.normal(size=(4, 3, n_neighbors))
    weights = np.empty((4, n_neighbors))
    fill_weights(patches.copy(), 0.0, weights)
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    np.testing.assert_allclose(np.matvec(patches, weights), 0, atol=1e-8)
