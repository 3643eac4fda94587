"""Fits on sparse input, compared with those on dense input."""

import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from rows.rbf_data import QUERIES, RBF_FEATURES, RBF_QUERIES, X, assert_fits_match
from support import (
    METHODS,
    fit_lle,
    fit_without_warnings,
)

from numballe import (
    LinearLocalEmbedding,
    LocallyLinearEmbedding,
    barycenter_kneighbors_graph,
)
from numballe._runtime import memory

# On so few rows "standard" is often repaired. These tests only compare code paths with each other.
pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize(("padding", "expects_sparse_search"), [(0, False), (400, True)])
def test_sparse_fit_matches_dense_fit(metric, method, padding, expects_sparse_search):
    data = np.pad(np.vstack([RBF_FEATURES, RBF_FEATURES[:4]]), [(0, 0), (0, padding)])
    queries = np.pad(RBF_QUERIES, [(0, 0), (0, padding)])
    sparse = fit_without_warnings(sp.csr_array(data), method, metric=metric)
    dense = fit_without_warnings(data, method, metric=metric)
    assert (sparse.diagnostics_.neighbor_route == "sparse") == expects_sparse_search
    assert_fits_match(sparse, sp.csr_array(queries), dense, queries)
    assert_fits_match(sparse, queries, dense, sp.csr_array(queries))


def test_sparse_rows_are_scanned_if_a_dense_copy_would_not_fit(monkeypatch):
    monkeypatch.setattr(memory, "MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 2.5e6)
    assert fit_lle(sp.csr_array(RBF_FEATURES)).diagnostics_.neighbor_route == "sparse"


def test_sparse_fit_is_accurate_despite_a_large_offset():
    shifted = sp.csr_array(np.c_[RBF_FEATURES, np.full(500, 1e7), np.zeros((500, 400))])
    np.testing.assert_allclose(
        fit_lle(shifted).embedding_, fit_lle(RBF_FEATURES).embedding_, atol=1e-6
    )


@pytest.mark.parametrize(
    "to_format", [sp.csc_matrix, sp.coo_array, sp.lil_array, sp.dok_array, sp.bsr_array]
)
def test_every_sparse_format_matches_csr(to_format):
    np.testing.assert_array_equal(
        fit_lle(to_format(X)).embedding_, fit_lle(sp.csr_array(X)).embedding_
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_memory_scales_with_nonzeros_and_not_with_columns(metric):
    def hash_columns(rows):
        rows = sp.csr_array(rows)
        return sp.csr_array((rows.data, rows.indices << 20, rows.indptr), (rows.shape[0], 2**28))

    # The queries have features that no training row has.
    data = np.pad(RBF_FEATURES, [(0, 0), (2, 0)])
    queries = np.c_[QUERIES[:, :2] / 10, RBF_QUERIES]
    expected = fit_without_warnings(data, metric=metric)
    for is_traced in (False, True):  # The first iteration compiles the kernels.
        if is_traced:
            tracemalloc.start()
        fitted = fit_without_warnings(hash_columns(data), metric=metric)
        transformed = fitted.transform(hash_columns(queries))
        inverse = fitted.inverse_transform(fitted.embedding_[:5])
        score = fitted.score(hash_columns(queries))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**27
    np.testing.assert_allclose(transformed, expected.transform(queries), atol=1e-7)
    assert score == pytest.approx(expected.score(queries), abs=0.005)  # Orthogonal rows tie.
    expected_inverse = hash_columns(expected.inverse_transform(expected.embedding_[:5]))
    # With unsorted indices, the subtraction would allocate gigabytes.
    assert abs(inverse.sorted_indices() - expected_inverse).max() < 1e-9


@pytest.mark.parametrize("n_landmarks", [100, "auto"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_landmarks_match_dense_landmarks(metric, n_landmarks):
    parameters = {"metric": metric, "n_landmarks": n_landmarks}
    sparse = fit_without_warnings(sp.csr_array(RBF_FEATURES), "ltsa", **parameters)
    dense = fit_without_warnings(RBF_FEATURES, "ltsa", **parameters)
    assert sparse.n_landmarks_ == dense.n_landmarks_
    assert_fits_match(sparse, sp.csr_array(RBF_QUERIES), dense, RBF_QUERIES)


def test_landmarks_on_too_many_sparse_columns_raise_unless_automatic():
    rows = sp.csr_array(RBF_FEATURES)
    wide = sp.csr_array((rows.data, rows.indices, rows.indptr), (500, 2**30))
    with pytest.raises(MemoryError, match=r"dense copy of 400 sparse rows.*TruncatedSVD"):
        fit_lle(wide, n_landmarks=100)
    assert fit_without_warnings(wide, n_landmarks="auto").n_landmarks_ is None


def test_linear_map_of_too_many_columns_raises_memory_error(monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 1e9)
    rows = sp.csr_array(RBF_FEATURES)
    with pytest.raises(MemoryError, match="linear map of 33,554,432 features"):
        LinearLocalEmbedding().fit(
            sp.csr_array((rows.data, rows.indices, rows.indptr), (500, 2**25))
        )


@pytest.mark.filterwarnings("error::DeprecationWarning:numballe")
def test_fit_does_not_warn_when_scipy_deprecates_its_matrix_classes(monkeypatch):
    def add_deprecation_warning(original):
        def initialize(self, *arguments, **options):
            warnings.warn("Use sparse arrays.", DeprecationWarning, stacklevel=2)
            original(self, *arguments, **options)

        return initialize

    for matrix_class in (sp.csr_matrix, sp.csc_matrix, sp.coo_matrix):
        monkeypatch.setattr(
            matrix_class, "__init__", add_deprecation_warning(matrix_class.__init__)
        )
    graph = barycenter_kneighbors_graph(sp.csr_array(RBF_FEATURES), 12)
    for method in ("standard", "ltsa", "rigid"):
        fitted = LocallyLinearEmbedding(method=method).fit(sp.csr_array(X), neighbors=graph != 0)
        assert fitted.nbrs_.kneighbors_graph().shape == (500, 500)
