"""The approximate search over sparse rows, against distances computed by NumPy."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

from numballe import LocallyLinearEmbedding
from numballe._neighbors import postings, selection, sparse_approximate, sparse_graph
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._rows.preprocessor import Preprocessor
from numballe._runtime import memory, threads

N_SAMPLES, N_FEATURES, N_QUERIES = 1500, 600, 100


@pytest.fixture(autouse=True)
def reduce_search_effort(monkeypatch):
    """At this size, the default postings and pivots would cover nearly all rows."""
    monkeypatch.setattr(postings, "MAX_POSTINGS", 200)
    monkeypatch.setattr(sparse_graph, "N_PIVOT_QUERIES", 5)
    with threads.acquire_global_lock(None):
        yield


def make_counts():
    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(N_FEATURES, 0.03), 12)
    mixtures = rng.dirichlet(np.full(12, 0.2), N_SAMPLES + N_QUERIES)
    return rng.poisson(40 * mixtures @ topics).astype(float)


def make_signed_counts():
    return make_counts() * np.random.default_rng(1).choice([-1, 1], N_FEATURES)


def make_one_hot():
    categories = np.random.default_rng(0).geometric(0.3, (N_SAMPLES + N_QUERIES, 8)).clip(max=14)
    return np.eye(15)[categories].reshape(len(categories), -1)


def compute_reference_distances(queries, X, metric="euclidean"):
    if metric == "correlation":
        queries, X = (A - A.mean(axis=1, keepdims=True) for A in (queries, X))
    if metric != "euclidean":
        queries, X = (A / np.linalg.norm(A, axis=1, keepdims=True) for A in (queries, X))
    return (queries**2).sum(axis=1)[:, None] + (X**2).sum(axis=1) - 2 * queries @ X.T


def compute_graph_distances(X, metric="euclidean"):
    return compute_reference_distances(X, X, metric) + np.diag(np.full(len(X), np.inf))


def compute_row_recalls(distances, neighbor_indices):
    assert (np.diff(np.sort(neighbor_indices)) > 0).all()
    radii = np.sort(distances)[:, neighbor_indices.shape[1] - 1, None]
    return (np.take_along_axis(distances, neighbor_indices, 1) <= radii + 1e-9).mean(axis=1)


def build_search(X, metric="euclidean"):
    """Return the index, and a function that converts queries."""
    X = sp.csr_array(X)
    preprocessor = Preprocessor.from_data(X, metric)
    index = NeighborIndex(preprocessor.transform(X, training=True), 10, "nndescent")
    assert isinstance(index.backend, sparse_approximate.SparseApproximateIndex)
    return index, lambda queries: preprocessor.transform(sp.csr_array(queries))


@pytest.mark.parametrize("n_neighbors", [10, 45])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize("make_data", [make_counts, make_signed_counts, make_one_hot])
def test_recall_is_high_and_reported(make_data, metric, n_neighbors):
    X, queries = np.split(make_data(), [N_SAMPLES])
    index, convert = build_search(X, metric)
    graph = index.build_graph(n_neighbors, seed=0)
    recall = compute_row_recalls(compute_graph_distances(X, metric), graph.knn.indices).mean()
    assert graph.algorithm == "nndescent"
    assert recall > 0.96
    assert graph.recall == pytest.approx(recall, abs=0.03)
    indices = index.query(convert(queries), n_neighbors).indices
    assert (
        compute_row_recalls(compute_reference_distances(queries, X, metric), indices).mean() > 0.96
    )


def test_small_groups_and_outliers_keep_their_neighbors():
    rng, X = np.random.default_rng(2), make_counts()
    X[:12] = rng.poisson(8 * (rng.random(N_FEATURES) < 0.03), (12, N_FEATURES))
    X[12:20] = 30 * rng.random((8, N_FEATURES)) * (rng.random((8, N_FEATURES)) < 0.05)
    X[20] = 0
    indices = build_search(X)[0].build_graph(10, seed=0).knn.indices
    assert (compute_row_recalls(compute_graph_distances(X), indices)[:21] == 1).all()


@pytest.mark.parametrize(("n_samples", "n_neighbors"), [(2, 1), (21, 20), (22, 21), (300, 299)])
def test_lists_are_complete_without_shared_features(n_samples, n_neighbors):
    X = np.eye(n_samples, 5000) * np.arange(1, n_samples + 1)[:, None]
    index, convert = build_search(X)
    indices = index.build_graph(n_neighbors, seed=0).knn.indices
    assert (compute_row_recalls(compute_graph_distances(X), indices) == 1).all()
    indices = index.query(convert(np.eye(1, 5000, 4999)), n_samples).indices
    np.testing.assert_array_equal(indices[0], np.arange(n_samples))


def test_queries_do_not_depend_on_batch_threads_or_pickling():
    X, queries = np.split(make_counts(), [N_SAMPLES])
    index, convert = build_search(X)
    expected = index.query(convert(queries), 10).indices
    index.build_graph(30, seed=1)
    for batch in (slice(7, 8), slice(None, None, -3)):
        indices = index.query(convert(queries[batch]), 10).indices
        np.testing.assert_array_equal(indices, expected[batch])
    with threads.acquire_global_lock(1):
        restored = pickle.loads(pickle.dumps(index))
        np.testing.assert_array_equal(restored.query(convert(queries), 10).indices, expected)


@pytest.mark.parametrize(
    ("algorithm", "may_approximate", "max_exact_rows", "max_slowdown", "expected"),
    [
        ("auto", True, 100, 0, "nndescent"),
        ("auto", False, 100, 0, "sparse"),
        ("auto", True, 30_000, 0, "sparse"),
        ("auto", True, 100, 1.5, "sparse"),
        ("brute", True, 100, 0, "sparse"),
        ("kd_tree", True, 100, 0, "sparse"),
    ],
)
def test_selection(monkeypatch, algorithm, may_approximate, max_exact_rows, max_slowdown, expected):
    monkeypatch.setattr(selection, "MAX_EXACT_ROWS", max_exact_rows)
    monkeypatch.setattr(selection, "MAX_EXACT_SLOWDOWN", max_slowdown)
    X = sp.csr_array(make_counts())
    rows = Preprocessor.from_data(X, "euclidean").transform(X)
    assert selection.build_index(rows, 10, algorithm, False, may_approximate).name == expected


def test_memory_is_checked(monkeypatch):
    monkeypatch.setattr(memory, "fits_in_memory", lambda n_bytes: n_bytes < 2e6)
    with pytest.raises(MemoryError, match="approximate neighbour search"):
        build_search(make_counts())[0].build_graph(10, seed=0)


@pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")
def test_estimator_fits_and_transforms():
    X = sp.csr_array(make_counts()[:400])
    model = LocallyLinearEmbedding(n_neighbors=12, neighbors_algorithm="nndescent").fit(X[:350])
    assert model.diagnostics_.neighbor_recall > 0.96
    assert np.isfinite(model.transform(X[350:])).all()
