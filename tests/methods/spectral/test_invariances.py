"""Property-based tests of invariances, on tie-free data with exact neighbours."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group
from support import METHODS, compute_subspace_angle, fit_without_warnings

from numballe import alignment_matrix, barycenter_kneighbors_graph

SEEDS, METHOD_NAMES = st.integers(0, 2**31), st.sampled_from(METHODS)


@st.composite
def draw_surface(draw):
    rng = np.random.default_rng(draw(SEEDS))
    u = rng.random((2 * draw(st.integers(40, 150)), 2)) * [2, 1]
    X = np.c_[u, np.sin(2 * u[:, 0]) / 2 + u[:, 1] ** 2 / 3]
    X = np.pad(X, [(0, 0), (0, draw(st.sampled_from([0, 4, 20])))])
    return X + 0.003 * rng.normal(size=X.shape)


@given(draw_surface(), st.integers(1, 20), st.floats(1e-6, 1), SEEDS)
def test_weights_sum_to_one_and_are_optimal(X, k, reg, seed):
    W = barycenter_kneighbors_graph(X, k, reg)
    np.testing.assert_allclose(W.sum(axis=1), 1, atol=1e-9)
    assert not W.diagonal().any()
    offsets, weights = X[W.indices.reshape(-1, k)] - X[:, None], W.data.reshape(-1, k)

    def compute_objective(w):
        ridge = reg * (offsets**2).sum(axis=(1, 2))
        return (np.einsum("ik,ikf->if", w, offsets) ** 2).sum(axis=1) + ridge * (w**2).sum(axis=1)

    perturbation = 1e-3 * np.random.default_rng(seed).normal(size=weights.shape)
    perturbed = weights + perturbation - perturbation.mean(axis=1, keepdims=True)
    assert (compute_objective(perturbed) >= compute_objective(weights) * (1 - 1e-12)).all()


@given(draw_surface(), METHOD_NAMES, st.integers(6, 20))
def test_alignment_matrix_is_symmetric_semidefinite_and_annihilates_constants(X, method, k):
    M = alignment_matrix(X, n_neighbors=k, n_components=2, method=method).toarray()
    np.testing.assert_allclose(M, M.T, atol=1e-11)
    np.testing.assert_allclose(M.sum(axis=1), 0, atol=1e-10)
    assert np.linalg.eigvalsh(M)[0] > -1e-10


@given(draw_surface(), METHOD_NAMES, SEEDS, st.floats(-1e3, 1e3), st.floats(-100, 100))
def test_embedding_is_invariant_to_similarity_transforms_and_row_order(
    X, method, seed, shift, log_scale
):
    order = np.random.default_rng(seed).permutation(len(X))
    rotation = ortho_group.rvs(X.shape[1], random_state=seed)
    transformed = (X[order] @ rotation + shift) * 10.0**log_scale
    expected = fit_without_warnings(X, method).embedding_[order]
    actual = fit_without_warnings(transformed, method).embedding_
    assert compute_subspace_angle(actual, expected) < 1e-4


@given(draw_surface(), METHOD_NAMES)
def test_embedding_is_independent_of_thread_count(force_parallel, X, method):
    serial = fit_without_warnings(X, method, n_jobs=1).embedding_
    parallel = fit_without_warnings(X, method, n_jobs=-1).embedding_
    np.testing.assert_array_equal(serial, parallel)
