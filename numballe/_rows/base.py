"""The interface that all input representations implement."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from numballe._runtime.arrays import Floats, Ints, sample_indices


def compute_classical_mds(
    squared_distances: Floats, landmark_indices: Ints, n_components: int
) -> tuple[Floats, Floats]:
    """Compute landmark MDS (de Silva & Tenenbaum 2003) from squared distances to the landmarks.

    Return the leading eigenvalues, and the coordinates scaled by the eigenvalues' square roots.
    ``squared_distances`` (n_rows, n_landmarks) is overwritten, because it can be large.
    """
    squared_distances -= squared_distances[landmark_indices].mean(axis=0)
    squared_distances -= squared_distances.mean(axis=1, keepdims=True)
    eigenvalues, eigenvectors = np.linalg.eigh(-0.5 * squared_distances[landmark_indices])
    leading_vectors = eigenvectors[:, ::-1][:, :n_components]
    return eigenvalues[::-1][:n_components], squared_distances @ (-0.5 * leading_vectors)


class Rows(ABC):
    """Points in Euclidean space, scaled so that squares neither overflow nor underflow.

    ``ids`` holds each row's index in the caller's input, which breaks ties between distances.
    """

    ids: Ints

    def __len__(self) -> int:
        return len(self.ids)

    @property
    @abstractmethod
    def n_features(self) -> int: ...

    @property
    @abstractmethod
    def values(self) -> Any:
        """The underlying array or sparse matrix."""

    @abstractmethod
    def take(self, indices: Ints) -> Self:
        """Select the rows at ``indices``."""

    @abstractmethod
    def find_duplicate_indices(self) -> Ints:
        """Return, for each row, the index of the first row that equals it."""

    @abstractmethod
    def compute_squared_distances(self, queries: Self, neighbor_indices: Ints) -> Floats:
        """Compute exact squared distances from query ``i`` to rows ``neighbor_indices[i]``."""

    @abstractmethod
    def compute_pairwise_squared_distances(self, queries: Self) -> Floats:
        """Compute all query-to-row squared distances, accurately enough for ranking."""

    @abstractmethod
    def fill_patches(
        self, queries: Self, first_query: int, neighbor_indices: Ints, out: Floats
    ) -> None:
        """Fill ``out[i]`` with the rows ``neighbor_indices[i]`` minus query ``first_query + i``.

        Each neighbour is one column of ``out[i]``, with coordinates determined up to a rotation.
        The local models are rotation invariant, so they work with every input representation.
        """

    @abstractmethod
    def compute_squared_distance_to_centroid(self) -> Floats:
        """Compute each row's squared distance to the centroid, up to an additive constant."""

    @abstractmethod
    def apply_gram_matrix(self, block: Floats) -> Floats:
        """Compute X Xᵀ ``block`` for zero-sum columns, up to an additive constant per column."""

    def take_in_place(self, indices: Ints) -> Self:
        """Return ``take(indices)`` for distinct indices. This may overwrite ``self``."""
        return self.take(indices)

    def get_patch_rank(self, n_neighbors: int) -> int:
        """Return the number of coordinates that ``fill_patches`` writes for each neighbour."""
        return min(self.n_features, n_neighbors)

    def compute_principal_coordinates(self, n_components: int) -> Floats:
        """Approximate at most ``n_components`` principal coordinates from a sample of the rows."""
        landmark_indices = sample_indices(len(self), max(128, 2 * n_components))
        squared_distances = self.take(landmark_indices).compute_pairwise_squared_distances(self)
        eigenvalues, scaled_coordinates = compute_classical_mds(
            squared_distances, landmark_indices, n_components
        )
        is_significant = eigenvalues > 1e-12 * eigenvalues[0]
        return scaled_coordinates / np.sqrt(np.where(is_significant, eigenvalues, np.inf))
