"""Outliers and near-duplicates are excluded from the eigenproblem, and interpolated."""

import numpy as np
import pytest
import reference
from fit_support import analyze_points, make_cluster
from scipy.spatial.distance import pdist
from sklearn.neighbors import kneighbors_graph
from support import (
    METHODS,
    PATCH_METHODS,
    assert_standardized,
    compute_min_r2,
    compute_subspace_angle,
    fit_lle,
    fit_without_warnings,
    make_anisotropic_gaussian,
    make_s_surface,
)

from benchmarks.data import compute_affine_r2
from benchmarks.failure_modes import make_near_duplicate_cluster, make_skewed_plane
from numballe import LocallyLinearEmbedding
from numballe._graph.near_duplicates import find_near_duplicates

SURFACE, GROUND_TRUTH = make_s_surface(1000)


def draw_noise(shape):
    return np.random.default_rng(0).normal(size=shape)


CONTAMINATIONS = {
    "outlier": [[0, 1, 7]],
    "extreme outlier": [[1e9, 0, 0]],
    "duplicate outliers": [[0, 1, 7]] * 4,
    "scattered outliers": make_cluster(15, [0, 0, 0], 1000),
    "surrounding outliers": make_cluster(30, [0, 0, 0], 10),
    "duplicates": SURFACE[[3] * 50],
    "near-duplicates": make_cluster(40, SURFACE[3], 1e-3),
    "near-duplicates fewer than n_neighbors": make_cluster(10, SURFACE[7], 1e-5),
    "near-duplicates in the majority": make_cluster(12_000, SURFACE[3], 1e-7),
    "many near-duplicate clusters": SURFACE[:15].repeat(20, axis=0) + 1e-5 * draw_noise((300, 3)),
}


def test_detectors_find_exactly_the_added_outliers_and_near_duplicates():
    X = make_s_surface(2000)[0]
    clean = analyze_points(X)
    assert not (clean.is_outlier | find_near_duplicates(clean)).any()
    near_duplicates = X[0] + 1e-6 * draw_noise((30, 3))
    contaminated = analyze_points(np.vstack([X, near_duplicates, [[0, 1, 9], [9, 9, 0]]]))
    assert list(np.flatnonzero(contaminated.is_outlier)) == [2030, 2031]
    assert list(np.flatnonzero(find_near_duplicates(contaminated))) == list(range(2000, 2030))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", CONTAMINATIONS)
def test_contamination_neither_distorts_nor_localizes_embedding(name, method):
    X = np.vstack([SURFACE, CONTAMINATIONS[name]])
    model = fit_lle(X, method)
    assert compute_min_r2(model.embedding_, GROUND_TRUTH) >= (0.7 if method == "standard" else 0.99)
    assert model.diagnostics_.participation.min() > 100
    assert_standardized(model.embedding_)
    np.testing.assert_allclose(model.transform(X), model.embedding_, atol=1e-14)


@pytest.mark.parametrize(("n_replicates", "scale"), [(3, 1e-7), (20, 1e-7), (5, 1e-3), (15, 1e-4)])
@pytest.mark.parametrize("method", PATCH_METHODS)
def test_surface_is_recovered_when_every_sample_has_near_duplicates(n_replicates, scale, method):
    X = np.repeat(SURFACE, n_replicates, axis=0) + scale * draw_noise((1000 * n_replicates, 3))
    model = fit_lle(X, method)
    assert compute_min_r2(model.embedding_, np.repeat(GROUND_TRUTH, n_replicates, axis=0)) > 0.99


def test_large_near_duplicate_cluster_does_not_distort_noisy_surface():
    X, ground_truth = make_near_duplicate_cluster(3000)
    assert compute_min_r2(fit_without_warnings(X, "ltsa").embedding_, ground_truth) > 0.99


