"""Fits on a sparse graph of distances, and on a matrix in which inf means unknown."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer, kneighbors_graph
from sklearn.pipeline import make_pipeline
from support import METHODS, compute_min_r2, compute_subspace_angle, fit_lle, make_roll

from numballe import (
    EmbeddingWarning,
    LocallyLinearEmbedding,
    alignment_matrix,
    embedding_score,
    locally_linear_embedding,
)
from numballe._rows.patch_completion import complete_patch_distances

pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")

(X, TRUTH), QUERIES = make_roll(1500), make_roll(50, seed=1)[0]
TRANSFORMER = KNeighborsTransformer(n_neighbors=60).fit(X)
GRAPH = TRANSFORMER.transform(X)
DIGITS, LABELS = load_digits(return_X_y=True)


def build_graph(points, n_stored):
    return KNeighborsTransformer(n_neighbors=n_stored).fit_transform(points)


def fit_graph(graph, method="ltsa", n_neighbors=10, **parameters):
    return fit_lle(graph, method, n_neighbors, metric="precomputed", **parameters)


def hide_distant_pairs(distances, max_distance=6):
    return np.where(distances < max_distance, distances, np.inf)


@pytest.mark.parametrize("method", [*METHODS, "rigid"])
def test_graph_of_60_neighbors_matches_the_features(method):
    fitted, expected = fit_graph(GRAPH, method), fit_lle(X, method, 10)
    assert fitted.diagnostics_.neighbor_route == "graph"
    Z = np.vstack([fitted.embedding_, fitted.transform(TRANSFORMER.transform(QUERIES))])
    expected_Z = np.vstack([expected.embedding_, expected.transform(QUERIES)])
    assert compute_subspace_angle(Z, expected_Z) < 1e-3
    assert method == "standard" or compute_min_r2(Z, TRUTH) > 0.99
    np.testing.assert_array_equal(fitted.transform(GRAPH), fitted.embedding_)


@pytest.mark.parametrize("n_stored", [5, 15])
def test_elastic_needs_only_the_graph(n_stored):
    def measure_accuracy(*steps):
        model = make_pipeline(*steps, KNeighborsClassifier(10)).fit(DIGITS[::2], LABELS[::2])
        return model.score(DIGITS[1::2], LABELS[1::2])

    from_graph = LocallyLinearEmbedding(method="elastic", metric="precomputed")
    accuracy = measure_accuracy(KNeighborsTransformer(n_neighbors=n_stored), from_graph)
    assert accuracy > measure_accuracy(LocallyLinearEmbedding(method="elastic")) - 0.02


def test_elastic_layout_is_that_of_the_features():
    expected = fit_lle(X, "elastic").embedding_
    np.testing.assert_allclose(fit_graph(build_graph(X, 12), "elastic", 12).embedding_, expected)


def test_auto_selects_rigid_only_if_patches_are_known():
    assert fit_graph(GRAPH, "auto").method_ == "rigid"
    assert fit_graph(build_graph(X, 12), "auto").method_ == "elastic"


@pytest.mark.parametrize(("points", "n_stored"), [(X, 5), (X, 20), (DIGITS[:600], 10)])
def test_error_gives_a_sufficient_number_of_neighbors(points, n_stored):
    with pytest.raises(ValueError, match=r"X lacks .* method='elastic'") as error:
        fit_graph(build_graph(points, n_stored))
    n_required = int(re.search(r"Store (\d+) neighbours", str(error.value))[1])
    assert n_stored < n_required < 150
    assert fit_graph(build_graph(points, n_required)).score(build_graph(points, n_required)) > 0.5


def test_repair_that_outgrows_the_graph_warns():
    with pytest.warns(EmbeddingWarning, match=r"n_neighbors was raised.*Store \d+ neighbours"):
        fit_graph(build_graph(X, 14), "ltsa", 4)


def test_grid_search_over_a_pipeline_and_over_a_graph():
    lle = LocallyLinearEmbedding(n_neighbors=8, method="ltsa", metric="precomputed")
    pipeline = make_pipeline(KNeighborsTransformer(n_neighbors=60), lle)
    grid = {"locallylinearembedding__n_components": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=[(np.arange(1300), np.arange(1300, 1500))]).fit(X)
    assert search.best_index_ == 1 and search.best_score_ > 0.9
    scores = cross_val_score(lle, GRAPH, cv=[(np.arange(1300), np.arange(1300, 1500))])
    assert scores.min() > 0.9


def test_infinity_means_unknown():
    fitted = fit_graph(hide_distant_pairs(cdist(X, X)), "rigid")
    expected = fit_lle(X, "rigid", 10)
    np.testing.assert_allclose(pdist(fitted.embedding_), pdist(expected.embedding_), atol=0.05)
    Z = fitted.transform(hide_distant_pairs(cdist(QUERIES, X)))
    np.testing.assert_allclose(Z, fitted.transform(cdist(QUERIES, X)))
    np.testing.assert_allclose(pdist(Z), pdist(expected.transform(QUERIES)), atol=0.05)


def test_complete_matrix_takes_incomplete_queries():
    fitted, distances = fit_graph(cdist(X, X)), cdist(QUERIES, X)
    for queries in (hide_distant_pairs(distances), TRANSFORMER.transform(QUERIES)):
        np.testing.assert_allclose(fitted.transform(queries), fitted.transform(distances))
        assert fitted.score(queries) == pytest.approx(fitted.score(distances), abs=0.05)


@pytest.mark.parametrize("n_stored", [3, 60])
def test_transform_does_not_depend_on_the_batch(n_stored):
    fitted, queries = (
        fit_graph(GRAPH, "elastic"),
        TRANSFORMER.kneighbors_graph(QUERIES, n_stored, "distance"),
    )
    singly = np.vstack([fitted.transform(queries[[i]]) for i in range(10)])
    np.testing.assert_array_equal(singly, fitted.transform(queries)[:10])


def test_nbrs_returns_the_stored_distances_first():
    search = fit_graph(GRAPH).nbrs_
    distances, indices = search.kneighbors(
        TRANSFORMER.kneighbors_graph(QUERIES, 5, "distance"), 200
    )
    expected_distances, expected_indices = TRANSFORMER.kneighbors(QUERIES, 5)
    np.testing.assert_array_equal(indices[:, :5], expected_indices)
    np.testing.assert_allclose(distances[:, :5], expected_distances)
    assert (np.diff(distances) >= 0).all() and np.diff(np.sort(indices)).all()


def test_stored_zeros_merge_duplicates():
    fitted = fit_graph(build_graph(np.vstack([X, X[:40]]), 60))
    assert fitted.diagnostics_.n_duplicates == 40
    np.testing.assert_array_equal(fitted.embedding_[-40:], fitted.embedding_[:40])
    assert compute_min_r2(fitted.embedding_, TRUTH) > 0.99


@pytest.mark.parametrize("method", ["ltsa", "rigid", "elastic"])
def test_connected_components_are_embedded_apart(method):
    sizes = [1500, 1500, 7]
    graph = sp.block_diag([GRAPH, GRAPH, build_graph(X[:7] / 20, 6)], format="csr")
    Z, labels = fit_graph(graph, method).embedding_, np.repeat([0, 1, 2], sizes)
    assert KNeighborsClassifier(1).fit(Z[::2], labels[::2]).score(Z[1::2], labels[1::2]) > 0.99
    assert method == "elastic" or compute_min_r2(Z[1500:], TRUTH) > 0.99


def test_functions_take_a_graph():
    sizes, fitted = {"n_neighbors": 10, "n_components": 2, "method": "ltsa"}, fit_graph(GRAPH)
    matrix = alignment_matrix(GRAPH, metric="precomputed", **sizes)
    assert abs(matrix - alignment_matrix(X, **sizes)).max() < 1e-3
    Z = locally_linear_embedding(fitted.nbrs_, **sizes)[0]
    assert compute_subspace_angle(Z, fitted.embedding_) < 1e-3
    unrolled, projected = (
        embedding_score(GRAPH, each, metric="precomputed") for each in (Z, X[:, :2])
    )
    assert unrolled > 0.95 > 0.8 > projected
    with pytest.raises(ValueError, match="Store"):
        alignment_matrix(build_graph(X, 10), metric="precomputed", **sizes)


@pytest.mark.parametrize("n_stored", [15, 40])
def test_score_of_the_true_coordinates_is_near_one(n_stored):
    assert embedding_score(build_graph(X, n_stored), TRUTH, metric="precomputed") > 0.95


def test_trilateration_recovers_euclidean_distances():
    points = np.random.default_rng(0).normal(size=(12, 3))
    expected = cdist(points, points, "sqeuclidean")
    patches = expected[None].copy()
    for a, b in [(1, 0), (2, 0), (5, 3), (11, 10)]:
        patches[0, a, b], patches[0, b, a] = 99.0, np.inf
    complete_patch_distances(np.square(points).sum(axis=1)[None], patches)
    np.testing.assert_allclose(np.tril(patches[0]), np.tril(expected), atol=1e-10)


def map_entries(function, graph=GRAPH):
    return sp.csr_array((function(graph.data), graph.indices, graph.indptr), graph.shape)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (GRAPH[:100], "square"),
        (-GRAPH, "Negative"),
        (kneighbors_graph(X, 12), "mode='distance'"),
        (map_entries(lambda values: np.exp(-values)), "diagonal"),
        (map_entries(np.reciprocal, kneighbors_graph(X, 12, mode="distance")), "affinities"),
        (GRAPH + sp.triu(GRAPH), "symmetric"),
        (sp.block_diag([GRAPH, sp.csr_array((1, 1))]), "none for 1 of its samples"),
        (sp.csr_array((20, 20)), "none for 20 of its samples"),
        (np.full((20, 20), np.inf), "none for 20 of its samples"),
        (map_entries(lambda values: np.where(values > 5, np.nan, values)), "Use inf"),
        (np.where(np.eye(20), 0, -np.inf), "infinity"),
    ],
)
def test_invalid_graph_raises_value_error(graph, message):
    with pytest.raises(ValueError, match=message):
        fit_graph(graph, "elastic")


def test_query_without_distances_raises_value_error():
    with pytest.raises(ValueError, match="none for 2 of its samples"):
        fit_graph(GRAPH).transform(sp.csr_array((2, len(X))))
