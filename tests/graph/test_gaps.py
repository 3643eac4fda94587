"""Clusters that a gap separates stay separate, and a connected manifold is not split."""

import numpy as np
import pytest
from fit_support import analyze_points, make_cluster
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from support import METHODS, compute_min_r2, fit_without_warnings, make_roll, make_s_surface

from benchmarks.failure_modes import compute_knn_r2, make_head_direction_cells, match_nearest_labels
from numballe._graph.gaps import label_clusters
from numballe._quality.cluster_overlap import compute_overlap_fraction


def test_cluster_smaller_than_patch_is_labeled_and_its_overlap_measured():
    surface, ground_truth = make_s_surface(2000)
    labels = label_clusters(analyze_points(np.vstack([surface, make_cluster(5, [0, 1, 6], 0.02)])))
    np.testing.assert_array_equal(labels != labels[0], np.arange(2005) >= 2000)
    overlapping, separate = (
        np.vstack([ground_truth, ground_truth[:5] + offset]) for offset in (1e-3, 50)
    )
    assert compute_overlap_fraction(overlapping, labels) == pytest.approx(5 / 12)
    assert compute_overlap_fraction(separate, labels) == 0


@pytest.mark.parametrize("size", [4, 20])
def test_rare_cluster_stays_separate_with_automatic_landmarks(size):
    roll, ground_truth = make_roll(30_000, noise=0.25)
    X = np.vstack([roll, 0.3 * np.random.default_rng(0).normal(size=(size, 3)) + [0, 10, 40]])
    model = fit_without_warnings(X, "ltsa")
    assert model.n_landmarks_
    assert compute_min_r2(model.embedding_, ground_truth) > 0.99
    assert match_nearest_labels(model.embedding_, np.arange(len(X)) >= len(roll))[-size:].all()
    assert (
        cdist(model.embedding_[-size:], model.embedding_[:-size]).min()
        > 0.1 * model.embedding_.std()
    )


@pytest.mark.parametrize(
    ("size", "method"),
    [(2, "hessian"), (3, "modified"), (8, "ltsa"), (13, "hessian"), (50, "modified")]
    + [(size, "standard") for size in (2, 3, 8, 13, 50)],
)
def test_rare_cluster_stays_separate(size, method):
    X = np.random.default_rng(size).normal(size=(1000 + size, 20))
    X[1000:, 0] += 25 if size > 2 else 50
    Z = fit_without_warnings(X, method).embedding_
    spacing = np.median(np.sort(cdist(Z[:1000], Z[:1000]))[:, 1])
    assert cdist(Z[1000:], Z[:1000]).min() > 3 * spacing


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("n_samples", "n_classes", "n_landmarks"), [(400, 40, None), (10_000, 30, 300)]
)
def test_small_classes_are_not_merged(n_samples, n_classes, n_landmarks, method):
    X, labels = make_blobs(n_samples, n_features=20, centers=n_classes, random_state=1)
    model = fit_without_warnings(X, method, n_landmarks=n_landmarks)
    assert match_nearest_labels(model.embedding_, labels).mean() > 0.95
    assert "near-duplicates placed" not in model.diagnostics_.repairs


def test_small_high_dimensional_blobs_stay_separate():
    X = make_blobs(3000, 10, centers=150, random_state=0)[0]
    assert fit_without_warnings(X, "ltsa").diagnostics_.n_pieces > 140


@pytest.mark.parametrize("seed", range(4))
def test_dense_region_does_not_split_surface(seed):
    X, ground_truth = make_s_surface(1000, seed=seed)
    model = fit_without_warnings(np.vstack([X, make_cluster(200 + seed, X[5], 0.02)]), "ltsa")
    assert model.diagnostics_.n_pieces == 1
    assert compute_min_r2(model.embedding_, ground_truth) > 0.9


def test_ring_with_several_sinks_is_not_split():
    X, ring = make_head_direction_cells(6000, smoothing=0)
    model = fit_without_warnings(X, n_neighbors=5)
    assert model.diagnostics_.n_closed_groups > 1
    assert np.mean(model.diagnostics_.piece_labels == 0) > 0.98
    assert compute_knn_r2(model.embedding_, ring) > 0.8
