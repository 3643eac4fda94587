"""The best linear map under a method's objective: minimise vᵀXᵀMXv with vᵀXᵀXv = 1.

X is centred, implicitly if it is sparse. Directions that the data does not span are excluded.
"""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from numballe._neighbors.neighbor_graph import NeighborGraph
from numballe._rows.sparse import SparseRows
from numballe._runtime import memory, threads
from numballe._runtime.arrays import Floats
from numballe._runtime.progress import time_stage
from numballe._solvers.eigenproblem import Eigenproblem

# Eigenvalues of a Gram matrix below this fraction of the largest are rounding errors.
MIN_RELATIVE_VARIANCE = 1e-13
# So is a centred feature whose norm is below this fraction of the largest.
MIN_RELATIVE_NORM = 1e-14
COLUMN_BATCH_SIZE = 256


def _convert_to_dense(matrix: Any) -> Floats:
    return matrix.toarray() if sp.issparse(matrix) else matrix


def _double_center_matrix(matrix: Floats) -> Floats:
    matrix -= matrix.mean(axis=0)
    matrix -= matrix.mean(axis=1, keepdims=True)
    return matrix


class LinearSpan:
    """The linear functions of a graph's samples, from the smaller of their two Gram matrices."""

    def __init__(self, graph: NeighborGraph, n_components: int, is_shift_invariant: bool) -> None:
        """Set ``is_shift_invariant`` if the metric, like correlation, ignores a row's mean."""
        rows = graph.rows
        self._n_samples = len(rows)
        self._is_wide = rows.n_features > len(rows)
        memory.require_memory(
            32.0 * min(rows.n_features, len(rows)) ** 2,
            "the linear map",
            "Reduce the features first, for example with TruncatedSVD.",
        )
        mean = rows.values.mean(axis=0, dtype=np.float64)
        self._X = X = rows.values if isinstance(rows, SparseRows) else rows.values - mean
        self._is_shift_invariant = is_shift_invariant
        with time_stage("eigensolver"), threads.enable_blas_threads():
            if self._is_wide:
                gram = _convert_to_dense(X @ X.T)
                if isinstance(rows, SparseRows):
                    constants = rows.constant_components
                    gram = _double_center_matrix(gram - np.outer(constants, constants))
            else:
                gram = _convert_to_dense(X.T @ X)
                if isinstance(rows, SparseRows):
                    gram -= len(rows) * np.outer(mean, mean)
                gram = _double_center_matrix(gram) if self._is_shift_invariant else gram
            # Equilibrate, so that a feature in small units is not taken for rounding error.
            norms = np.sqrt(gram.diagonal().clip(0))
            scales = 1 / np.where(
                self._is_wide | (norms <= MIN_RELATIVE_NORM * norms.max()), 1, norms
            )
            variances, axes = np.linalg.eigh(gram * np.outer(scales, scales))
        is_significant = variances > MIN_RELATIVE_VARIANCE * variances[-1]
        if (rank := is_significant.sum()) < n_components:
            raise ValueError(
                f"X spans only {rank} dimensions, so no linear map has n_components="
                f"{n_components} independent components. Use n_components <= {rank}."
            )
        self._variances = variances[is_significant, None]
        self._axes = axes[:, is_significant] * scales[:, None]

    @property
    def is_complete(self) -> bool:
        """Whether every embedding of the samples is a linear function of them."""
        return self._is_wide and len(self._variances) == self._n_samples - 1

    def solve_for_directions(self, coordinates: Floats) -> Floats:
        """Return the minimum-norm directions that map a wide X to ``coordinates``."""
        directions = self._X.T @ (self._axes @ (self._axes.T @ coordinates / self._variances))
        return self._remove_constant_component(directions)

    def _remove_constant_component(self, directions: Floats) -> Floats:
        return directions - directions.mean(axis=0) if self._is_shift_invariant else directions

    def find_best_directions(
        self, problem: Eigenproblem, n_components: int
    ) -> tuple[Floats, float]:
        """Return the optimal directions as columns, and the sum of their eigenvalues."""
        basis = self._axes if self._is_wide else self._X
        with time_stage("eigensolver"):
            n_columns = basis.shape[1]
            projected_matrix = np.empty((n_columns, n_columns))
            for batch in memory.split_into_batches(n_columns, COLUMN_BATCH_SIZE):
                product = problem.apply_matrix(_convert_to_dense(basis[:, batch]))
                with threads.enable_blas_threads():
                    projected_matrix[:, batch] = basis.T @ product
            with threads.enable_blas_threads():
                if not self._is_wide:
                    whitening = self._remove_constant_component(
                        self._axes / np.sqrt(self._variances.T)
                    )
                    projected_matrix = whitening.T @ projected_matrix @ whitening
                eigenvalues, eigenvectors = scipy.linalg.eigh(
                    projected_matrix, subset_by_index=(0, n_components - 1)
                )
        directions = (
            self.solve_for_directions(self._axes @ eigenvectors)
            if self._is_wide
            else whitening @ eigenvectors
        )
        return directions, float(eigenvalues.clip(0).sum())
