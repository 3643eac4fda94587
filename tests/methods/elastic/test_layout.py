"""The clusters and the global arrangement of method="elastic"."""

import numpy as np
import pytest
import reference
import scipy.sparse as sp
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, make_blobs, make_swiss_roll
from sklearn.neighbors import kneighbors_graph
from support import (
    fit_lle,
    make_anisotropic_gaussian,
    make_roll,
)

from benchmarks.quality import compute_separability, make_grouped_table
from numballe import (
    LocallyLinearEmbedding,
)

DIGITS, LABELS = load_digits(return_X_y=True)


def compute_rank_correlation(Z, truth):
    return spearmanr(pdist(Z[:500]), pdist(truth[:500])).statistic


def compute_label_agreement(Z, labels):
    return np.mean(labels[reference.find_neighbors(Z, 5)] == labels[:, None])


def embed_on_graph(data, neighbors):
    return LocallyLinearEmbedding(method="elastic").fit_transform(data, neighbors=neighbors)


def test_separability_detects_fragments_that_label_agreement_misses():
    Z = np.random.default_rng(0).random((2000, 2))
    halves, stripes = (Z[:, 0] > 0.5).astype(int), (10 * Z[:, 0]).astype(int) % 2
    assert compute_label_agreement(Z, stripes) > 0.85
    assert compute_separability(Z, stripes) < 0.65 < 0.95 < compute_separability(Z, halves)


@pytest.mark.parametrize(("n_groups", "offset"), [(2, 4.0), (2, 1.4), (6, 2.0)])
def test_groups_overlapping_in_principal_components_are_separated(n_groups, offset):
    data, groups = make_grouped_table(4000, n_groups, offset)
    assert compute_separability(fit_lle(data, "elastic").embedding_, groups) > 0.97


def test_nested_spheres_are_separated():
    directions, shells = make_anisotropic_gaussian(4500, 3), np.arange(4500) % 3
    data = directions * ((1 + 0.4 * shells) / np.linalg.norm(directions, axis=1))[:, None]
    assert compute_separability(fit_lle(data, "elastic").embedding_, shells) > 0.95


def test_weakly_linked_layers_are_separated():
    layers = np.arange(6000) % 2
    data = np.c_[np.random.default_rng(0).random((6000, 2)), 0.049 * layers]
    sources, targets = kneighbors_graph(data, 12).nonzero()
    assert np.count_nonzero(layers[sources] != layers[targets]) > 100
    assert compute_separability(fit_lle(data, "elastic").embedding_, layers) > 0.97


@pytest.mark.parametrize("kind", ["indices", "distances", "similarities", "unweighted"])
def test_batch_corrected_graph_keeps_batches_mixed(kind):
    corrected, batches = make_anisotropic_gaussian(1200, 10), np.arange(1200) % 2
    distances = kneighbors_graph(corrected, 14, mode="distance")
    neighbors = {
        "indices": reference.find_neighbors(corrected, 14),
        "distances": distances,
        "similarities": distances.power(-1),
        "unweighted": distances != 0,
    }[kind]
    Z = embed_on_graph(corrected + 5 * batches[:, None], neighbors)
    assert compute_label_agreement(Z, batches) < 0.54


@pytest.mark.parametrize("exponent", [1, -1], ids=["distances", "similarities"])
def test_connected_precomputed_graph_determines_embedding(exponent):
    data = make_anisotropic_gaussian(800, 6)
    expected = embed_on_graph(data, reference.find_neighbors(data, 10))
    graph = kneighbors_graph(data, 10, mode="distance").power(exponent)
    for seed in (1, 2):
        actual = embed_on_graph(make_anisotropic_gaussian(800, 6, seed), graph)
        np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_precomputed_graph_determines_clusters():
    groups = np.arange(600) % 3
    clusters = make_anisotropic_gaussian(600, 5, seed=1) + 100 * groups[:, None]
    Z = embed_on_graph(make_anisotropic_gaussian(600, 20), reference.find_neighbors(clusters, 8))
    assert np.mean(groups[reference.find_neighbors(Z, 1)[:, 0]] == groups) > 0.98


