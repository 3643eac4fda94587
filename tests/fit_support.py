"""Helpers for the tests of graph analysis, preprocessing and repairs."""

import numpy as np
import pytest
from support import fit_lle

from numballe import EmbeddingWarning
from numballe._graph.analysis import analyze_graph
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._rows.dense import DenseRows


def analyze_points(X, n_components=2):
    """Return the analysis of the graph of X with 12 neighbours."""
    graph = NeighborIndex(DenseRows.from_points(X.astype(float)), 12).build_graph(12, 0)
    return analyze_graph(graph, n_components)


def fit_with_repair(X, method="standard", n_neighbors=12, *, expected_repair, **parameters):
    """Fit, and assert that ``expected_repair`` was applied and that one warning was issued."""
    with pytest.warns(EmbeddingWarning, match="repair=False") as caught:
        model = fit_lle(X, method, n_neighbors, **parameters)
    assert len(caught) == 1
    assert expected_repair in model.diagnostics_.repairs
    return model


def make_cluster(n_samples, center, scale):
    return center + scale * np.random.default_rng(n_samples).normal(size=(n_samples, 3))


def make_periodic_trajectory(n_samples, seed):
    """Return a finely sampled circular orbit, with eight features that drift between periods."""
    rng, phase = np.random.default_rng(seed), np.arange(n_samples) * 2 * np.pi / 151.3
    drift = np.sin(phase[:, None] * rng.uniform(0.02, 0.3, 8) + rng.uniform(0, 7, 8))
    return np.c_[np.cos(phase), np.sin(phase), 0.1 * drift]
