"""Barycentric weights (Roweis & Saul 2000), which best reconstruct a point from its neighbours."""

import numpy as np

from numballe._patches.batches import MIN_SQUARED_PATCH_NORM, iterate_patch_batches
from numballe._rows.base import Rows
from numballe._rows.gram import compute_gram_matrix, dot
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.kernels import fastmath_subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker

# Keeps a singular Gram matrix positive definite in float64 when the user sets reg=0.
MIN_REG = 1e-13


@fastmath_subroutine
def solve_positive_definite(matrix: Floats, vector: Floats, ridge: float) -> None:
    """Overwrite ``vector`` with ``(matrix + ridge * I)^-1 vector``, by Cholesky.

    No exact pivot is below the ridge, so this cannot fail. LAPACK would serialise the threads on
    its buffer lock.
    """
    n_rows = matrix.shape[1]
    for a in range(n_rows):
        row = matrix[a]
        for b in range(a):
            row[b] = (row[b] - dot(row[:b], matrix[b])) / matrix[b, b]
        row[a] = np.sqrt(max(row[a] + ridge - dot(row[:a], row), ridge))
        vector[a] = (vector[a] - dot(row[:a], vector)) / row[a]
    for a in range(n_rows - 1, -1, -1):
        row = matrix[a]
        vector[a] /= row[a]
        pivot_value = vector[a]
        for b in range(a):
            vector[b] -= pivot_value * row[b]


@parallel_kernel
def _solve_weights(
    worker: int, start: int, stop: int, patches: Floats, reg: float, out: Floats, scratch: Floats
) -> None:
    """Map (b, r, k) patches P to (b, k) weights w ∝ (PᵀP + εI)⁻¹1, with ε = reg · trace(PᵀP).

    If r < k, Woodbury's identity gives w ∝ 1 - Pᵀ(PPᵀ + εI)⁻¹P1 from the smaller system.
    """
    _, rank, n_neighbors = patches.shape
    gram = scratch[worker]
    for i in range(start, stop):
        patch, weights = patches[i], out[i]
        if rank == n_neighbors:
            for a in range(n_neighbors):
                for b in range(a):
                    patch[a, b], patch[b, a] = patch[b, a], patch[a, b]
        compute_gram_matrix(patch, gram)
        trace, solution = 0.0, weights if rank == n_neighbors else gram[rank]
        for a in range(n_neighbors):
            weights[a] = 1.0
        for axis in range(rank):
            trace += gram[axis, axis]
            if rank < n_neighbors:
                solution[axis] = dot(patch[axis], weights)
        if trace > MIN_SQUARED_PATCH_NORM:
            solve_positive_definite(gram, solution, reg * trace)
            if rank < n_neighbors:
                for axis in range(rank):
                    for a in range(n_neighbors):
                        weights[a] -= solution[axis] * patch[axis, a]
        total = 0.0
        for a in range(n_neighbors):
            total += weights[a]
        for a in range(n_neighbors):
            weights[a] = weights[a] / total if total > 0.0 else 1.0 / n_neighbors


def fill_weights(patches: Floats, reg: float, out: Floats) -> None:
    """Solve ``(G + reg * trace(G) * I) w = 1`` for G = patch.T @ patch, and scale w to sum to one.

    The patches may be overwritten.
    """
    n_patches, rank, n_neighbors = patches.shape
    cost = 100 + rank * n_neighbors * (3 + rank / 10)
    reg = min(max(float(reg), MIN_REG), 1 / MIN_REG)
    _solve_weights(n_patches, cost, patches, reg, out, allocate_per_worker(rank + 1, rank))


def compute_barycentric_weights(
    rows: Rows, queries: Rows, neighbor_indices: Ints, reg: float
) -> Floats:
    """Compute (n, k) weights that reconstruct query ``i`` from the rows ``neighbor_indices[i]``."""
    weights = np.empty(neighbor_indices.shape)
    for batch, patches in iterate_patch_batches(rows, queries, neighbor_indices):
        fill_weights(patches, reg, weights[batch])
    return weights
