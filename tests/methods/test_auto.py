"""The method that method="auto" selects, and the accuracy of its result."""

import pickle

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, make_blobs, make_swiss_roll
from support import (
    compute_min_r2,
    fit_lle,
    fit_without_warnings,
    make_anisotropic_gaussian,
    make_roll,
    make_solid,
    rotate_into_dimension,
)

from benchmarks.data import compute_procrustes_error
from numballe import (
    LocallyLinearEmbedding,
)

X = load_digits().data[::2]


def compute_distance_error(Z, expected):
    """Return the relative error of the pairwise distances of the first 500 samples."""
    expected_distances = pdist(expected[:500])
    return np.linalg.norm(pdist(Z[:500]) - expected_distances) / np.linalg.norm(expected_distances)


def make_tree(n_samples, noise, seed):
    """Sample a binary tree of seven unit-length branches with random directions in 10 features."""
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(7, 10))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    origins = np.zeros((7, 10))
    for branch in range(1, 7):
        parent = (branch - 1) // 2
        origins[branch] = origins[parent] + directions[parent]
    branches = np.arange(n_samples) % 7
    points = origins[branches] + rng.random((n_samples, 1)) * directions[branches]
    return points + noise * rng.normal(size=points.shape)


@pytest.mark.parametrize(
    ("data", "d", "expected"),
    [
        (make_roll(2000, hole=True)[0], 2, "rigid"),
        (make_roll(3000, noise=0.4)[0], 2, "rigid"),
        (make_solid(2000)[0], 3, "rigid"),
        (make_solid(2000)[0], 2, "elastic"),
        (X, 2, "elastic"),
        (np.vstack([make_roll(1000)[0], 99 + make_anisotropic_gaussian(1000, 3)]), 2, "elastic"),
    ],
    ids=["roll with hole", "noisy roll", "solid", "solid in 2-D", "digits", "roll and solid"],
)
def test_auto_matches_selected_method(data, d, expected):
    model = fit_without_warnings(data, "auto", n_neighbors=5, n_components=d)
    assert model.method_ == pickle.loads(pickle.dumps(model)).method_ == expected
    assert model.n_neighbors_ == (8 if model.n_landmarks_ else 12)
    explicit_model = fit_without_warnings(data, expected, model.n_neighbors_, n_components=d)
    np.testing.assert_array_equal(model.embedding_, explicit_model.embedding_)


def test_auto_denoises_roll_without_warning():
    roll, truth = make_roll(20_000, noise=0.5)
    model = fit_lle(roll, "auto")
    assert model.n_landmarks_ and compute_min_r2(model.embedding_, truth) > 0.97
    assert compute_procrustes_error(model.embedding_, truth) < 0.06


def test_auto_recovers_roll_with_noise_in_100_features():
    roll, truth = rotate_into_dimension(make_roll(12_000), 100, noise=0.4)
    model = fit_lle(roll, "auto")
    assert model.method_ == "rigid" and compute_min_r2(model.embedding_, truth) > 0.9


def test_auto_recovers_roll_whose_layers_noise_connects():
    roll, angles = make_swiss_roll(20_000, noise=0.8, random_state=1)
    Z = fit_without_warnings(roll, "auto").embedding_
    truth = np.c_[angles**2 / 2, roll[:, 1]]
    assert spearmanr(pdist(Z[:500]), pdist(truth[:500])).statistic > 0.95


def test_auto_selects_elastic_below_min_neighbors_of_rigid():
    assert fit_lle(make_roll(500)[0], "auto", n_neighbors=3).method_ == "elastic"


def test_auto_recovers_roll_with_noise_in_50_features():
    roll, angles = make_swiss_roll(3000, random_state=0)
    truth = np.c_[(angles * np.hypot(1, angles) + np.arcsinh(angles)) / 2, roll[:, 1]]
    data = np.pad(roll, [(0, 0), (0, 47)]) + 0.25 * np.random.default_rng(0).normal(size=(3000, 50))
    model = LocallyLinearEmbedding(method="auto").fit(data)
    assert compute_procrustes_error(model.embedding_, truth) < 0.03


def test_auto_selects_rigid_for_flat_box_with_11_components():
    rng = np.random.default_rng(0)
    box = rng.random((2000, 11)) @ rng.normal(size=(11, 30))
    model = LocallyLinearEmbedding(method="auto", n_components=11).fit(box)
    assert model.method_ == "rigid"
    assert compute_distance_error(model.embedding_, box) < 0.02


@pytest.mark.filterwarnings("ignore:.*separate components:numballe.EmbeddingWarning")
def test_auto_selects_rigid_for_coplanar_blobs():
    centers = 20.0 * np.c_[np.divmod(np.arange(10), 3)]
    blobs = make_blobs(3000, centers=centers, random_state=0)[0]
    model = LocallyLinearEmbedding(method="auto").fit(blobs)
    assert model.method_ == "rigid"
    assert compute_distance_error(model.embedding_, blobs) < 0.02


@pytest.mark.parametrize("noise", [0, 0.01])
def test_auto_selects_elastic_for_tree(noise):
    model = LocallyLinearEmbedding(method="auto").fit(make_tree(2000, noise, seed=0))
    assert model.method_ == "elastic"


@pytest.mark.filterwarnings("ignore:.*separate components:numballe.EmbeddingWarning")
def test_auto_separates_parallel_layers():
    layers = np.arange(40_000) % 2
    data = np.c_[np.random.default_rng(0).random((40_000, 2)), 0.035 * layers]
    Z = LocallyLinearEmbedding(method="auto").fit_transform(data)
    neighbors = KDTree(Z).query(Z, 6)[1][:, 1:]
    assert np.mean(layers[neighbors] == layers[:, None]) > 0.98


@pytest.mark.filterwarnings("error")
def test_auto_embeds_regular_grid_without_warning():
    grid = np.mgrid[:80, :40].reshape(2, -1).T
    radius = 80 / np.pi
    angles = grid[:, 0] / radius
    data = np.c_[radius * np.cos(angles), radius * np.sin(angles), grid[:, 1]]
    Z = LocallyLinearEmbedding(method="auto").fit_transform(data)
    assert compute_procrustes_error(Z, grid) < 0.01
