"""The Jacobian, against finite differences and a NumPy reference."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from support import METHODS, fit_lle, make_roll, make_s_surface, make_solid, rotate_into_dimension

from benchmarks.surfaces import make_surface
from numballe import LinearLocalEmbedding, LocallyLinearEmbedding
from numballe._runtime import memory

pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")

X = make_roll(2000)[0]


def make_steps_on_roll(step_size=0.05):
    rng = np.random.default_rng(1)
    start = rng.uniform([5, 1], [14, 20], (200, 2))
    end = start + step_size * rng.normal(size=start.shape) * [0.1, 1]
    return [np.c_[t * np.cos(t), y, t * np.sin(t)] for t, y in (start.T, end.T)]


def compute_step_errors(fitted, start, end):
    """Return the relative error of the Jacobian's prediction of each step."""
    displacements = fitted.transform(end) - fitted.transform(start)
    predicted = np.einsum("idf,if->id", fitted.jacobian(start), end - start)
    return np.linalg.norm(predicted - displacements, axis=1) / np.linalg.norm(displacements, axis=1)


@pytest.fixture(scope="module")
def fitted():
    return fit_lle(X, "ltsa")


@pytest.mark.parametrize("method", [*METHODS, "rigid", "auto"])
@pytest.mark.parametrize("n_landmarks", [None, 800])
def test_jacobian_predicts_small_steps(method, n_landmarks):
    actual = compute_step_errors(fit_lle(X, method, n_landmarks=n_landmarks), *make_steps_on_roll())
    assert np.quantile(actual, 0.75 if method == "standard" else 0.9) < 0.05


def test_jacobian_matches_numpy_reference(fitted):
    queries = make_steps_on_roll()[0][:20]
    for actual, distances in zip(fitted.jacobian(queries), cdist(queries, X), strict=True):
        neighbor_indices = np.argsort(distances)[:12]
        patch = X[neighbor_indices] - X[neighbor_indices].mean(axis=0)
        plane = np.linalg.svd(patch)[2][:2]
        gradients = np.linalg.lstsq(patch @ plane.T, fitted.embedding_[neighbor_indices])[0]
        np.testing.assert_allclose(actual, gradients.T @ plane, atol=1e-11)


@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e6)])
def test_rigid_jacobian_is_orthonormal_at_any_scale(scale, offset):
    J = fit_lle(X * scale + offset, "rigid").jacobian(X * scale + offset)
    assert np.quantile(np.abs(J @ J.mT - np.eye(2)), 0.99) < 0.05


def test_rigid_jacobian_is_orthonormal_at_seam():
    points = make_surface("cylinder", 2000)
    model = fit_lle(points, "rigid")
    J = model.jacobian(points[np.unique(model.seam_)])
    assert len(J) > 20
    assert np.abs(J @ J.mT - np.eye(2)).max() < 0.1


def test_jacobian_ignores_other_connected_components():
    plane = np.c_[np.random.default_rng(0).random((400, 2)), np.zeros(400)]
    model = fit_lle(np.vstack([plane, plane + np.array([0, 0, 3])]), "rigid")
    J = model.jacobian([[0.5, 0.5, 1.4999]])[0]  # its neighbours lie in both
    np.testing.assert_allclose(J.T @ J, np.diag([1, 1, 0]), atol=1e-3)


def test_jacobian_predicts_steps_above_embedding_dimension():
    points = make_solid(3000)[0]
    model = fit_lle(points, "standard")
    targets = points[model.nbrs_.kneighbors(n_neighbors=1, return_distance=False)[:200, 0]]
    assert np.median(compute_step_errors(model, points[:200], targets)) < 0.05


def make_curve(seed, noise=0.0):
    """Return 2,000 Gaussian peaks in 100 features, which differ only in their position."""
    rng = np.random.default_rng(seed)
    peaks = np.exp(-((np.linspace(0, 1, 100) - rng.random((2000, 1))) ** 2) / 0.02)
    return peaks + noise * rng.normal(size=peaks.shape)


@pytest.mark.parametrize(
    ("points", "n_components", "dimension"),
    [
        *[(make_curve(seed), 2, 1) for seed in range(3)],
        (make_curve(0, noise=1e-5), 2, 1),
        (sp.csr_array(make_curve(1)), 3, 1),
        (rotate_into_dimension((X, None), 6, 0.01)[0], 4, 2),
        (np.random.default_rng(0).random((1000, 8)), 8, 8),  # its dimension is estimated as 6.6
    ],
)
def test_isometry_has_one_unit_singular_value_per_dimension(points, n_components, dimension):
    n_neighbors = max(12, 3 * dimension)
    J = fit_lle(points, "rigid", n_neighbors, n_components=n_components).jacobian(points)
    singular_values = np.linalg.svd(J, compute_uv=False)
    assert singular_values.max() < 1.2
    assert singular_values[:, :dimension].min() > 0.7  # lower where the embedded curve bends
    assert np.median(singular_values[:, :dimension]) == pytest.approx(1, abs=0.01)
    assert np.quantile(singular_values[:, dimension:].sum(axis=1), 0.99) < 1e-6


