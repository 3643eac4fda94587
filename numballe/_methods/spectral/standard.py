"""Standard LLE (Roweis & Saul 2000): M = (I - W).T @ (I - W)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from numballe._methods.spectral.assembly import append_center_indices
from numballe._methods.spectral.local_model import LocalModel, LocalModelOptions
from numballe._patches.barycentric_weights import compute_barycentric_weights
from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats, Ints, build_csr


@dataclass(frozen=True, eq=False)
class ReconstructionWeights:
    """Row ``i`` is reconstructed from ``neighbors[i]`` with ``weights[i]``. Both are (n, k)."""

    neighbors: Ints
    weights: Floats

    def assemble_matrix(self) -> Any:
        """Return I - W, the factor of M that the solvers use: sparser and better conditioned."""
        n_samples, n_neighbors = self.weights.shape
        values = np.ones((n_samples, n_neighbors + 1))
        np.negative(self.weights, out=values[:, :-1])
        return build_csr(append_center_indices(self.neighbors), values, n_samples)


def _fit_patches(rows: Rows, neighbors: Ints, options: LocalModelOptions) -> ReconstructionWeights:
    weights = compute_barycentric_weights(rows, rows, neighbors, options.reg)
    return ReconstructionWeights(neighbors, weights)


def _get_min_neighbors(n_components: int) -> int:
    return 1


STANDARD = LocalModel(
    "standard",
    _fit_patches,
    _get_min_neighbors,
    is_factored=True,
    uses_reg=True,
    constrains_center=True,
    recovers_affine_image=False,
)
