"""Combinations of repairs, and what the warning and the diagnostics report for them."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_swiss_roll
from sklearn.neighbors import kneighbors_graph

from numballe import EmbeddingWarning, LocallyLinearEmbedding


@pytest.mark.parametrize("method", ["ltsa", "rigid"])
def test_warning_names_noise_as_the_cause_of_automatic_landmarks(method):
    X = make_swiss_roll(6000, noise=0.5, random_state=0)[0]
    with pytest.warns(EmbeddingWarning, match=r"noise puts .* So n_neighbors was raised"):
        LocallyLinearEmbedding(method=method, n_landmarks="auto").fit(X)


@pytest.mark.parametrize(
    ("n_plane_samples", "expected_cause"),
    [(100, "under PCA"), (1000, "a smaller connected component is ill-posed")],
)
def test_warning_does_not_attribute_a_raised_reg_to_disconnection(n_plane_samples, expected_cause):
    digits = load_digits().data[:600]
    plane = np.full((n_plane_samples, digits.shape[1]), 1000.0)
    plane[:, :2] += np.random.default_rng(0).random((n_plane_samples, 2))
    with pytest.warns(EmbeddingWarning, match=rf"{expected_cause}\. So reg was raised"):
        LocallyLinearEmbedding(n_neighbors=30).fit(np.vstack([plane, digits]))


def test_extended_precomputed_graph_is_reported_under_automatic_n_neighbors():
    X = make_swiss_roll(1000, random_state=0)[0]
    with pytest.warns(EmbeddingWarning, match="n_neighbors was raised from 4"):
        lle = LocallyLinearEmbedding(n_neighbors="auto").fit(X, neighbors=kneighbors_graph(X, 4))
    assert "n_neighbors raised" in lle.diagnostics_.repairs


@pytest.mark.parametrize(("repair", "expected_method"), [(True, "rigid"), (False, "elastic")])
@pytest.mark.filterwarnings("ignore:The neighbour graph with")
def test_automatic_method_is_determined_on_a_disconnected_graph(repair, expected_method):
    roll = make_swiss_roll(1000, random_state=0)[0]
    lle = LocallyLinearEmbedding(method="auto", repair=repair).fit(np.vstack([roll, roll + 100]))
    assert lle.method_ == expected_method
