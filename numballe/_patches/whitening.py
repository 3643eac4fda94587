"""Removal of the affine ambiguity of an LLE embedding."""

import numpy as np

from numballe._runtime.arrays import Floats

N_ITERATIONS = 8


def compute_whitening_matrix(edge_vectors: Floats) -> Floats:
    """Compute the linear map that makes the embedded edges of the neighbour graph isotropic.

    Only their directions are used (Tyler 1987), so that tears and sparse regions do not dominate.
    """
    edge_vectors = edge_vectors.reshape(-1, edge_vectors.shape[-1])
    directions = edge_vectors
    for _ in range(N_ITERATIONS):
        variances, axes = np.linalg.eigh(directions.T @ directions)
        whitening = axes / np.sqrt((variances / (variances[-1] or 1.0)).clip(1e-12))
        norms = np.linalg.norm(edge_vectors @ whitening, axis=1, keepdims=True)
        directions = edge_vectors / norms.clip(1e-150)
    return whitening


def compute_principal_rotation(coordinates: Floats) -> Floats:
    """Compute the rotation that decorrelates the columns, in order of decreasing variance."""
    return np.linalg.eigh(np.atleast_2d(np.cov(coordinates.T)))[1][:, ::-1]
