"""The accuracy of method="rigid" on manifolds that have a flat chart."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group
from sklearn.datasets import load_digits
from support import (
    fit_lle,
    fit_without_warnings,
    make_helix,
    make_roll,
    make_s_surface,
    make_solid,
    rotate_into_dimension,
)

from benchmarks.data import compute_procrustes_error
from benchmarks.failure_modes import make_ribbon
from numballe._solvers import linear_system

X, TRUTH = make_s_surface(1500)


@pytest.mark.parametrize(
    ("data", "d"),
    [
        (make_roll(5000), 2),
        (make_roll(5000, hole=True), 2),
        (rotate_into_dimension(make_s_surface(3000), 100), 2),
        (make_solid(8000), 3),
        ((make_helix(2000)[0], make_helix(2000)[1] * np.hypot(1, 1 / 3)), 1),
    ],
)
def test_embedding_recovers_true_coordinates_without_scaling(data, d):
    model = fit_lle(data[0], "rigid", 14, n_components=d)
    assert compute_procrustes_error(model.embedding_, data[1]) < 0.01
    assert model.reconstruction_error_ < 0.02


def test_conjugate_gradients_match_direct_solver(monkeypatch):
    expected = fit_lle(X, "rigid").embedding_
    monkeypatch.setattr(linear_system, "FLOPS_PER_ENTRY_AND_HOP", 0)
    assert compute_procrustes_error(fit_lle(X, "rigid").embedding_, expected) < 1e-3


@settings(max_examples=15)
@given(st.integers(0, 2**31), st.floats(-150, 150), st.floats(-100, 100))
def test_embedding_is_equivariant_under_similarity_transforms(seed, log_scale, shift):
    surface, scale = make_s_surface(400, seed=seed % 1000)[0], 10.0**log_scale
    transformed = (surface @ ortho_group.rvs(3, random_state=seed) + shift) * scale
    expected = fit_without_warnings(surface, "rigid", repair=False).embedding_
    actual = fit_without_warnings(transformed, "rigid", repair=False).embedding_
    np.testing.assert_allclose(pdist(actual / scale), pdist(expected), atol=1e-3)


def test_noisy_ribbon_keeps_its_width():
    points, truth = make_ribbon(8000, noise=0.02)
    assert compute_procrustes_error(fit_lle(points, "rigid", repair=False).embedding_, truth) < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_five_neighbors_recover_roll(seed):
    points, truth = make_roll(5000, seed=seed)
    Z = fit_without_warnings(points, "rigid", 5).embedding_
    assert compute_procrustes_error(Z, truth) < 0.01


def test_regions_connected_by_collinear_samples_are_not_reflected():
    rng = np.random.default_rng(0)
    left, right = rng.random((1500, 2)), rng.random((1000, 2)) * [1, 0.6] + [1.2, 0.3]
    connecting_line = np.c_[np.linspace(1, 1.2, 18), np.full(18, 0.4)]
    truth = np.vstack([left, connecting_line, right])
    points = truth @ ortho_group.rvs(3, random_state=0)[:2]
    assert compute_procrustes_error(fit_without_warnings(points, "rigid").embedding_, truth) < 0.01


def test_duplicate_only_patches_have_zero_stress():
    duplicates = np.repeat(np.random.default_rng(0).random((10, 3)), 20, axis=0)
    model = fit_without_warnings(duplicates, "rigid", repair=False)
    assert np.isfinite(model.embedding_).all()
    assert model.reconstruction_error_ == 0


def test_subsampled_connections_recover_surface():
    points, truth = make_s_surface(3000)
    assert compute_procrustes_error(fit_lle(points, "rigid", 60).embedding_, truth) < 0.02


def test_anisotropic_grid_is_not_bent():
    angle, height = (axis.ravel() for axis in np.mgrid[0:3:200j, 0:3:30j])
    Z = fit_without_warnings(np.c_[np.cos(angle), np.sin(angle), height], "rigid").embedding_
    assert compute_procrustes_error(Z, np.c_[angle, height]) < 0.01


def test_ten_components_preserve_distances_with_twelve_neighbors():
    points = load_digits().data[:700]
    Z = fit_without_warnings(points, "rigid", n_components=10).embedding_
    assert np.corrcoef(pdist(Z), pdist(points))[0, 1] > 0.9
