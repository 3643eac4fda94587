"""Flat data and excess components need no alignment of full frames."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from sklearn.datasets import make_swiss_roll

from numballe import LocallyLinearEmbedding
from numballe._methods.rigid.projection import find_unfolded_projection
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._rows.dense import DenseRows

pytestmark = pytest.mark.filterwarnings("error")


def rotate_points(points, n_features=20):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(n_features, points.shape[1])))[0]
    return points @ basis.T + 3


def lift_points(points):
    """Map the points to a torus in 24 features, which keeps their local distances."""
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(12, points.shape[1])))[0]
    angles = 12 * points @ directions.T
    return np.hstack([np.cos(angles), np.sin(angles)]) / 12


def fit_auto(X, n_components):
    return LocallyLinearEmbedding(method="auto", n_components=n_components, random_state=0).fit(X)


@pytest.mark.parametrize(
    ("points", "n_components"),
    [(np.random.default_rng(0).random((800, 5)), 5), (make_swiss_roll(800, random_state=0)[0], 10)],
    ids=["cube", "roll"],
)
def test_affine_data_keeps_all_distances(points, n_components):
    X = rotate_points(points)
    estimator = fit_auto(X, n_components)
    assert estimator.diagnostics_.solver_route == "principal"
    assert_allclose(pdist(estimator.embedding_), pdist(points), rtol=1e-9)
    assert not estimator.embedding_[:, points.shape[1] :].any()
    assert_allclose(estimator.inverse_transform(estimator.embedding_[:9]), X[:9], atol=1e-9)


@pytest.mark.parametrize(("height", "is_accepted"), [(0.01, True), (0.2, False)])
def test_projection_is_refused_if_layers_would_overlap(height, is_accepted):
    rng = np.random.default_rng(0)
    points = np.c_[rng.random((1000, 2)), height * (np.arange(1000) < 100)]
    graph = NeighborIndex(DenseRows.from_points(points), 12).build_graph(12, seed=0)
    assert (find_unfolded_projection(graph, 2) is not None) == is_accepted


def test_flat_manifold_with_excess_components_gives_padded_chart():
    points = np.random.default_rng(0).random((2000, 2)) * [2, 1]
    X = lift_points(points)
    estimator = fit_auto(X, 8)
    assert not estimator.embedding_[:, 2:].any()
    assert_allclose(pdist(estimator.embedding_), pdist(points), atol=0.08)
    assert_allclose(estimator.transform(X[:9] + 1e-6), estimator.embedding_[:9], atol=1e-3)
    assert np.isfinite(estimator.jacobian(X[:9])).all()
    assert np.isfinite(estimator.diagnostics_.participation).all()
    assert estimator.score(X) > 0.95


def test_closed_manifold_with_excess_components_is_not_cut():
    points = np.random.default_rng(0).normal(size=(1000, 3))
    X = lift_points(points / np.linalg.norm(points, axis=1, keepdims=True) / 2)
    estimator = fit_auto(X, 6)
    assert estimator.embedding_[:, 2].std() > 0.1
    assert estimator.reconstruction_error_ < 0.05
