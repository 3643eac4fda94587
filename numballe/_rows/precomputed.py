"""Rows represented only by their distances to the training rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from numballe._rows.base import Rows
from numballe._rows.local_eigh import allocate_eigh_scratch, compute_top_eigenpairs
from numballe._runtime.arrays import EPSILON, Floats, Ints
from numballe._runtime.memory import compute_batch_size, split_into_batches
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker


class _MdsScratch(NamedTuple):
    """Per-worker scratch space. Row k of ``eigenvectors`` stores the eigenvalues."""

    gram: Floats
    eigenvectors: Floats
    work: Floats
    integer_work: Ints


@parallel_kernel
def _fill_mds_patches(
    worker: int,
    start: int,
    stop: int,
    query_distances: Floats,
    out: Floats,
    scratch: _MdsScratch,
) -> None:
    """Apply classical MDS (Torgerson 1952), without negative, non-Euclidean eigenvalues.

    ``query_distances`` (m, k) holds the squared distances from each query q to its neighbours.
    The Gram matrix (|a - q|² + |b - q|² - |a - b|²) / 2 = V Λ Vᵀ gives ``out[i]`` = √Λ Vᵀ.
    """
    n_neighbors = query_distances.shape[1]
    gram = scratch.gram[worker]
    eigenvectors = scratch.eigenvectors[worker]
    eigenvalues = eigenvectors[n_neighbors]
    for i in range(start, stop):
        for a in range(n_neighbors):
            for b in range(a + 1):
                pair_distance = out[i, a, b] if b < a else 0.0
                product = 0.5 * (query_distances[i, a] + query_distances[i, b] - pair_distance)
                gram[a, b] = gram[b, a] = product
        compute_top_eigenpairs(
            gram,
            n_neighbors,
            eigenvalues,
            eigenvectors,
            scratch.work[worker],
            scratch.integer_work[worker],
        )
        for axis in range(n_neighbors):
            is_positive = eigenvalues[axis] > n_neighbors * EPSILON * eigenvalues[0]
            scale = np.sqrt(eigenvalues[axis]) if is_positive else 0.0
            for a in range(n_neighbors):
                out[i, axis, a] = scale * eigenvectors[axis, a]


def convert_to_mds_patches(query_distances: Floats, out: Floats) -> None:
    """Replace the squared distances below the diagonal of each ``out[i]`` (k, k) by its patch."""
    n_queries, n_neighbors = query_distances.shape
    scratch = _MdsScratch(
        allocate_per_worker(n_neighbors, n_neighbors),
        allocate_per_worker(n_neighbors + 1, n_neighbors),
        *allocate_eigh_scratch(n_neighbors),
    )
    _fill_mds_patches(n_queries, 100 * n_neighbors * n_neighbors, query_distances, out, scratch)


@dataclass(frozen=True, eq=False)
class PrecomputedRows(Rows):
    """``squared_distances[ids[i], j]`` is measured from row ``i`` to training row ``j``."""

    squared_distances: Floats
    ids: Ints

    @property
    def n_features(self) -> int:
        return self.squared_distances.shape[1]

    @property
    def values(self) -> Floats:
        return self.squared_distances

    def take(self, indices: Ints) -> Self:
        return type(self)(self.squared_distances, self.ids[indices])

    def find_duplicate_indices(self) -> Ints:
        first_indices = np.empty(len(self), np.int32)
        for batch in split_into_batches(len(self), compute_batch_size(8 * self.n_features)):
            is_zero = self.squared_distances[self.ids[batch]] == 0
            first_indices[batch] = is_zero.take(self.ids, axis=1).argmax(axis=1)
        # Zero distances need not be transitive, so follow each chain to its root.
        while (first_indices[first_indices] != first_indices).any():
            first_indices = first_indices[first_indices]
        return first_indices

    def compute_squared_distances(self, queries: Self, neighbor_indices: Ints) -> Floats:
        return queries.squared_distances[queries.ids[:, None], self.ids[neighbor_indices]]

    def compute_pairwise_squared_distances(self, queries: Self) -> Floats:
        return queries.squared_distances[np.ix_(queries.ids, self.ids)]

    def compute_squared_distance_to_centroid(self) -> Floats:
        return self.squared_distances.mean(axis=1)[self.ids]

    def apply_gram_matrix(self, block: Floats) -> Floats:
        padded = np.zeros((len(self.squared_distances), block.shape[1]))
        padded[self.ids] = block
        return -0.5 * (self.squared_distances @ padded)[self.ids]

    def get_patch_rank(self, n_neighbors: int) -> int:
        return n_neighbors

    def fill_patches(
        self, queries: Self, first_query: int, neighbor_indices: Ints, out: Floats
    ) -> None:
        centers = queries.take(np.arange(first_query, first_query + len(neighbor_indices)))
        query_distances = self.compute_squared_distances(centers, neighbor_indices)
        ids = self.ids[neighbor_indices]
        out[:] = self.squared_distances[ids[:, :, None], ids[:, None, :]]
        convert_to_mds_patches(query_distances, out)
