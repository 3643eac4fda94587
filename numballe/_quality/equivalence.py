"""Tests of whether two embeddings of the same samples agree, up to a class of transformations."""

import numpy as np
from scipy.linalg import orthogonal_procrustes
from scipy.spatial import KDTree

from numballe._runtime.arrays import Floats

# The relative errors up to which embeddings agree. Correct embeddings of noisy manifolds differ
# from those of their landmarks by about half as much.
MAX_RIGID_ERROR, MAX_AFFINE_ERROR, MAX_REGRESSION_ERROR = 0.03, 0.15, 0.2
N_REGRESSION_NEIGHBORS = 10


def _compute_worst_error(prediction: Floats, reference: Floats) -> float:
    return float(((prediction - reference).std(axis=0) / reference.std(axis=0).clip(1e-300)).max())


def is_congruent(coordinates: Floats, reference: Floats) -> bool:
    """Test whether a rotation, reflection and translation map ``coordinates`` to ``reference``."""
    coordinates = coordinates - coordinates.mean(axis=0)
    reference = reference - reference.mean(axis=0)
    errors = coordinates @ orthogonal_procrustes(coordinates, reference)[0] - reference
    return bool(np.linalg.norm(errors) <= MAX_RIGID_ERROR * np.linalg.norm(reference))


def is_affine_image(coordinates: Floats, reference: Floats) -> bool:
    """Test whether an affine map of ``coordinates`` gives every column of ``reference``."""
    coordinates = coordinates - coordinates.mean(axis=0)
    prediction = coordinates @ np.linalg.lstsq(coordinates, reference)[0]
    return _compute_worst_error(prediction, reference) <= MAX_AFFINE_ERROR


def is_continuous_image(coordinates: Floats, reference: Floats) -> bool:
    """Test whether kNN regression on ``coordinates`` gives every column of ``reference``."""
    coordinates = coordinates / coordinates.std(axis=0).clip(1e-300)
    neighbors = KDTree(coordinates).query(coordinates, N_REGRESSION_NEIGHBORS + 1)[1][:, 1:]
    return (
        _compute_worst_error(reference[neighbors].mean(axis=1), reference) <= MAX_REGRESSION_ERROR
    )
