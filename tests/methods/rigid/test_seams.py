"""method="rigid" on surfaces that have no flat chart."""

import pickle
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import reference
import scipy.sparse as sp
from scipy.spatial import Delaunay, KDTree
from scipy.spatial.distance import cdist, pdist
from scipy.stats import ortho_group
from sklearn.datasets import make_swiss_roll
from sklearn.neighbors import kneighbors_graph
from support import (
    fit_lle,
    make_anisotropic_gaussian,
    make_roll,
)

from benchmarks.data import compute_procrustes_error
from benchmarks.surfaces import compute_map_errors, make_surface
from numballe import (
    DiagnosticsDisplay,
    EmbeddingDisplay,
    LocallyLinearEmbedding,
)
from numballe._methods.rigid import alignment
from numballe._model.inverse import reconstruct_features

pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")

X = make_surface("cylinder", 2000)


@pytest.fixture(scope="module")
def cylinder_model():
    return fit_lle(X, "rigid")


@pytest.mark.parametrize(
    ("name", "max_stress"),
    [
        *((name, 0.02) for name in ("cylinder", "cone", "flat-torus", "moebius")),
        *((name, 0.2) for name in ("bowl", "sphere", "doughnut", "klein")),
    ],
)
def test_surface_without_flat_chart_is_cut(name, max_stress):
    points = make_surface(name, 5000)
    stress, cut_fraction, false_neighbor_fraction = compute_map_errors(
        points, fit_lle(points, "rigid").embedding_
    )
    assert stress < max_stress
    assert 0 < cut_fraction < 0.04
    assert false_neighbor_fraction < 0.01


@pytest.mark.parametrize("d", [1, 3])
def test_cylinder_is_cut_in_one_and_three_dimensions(d):
    points = np.c_[X[:, :2], 2 * np.random.default_rng(1).random((len(X), d - 1))]
    model = fit_lle(points, "rigid", n_components=d)
    assert np.ptp(model.embedding_[:, 0]) > 6
    assert model.reconstruction_error_ < 0.02


@pytest.mark.parametrize(
    "points",
    [
        make_roll(3000, hole=True, noise=0.3)[0],
        make_surface("hemisphere", 2000),
        make_anisotropic_gaussian(500, 20),
        np.c_[X[:, :2], X[:, 0] * X[:, 1]],
    ],
    ids=["noisy roll", "hemisphere", "high-dimensional", "closed curve"],
)
def test_seam_is_empty_if_cut_does_not_lower_cost(points):
    assert fit_lle(points, "rigid").seam_.shape == (0, 2)


def test_seam_is_empty_without_repair():
    model = fit_lle(X, "rigid", repair=False)
    assert compute_map_errors(X, model.embedding_)[1] == len(model.seam_) == 0


def test_shortcuts_between_roll_layers_are_cut():
    points, truth = make_roll(500)
    model = fit_lle(points, "rigid")
    assert compute_procrustes_error(model.embedding_, truth) < 0.05
    assert len(model.seam_) > 0


def test_curved_mesh_keeps_triangle_orientation():
    plane = np.random.default_rng(0).normal(0, 0.1, (2500, 2)) + np.argwhere(np.ones((50, 50)))
    triangles = Delaunay(plane).simplices
    triangles = triangles[np.ptp(plane[triangles], axis=1).max(axis=1) < 2]
    endpoints = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    mesh = sp.csr_array((np.ones(triangles.size), endpoints))
    points = np.c_[plane, 4 * np.sin(plane / 3).prod(axis=1)]
    model = LocallyLinearEmbedding(method="rigid").fit(points, neighbors=mesh + mesh.T)
    corners = model.embedding_[triangles]
    assert abs(np.sign(np.linalg.det(corners[:, 1:] - corners[:, :1])).mean()) > 0.98


def test_seam_and_sample_stress_match_reference(cylinder_model):
    neighbors, Z = reference.find_neighbors(X, 12), cylinder_model.embedding_
    embedded_lengths, input_lengths = (
        np.linalg.norm(A[neighbors] - A[:, None], axis=2) for A in (Z, X)
    )
    rows, ranks = np.nonzero(is_seam := embedded_lengths > 3)
    pairs = {tuple(sorted(pair)) for pair in zip(rows, neighbors[rows, ranks], strict=True)}
    assert list(map(tuple, cylinder_model.seam_)) == sorted(pairs) != []
    errors, lengths = (
        np.linalg.norm(A * ~is_seam, axis=1)
        for A in (embedded_lengths - input_lengths, input_lengths)
    )
    np.testing.assert_allclose(cylinder_model.stress_, errors / lengths, atol=1e-9)
    total_stress = np.linalg.norm(errors) / np.linalg.norm(lengths)
    assert cylinder_model.reconstruction_error_ == pytest.approx(total_stress)
    assert not hasattr(fit_lle(make_roll(1000)[0], "ltsa"), "seam_")


def test_seam_indices_account_for_duplicates_outliers_and_components():
    points = np.vstack([X[:50], X, X + 9, [[0, 0, 30]]])
    model = fit_lle(points, "rigid")
    first, second = model.seam_.T
    assert np.linalg.norm(points[first] - points[second], axis=1).max() < 0.5
    assert np.linalg.norm(model.embedding_[first] - model.embedding_[second], axis=1).min() > 5
    assert set(model.diagnostics_.piece_labels[first]) == {0, 1}
    np.testing.assert_array_equal(model.stress_[:50], model.stress_[50:100])


