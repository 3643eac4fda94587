"""Fitted searches as input, and the ``nbrs_`` attribute under each metric."""

import numpy as np
import pytest
import reference
import scipy.sparse as sp
from rows.rbf_data import RBF_FEATURES, RBF_QUERIES, X
from scipy.spatial.distance import cdist
from sklearn import config_context, get_config
from sklearn.neighbors import NearestNeighbors
from support import (
    compute_subspace_angle,
    fit_lle,
    fit_without_warnings,
)

from numballe import (
    barycenter_kneighbors_graph,
    locally_linear_embedding,
)
from numballe._neighbors import neighbor_graph

# On so few rows "standard" is often repaired. These tests only compare code paths with each other.
pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


def test_fitted_search_selects_neighbors_by_its_metric():
    search = NearestNeighbors(metric="manhattan").fit(X)
    Z = locally_linear_embedding(search, n_neighbors=12, n_components=2, repair=False)[0]
    neighbor_indices = search.kneighbors(n_neighbors=12, return_distance=False)
    residual = np.eye(500)
    for i, row in enumerate(neighbor_indices):
        residual[i, row] -= reference.compute_barycentric_weights(X[i], X[row], 1e-3)
    expected = reference.compute_bottom_eigenpairs(residual.T @ residual, 2)[1]
    assert compute_subspace_angle(Z, expected) < 1e-4

    search = NearestNeighbors(metric="cosine").fit(RBF_FEATURES)
    Z = locally_linear_embedding(search, n_neighbors=12, n_components=2)[0]
    np.testing.assert_array_equal(Z, fit_lle(RBF_FEATURES, metric="cosine").embedding_)


def test_metric_applies_to_a_fitted_search_unless_they_conflict():
    def compute_embedding(search, **parameters):
        return locally_linear_embedding(search, n_neighbors=12, n_components=2, **parameters)[0]

    expected = fit_lle(RBF_FEATURES, metric="cosine").embedding_
    np.testing.assert_array_equal(
        compute_embedding(NearestNeighbors().fit(RBF_FEATURES), metric="cosine"), expected
    )
    with pytest.raises(ValueError, match="conflicts with the search's own metric, 'manhattan'"):
        compute_embedding(NearestNeighbors(metric="manhattan").fit(RBF_FEATURES), metric="cosine")


@pytest.mark.parametrize("metric", ["euclidean", "correlation", "precomputed"])
@pytest.mark.parametrize("to_format", [np.array, sp.csr_array])
def test_nbrs_as_input_reproduces_the_embedding(to_format, metric):
    data = np.vstack([RBF_FEATURES, RBF_FEATURES[:4]]) * 300
    fitted = fit_lle(
        cdist(data, data) if metric == "precomputed" else to_format(data), metric=metric
    )
    Z = locally_linear_embedding(fitted.nbrs_, n_neighbors=12, n_components=2)[0]
    np.testing.assert_allclose(Z, fitted.embedding_, atol=1e-7)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_nbrs_returns_angular_distances_to_landmarks(metric):
    fitted = fit_without_warnings(RBF_FEATURES, metric=metric, n_landmarks=60)
    expected_distances = cdist(RBF_QUERIES, fitted.landmarks_, metric)
    distances, neighbor_indices = fitted.nbrs_.kneighbors(RBF_QUERIES, 5)
    np.testing.assert_allclose(distances, np.sort(expected_distances)[:, :5], atol=1e-12)
    np.testing.assert_array_equal(neighbor_indices, np.argsort(expected_distances)[:, :5])


@pytest.mark.parametrize("to_format", [np.array, sp.csr_array])
@pytest.mark.parametrize(("metric", "constant"), [("cosine", 0), ("correlation", 3)])
def test_nbrs_gives_a_zero_norm_query_distance_one(to_format, metric, constant):
    data = RBF_FEATURES.copy()
    data[1] = constant
    search = fit_without_warnings(to_format(data), metric=metric).nbrs_
    for distances, indices in (search.kneighbors(n_neighbors=3), search.kneighbors(data[:2], 3)):
        np.testing.assert_array_equal(distances[1], 1)
        np.testing.assert_array_equal(indices[1], [0, 2, 3])
        assert distances[0].max() < 0.5


def test_nbrs_graph_has_the_sparse_type_of_scikit_learn():
    searches = fit_lle(X).nbrs_, NearestNeighbors().fit(X)
    configs = [{}] + [{"sparse_interface": "sparray"}] * ("sparse_interface" in get_config())
    for config in configs:
        with config_context(**config):
            assert len({type(search.kneighbors_graph()) for search in searches}) == 1


def test_barycenter_graph_uses_the_requested_algorithm(monkeypatch):
    compute_training_knn, algorithms = neighbor_graph.compute_training_knn, []

    def record_algorithm(index, n_neighbors, seed):
        algorithms.append(index.name)
        return compute_training_knn(index, n_neighbors, seed)

    monkeypatch.setattr(neighbor_graph, "compute_training_knn", record_algorithm)
    W = barycenter_kneighbors_graph(X, 12, neighbors_algorithm="brute")
    np.testing.assert_allclose(W.toarray(), reference.build_weight_matrix(X, 12), atol=1e-9)
    assert algorithms == ["brute"]