def test_class_adjacent_to_outliers_is_not_excluded_as_near_duplicates():
    X = np.random.default_rng(0).normal(size=(1030, 20))
    X[1000:, 0] += 25
    X[-5:, 1] += 30
    model = fit_without_warnings(X)
    assert "near-duplicates placed" not in model.diagnostics_.repairs
    assert model.embedding_[:1000].std(axis=0).min() > 0.3 * model.embedding_.std(axis=0).max()


def test_outlier_is_interpolated_near_its_neighbors():
    model = fit_lle(np.vstack([SURFACE, [[0, 1, 7]]]), "ltsa")
    neighbors = model.embedding_[reference.find_neighbors(SURFACE, 12, [[0, 1, 7]])[0]]
    assert (
        np.abs(model.embedding_[-1] - neighbors.mean(axis=0)).max()
        < np.ptp(neighbors, axis=0).max()
    )
    assert list(np.flatnonzero(model.diagnostics_.repaired_rows)) == [1000]


def test_harmless_outliers_are_not_excluded():
    latent = np.random.default_rng(0).standard_t(3, size=(600, 2)) * [2, 1]
    X = np.c_[latent, 0.2 * np.sin(latent[:, 0])]
    expected = reference.compute_bottom_eigenpairs(
        reference.build_alignment_matrix(X, 12, 2, "modified"), 2
    )[1]
    assert compute_subspace_angle(fit_lle(X, "modified").embedding_, expected) < 1e-5


@pytest.mark.parametrize("method", PATCH_METHODS)
@pytest.mark.parametrize("seed", [0, 2, 5, 7])
def test_mutually_adjacent_outliers_do_not_distort_surface(seed, method):
    X, ground_truth = make_s_surface(1000)
    X = np.vstack([X, np.random.default_rng(seed).normal(0, 10, (30, 3))])
    assert compute_min_r2(fit_without_warnings(X, method).embedding_, ground_truth) > 0.99


@pytest.mark.parametrize("method", PATCH_METHODS)
def test_plane_with_extreme_tail_sample_is_recovered(method):
    X, ground_truth = make_skewed_plane(3000)
    X, ground_truth = (
        np.vstack([array, 5 * array[ground_truth[:, 0].argmax()]]) for array in (X, ground_truth)
    )
    assert compute_affine_r2(fit_without_warnings(X, method).embedding_, ground_truth).min() > 0.99


def test_extreme_outlier_is_clipped_along_its_direction():
    ground_truth = np.random.default_rng(0).random((800, 2))
    Z = fit_without_warnings(np.vstack([ground_truth, [3000, 1000]]), "ltsa").embedding_
    affine_map = np.linalg.lstsq(np.c_[Z[:-1], np.ones(800)], ground_truth)[0]
    offset = np.r_[Z[-1], 1] @ affine_map - 0.5
    assert offset[0] < 20
    assert offset[0] / offset[1] == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize("method", PATCH_METHODS)
@pytest.mark.parametrize("value", [45, 1e6])
def test_outlier_within_plane_does_not_collapse_inliers(value, method):
    ground_truth = np.random.default_rng(0).random((800, 2))
    model = fit_without_warnings(np.vstack([ground_truth, [value, 0]]), method)
    assert (
        compute_min_r2(
            model.embedding_,
            ground_truth,
        )
        > 0.99
    )


def test_isolated_samples_do_not_discard_precomputed_ranks():
    n_connected, n_neighbors = 500, 10
    X = make_anisotropic_gaussian(n_connected + 5, 8)
    # The graph's distances decrease with those in X, so that the two rank in opposite orders.
    graph = kneighbors_graph(X[:n_connected], n_neighbors, mode="distance")
    graph.data = 1 / graph.data
    estimator = LocallyLinearEmbedding(method="elastic")
    expected = estimator.fit(X[:n_connected], neighbors=graph).embedding_
    graph.resize(len(X), len(X))
    model = estimator.fit(X, neighbors=graph)
    assert model.diagnostics_.repairs["lists filled from X"] == 5
    np.testing.assert_allclose(pdist(model.embedding_[:n_connected]), pdist(expected), atol=1e-6)
