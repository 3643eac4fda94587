"""The contract of an exact search, checked on every backend."""

import functools

import numba
import numpy as np
import pytest
import reference
from neighbors.backends import make_near_duplicate_clusters, make_rng, run_search
from scipy.spatial.distance import cdist
from support import (
    fit_without_warnings,
    make_anisotropic_gaussian,
    make_roll,
    rotate_into_dimension,
)

from numballe._neighbors import kd_tree
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._rows.dense import DenseRows
from numballe._runtime.simd_float64 import add_squared_difference, broadcast_scalar, sum_lanes
from numballe._runtime.threads import acquire_global_lock

DATASETS = {
    "roll": make_roll(1300)[0],
    "rotated": rotate_into_dimension(make_roll(1300), 40, noise=0.01)[0],
    "high-dimensional": make_anisotropic_gaussian(1100, 50),
    "grid": make_rng().permutation(np.indices((12, 12, 8)).reshape(3, -1).T.astype(float)),
    "fill values": np.where(
        np.arange(36_000).reshape(-1, 30) % 7001, make_anisotropic_gaussian(1200, 30), 1e20
    ),
    "binary": (make_rng().random((1100, 24)) < 0.2).astype(float),
    "rare features": np.random.default_rng(1).random((900, 60))
    * (make_rng().random((900, 60)) < 1 / np.arange(1, 61) ** 0.7),
    "offset": np.round(make_anisotropic_gaussian(700, 20) * 1024) / 1024 + 2.0**30,
    "far clusters": make_anisotropic_gaussian(1200, 20)
    + 1e5 * make_rng().integers(3, size=(1200, 1)),
    "outliers": np.vstack(
        [rotate_into_dimension(make_roll(600), 20, 0.01)[0], 1e9 * make_rng().normal(size=(1, 20))]
    ),
    "sorted line": np.arange(600.0)[:, None] * [1, 0],
    "tiny": make_anisotropic_gaussian(9, 8),
    "decaying spectrum": make_rng().normal(size=(2300, 100)) / np.arange(1, 101),
    "flat spectrum": make_rng().normal(size=(2100, 90)),
    "heavy tails": make_rng().standard_t(2, size=(2300, 100)) / np.arange(1, 101) ** 0.7,
    "nested near-duplicates": make_near_duplicate_clusters(),
}
BACKENDS = ["kd_tree", "brute", "sparse", "densified sparse", "precomputed"]


@functools.cache
def find_expected_neighbors(name, k):
    """Return the queries, and the reference neighbours of the rows and of the queries."""
    X = DATASETS[name]
    queries = X[:70] + 0.5
    return queries, reference.find_neighbors(X, k), reference.find_neighbors(X, k, queries)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", DATASETS)
def test_search_is_exact_and_breaks_ties_by_row_index(name, backend, force_parallel):
    queries, expected_for_rows, expected_for_queries = find_expected_neighbors(name, 7)
    row_neighbors, query_neighbors = run_search(DATASETS[name], queries, 7, backend)
    np.testing.assert_array_equal(row_neighbors, expected_for_rows)
    np.testing.assert_array_equal(query_neighbors, expected_for_queries)


@pytest.mark.parametrize("backend", ["kd_tree", "brute", "sparse"])
def test_search_is_exact_when_rounding_breaks_ties(backend):
    X = 0.1 * DATASETS["grid"]
    np.testing.assert_array_equal(
        run_search(X, X[:1], 7, backend)[0], reference.find_neighbors(X, 7)
    )


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("n_features", [3, 11, 41])
def test_distances_are_summed_in_a_fixed_order(algorithm, n_features):
    """The expected sum follows the kernel's order, and NumPy uses no fused multiply-add."""
    rows = DenseRows.from_points(make_rng().random((300, n_features)))
    with acquire_global_lock(None):
        knn = NeighborIndex(rows, 5, algorithm).build_graph(5, seed=0).knn
    squares = list(np.square(rows.points[knn.indices] - rows.points[:, None]).T)
    n_vectorized = n_features // 12 * 12
    lanes = [
        sum(sum(squares[offset:n_vectorized:12]) for offset in range(i, 12, 4)) for i in range(4)
    ]
    expected = sum(squares[n_vectorized:], (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]))
    np.testing.assert_array_equal(knn.squared_distances, expected.T)


def test_tree_distances_use_no_fused_multiply_add():
    """x86 fuses only if product and sum both allow it, but ARM if the sum does."""
    kernel = numba.njit(
        lambda x: sum_lanes(
            add_squared_difference(
                broadcast_scalar(x), broadcast_scalar(2 * x), broadcast_scalar(1.0)
            )
        )
    )
    assert kernel(3.0) == 112
    assert "contract" not in "".join(kernel.inspect_llvm().values())
    assert "add" not in kd_tree._search_tree._function.__code__.co_names


@pytest.mark.parametrize("backend", ["kd_tree", "brute"])
def test_search_is_exact_for_many_scattered_queries(backend):
    X, queries = np.split(make_rng().normal(size=(3000, 30)) / np.arange(1, 31), [2400])
    queries[:3] *= [[1e3], [1e6], [0]]
    np.testing.assert_array_equal(
        run_search(X, queries, 7, backend)[1], reference.find_neighbors(X, 7, queries)
    )


@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree", "ball_tree"])
def test_nbrs_returns_input_indices_and_units(algorithm):
    X = 1000 * make_roll(300)[0][make_rng().integers(300, size=700)] + 1e5
    nbrs = fit_without_warnings(X, neighbors_algorithm=algorithm).nbrs_
    distances, neighbor_indices = nbrs.kneighbors(X[:50] + 3, n_neighbors=5)
    np.testing.assert_array_equal(neighbor_indices, reference.find_neighbors(X, 5, X[:50] + 3))
    np.testing.assert_allclose(distances, np.sort(cdist(X[:50] + 3, X))[:, :5])
    np.testing.assert_array_equal(
        nbrs.kneighbors(n_neighbors=2, return_distance=False), reference.find_neighbors(X, 2)
    )
    graph = nbrs.kneighbors_graph(X[:50] + 3, 5, mode="distance")
    np.testing.assert_array_equal(graph.data, distances.ravel())
    with pytest.raises(ValueError, match="n_neighbors"):
        nbrs.kneighbors(n_neighbors=700)
