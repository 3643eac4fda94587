"""The graph's affinity matrix, in a format whose kernels vectorise over rows."""

from typing import Any, NamedTuple, Self

import numpy as np

from numballe._runtime.arrays import Floats, Ints, build_csr, compute_offsets, invert_indices

# The neighbour of this zero-based rank has half the weight of the nearest.
HALF_WEIGHT_RANK = 3


def compute_rank_weights(n_neighbors: int) -> Floats:
    """Compute each rank's weight, with a sum of one. Unlike distances, ranks suit any dimension."""
    weights = 1 / (HALF_WEIGHT_RANK + np.arange(n_neighbors))
    return weights / weights.sum()


def build_affinity_matrix(neighbors: Ints, weights: Floats) -> Any:
    """Return the symmetric CSR matrix of the (n, k) neighbours and their (n, k) weights."""
    directed = build_csr(neighbors.copy(), weights / 2, len(neighbors))
    directed.sort_indices()  # The neighbours' order would otherwise change the forces' rounding.
    return directed + directed.T


class JaggedAffinities(NamedTuple):
    """A symmetric matrix by jagged diagonals (Saad 1989), with its rows by descending degree.

    Nonzero ``s`` of row ``i`` is entry ``diagonal_offsets[s] + i``, if that is less than
    ``diagonal_offsets[s + 1]``. A row's weights sum to one on average.
    """

    diagonal_offsets: Ints
    indices: Ints
    weights: Floats

    @classmethod
    def from_matrix(cls, matrix: Any) -> tuple[Self, Ints]:
        """Convert a symmetric CSR matrix. Also return the new index of each of its rows."""
        n_samples, degrees = matrix.shape[0], np.diff(matrix.indptr)
        row_indices = invert_indices(np.argsort(-degrees, kind="stable"), n_samples)
        offsets = compute_offsets(n_samples - np.cumsum(np.bincount(degrees))[:-1])
        entries = offsets[np.arange(matrix.nnz) - np.repeat(matrix.indptr[:-1], degrees)]
        entries += np.repeat(row_indices, degrees)
        indices = np.empty(matrix.nnz, np.uint32)
        weights = np.empty(matrix.nnz, np.float32)
        indices[entries], weights[entries] = row_indices[matrix.indices], matrix.data
        return cls(offsets, indices, weights), row_indices
