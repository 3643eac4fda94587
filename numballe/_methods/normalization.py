"""The normal forms of an embedding. Both are centred, with each column's largest entry positive."""

import numpy as np

from numballe._patches.whitening import compute_principal_rotation
from numballe._runtime.arrays import Floats


def standardize_components(embedding: Floats, unit_norm: bool = True) -> tuple[Floats, Floats]:
    """Standardise each column in place. Returns the subtracted means and the applied factors."""
    means, factors = np.empty((2, embedding.shape[1]))
    for index, column in enumerate(embedding.T):
        means[index] = column.mean()
        column -= means[index]
        sign = 1.0 if column.max() >= -column.min() else -1.0
        norm = np.sqrt(np.einsum("i,i", column, column)) if unit_norm else 1.0
        factors[index] = sign / (norm or 1.0)
        column *= factors[index]
    return means, factors


def scale_to_unit_norm(embedding: Floats, references: Floats) -> None:
    """Give the columns of ``embedding`` unit norm, and transform ``references`` alike."""
    means, factors = standardize_components(embedding)
    references[:] = (references - means) * factors


def rotate_to_principal_axes(embedding: Floats, references: Floats) -> None:
    """Decorrelate the columns of ``embedding`` by a rotation, and move ``references`` alike."""
    rotation = compute_principal_rotation(embedding)
    for coordinates in (embedding, references):  # BLAS could round equal rows differently.
        coordinates[:] = np.einsum("ij,jk->ik", coordinates, rotation)
    means, signs = standardize_components(embedding, unit_norm=False)
    references[:] = (references - means) * signs
