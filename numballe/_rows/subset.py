"""A subset of dense rows that shares its parent's points.

Repairs nest subgraphs several levels deep, and each would otherwise hold a copy of most of X.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from numballe._rows.base import Rows
from numballe._rows.dense import DenseRows
from numballe._rows.matmul import multiply_matrices, multiply_transposed
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.memory import compute_batch_size, split_into_batches

# Below either limit a copy is faster, and small beside the graph and the solvers' arrays.
MIN_SHARED_ENTRIES, MIN_SHARED_FEATURES = 1 << 21, 32


class DenseSubset(DenseRows):
    """The rows ``parent_indices`` of ``parent``. Only ``points`` copies them all, on first use."""

    parent: DenseRows
    parent_indices: Ints

    def __init__(self, parent: DenseRows, parent_indices: Ints) -> None:
        indices = parent_indices.astype(np.int32)
        vars(self).update(parent=parent, parent_indices=indices, ids=parent.ids[indices])

    @cached_property
    def points(self) -> Floats:  # type: ignore[override]
        return self.parent.points[self.parent_indices]

    @property
    def n_features(self) -> int:
        return self.parent.n_features

    def take(self, indices: Ints) -> DenseRows:  # type: ignore[override]
        return self.parent.take(self.parent_indices[indices])

    def take_in_place(self, indices: Ints) -> DenseRows:  # type: ignore[override]
        return self.take(indices)

    def _iterate_batches(self, rows: DenseRows) -> Iterator[tuple[slice, DenseRows]]:
        for batch in split_into_batches(len(rows), compute_batch_size(4 * self.n_features)):
            yield batch, rows.take(np.arange(batch.start, batch.stop))

    def multiply(self, right: Floats) -> Floats:
        batches = self._iterate_batches(self)
        return np.vstack([multiply_matrices(rows.points, right) for _, rows in batches])

    def multiply_transposed(self, right: Floats) -> Floats:
        out = np.zeros((self.n_features, right.shape[1]))
        for batch, rows in self._iterate_batches(self):
            out += multiply_transposed(rows.points, right[batch])
        return out

    def compute_squared_distances(self, queries: DenseRows, neighbor_indices: Ints) -> Floats:
        out, indices = np.empty(neighbor_indices.shape), self.parent_indices[neighbor_indices]
        for batch, batch_queries in self._iterate_batches(queries):
            out[batch] = self.parent.compute_squared_distances(batch_queries, indices[batch])
        return out

    def compute_squared_distances_to_point(self, point: Floats) -> Floats:
        batches = self._iterate_batches(self)
        return np.concatenate(
            [rows.compute_squared_distances_to_point(point) for _, rows in batches]
        )

    def fill_patches(
        self, queries: DenseRows, first_query: int, neighbor_indices: Ints, out: Floats
    ) -> None:
        centers = queries.take(first_query + np.arange(len(neighbor_indices)))
        self.parent.fill_patches(centers, 0, self.parent_indices[neighbor_indices], out)


def select_subset(rows: Rows, indices: Ints) -> Rows:
    """Return ``rows.take(indices)``, without a copy if that would be large."""
    is_large = len(indices) * rows.n_features >= MIN_SHARED_ENTRIES
    if is_large and rows.n_features >= MIN_SHARED_FEATURES:
        if isinstance(rows, DenseSubset):
            return DenseSubset(rows.parent, rows.parent_indices[indices])
        if type(rows) is DenseRows:
            return DenseSubset(rows, indices)
    return rows.take(indices)
