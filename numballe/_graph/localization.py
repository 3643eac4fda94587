"""How many samples contribute to each column of some coordinates."""

import numpy as np

from numballe._runtime.arrays import Floats

# A column is localised if its participation ratio is below this fraction of the samples.
MIN_PARTICIPATION_FRACTION = 0.01


def compute_participation_ratios(coordinates: Floats) -> Floats:
    """Return 1 / Σz⁴ for each column z, once it is centred and has unit norm."""
    ratios = np.empty(coordinates.shape[1])
    for index, column in enumerate(coordinates.T):
        squares = column - column.mean()
        squares *= squares
        ratios[index] = squares.sum() ** 2 / (squares @ squares or 1.0)
    return ratios


def is_localized(coordinates: Floats) -> bool:
    n_samples = len(coordinates)
    # In a few hundred samples, that fraction is a single sample.
    min_ratio = max(MIN_PARTICIPATION_FRACTION * n_samples, min(8, n_samples / 16))
    return bool(compute_participation_ratios(coordinates).min() < min_ratio)
