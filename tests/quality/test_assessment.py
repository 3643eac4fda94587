"""The quality flags, on embeddings that are constructed with and without each failure mode."""

import numpy as np
import pytest
from fit_support import analyze_points
from support import fit_lle, make_helix, make_roll, make_s_surface, rotate_into_dimension

from numballe._quality.assessment import assess_embedding
from numballe._quality.report import QualityFlag

SURFACE, GROUND_TRUTH = make_s_surface(2000)
LENGTH, WIDTH = GROUND_TRUTH.T


@pytest.mark.parametrize(
    ("embedding", "expected_flags", "expected_axes"),
    [
        (GROUND_TRUTH @ [[1, 0], [0.2, 9]], set(), ()),
        (np.c_[np.abs(LENGTH), WIDTH], {QualityFlag.FALSE_NEIGHBORS}, ()),
        (np.c_[LENGTH, LENGTH**2], {QualityFlag.FALSE_NEIGHBORS}, (1,)),
    ],
    ids=["affine image", "folded", "repeated eigendirection"],
)
def test_assessment_flags_overlap_of_surface(embedding, expected_flags, expected_axes):
    report = assess_embedding(analyze_points(SURFACE).geometry, embedding)
    assert (report.flags, report.dependent_axes) == (expected_flags, expected_axes)


def test_assessment_accepts_excess_component_of_curve():
    t = np.sort(np.random.default_rng(0).random(1000))
    geometry = analyze_points(np.c_[np.cos(9 * t), np.sin(9 * t), t]).geometry
    assert not assess_embedding(geometry, np.c_[t, t**2]).flags


def test_assessment_finds_dependent_component_among_five():
    box = np.random.default_rng(0).random((3000, 5))
    geometry = analyze_points(rotate_into_dimension((box, box), 12)[0], 5).geometry
    assert assess_embedding(geometry, box).dependent_axes == ()
    dependent = np.c_[box[:, :4], box[:, 0] * box[:, 1]]
    assert assess_embedding(geometry, dependent).dependent_axes == (4,)


def test_assessment_flags_energy_and_localization_in_high_dimensions():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 6)) * [3, 3, 1, 1, 1, 1]
    geometry = analyze_points(X).geometry
    assert not assess_embedding(geometry, X[:, :2]).flags
    noisy = np.c_[X[:, 0], rng.normal(size=3000)]
    assert assess_embedding(geometry, noisy).flags == {QualityFlag.HIGH_DIRICHLET_ENERGY}
    localized = np.c_[X[:, 0], X[:, 1] + 1e4 * (np.arange(3000) < 3)]
    assert QualityFlag.LOCALIZED in assess_embedding(geometry, localized).flags


@pytest.mark.parametrize(("X", "n_components"), [(make_helix(1000)[0], 2), (make_roll(3000)[0], 3)])
@pytest.mark.parametrize("method", ["standard", "modified"])
def test_excess_components_are_not_reported_as_dependent(X, n_components, method):
    assert fit_lle(X, method, 20, n_components=n_components).diagnostics_.dependent_axes == ()
