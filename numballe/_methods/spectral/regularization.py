"""Regularisation of the alignment matrix, which suppresses localised eigenvectors."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from numballe._methods.spectral.local_model import LocalModel, LocalModelOptions
from numballe._methods.spectral.standard import STANDARD
from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats, Ints, build_csr
from numballe._solvers.sparse_matmul import add_csr, multiply_csr
from numballe._solvers.sparse_products import scale_symmetrically

# Block entries are of order one. Normalising by a smaller diagonal would amplify their rounding.
MIN_DIAGONAL = 1e-4
# Relative to M, by trace. It removes localised eigenvectors on real data; more gains nothing.
LAPLACIAN_WEIGHT = 0.3


def constrain_all_rows(
    matrix: Any, model: LocalModel, rows: Rows, neighbors: Ints, options: LocalModelOptions
) -> Any:
    """Return M with every row constrained, from a matrix assembled with ``constrain_all_rows``."""
    if model.is_factored:
        return multiply_csr(matrix.T.tocsr(), matrix)
    # A row that alone spans a direction of its patch is constrained by barycentric weights instead.
    if len(unconstrained := np.flatnonzero(matrix.diagonal() < MIN_DIAGONAL)):
        residuals = STANDARD.fit_patches(rows, neighbors, options).assemble_matrix()[unconstrained]
        return add_csr(matrix, multiply_csr(residuals.T.tocsr(), residuals))
    return matrix


def build_graph_laplacian(neighbors: Ints, weights: Floats | None = None) -> Any:
    """Build the graph Laplacian L, for which zᵀLz = Σ w (z_i - z_j)² over the edges."""
    weights = np.ones(neighbors.shape) if weights is None else weights
    adjacency = build_csr(neighbors, weights, len(neighbors))
    adjacency = adjacency + adjacency.T
    return sp.csr_array(sp.diags_array(adjacency.sum(axis=1)) - adjacency)


def add_laplacian_term(matrix: Any, neighbors: Ints) -> Any:
    """Add the graph Laplacian to M, scaled to LAPLACIAN_WEIGHT times the trace of M."""
    laplacian = build_graph_laplacian(neighbors)
    weight = LAPLACIAN_WEIGHT * matrix.trace() / laplacian.trace()
    return add_csr(matrix, weight * laplacian)


def normalize_diagonal(matrix: Any) -> tuple[Any, Floats]:
    """Return S⁻¹ M S⁻¹ and the diagonal of S. Its eigenvectors S z solve M z = λ diag(M) z."""
    scales = np.sqrt(matrix.diagonal())
    return scale_symmetrically(matrix, scales), scales
