"""The approximate search: its recall, the samples that it must not miss, and its queries."""

import pickle

import numpy as np
import pytest
import reference
from neighbors.backends import make_rng
from scipy.spatial.distance import cdist
from support import (
    compute_subspace_angle,
    fit_lle,
    make_anisotropic_gaussian,
    make_roll,
    rotate_into_dimension,
)

from numballe._neighbors import approximate
from numballe._neighbors.float32_view import Float32View
from numballe._neighbors.inverted_lists import InvertedLists, train_centroids
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._rows.dense import DenseRows
from numballe._runtime.threads import acquire_global_lock


def build_approximate_graph(X, n_neighbors=12, n_jobs=None):
    with acquire_global_lock(n_jobs):
        index = NeighborIndex(DenseRows.from_points(X), n_neighbors, "nndescent")
        return index.build_graph(n_neighbors, seed=0)


def compute_sample_recalls(X, graph):
    expected = reference.find_neighbors(X.astype(np.float64), graph.n_neighbors)
    return (graph.knn.indices[:, :, None] == expected[:, None]).any(axis=2).mean(axis=1)


@pytest.mark.parametrize("width", [1, 7, 33])
def test_probing_every_cell_gives_the_exact_neighbors(width):
    points = make_rng().normal(size=(300, width)).astype(np.float32)
    with acquire_global_lock(None):
        centroids = train_centroids(points)
        probes = centroids.find_nearest(points, 1)
        lists = InvertedLists(points, np.arange(300, dtype=np.int32), centroids, probes)
        found = lists.query(points + np.float32(0.1), 5, n_probes=len(centroids.points))
    distances = cdist(points + 0.1, points, "sqeuclidean")
    actual = np.take_along_axis(distances, found, axis=1)
    np.testing.assert_allclose(actual, np.sort(distances)[:, :5], atol=1e-4 * distances.max())


@pytest.mark.parametrize(
    "transform",
    [
        lambda X: X.astype(np.float32),
        lambda X: 1e-25 * X.astype(np.float32),
        lambda X: 1e100 * X,
        lambda X: X + 30 * make_rng().integers(4, size=(len(X), 1)) + 1e6,
        lambda X: np.vstack([X, np.full((1, X.shape[1]), 1e36)]),
        lambda X: np.vstack([X, np.full((1, X.shape[1]), 1e36)]).astype(np.float32),
    ],
    ids=["float32", "tiny", "huge", "offset clusters", "fill value", "float32 fill value"],
)
def test_recall_is_high_and_reported(transform):
    X = transform(make_anisotropic_gaussian(2500, 20))
    graph = build_approximate_graph(X)
    recall = compute_sample_recalls(X, graph).mean()
    assert recall >= 0.98
    assert graph.recall == pytest.approx(recall, abs=0.01)


def test_pynndescent_raises_a_low_recall(monkeypatch):
    X = make_rng().normal(size=(3000, 60))
    refined = build_approximate_graph(X)
    monkeypatch.setattr(approximate, "REFINEMENT_RECALLS", ())
    initial_recall = compute_sample_recalls(X, build_approximate_graph(X)).mean()
    recall = compute_sample_recalls(X, refined).mean()
    assert recall > initial_recall + 0.02
    assert refined.recall == pytest.approx(recall, abs=0.03)


def test_small_groups_and_outliers_keep_their_neighbors():
    rng = make_rng()
    background = rng.normal(size=(3000, 60))
    groups = [
        rng.normal(size=60) + spread * rng.normal(size=(40, 60)) for spread in (0.3, 1e-3, 1e-9)
    ]
    X = np.vstack([background, *groups, 3 * rng.normal(size=(30, 60))])
    assert compute_sample_recalls(X, build_approximate_graph(X))[len(background) :].min() == 1


@pytest.mark.parametrize(("n_samples", "n_neighbors"), [(2, 1), (14, 13), (400, 150)])
def test_lists_are_complete_when_cells_are_smaller_than_n_neighbors(n_samples, n_neighbors):
    X = make_anisotropic_gaussian(n_samples, 10)
    assert compute_sample_recalls(X, build_approximate_graph(X, n_neighbors)).mean() > 0.99


@pytest.mark.parametrize(("noise", "is_projected"), [(0.001, True), (1.0, False)])
def test_rows_are_projected_only_if_the_axes_retain_the_neighbors(noise, is_projected):
    rng = make_rng()
    clusters = 100 * rng.normal(size=(10, 500))[rng.integers(10, size=2500)]
    X = clusters + rng.normal(size=(2500, 20)) @ rng.normal(size=(20, 500)) / 20
    rows = DenseRows.from_points(X + noise * rng.normal(size=X.shape))
    with acquire_global_lock(None):
        view = Float32View.from_rows(rows).reduce_dimension(rows)
    assert (view.axes is not None) == is_projected


def test_fit_is_reproducible_and_matches_exact_search():
    X = rotate_into_dimension(make_roll(2500), 30, noise=0.01)[0]
    first = fit_lle(X, "ltsa", neighbors_algorithm="nndescent", random_state=1)
    second = fit_lle(X, "ltsa", neighbors_algorithm="nndescent", random_state=1)
    assert first.diagnostics_.neighbor_route == "nndescent"
    np.testing.assert_array_equal(first.embedding_, second.embedding_)
    exact = fit_lle(X, "ltsa")
    assert exact.diagnostics_.neighbor_recall == 1
    assert compute_subspace_angle(first.embedding_, exact.embedding_) < 0.01


def test_transform_depends_on_neither_the_batch_nor_saving_and_nbrs_is_exact():
    X, queries = np.split(make_rng().normal(size=(3100, 60)), [3000])
    fitted = fit_lle(X, "elastic", neighbors_algorithm="nndescent")
    assert 0.7 < fitted.diagnostics_.neighbor_recall < 1
    expected = fitted.transform(queries)
    separate = np.vstack([fitted.transform(query[None]) for query in queries])
    np.testing.assert_allclose(separate, expected, atol=1e-10)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(queries), expected)
    np.testing.assert_array_equal(fitted.transform(X[:200]), fitted.embedding_[:200])
    neighbors = fitted.nbrs_.kneighbors(queries, 5, return_distance=False)
    np.testing.assert_array_equal(neighbors, cdist(queries, X).argsort()[:, :5])
