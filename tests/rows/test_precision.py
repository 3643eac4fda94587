"""float32 input is stored as float32, and gives the results of its float64 conversion."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_swiss_roll

from numballe import LinearLocalEmbedding, LocallyLinearEmbedding
from numballe._neighbors import candidate_filter, kd_tree
from numballe._rows.dense import DenseRows
from numballe._rows.matmul import multiply_matrices, multiply_transposed
from numballe._rows.preprocessor import Preprocessor

pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


def make_float32_roll(n_features, n_samples=700):
    rng = np.random.default_rng(0)
    X = make_swiss_roll(n_samples, random_state=0)[0] @ rng.normal(size=(3, n_features))
    return (X + rng.normal(0, 100, n_features)).astype(np.float32)


def preprocess_training_rows(X):
    preprocessor = Preprocessor.from_data(X, "euclidean")
    return preprocessor, preprocessor.transform(X, training=True)


@pytest.mark.parametrize("scale", [1e-42, 1e-30, 1.0, 1e35])
def test_float32_is_stored_losslessly_at_any_scale(scale):
    X = make_float32_roll(7) * np.float32(scale)
    preprocessor, rows = preprocess_training_rows(X)
    assert rows.points.dtype == np.float32
    assert_array_equal(preprocessor.restore_input(rows), X)


def test_scaling_that_would_underflow_falls_back_to_float64():
    X = make_float32_roll(101) / 1000
    X[-1] = np.finfo(np.float32).max
    preprocessor, rows = preprocess_training_rows(X)
    assert rows.points.dtype == np.float64
    assert_array_equal(preprocessor.restore_input(rows), X)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("u1", "f4"), ("i2", "f4"), ("f2", "f4"), (">f4", "f4"), ("i4", "f8"), ("f8", "f8")],
)
def test_storage_dtype_holds_every_input_value(dtype, expected):
    X = np.random.default_rng(0).integers(200, size=(50, 3)).astype(dtype)
    assert preprocess_training_rows(X)[1].points.dtype == expected


@pytest.mark.parametrize("n_features", [1, 2, 5])
def test_duplicate_hashing_reads_every_float32_column(n_features):
    X = np.random.default_rng(0).integers(2, size=(100, n_features)).astype(np.float32)
    expected = (X[:, None] == X).all(axis=2).argmax(axis=1)
    assert_array_equal(DenseRows.from_points(X).find_duplicate_indices(), expected)


def test_matrix_products_accumulate_in_float64():
    rng = np.random.default_rng(0)
    left, right = rng.random((700, 601), np.float32), rng.random((601, 40))
    expected = left.astype(np.float64) @ right
    assert_allclose(multiply_matrices(left, right), expected, rtol=1e-13)
    assert_allclose(multiply_transposed(left, expected), left.T @ expected, rtol=1e-13)


@pytest.mark.parametrize(
    ("n_features", "parameters"),
    [
        (3, {"method": "ltsa"}),
        (9, {"method": "rigid"}),
        (51, {"method": "elastic"}),
        (51, {"method": "standard", "neighbors_algorithm": "kd_tree"}),
        (51, {"method": "standard", "n_landmarks": 200}),
    ],
)
def test_float32_model_equals_float64_model(n_features, parameters):
    X = make_float32_roll(n_features)
    queries = X[:50] + np.random.default_rng(1).normal(0, 0.1, (50, n_features))
    single, double = (
        LocallyLinearEmbedding(n_neighbors=10, random_state=0, **parameters).fit(X.astype(dtype))
        for dtype in (np.float32, np.float64)
    )
    assert_array_equal(single.embedding_, double.embedding_)
    for name in ("transform", "score_samples", "jacobian", "score"):
        assert_array_equal(getattr(single, name)(queries), getattr(double, name)(queries))
    assert_array_equal(single.nbrs_.kneighbors(queries), double.nbrs_.kneighbors(queries))
    Z = single.embedding_[:20] * 0.99
    assert_array_equal(single.inverse_transform(Z), double.inverse_transform(Z))


def test_float32_linear_map_equals_float64_map():
    X = make_float32_roll(9)
    single, double = (LinearLocalEmbedding().fit(X.astype(dtype)) for dtype in ("f4", "f8"))
    assert_allclose(single.embedding_, double.embedding_, atol=1e-9)


def test_search_kernels_compile_once_for_all_dtypes():
    X = make_float32_roll(51)
    for algorithm in ("brute", "kd_tree"):
        for dtype in (np.float32, np.float64):
            estimator = LocallyLinearEmbedding(n_neighbors=10, neighbors_algorithm=algorithm)
            estimator.fit(X.astype(dtype)).transform(X[:5])
    for kernel in (candidate_filter.filter_candidates, kd_tree._search_tree):
        assert len({signature[3:] for signature in kernel._serial_kernel.signatures}) == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_saved_float32_model_is_small_and_reproduces_training_samples(metric):
    X = make_float32_roll(201)
    saved = pickle.dumps(LocallyLinearEmbedding(n_neighbors=10, metric=metric).fit(X))
    assert len(saved) < 1.2 * X.nbytes
    estimator = pickle.loads(saved)
    for dtype in (np.float32, np.float64):
        assert_array_equal(estimator.transform(X.astype(dtype)), estimator.embedding_)


def test_cosine_rounding_spares_float64_queries():
    X = make_float32_roll(20)
    queries = np.vstack([X[0], X[0] + np.random.default_rng(0).normal(0, 1e-9, 20)])
    rounded, unrounded = Preprocessor.from_data(X, "cosine").transform(queries).points
    assert_array_equal(rounded, rounded.astype(np.float32))
    assert_allclose(unrounded, queries[1] / np.linalg.norm(queries[1]), rtol=1e-14)


def test_cosine_merges_float32_multiples():
    X = make_float32_roll(20)
    X = np.vstack([X, 3 * X[:50], X[:50] / 7])
    Z = LocallyLinearEmbedding(n_neighbors=10, metric="cosine").fit_transform(X)
    assert_array_equal(Z[-100:], np.tile(Z[:50], (2, 1)))
