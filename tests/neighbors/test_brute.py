"""Pruning by sketches in the brute-force search."""

import functools

import numpy as np
import pytest
from neighbors.backends import make_near_duplicate_clusters, make_rng, run_search
from support import (
    make_anisotropic_gaussian,
)

from numballe._neighbors import brute
from numballe._neighbors.candidate_filter import DISTANCE_COUNTER
from numballe._neighbors.sketch import Sketcher


def count_distance_evaluations(X):
    filter_candidates, counts = brute.filter_candidates, []

    def filter_and_count(n_blocks, cost, blocks, arguments, scratch):
        initial_count = arguments.counters[:, DISTANCE_COUNTER].sum()
        filter_candidates(n_blocks, cost, blocks, arguments, scratch)
        counts.append(arguments.counters[:, DISTANCE_COUNTER].sum() - initial_count)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(brute, "filter_candidates", filter_and_count)
        run_search(X, X[:1], 7, "brute")
    return sum(counts)


def test_recentering_halves_distance_evaluations_on_near_duplicates(monkeypatch):
    X = make_near_duplicate_clusters()
    count_with_recentering = count_distance_evaluations(X)
    monkeypatch.setattr(brute, "MAX_NEAR_DUPLICATES", -1)
    assert count_with_recentering < count_distance_evaluations(X) / 2


@functools.cache
def count_baseline_evaluations():
    return count_distance_evaluations(make_anisotropic_gaussian(2500, 90))


@pytest.mark.parametrize("fill_value", [1e20, -1e38, 1e100])
@pytest.mark.parametrize("n_filled", [5, 800])
def test_fill_values_do_not_disable_pruning(fill_value, n_filled):
    X = make_anisotropic_gaussian(2500, 90)
    X[:n_filled, 3] = fill_value
    assert count_distance_evaluations(X) < 1.5 * count_baseline_evaluations() + 250 * n_filled


def test_sketches_of_rows_at_the_center_are_finite():
    """The squares of these rows are subnormal, so they round far beyond the sketch's margin."""
    axes = np.linalg.qr(make_rng().normal(size=(20, 20)))[0]
    X = 3e-162 * make_anisotropic_gaussian(500, 20)
    sketches = Sketcher(np.zeros(20), 1.0, axes, has_remainder=False).compute_sketches(X)
    assert np.isfinite(sketches.entries).all()
