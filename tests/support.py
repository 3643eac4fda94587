"""Common test helpers: method names, data generators and comparisons of embeddings."""

import warnings

import numpy as np
from scipy.linalg import subspace_angles

from benchmarks.data import (
    compute_affine_r2,
    make_curved_box,
    make_helix,
    make_roll,
    make_s_surface,
    make_solid,
    rotate_into_dimension,
)
from numballe import EmbeddingWarning, LocallyLinearEmbedding

__all__ = [
    "make_curved_box",
    "make_helix",
    "make_roll",
    "make_s_surface",
    "make_solid",
    "rotate_into_dimension",
]

METHODS = ("standard", "hessian", "modified", "ltsa")
PATCH_METHODS = METHODS[1:]


def fit_lle(X, method="standard", n_neighbors=12, **parameters):
    return LocallyLinearEmbedding(method=method, n_neighbors=n_neighbors, **parameters).fit(X)


def fit_without_warnings(*arguments, **parameters):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EmbeddingWarning)
        return fit_lle(*arguments, **parameters)


def compute_subspace_angle(first, second):
    return subspace_angles(first, second).max()


def compute_min_r2(embedding, truth):
    """Return the lowest R² on the first ``len(truth)`` samples, which must not have collapsed."""
    leading = embedding[: len(truth)]
    assert leading.std(axis=0).min() > 0.05 * embedding.std(axis=0).max()
    return compute_affine_r2(leading, truth).min()


def make_anisotropic_gaussian(n, n_features, seed=0):
    """Generate data of high intrinsic dimension with a decaying spectrum, like images."""
    scales = 1 / np.arange(1, n_features + 1) ** 0.7
    return np.random.default_rng(seed).normal(size=(n, n_features)) * scales


def assert_standardized(embedding):
    np.testing.assert_allclose(embedding.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(embedding, axis=0), 1, rtol=1e-10)
