"""The estimates of intrinsic dimension and noise."""

import numpy as np
import pytest
from fit_support import analyze_points
from support import fit_lle, fit_without_warnings, make_roll, make_s_surface

from benchmarks.data import make_documents
from numballe._graph.geometry import MIN_NOISE_LEVEL

DATASETS = {
    "surface": lambda rng: make_s_surface(2000)[0],
    "noisy roll": lambda rng: make_roll(20_000, noise=0.5)[0],
    "gaussian": lambda rng: rng.normal(size=(2000, 10)),
    "curve": lambda rng: np.sin(rng.random((2000, 1)) * [1, 2, 3]),
}


@pytest.mark.parametrize(
    ("name", "expected", "is_noise_dominated"),
    [
        ("surface", {"is_coarse_manifold"}, False),
        ("noisy roll", {"is_coarse_manifold", "is_noisy"}, True),
        ("gaussian", {"is_noisy", "is_high_dimensional"}, False),
        ("curve", {"is_coarse_manifold", "has_excess_components"}, False),
    ],
    ids=list(DATASETS),
)
def test_geometry_classifies_data(name, expected, is_noise_dominated):
    geometry = analyze_points(DATASETS[name](np.random.default_rng(0))).geometry
    predicates = ("is_coarse_manifold", "is_noisy", "is_high_dimensional", "has_excess_components")
    assert {predicate for predicate in predicates if getattr(geometry, predicate)} == expected
    assert (geometry.noise_level > MIN_NOISE_LEVEL) == is_noise_dominated


def test_wider_patches_are_flatter_for_noise_but_not_for_curvature():
    assert analyze_points(make_roll(5000, noise=0.2)[0]).geometry.flattens_with_scale
    assert not analyze_points(make_roll(5000)[0]).geometry.flattens_with_scale


@pytest.mark.parametrize(("method", "n_components"), [("rigid", 2), ("ltsa", 5)])
def test_heavy_tails_are_not_flagged_as_noisy_manifold(method, n_components):
    X = np.exp(2 * np.random.default_rng(0).normal(size=(10_000, 30)))
    trials = fit_without_warnings(X, method, n_components=n_components).diagnostics_.trials
    assert not any("buried" in trial["faults"] for trial in trials)


def test_documents_are_not_flagged_as_heavy_tailed():
    assert not fit_lle(make_documents(6000, 20_000)[0], metric="cosine").diagnostics_.repairs
