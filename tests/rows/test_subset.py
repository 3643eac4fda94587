"""A subset that shares its parent's points and search gives the results of a copy."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_swiss_roll

from numballe import LocallyLinearEmbedding
from numballe._neighbors.neighbor_graph import NeighborIndex, SubsetIndex
from numballe._rows import dense, subset
from numballe._rows.dense import DenseRows
from numballe._runtime import memory


@pytest.fixture
def share_small_subsets(monkeypatch):
    monkeypatch.setattr(subset, "MIN_SHARED_ENTRIES", 0)
    monkeypatch.setattr(dense, "MIN_IN_PLACE_ENTRIES", 0)
    monkeypatch.setattr(memory, "BATCH_BYTES", 20_000)


def make_rows():
    return DenseRows.from_points(np.random.default_rng(0).random((900, 33), np.float32))


@pytest.mark.usefixtures("share_small_subsets")
def test_nested_subset_equals_copy_without_copying():
    rows, indices = make_rows(), np.arange(1, 900, 2)
    shared = subset.select_subset(subset.select_subset(rows, indices), np.arange(50, 450))
    copied = rows.take(indices[50:])
    rng = np.random.default_rng(1)
    neighbors, block = rng.integers(400, size=(400, 5), dtype=np.int32), rng.random((400, 2))

    def compute_results(each):
        patches = np.empty((390, 5, 5))
        each.fill_patches(each, 10, neighbors[10:], patches)
        return [
            each.ids,
            patches,
            each.compute_squared_distances(each, neighbors),
            each.compute_squared_distance_to_centroid(),
            each.apply_gram_matrix(block),
            each.compute_principal_coordinates(2),
            rows.take(np.arange(3)).compute_pairwise_squared_distances(each),
        ]

    for actual, expected in zip(compute_results(shared), compute_results(copied), strict=True):
        assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)
    assert "points" not in vars(shared)
    assert_array_equal(shared.points, copied.points)


@pytest.mark.usefixtures("share_small_subsets")
@pytest.mark.parametrize(("n_kept", "builds_backend"), [(880, False), (40, True)])
def test_subset_search_equals_search_of_copy(n_kept, builds_backend):
    rows, kept = make_rows(), np.sort(np.random.default_rng(1).permutation(900)[:n_kept])
    shared = NeighborIndex(rows, 6).select_rows(kept, 6)
    copied = NeighborIndex(rows.take(kept), 6)
    assert isinstance(shared, SubsetIndex)
    queries, probes = rows.take(np.arange(100)), np.arange(40)
    for actual, expected in [
        (shared.query(queries, 6), copied.query(queries, 6)),
        (shared.query_indexed_rows(probes, 6), copied.query_indexed_rows(probes, 6)),
    ]:
        assert_array_equal(actual.indices, expected.indices)
        assert_array_equal(actual.squared_distances, expected.squared_distances)
    assert ("backend" in vars(shared)) == builds_backend


@pytest.mark.usefixtures("share_small_subsets")
def test_take_in_place_reuses_the_array():
    rows, indices = make_rows(), np.random.default_rng(1).permutation(900)[:700]
    expected, actual = rows.take(indices), rows.take_in_place(indices)
    assert np.shares_memory(actual.points, rows.points)
    assert_array_equal(actual.points, expected.points)
    assert_array_equal(actual.ids, expected.ids)


@pytest.mark.filterwarnings("ignore::numballe.EmbeddingWarning")
@pytest.mark.parametrize("method", ["standard", "rigid", "elastic"])
def test_repaired_fit_is_independent_of_sharing(method, request):
    rng = np.random.default_rng(0)
    roll = make_swiss_roll(2400, random_state=0)[0]
    roll[:20], roll[20:40] = roll[100:120], roll[120:140] * (1 + 1e-7)
    roll[40:45] *= 40
    roll[1200:] += 100
    X = (roll @ rng.normal(size=(3, 40))).astype(np.float32)
    estimator = LocallyLinearEmbedding(n_neighbors=10, method=method, random_state=0)
    expected = estimator.fit_transform(X), estimator.transform(X[::9] + 0.01)
    request.getfixturevalue("share_small_subsets")
    tolerance = 1e-5 * np.ptp(expected[0])
    assert_allclose(estimator.fit_transform(X), expected[0], atol=tolerance)
    for each in (estimator, pickle.loads(pickle.dumps(estimator))):
        assert_allclose(each.transform(X[::9] + 0.01), expected[1], atol=tolerance)
        assert_array_equal(each.transform(X[200:]), estimator.embedding_[200:])
