"""Principal coordinates: exact ones from the Gram matrix, and approximate ones from pivots."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from numballe._rows.base import Rows, compute_classical_mds
from numballe._runtime.arrays import Floats, Ints


def compute_landmark_mds(squared_distances: Floats, pivots: Ints, n_components: int) -> Floats:
    """Return (n, n_components) coordinates, of which those beyond the distances' rank are zero."""
    values, axes = compute_classical_mds(squared_distances, pivots, n_components)
    axes /= np.sqrt(np.where(values > 1e-12 * values[0], values, np.inf))
    # The signs of LAPACK's eigenvectors can change with rounding.
    axes *= np.copysign(1.0, np.sqrt(np.arange(len(pivots))) @ axes[pivots])
    return np.pad(axes, [(0, 0), (0, n_components - axes.shape[1])])


def compute_exact_principal_coordinates(rows: Rows, n_components: int) -> Floats:
    """Return the principal coordinates of all samples, which no order or subsample affects."""
    n_samples = len(rows)

    def apply_centered_gram(block: Floats) -> Floats:
        block = block.reshape(n_samples, -1)
        product = rows.apply_gram_matrix(block - block.mean(axis=0))
        return product - product.mean(axis=0)

    if n_samples <= 20 * n_components:
        values, vectors = np.linalg.eigh(apply_centered_gram(np.eye(n_samples)))
    else:
        initial = np.random.default_rng(0).random(n_samples)
        operator = LinearOperator((n_samples, n_samples), apply_centered_gram, dtype=float)
        values, vectors = eigsh(operator, n_components, which="LA", v0=initial, tol=1e-6)
    coordinates = (vectors * np.sqrt(values.clip(0)))[:, ::-1][:, :n_components]
    return np.pad(coordinates, [(0, 0), (0, n_components - coordinates.shape[1])])
