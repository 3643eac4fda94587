"""The kernels of rigid alignment, against their reference implementations."""

import numpy as np
import pytest
import reference
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group
from support import (
    rotate_into_dimension,
)

from numballe._methods.rigid.frames import compute_rhs, compute_tangent_edges, fit_frames
from numballe._methods.rigid.synchronization import build_connection_graph, synchronize_frames
from numballe._methods.spectral.regularization import build_graph_laplacian
from numballe._rows.dense import DenseRows
from numballe._runtime.threads import acquire_global_lock
from numballe._solvers import linear_system


@pytest.mark.parametrize(("n_features", "d"), [(3, 2), (30, 2), (5, 3)])
def test_iteration_matches_reference(n_features, d):
    rng = np.random.default_rng(0)
    points, initial = rng.random((120, n_features)), rng.random((120, d))
    neighbors = reference.find_neighbors(points, 8).astype(np.int32)
    with acquire_global_lock(None):
        tangent_edges = compute_tangent_edges(DenseRows.from_points(points), neighbors, d)
        rhs = compute_rhs(tangent_edges, fit_frames(tangent_edges, initial))
        actual = linear_system.LinearSystem(build_graph_laplacian(neighbors)).solve(rhs)
    expected = reference.run_rigid_iteration(points, 8, initial)
    np.testing.assert_allclose(actual - actual.mean(axis=0), expected, atol=1e-8)


def test_oriented_frames_match_reference():
    rng = np.random.default_rng(0)
    points, initial = rng.random((2, 120, 2))
    orientation_frames = ortho_group.rvs(2, 120, random_state=0)
    neighbors = reference.find_neighbors(points, 8).astype(np.int32)
    with acquire_global_lock(None):
        tangent_edges = compute_tangent_edges(DenseRows.from_points(points), neighbors, 2)
        actual = fit_frames(tangent_edges, initial, orientation_frames)
    expected = reference.fit_oriented_frames(
        tangent_edges.vectors, initial[neighbors] - initial[:, None], orientation_frames
    )
    np.testing.assert_allclose(actual, expected, atol=1e-10)


def test_synchronized_frames_rotate_flat_patches_consistently():
    plane = np.random.default_rng(0).random((500, 2)) * [8, 1]
    neighbors = reference.find_neighbors(plane, 10).astype(np.int32)
    rows = DenseRows.from_points(rotate_into_dimension((plane, None), 4)[0])
    with acquire_global_lock(None):
        tangent_edges = compute_tangent_edges(rows, neighbors, 2)
        frames = synchronize_frames(build_connection_graph(tangent_edges))
    actual = (tangent_edges.vectors @ frames).reshape(-1, 2)
    expected = (plane[neighbors] - plane[:, None]).reshape(-1, 2)
    rotation = orthogonal_procrustes(actual, expected)[0]
    np.testing.assert_allclose(actual @ rotation, expected, atol=1e-8)
