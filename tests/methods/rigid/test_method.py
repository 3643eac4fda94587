"""The estimator's interface under method="rigid"."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import reference
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from support import (
    fit_lle,
    fit_without_warnings,
    make_roll,
    make_s_surface,
)

from benchmarks.data import compute_procrustes_error
from numballe import (
    DiagnosticsDisplay,
    EmbeddingDisplay,
    EmbeddingWarning,
    LinearLocalEmbedding,
    alignment_matrix,
)

X, TRUTH = make_s_surface(1500)


def test_embedding_is_on_principal_axes_and_reports_stress():
    model = fit_lle(X, "rigid")
    Z, neighbors = model.embedding_, reference.find_neighbors(X, 12)
    np.testing.assert_allclose(Z.mean(axis=0), 0, atol=1e-12)
    gram = Z.T @ Z
    assert abs(gram[0, 1]) < 1e-9 < gram[1, 1] < gram[0, 0]
    embedded_lengths, input_lengths = (
        np.linalg.norm(A[neighbors] - A[:, None], axis=2) for A in (Z, X)
    )
    stress = np.linalg.norm(embedded_lengths - input_lengths) / np.linalg.norm(input_lengths)
    assert model.reconstruction_error_ == pytest.approx(stress)


def test_noisy_roll_uses_landmarks():
    points, truth = make_roll(30_000, noise=0.2)
    with pytest.warns(EmbeddingWarning, match="n_landmarks="):
        assert compute_procrustes_error(fit_lle(points, "rigid").embedding_, truth) < 0.02


@pytest.mark.parametrize("parameters", [{}, {"n_landmarks": 600}])
def test_transform_and_inverse_use_input_units(parameters):
    queries, truth = make_s_surface(200, seed=1)
    model = fit_lle(1e6 * make_s_surface(4000)[0], "rigid", **parameters)
    transformed = model.transform(1e6 * queries)
    assert compute_procrustes_error(transformed, 1e6 * truth) < 0.02
    np.testing.assert_allclose(model.inverse_transform(transformed), 1e6 * queries, atol=6e4)
    assert model.score(1e6 * queries) > 0.9


def test_sparse_precomputed_and_cosine_inputs_are_isometric():
    expected = fit_lle(X, "rigid").embedding_
    np.testing.assert_allclose(fit_lle(sp.csr_array(X), "rigid").embedding_, expected, atol=1e-6)
    precomputed = fit_lle(cdist(X, X), "rigid", metric="precomputed")
    signs = np.sign(np.sum(precomputed.embedding_ * expected, axis=0))  # Features select them.
    np.testing.assert_allclose(signs * precomputed.embedding_, expected, atol=1e-6)
    rays = np.c_[TRUTH / 50, np.ones(len(X))] * np.arange(1, len(X) + 1)[:, None]
    Z = fit_lle(rays, "rigid", metric="cosine").embedding_
    assert compute_procrustes_error(Z, TRUTH / 50) < 0.01


def test_connected_components_are_each_isometric():
    with pytest.warns(EmbeddingWarning, match="2 separate components"):
        Z = fit_lle(np.vstack([X, 3 * X + [0, 4, 0]]), "rigid").embedding_
    small, large = np.split(Z, 2)
    assert compute_procrustes_error(small, TRUTH) < 0.01
    assert compute_procrustes_error(large, 3 * TRUTH) < 0.01
    assert cdist(small, large).min() > 0.5


def test_alignment_matrix_and_linear_map_reject_rigid():
    with pytest.raises(ValueError, match=r"not the minimum of a quadratic form.*ltsa"):
        alignment_matrix(X, n_neighbors=12, n_components=2, method="rigid")
    with pytest.raises(ValueError, match="linear map"):
        LinearLocalEmbedding(method="rigid").fit(X)


def test_displays_have_equal_aspect():
    model = fit_lle(X, "rigid")
    diagnostics = DiagnosticsDisplay.from_estimator(model)
    assert EmbeddingDisplay.from_estimator(model).ax_.get_aspect() == 1
    assert diagnostics.axes_[1].get_aspect() == 1
    np.testing.assert_allclose(diagnostics.embedding, model.embedding_)
    plt.close("all")


def test_coplanar_outliers_keep_their_distances():
    truth = np.vstack([np.random.default_rng(0).random((2000, 2)), [[30, 0.5], [0.5, 60]]])
    Z = fit_lle(np.c_[truth, np.zeros(2002)], "rigid").embedding_
    assert compute_procrustes_error(Z, truth) < 1e-6


@pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy._core.fromnumeric")
def test_overflowing_coordinates_raise_value_error():
    diagonal = np.outer(np.linspace(-1, 1, 50), np.full(4, 1.5e308))
    with pytest.raises(ValueError, match="exceed float64's maximum"):
        fit_without_warnings(diagonal, "rigid", n_components=1)
