"""Narrow gaps within a manifold are bridged, and all other gaps stay open."""

import numpy as np
import pytest
from fit_support import analyze_points
from scipy.spatial.distance import pdist
from support import compute_min_r2, fit_lle, make_helix, make_roll

from numballe._graph.bridges import bridge_gaps
from numballe._graph.connectivity import Connectivity


def test_bridge_gaps_joins_only_clusters_with_narrow_gap():
    strip = np.random.default_rng(0).random((4000, 2)) * [4, 0.2]
    X = np.vstack([strip, strip[:1000] / [4, 1] + [4.08, 0], strip[:1000] / [4, 1] + [9, 0]])
    graph, labels = bridge_gaps(
        analyze_points(X).graph, np.repeat([0, 1, 2], [4000, 1000, 1000]), 2
    )
    np.testing.assert_array_equal(labels != labels[0], np.arange(6000) >= 5000)
    assert Connectivity.from_knn(graph.knn).n_sinks == 2


@pytest.mark.parametrize(
    ("offset", "expected_count"),
    [([1.033, 0, 0], 1), ([0, 0, 0.033], 2)],
    ids=["in-plane slit", "parallel layers"],
)
def test_bridge_gaps_joins_tangential_but_not_normal_gap(offset, expected_count):
    labels = np.repeat([0, 1], 15_000)
    X = np.random.default_rng(0).random((len(labels), 3)) * [1, 1, 0] + np.outer(labels, offset)
    analysis = analyze_points(X)
    assert analysis.connectivity.n_connected == 2
    graph, merged_labels = bridge_gaps(analysis.graph, labels, 2)
    assert len(np.unique(merged_labels)) == expected_count
    assert Connectivity.from_knn(graph.knn).n_connected == expected_count


@pytest.mark.parametrize("method", ["hessian", "modified", "ltsa", "rigid"])
def test_narrow_slit_is_bridged(method):
    X, ground_truth = make_roll(20_000)
    is_kept = np.abs(ground_truth[:, 0] - np.median(ground_truth[:, 0])) > 0.55
    model = fit_lle(X[is_kept], method)
    assert (model.diagnostics_.n_pieces, model.n_neighbors_) == (1, 12)
    assert compute_min_r2(model.embedding_, ground_truth[is_kept]) > 0.98


def test_bridged_cluster_keeps_its_distances():
    rng = np.random.default_rng(0)
    plane = np.vstack([rng.random((20_000, 2)), 0.03 * rng.random((40, 2)) + [1.03, 0.5]])
    Z = fit_lle(np.c_[plane, np.zeros(len(plane))], "rigid").embedding_
    np.testing.assert_allclose(pdist(Z[-500:]), pdist(plane[-500:]), atol=2e-3)


def test_sampling_gaps_in_curve_are_bridged():
    X, ground_truth = make_helix(20_000, seed=3)
    model = fit_lle(X, "ltsa", n_components=1)
    assert list(model.diagnostics_.repairs) == ["gaps bridged"]
    assert compute_min_r2(model.embedding_, ground_truth) > 0.999
