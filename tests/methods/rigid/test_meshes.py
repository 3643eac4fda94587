"""Meshes as precomputed graphs: noise, thin triangles, cuts and unused vertices."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    compute_min_r2,
)

from benchmarks.data import compute_procrustes_error
from numballe import (
    LinearLocalEmbedding,
    LocallyLinearEmbedding,
)

pytestmark = pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")


def make_grid_graph(column_count, row_count):
    """Return the edges of a triangulated grid, whose vertices are numbered column by column."""
    index = np.arange(column_count * row_count).reshape(column_count, row_count)
    pairs = (index[:-1], index[1:]), (index[:, :-1], index[:, 1:]), (index[:-1, :-1], index[1:, 1:])
    edges = np.hstack([[sources.ravel(), targets.ravel()] for sources, targets in pairs])
    graph = sp.csr_array((np.ones(edges.shape[1]), edges), shape=(index.size, index.size))
    return graph + graph.T


def make_cylinder_mesh(column_count, row_count, angle, noise=0.0):
    """Return the vertices, the graph and the flat coordinates. ``noise`` is along the normal."""
    flat = np.mgrid[0 : angle : column_count * 1j, 0 : 2 : row_count * 1j].reshape(2, -1).T
    radii = 1 + noise * np.random.default_rng(0).normal(size=len(flat))
    X = np.c_[radii * np.cos(flat[:, 0]), radii * np.sin(flat[:, 0]), flat[:, 1]]
    return X, make_grid_graph(column_count, row_count), flat


def make_cut_cylinder():
    """Return a closed cylinder whose last column of vertices duplicates its first."""
    X, graph, flat = make_cylinder_mesh(41, 12, 2 * np.pi)
    X[-12:] = X[:12]
    return X, graph, flat


def fit_mesh(X, graph, method="rigid"):
    return LocallyLinearEmbedding(method=method).fit(X, neighbors=graph)


@pytest.mark.parametrize(
    ("shape", "noise", "max_error"), [((40, 25), 0.06, 0.03), ((30, 12), 0.1, 0.1)]
)
def test_noisy_mesh_is_unrolled(shape, noise, max_error):
    X, graph, flat = make_cylinder_mesh(*shape, 4.0, noise)
    model = fit_mesh(X, graph)
    assert compute_procrustes_error(model.embedding_, flat) < max_error
    assert model.n_neighbors_ == 6


def test_creases_are_not_smoothed_as_noise():
    column, height = np.indices((61, 30)).reshape(2, -1)
    X = np.c_[column, np.abs(column % 10 - 5), np.sqrt(2) * height] / np.sqrt(2)
    Z = fit_mesh(X, make_grid_graph(61, 30)).embedding_
    # The projection that wide patches give has a length of 42.
    assert np.linalg.norm(Z[-15] - Z[15]) > 52


@pytest.mark.parametrize("shape", [(48, 2), (150, 3), (100, 5)])
def test_thin_triangles_are_not_near_duplicates(shape):
    X, graph, flat = make_cylinder_mesh(*shape, np.pi)
    model = fit_mesh(X, graph)
    assert compute_procrustes_error(model.embedding_, flat) < 0.005
    assert not model.diagnostics_.repairs


@pytest.mark.parametrize("method", ["rigid", "ltsa"])
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_duplicate_vertices_keep_cut_open(convert, method):
    X, graph, flat = make_cut_cylinder()
    model = fit_mesh(convert(X), graph, method)
    assert model.diagnostics_.n_duplicates == 0
    assert compute_min_r2(model.embedding_, flat) > 0.999
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).embedding_, model.embedding_)


def test_slit_is_open_up_to_its_last_vertex():
    X, graph, _ = make_cut_cylinder()
    # Identify the two vertices at the top of the cut, which leaves a slit below them.
    indices = np.r_[: len(X) - 1, 11]
    merge_matrix = sp.csr_array((np.ones(len(X)), (np.arange(len(X)), indices)))
    assert fit_mesh(X[:-1], merge_matrix.T @ graph @ merge_matrix).diagnostics_.n_duplicates == 0


@pytest.mark.parametrize("method", ["rigid", "ltsa", "standard", "elastic"])
def test_unused_vertices_do_not_change_used_vertices(method):
    X, graph, _ = make_cylinder_mesh(40, 12, 5.8)
    unused = np.random.default_rng(0).uniform(-1, 2, (300, 3))
    unused_triangle = sp.block_diag([np.ones((3, 3)), sp.csr_array((297, 297))])
    model = fit_mesh(np.vstack([unused, X]), sp.block_diag([unused_triangle, graph]), method)
    expected = fit_mesh(X, graph, method).embedding_
    assert compute_min_r2(model.embedding_[300:], expected) > 0.9999
    assert model.n_neighbors_ == 6
    assert model.diagnostics_.repairs["lists filled from X"] == 300
    assert model.diagnostics_.repaired_rows[:300].all()


def test_unused_vertices_are_interpolated():
    X, graph, flat = make_cut_cylinder()
    # Midpoints of edges, some of them beside the cut, and a duplicate of a vertex on the cut.
    X, flat = (np.vstack([A, (A[:-12:7] + A[12::7]) / 2, A[:1]]) for A in (X, flat))
    n_used, n_unused = graph.shape[0], len(X) - graph.shape[0]
    graph.resize((len(X), len(X)))
    model = fit_mesh(X, graph)
    assert compute_procrustes_error(model.embedding_[:n_used], flat[:n_used]) < 0.01
    # Beside the cut, the nearest vertex may belong to either side.
    is_interior = np.abs(flat[:, 0] - np.pi) < 3
    assert compute_procrustes_error(model.embedding_[is_interior], flat[is_interior]) < 0.01
    assert model.diagnostics_.n_duplicates == 1
    assert np.isnan(model.stress_).sum() == n_unused - 1
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.transform(X), model.transform(X))
    linear = LinearLocalEmbedding().fit(X, neighbors=graph)
    np.testing.assert_allclose(linear.embedding_, linear.transform(X), atol=1e-10)
