"""A fit's warning names parameters and measurements, and its advice is effective."""

import re

import numpy as np
import pytest
from fit_support import make_periodic_trajectory
from sklearn.datasets import make_blobs
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import compute_min_r2, compute_subspace_angle, fit_lle, fit_without_warnings, make_roll

from benchmarks.failure_modes import compute_knn_r2, make_head_direction_cells, make_ribbon
from numballe import (
    EmbeddingWarning,
    LinearLocalEmbedding,
    LocallyLinearEmbedding,
    locally_linear_embedding,
)


def get_warning_text(X, *arguments, **parameters):
    with pytest.warns(EmbeddingWarning) as caught:
        fit_lle(X, *arguments, **parameters)
    (warning,) = caught
    return str(warning.message)


# For each cause of a warning: the data, the parameters, and the pattern of the measurement.
WARNING_CASES = {
    "separate components": (
        lambda: make_blobs([90, 30], n_features=80, random_state=0)[0],
        {"n_neighbors": 7},
        r"n_neighbors=7 has 2 separate components, of which the largest holds 75%",
    ),
    "disconnected": (
        lambda: make_blobs([90, 30], n_features=80, random_state=0)[0],
        {"repair": False},
        r"method='standard' is unreliable: .* has 2 connected components.*n_neighbors > 12",
    ),
    "sinks": (
        lambda: make_roll(5000)[0],
        {"n_neighbors": 5},
        r"n_neighbors=5, .* has \d+ sink components.*n_neighbors was raised from 5 to \d+",
    ),
    "reg raised": (
        lambda: make_head_direction_cells(5000)[0],
        {},
        r"n_neighbors=12, .*(\d+%|\d\.\d+).* So reg was raised from 0\.001 to 0\.0?1\.",
    ),
    "landmarks": (
        lambda: make_roll(8000, noise=0.35)[0],
        {"method": "ltsa"},
        r"method='ltsa' and n_neighbors=12, noise puts \d+% .* n_landmarks=\d+",
    ),
    "localized": (
        lambda: np.random.default_rng(0).lognormal(0, 2, size=(300, 20)),
        {"method": "modified", "repair": False},
        r"method='modified' is unreliable: .* participation ratio of \d+ in 300 samples",
    ),
    "dirichlet energy": (
        lambda: np.random.default_rng(0).normal(size=(600, 60)),
        {"method": "modified", "n_neighbors": 25, "repair": False},
        r"method='modified' is unreliable: .* is [\d.]+ of .* [\d.]+ under PCA.*reg > 0\.001",
    ),
    "dependent component": (
        lambda: make_ribbon(3000, noise=0, width=1.5)[0],
        {"reg": 2e-3},
        r"method='standard' is unreliable: component 1 .*\(R²=[01]\.\d\d\)",
    ),
    "false neighbors": (
        lambda: make_roll(1500)[0],
        {"method": "ltsa", "n_neighbors": 30},
        r"method='ltsa' is unreliable: \d+% of the samples .*n_neighbors < 30",
    ),
}


@pytest.mark.parametrize("name", WARNING_CASES)
def test_warning_names_parameter_value_and_measurement(name):
    make_samples, parameters, pattern = WARNING_CASES[name]
    assert re.search(pattern, get_warning_text(make_samples(), **parameters))


@pytest.mark.parametrize("distribution", ["normal", "lognormal"])
@pytest.mark.parametrize(("n_components", "suggests_elastic"), [(2, True), (20, False)])
def test_warning_suggests_elastic_only_for_visualization(
    distribution, n_components, suggests_elastic
):
    X = getattr(np.random.default_rng(0), distribution)(size=(300, 60))
    text = get_warning_text(X, "modified", 25, n_components=n_components, repair=False)
    assert "is unreliable" in text
    assert ("elastic" in text) == suggests_elastic


@pytest.mark.parametrize("method", ["standard", "modified"])
def test_missing_direction_is_reported_and_suggested_method_recovers_it(method):
    X, ground_truth = make_ribbon(3000, noise=0, width=1.5)
    with pytest.warns(EmbeddingWarning, match="component 1 is a function.*method='rigid'"):
        model = fit_lle(X, method, reg=2e-3)
    unrepaired = fit_without_warnings(X, method, reg=2e-3, repair=False)
    assert compute_subspace_angle(model.embedding_, unrepaired.embedding_) < 1e-9
    assert compute_knn_r2(fit_lle(X, "rigid").embedding_, ground_truth) > 0.95


def test_direction_lost_to_noise_is_reported_and_rigid_recovers_it():
    X, ground_truth = make_roll(2000, noise=0.2, seed=20)
    with pytest.warns(EmbeddingWarning, match="direction of the data is missing.*rigid"):
        model = fit_lle(X, "ltsa", repair=False)
    assert compute_min_r2(model.embedding_, ground_truth) < 0.1
    assert compute_min_r2(fit_without_warnings(X, "rigid").embedding_, ground_truth) > 0.95


def test_dependent_component_is_reported_without_repair():
    X = make_roll(30_000, noise=0.2)[0]
    with pytest.warns(EmbeddingWarning, match="component 1 is a function.*repair=True") as caught:
        assert fit_lle(X, "modified", repair=False).diagnostics_.dependent_axes == (1,)
    assert len(caught) == 1


@pytest.mark.parametrize("n_neighbors", [30, 50])
def test_fold_is_reported_and_fewer_neighbors_remove_it(n_neighbors):
    X, ground_truth = make_roll(1500)
    with pytest.warns(EmbeddingWarning, match=f"distant in X.*n_neighbors < {n_neighbors}"):
        assert fit_lle(X, "ltsa", n_neighbors).n_neighbors_ == n_neighbors
    assert compute_min_r2(fit_lle(X, "ltsa", 10).embedding_, ground_truth) > 0.99


def test_fold_from_precomputed_graph_is_reported():
    X = make_roll(1500)[0]
    with pytest.warns(EmbeddingWarning, match="distant in X"):
        model = LocallyLinearEmbedding(method="ltsa").fit(X, neighbors=kneighbors_graph(X, 30))
    assert model.n_neighbors_ == 30


def test_trajectory_sampling_suggests_more_neighbors():
    with pytest.warns(EmbeddingWarning, match="n_neighbors > 12, because patches follow single"):
        fit_lle(make_periodic_trajectory(1500, seed=2), n_neighbors=12)


ENTRY_POINTS = {
    "fit": lambda X: LocallyLinearEmbedding().fit(X),
    "fit_transform": lambda X: LocallyLinearEmbedding().fit_transform(X),
    "function": lambda X: locally_linear_embedding(X, n_neighbors=5, n_components=2),
    "pipeline": lambda X: make_pipeline(LocallyLinearEmbedding(), FunctionTransformer()).fit(X),
    "linear": lambda X: LinearLocalEmbedding().fit_transform(X),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_warning_is_attributed_to_calling_line(name):
    X = make_blobs(60, n_features=80, centers=2, random_state=0)[0]
    with pytest.warns(EmbeddingWarning, match="2 separate components") as caught:
        ENTRY_POINTS[name](X)
    assert (caught[0].filename, caught[0].lineno) == (
        __file__,
        ENTRY_POINTS[name].__code__.co_firstlineno,
    )


def test_rigid_warns_under_a_non_euclidean_metric():
    X = make_roll(600)[0]
    with pytest.warns(EmbeddingWarning, match="metric='manhattan' are not Euclidean"):
        fit_lle(X, "rigid", metric="manhattan")
