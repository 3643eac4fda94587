"""The stress of an embedding: the error of its edge lengths against those in X."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from numballe._neighbors.base import KNeighborsResult
from numballe._patches.interpolation import compute_embedded_distances
from numballe._patches.whitening import compute_principal_rotation
from numballe._runtime.arrays import Bools, Floats

# An edge that is embedded longer than this many radii of its patch crosses a seam. Curvature
# alone stretches the edges of a good embedding by half as much at most.
MIN_SEAM_RADII = 3


def compute_edge_errors(
    knn: KNeighborsResult, coordinates: Floats, is_cut: bool
) -> tuple[Floats, Floats, Bools]:
    """Return each sample's sums of squared edge errors and edge lengths, and the (n, k) seam.

    The sums exclude the seam, which is empty unless ``is_cut``.
    """
    errors = compute_embedded_distances(knn.indices, coordinates, coordinates)
    lengths = np.sqrt(knn.squared_distances)
    is_seam = is_cut & (errors > MIN_SEAM_RADII * lengths.max(axis=1, keepdims=True))
    errors -= lengths
    errors[is_seam] = lengths[is_seam] = 0.0
    return np.einsum("ik,ik->i", errors, errors), np.einsum("ik,ik->i", lengths, lengths), is_seam


@dataclass(frozen=True, eq=False)
class IsometricEmbedding:
    """Coordinates in the units of X.

    ``n_cut_edges`` edges of the graph cross a seam. Over the others, ``raw_stress`` sums the
    squared errors of the lengths, and ``total_squared_length`` the squared lengths in X.
    """

    coordinates: Floats
    raw_stress: float
    total_squared_length: float
    n_cut_edges: int

    @classmethod
    def from_coordinates(
        cls, knn: KNeighborsResult, coordinates: Floats, is_cut: bool = False
    ) -> Self:
        coordinates = coordinates @ compute_principal_rotation(coordinates)
        squared_errors, squared_lengths, is_seam = compute_edge_errors(knn, coordinates, is_cut)
        raw_stress, total_squared_length = float(squared_errors.sum()), float(squared_lengths.sum())
        return cls(coordinates, raw_stress, total_squared_length, int(is_seam.sum()))
