"""Closed and curved surfaces, and the errors of their planar embeddings."""

import numpy as np
from scipy.spatial import KDTree

SURFACE_NAMES = (
    "cylinder", "cone", "flat-torus", "moebius", "hemisphere", "bowl", "sphere", "doughnut", "klein"
)  # fmt: skip


def make_surface(name, n_samples, seed=0):
    u, v = np.random.default_rng(seed).random((2, n_samples, 1))
    ring = np.c_[np.cos(2 * np.pi * u), np.sin(2 * np.pi * u)]
    cross_section = np.c_[np.cos(2 * np.pi * v), np.sin(2 * np.pi * v)]
    twist = np.c_[np.cos(np.pi * u), np.sin(np.pi * u)]

    def make_spherical_cap(depth):
        height = 1 - depth * v
        return np.c_[np.sqrt(1 - height**2) * ring, height]

    strip_offsets = (2 * v - 1) * twist
    return {
        "cylinder": np.c_[ring, np.pi * v],
        "cone": v * np.c_[ring, np.full(n_samples, 1.5)],
        "flat-torus": np.c_[ring, 0.6 * cross_section],
        "moebius": np.c_[(3 + strip_offsets[:, :1]) * ring, strip_offsets[:, 1]],
        "hemisphere": make_spherical_cap(1),
        "bowl": make_spherical_cap(1.6),
        "sphere": make_spherical_cap(2),
        "doughnut": np.c_[(3 + cross_section[:, :1]) * ring, cross_section[:, 1]],
        "klein": np.c_[(2 + cross_section[:, :1]) * ring, cross_section[:, 1:] * twist],
    }[name]


def compute_map_errors(X, Z, n_neighbors=12):
    """Return the stress of the intact edges, and the fractions of cut edges and false neighbours.

    An edge is cut if its length in Z exceeds three patch radii. One of a sample's five nearest
    neighbours in Z is false if its distance in X does.
    """
    input_distances, neighbor_indices = KDTree(X).query(X, np.arange(2, n_neighbors + 2))
    embedded_distances = np.linalg.norm(Z[neighbor_indices] - Z[:, None], axis=2)
    embedding_neighbors = KDTree(Z).query(Z, np.arange(2, 7))[1]
    is_intact = embedded_distances <= 3 * input_distances[:, -1:]
    is_false_neighbor = (
        np.linalg.norm(X[embedding_neighbors] - X[:, None], axis=2) > 3 * input_distances[:, -1:]
    )
    squared_error = np.sum((embedded_distances - input_distances) ** 2, where=is_intact)
    stress = np.sqrt(squared_error / np.sum(input_distances**2, where=is_intact))
    return stress, 1 - is_intact.mean(), is_false_neighbor.mean()