def test_jacobian_rank_follows_local_dimension():
    rng = np.random.default_rng(0)
    angles = 12 * rng.random(500)
    curve = np.c_[np.cos(angles), np.sin(angles), 0.3 * angles] + 5
    points = np.vstack([rng.random((1500, 3)) * [1, 1, 0], curve])
    singular_values = np.linalg.svd(fit_lle(points, "rigid").jacobian(points), compute_uv=False)
    np.testing.assert_allclose(singular_values, [[1, 1]] * 1500 + [[1, 0]] * 500, atol=0.1)


@pytest.mark.parametrize("method", [*METHODS, "elastic"])
def test_jacobian_on_curve_is_tangential(method):
    points = make_curve(0)
    J = fit_lle(points, method).jacobian(points)
    tangents = np.gradient(points, axis=1)  # moving a peak is minus its derivative
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    tangential_norms = np.linalg.norm(J @ tangents[:, :, None], axis=(1, 2))
    assert np.all(tangential_norms >= 0.98 * np.linalg.norm(J, axis=(1, 2)))


def test_jacobian_of_noisy_data_uses_repair_landmarks():
    def add_features(points, noise=0.0):
        return rotate_into_dimension((points, None), 30, noise)[0]

    model = fit_lle(add_features(make_roll(10_000)[0], 0.4), "ltsa")
    assert model.n_landmarks_
    start, end = map(add_features, make_steps_on_roll(step_size=1.5))
    assert np.median(compute_step_errors(model, start, end)) < 0.11


def test_elastic_jacobian_correlates_with_displacements():
    points, truth = make_s_surface(1500)
    model = fit_lle(points, "elastic")
    J = model.jacobian(points)
    targets = np.argsort(cdist(truth, truth), axis=1)[:, 20]
    displacements = model.embedding_[targets] - model.embedding_
    predicted = np.einsum("idf,if->id", J, points[targets] - points)
    assert np.corrcoef(predicted.ravel(), displacements.ravel())[0, 1] > 0.7


def test_elastic_jacobian_ignores_discontinuities():
    points = make_s_surface(1500)[0]
    model = fit_lle(points, "elastic")
    max_norm = np.linalg.norm(model.jacobian(points), axis=(1, 2)).max()
    model._model.coordinates[model._model.inverse_indices[0]] += 1e4
    neighbor_indices = model.nbrs_.kneighbors(points[:1], 6, return_distance=False)[0, 1:]
    assert (
        np.linalg.norm(model.jacobian(points[neighbor_indices]), axis=(1, 2)).max() < 2 * max_norm
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_jacobian_supports_metrics_and_sparse_input(metric, container):
    def pad_features(points):
        padded = np.zeros((len(points), 200))
        padded[:, :4] = np.c_[points, np.full(len(points), 200)]
        return padded if metric == "euclidean" else padded * np.linspace(1, 9, len(padded))[:, None]

    model = fit_lle(container(pad_features(X)), "ltsa", metric=metric)
    start, end = map(pad_features, make_steps_on_roll())
    # These metrics ignore a sample's norm and, for correlation, its mean.
    end = end * (1 + 1e-3 * (metric != "euclidean")) + 0.1 * (metric == "correlation")
    assert np.quantile(compute_step_errors(model, start, end), 0.9) < 0.05
    np.testing.assert_allclose(model.jacobian(sp.coo_array(start)), model.jacobian(start))
    assert model.jacobian(np.zeros((1, 200))).any() == (metric == "euclidean")


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation"])
def test_linear_jacobian_matches_finite_differences(metric):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(300, 6)) + 2
    linear = LinearLocalEmbedding(n_neighbors=12, metric=metric).fit(points)
    assert (
        compute_step_errors(linear, points, points + 1e-7 * rng.normal(size=points.shape)).max()
        < 1e-4
    )


def test_jacobian_is_invariant_to_batches_and_dask(fitted, monkeypatch):
    expected = fitted.jacobian(X[:200])
    monkeypatch.setattr(memory, "BATCH_BYTES", 1000)
    np.testing.assert_allclose(fitted.jacobian(da.from_array(X[:200], 70)), expected, atol=1e-15)


def test_jacobian_rejects_invalid_input(fitted):
    with pytest.raises(NotFittedError):
        LocallyLinearEmbedding().jacobian(X)
    with pytest.raises(ValueError, match="3 features"):
        fitted.jacobian(X[:, :2])
    distances = cdist(X[:100], X[:100])
    with pytest.raises(ValueError, match="jacobian needs features"):
        fit_lle(distances, metric="precomputed").jacobian(distances)
    hashed = sp.csr_array(X[:500])
    hashed.resize(500, 2**30)
    with pytest.raises(MemoryError, match="Jacobian of shape"):
        fit_lle(hashed).jacobian(hashed)