@pytest.mark.parametrize(
    "data",
    [
        make_anisotropic_gaussian(900, 30),
        make_roll(900)[0],
        make_blobs(900, 4, centers=6, random_state=0)[0],
    ],
    ids=["high-dimensional", "flat", "disconnected"],
)
def test_input_formats_agree(data):
    expected = fit_lle(data, "elastic").embedding_
    precomputed = fit_lle(cdist(data, data), "elastic", metric="precomputed")
    signs = np.sign(np.sum(precomputed.embedding_ * expected, axis=0))  # Features select them.
    np.testing.assert_allclose(signs * precomputed.embedding_, expected, atol=1e-6)
    np.testing.assert_allclose(
        fit_lle(sp.csr_array(data), "elastic").embedding_, expected, atol=1e-6
    )


@pytest.mark.parametrize(
    ("repeat_counts", "noise"),
    [(15, 1e-6), (6, 0.05), (1 + np.arange(250) % 30, 1e-3)],
    ids=["large", "small", "mixed"],
)
def test_near_duplicates_keep_their_classes(repeat_counts, noise):
    repeat_counts = np.broadcast_to(repeat_counts, 250)
    data = DIGITS[:250].repeat(repeat_counts, axis=0)
    data += noise * make_anisotropic_gaussian(len(data), 64)
    model = fit_lle(data, "elastic")
    assert (
        compute_label_agreement(model.embedding_[repeat_counts.cumsum() - 1], LABELS[:250]) > 0.95
    )
    assert model.diagnostics_.repairs["near-duplicates placed"] > 0.9 * (len(data) - 250)
    np.testing.assert_array_equal(model.transform(data), model.embedding_)


def test_tight_classes_are_not_near_duplicates():
    centers = np.indices((6, 6)).reshape(2, -1).T
    data, labels = make_blobs(1080, centers=centers, cluster_std=0.08, random_state=0)
    model = fit_lle(data, "elastic")
    assert not model.diagnostics_.repairs
    assert compute_label_agreement(model.embedding_, labels) > 0.99


def test_many_connected_components_keep_their_neighbors():
    centers, truth = make_roll(400)
    data = centers.repeat(14, axis=0) + 1e-6 * make_anisotropic_gaussian(5600, 3)
    Z = fit_lle(data, "elastic", repair=False).embedding_
    assert compute_rank_correlation(Z[::14], truth) > compute_rank_correlation(centers, truth) + 0.1


@pytest.mark.parametrize("noise", [0, 0.4])
def test_roll_is_unrolled(noise):
    roll, truth = make_roll(4000, noise)
    assert compute_rank_correlation(fit_lle(roll, "elastic").embedding_, truth) > 0.95


def test_disconnected_rolls_are_unrolled_and_separated():
    (first, truth), (second, second_truth) = make_roll(2000), make_roll(2000, seed=1)
    Z = fit_lle(np.vstack([first, second + 500]), "elastic").embedding_
    assert (
        min(compute_rank_correlation(Z, truth), compute_rank_correlation(Z[2000:], second_truth))
        > 0.9
    )
    assert cdist(Z[:2000], Z[2000:]).min() > 1


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_roll_with_outliers_between_layers_is_unrolled(seed):
    roll, angles = make_swiss_roll(3000, random_state=seed)
    outliers = np.random.default_rng(seed).uniform(roll.min(0), roll.max(0), (30, 3))
    Z = fit_lle(np.r_[roll, outliers], "elastic").embedding_
    assert compute_rank_correlation(Z, np.c_[angles**2 / 2, roll[:, 1]]) > 0.95


def test_embedding_is_invariant_to_threads_order_scale_and_seed(mock_thread_count):
    data, order = make_anisotropic_gaussian(1000, 30), np.random.default_rng(0).permutation(1000)
    expected = fit_lle(data, "elastic", n_jobs=1).embedding_
    np.testing.assert_array_equal(fit_lle(data, "elastic", random_state=7).embedding_, expected)
    np.testing.assert_allclose(
        fit_lle(data[order], "elastic").embedding_, expected[order], atol=1e-9
    )
    np.testing.assert_allclose(fit_lle(data * 3e-90, "elastic").embedding_, expected, atol=1e-9)
