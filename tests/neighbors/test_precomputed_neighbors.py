"""Parsing and validation of the ``neighbors`` argument, whose edges are always kept."""

import functools

import numpy as np
import pytest
import reference
import scipy.sparse as sp
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph, radius_neighbors_graph
from support import METHODS, compute_min_r2, fit_lle, make_s_surface

from numballe import LocallyLinearEmbedding
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._neighbors.precomputed_neighbors import build_precomputed_graph, parse_neighbors
from numballe._rows.dense import DenseRows
from numballe._runtime.arrays import invert_indices

X, TRUTH = make_s_surface(500)


def make_affinity_graph(include_self=False):
    graph = kneighbors_graph(X, 12 + include_self, mode="distance", include_self=include_self)
    graph.data = np.exp(-graph.data)
    return graph.maximum(graph.T)


def make_zero_diagonal_graph():
    graph = make_affinity_graph(include_self=True)
    graph.setdiag(0)
    return graph


def make_thresholded_graph():
    graph = kneighbors_graph(X, 20, mode="distance")
    graph.data = np.exp(-graph.data) * (np.arange(graph.nnz) % 20 < 12)
    return graph


NEIGHBOR_FACTORIES = {
    "array": lambda: reference.find_neighbors(X, 12),
    "array with self-loops": lambda: reference.find_neighbors(X, 13, X).astype(np.uint16),
    "array with missing entries": lambda: np.where(
        np.arange(500)[:, None] * np.arange(12) % 50 == 7, -1, reference.find_neighbors(X, 12)
    ),
    "array with an empty list": lambda: np.r_[[[-1] * 12], reference.find_neighbors(X, 12)[1:]],
    "transformer": lambda: KNeighborsTransformer(n_neighbors=12).fit_transform(X),
    "unweighted": lambda: kneighbors_graph(X, 12).tocoo(),
    "ragged unweighted": lambda: make_affinity_graph() > 0,
    "ragged affinities": make_affinity_graph,
    "affinities with a zero diagonal": make_zero_diagonal_graph,
    "affinities with stored zeros": make_thresholded_graph,
}


@functools.cache
def compute_expected_embedding(method):
    return fit_lle(X, method, repair=False).embedding_


@pytest.mark.filterwarnings("ignore:.*component 1 is a function of:numballe.EmbeddingWarning")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", NEIGHBOR_FACTORIES)
def test_every_neighbors_format_matches_the_search(name, method):
    estimator = LocallyLinearEmbedding(method=method, n_neighbors=3, repair=False)
    Z = estimator.fit_transform(X, neighbors=NEIGHBOR_FACTORIES[name]())
    assert (estimator.n_neighbors_, estimator.diagnostics_.neighbor_route) == (12, "supplied")
    np.testing.assert_allclose(Z, compute_expected_embedding(method), atol=1e-7)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
def test_radius_graph_recovers_intrinsic_coordinates(mode):
    graph = radius_neighbors_graph(X, 0.37, mode=mode)
    assert np.diff(graph.indptr).min() < 4
    fitted = LocallyLinearEmbedding(method="ltsa").fit(X, neighbors=graph)
    assert 9 <= fitted.n_neighbors_ <= 14
    assert compute_min_r2(fitted.embedding_, TRUTH) > 0.98


@pytest.mark.parametrize("as_graph", [False, True])
def test_precomputed_neighbors_of_duplicate_rows_match_the_search(as_graph):
    with_duplicates = np.vstack([X, X[:100]])
    neighbors = reference.find_neighbors(with_duplicates, 12)
    if as_graph:  # like scanpy's, which stores no distance of zero
        neighbors = kneighbors_graph(with_duplicates, 12, mode="distance")
        neighbors.eliminate_zeros()
    Z = LocallyLinearEmbedding(method="ltsa").fit_transform(with_duplicates, neighbors=neighbors)
    np.testing.assert_allclose(Z, fit_lle(with_duplicates, "ltsa").embedding_, atol=1e-7)


def build_neighbor_sets(points, neighbors):
    """Return each distinct row's neighbours, as sets of input row indices."""
    rows = DenseRows.from_points(np.array(points, float)[:, None])
    first_duplicates = rows.find_duplicate_indices()
    search_index = NeighborIndex(rows.take(np.unique(first_duplicates)), 2)
    inverse_indices = invert_indices(search_index.rows.ids, len(rows))[first_duplicates]
    parsed = parse_neighbors(neighbors, rows)
    knn = build_precomputed_graph(search_index, parsed, inverse_indices).knn
    return [set(search_index.rows.ids[neighbor_indices]) for neighbor_indices in knn.indices]


def test_distant_neighbors_are_kept_despite_duplicates_and_missing_entries():
    points = [0, 1, 2, 10, 20, 20, 1]
    neighbors = np.array([[4, 5], [6, 4], [3, -1], [0, 1], [0, 5], [4, 0], [1, 3]])
    assert build_neighbor_sets(points, neighbors) == [{4, 1}, {4, 3}, {3, 1}, {0, 1}, {0, 3}]


def test_truncation_follows_the_edge_weights():
    points = np.arange(8.0) ** 1.1
    graph = kneighbors_graph(points[:, None], 2, mode="distance").tolil()
    graph[0, 7] = 0.5
    assert build_neighbor_sets(points, sp.csr_array(graph))[0] == {7, 1}


@pytest.mark.parametrize(
    ("neighbors", "parameters", "message"),
    [
        (reference.find_neighbors(X, 5) + 1, {}, "from 0 to 499"),
        (reference.find_neighbors(X, 5) - 2, {}, "from 0 to 499"),
        (reference.find_neighbors(X, 5) * 1.0, {}, "integer array"),
        (reference.find_neighbors(X, 5)[:-1], {}, "shape"),
        (reference.find_neighbors(X, 5)[:, [0, 1, 1]], {}, r"neighbors\[0\].*same row twice"),
        (kneighbors_graph(X, 5) * np.nan, {}, "NaN in 2500 of its 2500 edges"),
        (np.arange(500)[:, None], {}, "no other row for 500 of the 500 rows"),
        (sp.csr_array((500, 500)), {}, "no other row"),
        (kneighbors_graph(X, 5)[:, :400], {}, "cross-validation"),
        (reference.find_neighbors(X, 5), {"method": "hessian"}, "too small"),
        (reference.find_neighbors(X, 5), {"n_landmarks": 100}, "cannot be used with n_landmarks"),
    ],
)
def test_invalid_neighbors_raise_value_error(neighbors, parameters, message):
    with pytest.raises(ValueError, match=message):
        LocallyLinearEmbedding(**parameters).fit(X, neighbors=neighbors)