def test_stress_uses_precomputed_neighbors():
    neighbors = reference.find_neighbors(X, 24)[:, ::2]
    model = LocallyLinearEmbedding(method="rigid").fit(X, neighbors=neighbors)
    Z = model.embedding_
    embedded_lengths, input_lengths = (
        np.linalg.norm(A[neighbors] - A[:, None], axis=2) for A in (Z, X)
    )
    errors, lengths = (
        np.linalg.norm(A * (embedded_lengths < 3), axis=1)
        for A in (embedded_lengths - input_lengths, input_lengths)
    )
    for estimator in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(estimator.stress_, errors / lengths, atol=1e-9)


@pytest.mark.parametrize("radius", [1, 1.5])
def test_transform_interpolates_on_one_side_of_seam(cylinder_model, radius):
    queries = make_surface("cylinder", 3000, seed=1)
    for model in (cylinder_model, pickle.loads(pickle.dumps(cylinder_model))):
        reconstructed = model.inverse_transform(model.transform(queries * [radius, radius, 1]))
        assert np.linalg.norm(reconstructed - queries, axis=1).max() < 0.5


def test_inverse_transform_excludes_references_distant_in_input(cylinder_model):
    # Translate the left half of the embedding, so that it touches the right half from above.
    model = cylinder_model._model
    transformed = model.coordinates.copy()
    width = np.ptp(transformed[:, 0])
    transformed[transformed[:, 0] < 0] += [0.5 * width, np.ptp(transformed[:, 1])]
    top = model.coordinates[:, 1].max()
    boundary_points = np.c_[np.linspace(0.1, 0.4, 200) * width, np.full(200, top)]
    reconstructed = reconstruct_features(
        replace(model, coordinates=transformed), np.ldexp(boundary_points, model.exponent)
    )
    np.testing.assert_allclose(np.hypot(reconstructed[:, 0], reconstructed[:, 1]), 1, atol=0.05)


def test_noisy_cylinder_is_cut_on_landmarks():
    clean = make_surface("cylinder", 12_000)
    noisy = clean + np.random.default_rng(1).normal(0, 0.06, clean.shape)
    model = fit_lle(noisy, "rigid", n_landmarks=400)
    Z, endpoints = model.embedding_, model.landmarks_[model.seam_]
    assert np.linalg.norm(endpoints[:, 0] - endpoints[:, 1], axis=1).max() < 1
    assert np.linalg.norm(clean[KDTree(Z).query(Z, 2)[1][:, 1]] - clean, axis=1).max() < 0.6


def test_seam_is_invariant_to_order_scale_metric_and_threads():
    points = make_surface("sphere", 1200)
    order = np.random.default_rng(0).permutation(len(points))
    expected = pdist(fit_lle(points, "rigid", n_jobs=1).embedding_[order])
    transformed = 7 * points[order] @ ortho_group.rvs(3, random_state=0)
    for data, metric in (
        (transformed, "euclidean"),
        (cdist(transformed, transformed), "precomputed"),
    ):
        actual = pdist(fit_lle(data, "rigid", metric=metric, n_jobs=2).embedding_)
        np.testing.assert_allclose(actual / 7, expected, atol=1e-4)


def test_displays_show_seam_and_stress(cylinder_model):
    endpoints = cylinder_model.embedding_[cylinder_model.seam_].reshape(-1, 2)
    seam_markers = EmbeddingDisplay.from_estimator(
        cylinder_model, color=cylinder_model.stress_
    ).seam_[0]
    np.testing.assert_allclose(seam_markers.get_xydata(), endpoints)
    panel = DiagnosticsDisplay.from_estimator(cylinder_model).axes_[1]
    np.testing.assert_allclose(panel.lines[0].get_xydata(), endpoints)
    assert "Stress" in panel.get_title()
    plt.close("all")


def test_early_seam_search_gives_same_embedding(cylinder_model, monkeypatch):
    roll = make_roll(2000, hole=True)[0]
    expected = fit_lle(roll, "rigid").embedding_
    monkeypatch.setattr(alignment, "MIN_ROWS_FOR_EARLY_SEAM_SEARCH", 0)
    np.testing.assert_allclose(fit_lle(roll, "rigid").embedding_, expected, atol=1e-9)
    monkeypatch.delattr(alignment, "synchronize_frames")
    np.testing.assert_allclose(fit_lle(X, "rigid").embedding_, cylinder_model.embedding_, atol=1e-9)


@pytest.mark.parametrize("method", ["rigid", "auto"])
def test_roll_with_outlier_has_low_stress(method):
    points = np.r_[make_swiss_roll(900, random_state=3)[0], [[100, 0, 0]]]
    assert np.median(fit_lle(points, method, n_neighbors=5).stress_) < 0.02


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["rigid", "auto"])
def test_regular_grid_cylinder_is_unrolled_without_landmarks(method):
    angles, heights = np.mgrid[: 2 * np.pi : 121j, :3:60j][:, 1:].reshape(2, -1)
    points = np.c_[np.cos(angles), np.sin(angles), heights]
    model = fit_lle(points, method)
    stress, _, false_neighbor_fraction = compute_map_errors(points, model.embedding_)
    assert (model.method_, model.n_landmarks_) == ("rigid", None)
    assert stress < 0.01
    assert false_neighbor_fraction == 0


def test_transform_interpolates_on_one_side_of_precomputed_cut():
    flat = np.random.default_rng(0).uniform(size=(2000, 2)) * [1.99 * np.pi, 3]
    points = np.c_[np.cos(flat[:, 0]), np.sin(flat[:, 0]), flat[:, 1]]
    graph = kneighbors_graph(flat, 12)
    model = LocallyLinearEmbedding(method="rigid").fit(points, neighbors=graph)
    assert np.linalg.norm(model.jacobian(points), 2, axis=(1, 2)).max() < 1.1
    displacements = model.transform(points + np.array([0, 0, 0.001])) - model.embedding_
    assert np.linalg.norm(displacements, axis=1).max() < 0.05
