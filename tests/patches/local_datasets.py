"""Datasets that cover the code paths of the per-patch kernels."""

from support import (
    make_anisotropic_gaussian,
    make_roll,
    make_solid,
    rotate_into_dimension,
)

# (X, n_neighbors, n_components). Each takes a different code path in the local dense algebra.
DATASETS = {
    "narrow": (make_roll(200, noise=0.1)[0], 10, 2),
    "square": (make_anisotropic_gaussian(150, 10), 10, 2),
    "wide": (make_anisotropic_gaussian(150, 40), 12, 3),
    "low rank": (rotate_into_dimension(make_roll(200, noise=0.1), 30)[0], 9, 2),
    "many neighbors": (make_anisotropic_gaussian(120, 30), 60, 4),
    "solid": (make_solid(200)[0], 15, 3),
    "one component": (make_anisotropic_gaussian(100, 6), 7, 1),
}
