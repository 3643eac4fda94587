"""Duplicates are merged up to each feature's rounding error, unless a graph separates them."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph
from support import (
    METHODS,
    assert_standardized,
    compute_min_r2,
    fit_lle,
    fit_without_warnings,
    make_s_surface,
)

from numballe import LocallyLinearEmbedding

SURFACE = make_s_surface(1000)[0]

ignore_embedding_warning = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


@pytest.mark.parametrize("method", METHODS)
def test_duplicates_share_coordinates(method):
    indices = np.r_[:1000, np.random.default_rng(0).integers(1000, size=3000)]
    model = fit_lle(SURFACE[indices], method)
    np.testing.assert_array_equal(model.embedding_, model.embedding_[indices])
    assert compute_min_r2(model.embedding_, fit_lle(SURFACE, method).embedding_) > 1 - 1e-10
    assert model.diagnostics_.n_duplicates == 3000
    np.testing.assert_array_equal(model.diagnostics_.repaired_rows, np.arange(4000) >= 1000)


def test_negative_zero_is_duplicate_of_zero():
    X = np.vstack([SURFACE, [[0.0, 1, 0], [-0.0, 1, -0.0]]])
    assert fit_lle(X).diagnostics_.n_duplicates == 1


def test_n_neighbors_is_capped_by_distinct_sample_count():
    model = fit_lle(np.repeat(SURFACE[:8], 10, axis=0), "ltsa")
    assert model.n_neighbors_ == 7
    assert_standardized(model.embedding_)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_samples_equal_up_to_rounding_share_coordinates(dtype):
    angles = np.arange(1000) * 2 * np.pi / 50
    X = np.c_[np.cos(angles), np.sin(angles), np.cos(2 * angles) / 4].astype(dtype)
    X *= 1 + np.finfo(dtype).eps * np.random.default_rng(0).integers(-1, 2, X.shape).astype(dtype)
    model = fit_lle(X, n_neighbors=6)
    np.testing.assert_array_equal(model.embedding_, np.tile(model.embedding_[:50], (20, 1)))


def test_integers_with_large_offset_are_not_merged():
    counts = np.random.default_rng(0).integers(0, 10, (600, 20)).astype(float)
    counts[300:] += 1e7
    assert fit_without_warnings(counts).diagnostics_.n_duplicates == 0


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_samples_with_large_float32_feature_are_not_merged(convert, metric):
    rng = np.random.default_rng(0)
    X = np.c_[rng.choice([2e5, 9e5, 4e6], 300), rng.random((300, 5))].astype(np.float32)
    assert fit_without_warnings(convert(X), metric=metric).diagnostics_.n_duplicates == 0


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("timestamps", [[0, 1.7e12], [4e17, 1.1e18, 1.7e18]])
def test_samples_with_float64_timestamps_are_not_merged(timestamps, convert):
    rng = np.random.default_rng(0)
    X = np.c_[rng.choice(timestamps, 300), rng.random((300, 3))]
    assert fit_without_warnings(convert(X)).diagnostics_.n_duplicates == 0


def test_large_samples_do_not_set_tolerance_of_small_ones():
    X = np.random.default_rng(0).random((500, 3), np.float32)
    X[150:] *= 1e8
    assert fit_without_warnings(X).diagnostics_.n_duplicates == 0


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_errors_are_merged_despite_large_feature(dtype, convert, metric):
    rng = np.random.default_rng(0)
    X = np.c_[rng.choice([1e3, 1e4], 100), rng.normal(size=(100, 3))].astype(dtype).repeat(4, 0)
    X *= 1 + np.finfo(dtype).eps * rng.integers(-1, 2, X.shape).astype(dtype)
    assert fit_without_warnings(convert(X), metric=metric).diagnostics_.n_duplicates == 300


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("first_feature", "distinct_count"), [(np.cos, 50), (np.sin, 49)])
def test_rounding_errors_are_merged_at_zero_crossings(first_feature, distinct_count, dtype):
    angles = np.arange(2000) * 2 * np.pi / 50
    X = np.c_[first_feature(angles), np.sin(2 * angles), np.sin(3 * angles)].astype(dtype)
    assert fit_without_warnings(X).diagnostics_.n_duplicates == len(X) - distinct_count


@ignore_embedding_warning
@pytest.mark.parametrize("multiplicity", [2, 7, 30])
@pytest.mark.parametrize("graph_type", ["knn", "symmetric", "no zero distances", "radius"])
def test_duplicates_in_precomputed_graph_are_merged(graph_type, multiplicity):
    X = make_s_surface(400)[0]
    X = np.random.default_rng(0).permutation(np.vstack([X, X[:10].repeat(multiplicity - 1, 0)]))
    graph = kneighbors_graph(
        X, 12, mode="distance" if graph_type == "no zero distances" else "connectivity"
    )
    graph.eliminate_zeros()
    if graph_type == "symmetric":
        graph = graph + graph.T
    if graph_type == "radius":
        graph = radius_neighbors_graph(X, 0.5)
    model = LocallyLinearEmbedding().fit(X, neighbors=graph)
    assert model.diagnostics_.n_duplicates == len(X) - 400


@ignore_embedding_warning
def test_near_duplicates_in_precomputed_graph_are_interpolated():
    X = make_s_surface(400)[0].repeat(4, axis=0)
    X += 1e-5 * np.random.default_rng(0).normal(size=X.shape)
    model = LocallyLinearEmbedding(method="ltsa").fit(X, neighbors=kneighbors_graph(X, 12))
    assert model.diagnostics_.repairs["near-duplicates placed"] >= 1200


@pytest.mark.parametrize("convert", [np.array, sp.csr_array])
@pytest.mark.parametrize(("metric", "value"), [("cosine", 0.0), ("correlation", 3.0)])
def test_zero_norm_samples_are_excluded_and_centered(metric, value, convert):
    X = np.random.default_rng(0).lognormal(0, 2, size=(300, 40))
    with_zero_norm = np.vstack([np.full((2, 40), value), X])
    expected, model = (
        fit_without_warnings(convert(samples), "modified", metric=metric)
        for samples in (X, with_zero_norm)
    )
    assert compute_min_r2(model.embedding_[2:], expected.embedding_) > 1 - 1e-8
    np.testing.assert_allclose(model.embedding_[:2], 0, atol=1e-12)
    np.testing.assert_allclose(
        model.transform(convert(with_zero_norm)), model.embedding_, atol=1e-12
    )
    assert model.nbrs_.kneighbors(return_distance=False).min() >= 2
    assert model.diagnostics_.repairs["rows without direction centred"] == 2
