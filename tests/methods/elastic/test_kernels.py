"""The kernels of the elastic embedding, against their reference implementations."""

import numpy as np
import pytest
import reference
from scipy.sparse.csgraph import shortest_path
from sklearn.neighbors import kneighbors_graph
from support import (
    make_anisotropic_gaussian,
)

from numballe._methods.elastic import optimizer
from numballe._methods.elastic.affinities import (
    JaggedAffinities,
    build_affinity_matrix,
    compute_rank_weights,
)
from numballe._methods.elastic.interpolation import compute_interpolation_weights
from numballe._methods.elastic.pivot_mds import compute_hop_counts
from numballe._neighbors.base import KNeighborsResult
from numballe._rows.dense import DenseRows
from numballe._runtime.threads import allocate_per_worker


@pytest.mark.parametrize("d", [1, 2, 5])
def test_optimizer_step_matches_reference(d):
    rng, n_samples = np.random.default_rng(0), 2 * optimizer.ROW_BLOCK_SIZE + 37
    neighbors = reference.find_neighbors(make_anisotropic_gaussian(n_samples, 40), 7)
    weights = np.tile(compute_rank_weights(7), (n_samples, 1))
    matrix = build_affinity_matrix(neighbors.astype("i4"), weights)
    affinities, row_indices = JaggedAffinities.from_matrix(matrix)
    z, initial, velocities = rng.normal(size=(3, d, n_samples)).astype(np.float32)
    second_moments, shifts = rng.random(n_samples, np.float32), rng.integers(n_samples, size=5)
    permutation = np.resize(rng.permutation(n_samples), n_samples + optimizer.ROW_BLOCK_SIZE)
    negative_samples = z.take(permutation, axis=1)
    step = optimizer.StepParameters(negative_samples, shifts, *np.float32([0.7, 0.1, 2.0, 0.3]))

    negatives = negative_samples.T[(row_indices[:, None] + shifts) % n_samples]
    forces = reference.compute_elastic_forces(z.T[row_indices], neighbors, negatives, 0.7)
    forces += 0.1 * (2.0 * initial - z).T[row_indices]
    mean_squares = 0.8 * second_moments[row_indices] + 0.2 * (forces**2).sum(axis=1)
    rms_norms = np.sqrt(mean_squares + optimizer.SECOND_MOMENT_EPSILON)
    expected = (z + 0.8 * velocities).T[row_indices] + 0.3 * forces / rms_norms[:, None]

    actual = np.empty_like(z)
    scratch = allocate_per_worker(2 * d + 1, optimizer.ROW_BLOCK_SIZE, dtype=np.float32)
    state = optimizer.OptimizerState(initial, velocities, second_moments)
    optimizer._update_positions(3, 1, z, affinities, step, state, actual, scratch)
    np.testing.assert_allclose(actual.T[row_indices], expected, atol=1e-5)


@pytest.mark.parametrize("n_features", [3, 30])
def test_interpolation_weights_match_reference(n_features):
    points = make_anisotropic_gaussian(60, n_features)
    queries = make_anisotropic_gaussian(20, n_features, seed=1)
    Z = 5 * make_anisotropic_gaussian(60, 3, seed=2)
    indices = reference.find_neighbors(points, 9, queries).astype(np.int32)
    offsets = points[indices] - queries[:, None]
    expected = list(map(reference.compute_interpolation_weights, offsets, Z[indices], strict=True))
    knn = KNeighborsResult(indices, (offsets**2).sum(axis=2))
    actual = compute_interpolation_weights(*map(DenseRows.from_points, (points, queries)), knn, Z)
    np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize(("n_features", "n_pivots"), [(2, 32), (30, 32), (2, 1)])
def test_hop_counts_match_scipy(n_features, n_pivots):
    graph = kneighbors_graph(make_anisotropic_gaussian(500, n_features), 8)
    graph, pivots = graph + graph.T, 7 * np.arange(n_pivots)
    expected = shortest_path(graph, unweighted=True, indices=pivots).T
    np.testing.assert_array_equal(compute_hop_counts(graph, pivots), expected)
