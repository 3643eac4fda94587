"""What the caller requests, and what a repair may change."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

DEFAULT_N_NEIGHBORS = 5
DEFAULT_REG = 1e-3
# Repairs select from fixed grids, so a fit that is given the values of another keeps them.
NEIGHBOR_GRID = (8, 12, 20, 30)
REG_GRID = (1e-2, 1e-1)


class Repair(StrEnum):
    """The values are the released strings of ``diagnostics_.repairs`` and ``.trials``."""

    NONE = "none"
    DUPLICATES = "duplicates merged"
    ZERO_NORM_SAMPLES = "rows without direction centred"
    PADDED_NEIGHBORS = "lists filled from X"
    NEAR_DUPLICATES = "near-duplicates placed"
    OUTLIERS = "strays placed"
    BRIDGES = "gaps bridged"
    COMPONENTS = "pieces laid out"
    DIAGONAL_NORMALIZATION = "patches balanced"
    LAPLACIAN = "rows tethered"
    NEIGHBORS_RAISED = "n_neighbors raised"
    NEIGHBORS_SELECTED = "n_neighbors chosen"
    REG_RAISED = "reg raised"
    REG_LOWERED = "reg lowered"
    LANDMARKS = "landmarks used"


@dataclass(frozen=True)
class FitConfig:
    """The caller's validated parameters, and two values that follow from them.

    ``min_neighbors`` is the least ``n_neighbors`` that the method accepts. ``selects_landmarks``
    says that the caller left their number to the fit, so that using them is no repair. ``init``
    holds initial coordinates for the samples of X, with NaN for those that an update adds.
    """

    method: str = "standard"
    n_neighbors: int | str = DEFAULT_N_NEIGHBORS
    n_components: int = 2
    reg: float = DEFAULT_REG
    modified_tol: float = 1e-12
    eigen_solver: str = "auto"
    tol: float = 1e-6
    max_iter: int = 100
    neighbors_algorithm: str = "auto"
    metric: Any = "euclidean"
    metric_params: dict[str, Any] | None = None
    n_landmarks: int | str | None = None
    repair: bool = True
    supervision: float = 0.0
    init: Any = field(default=None, compare=False, repr=False)
    n_jobs: int | None = None
    seed: int = 0
    min_neighbors: int = 1
    selects_landmarks: bool = False

    @property
    def min_samples(self) -> int:
        return max(self.min_neighbors, self.n_components) + 1


@dataclass(frozen=True)
class Hyperparameters:
    """The values with which one graph is embedded.

    Attributes
    ----------
    n_neighbors, reg, n_landmarks : as in the estimator
    exclude_outliers : near-duplicates and outliers are interpolated instead of being solved for
    normalize_diagonal, add_laplacian : see ``_methods/spectral/regularization.py``
    repair : the repair that proposed these values
    """

    n_neighbors: int
    reg: float
    n_landmarks: int | None = None
    exclude_outliers: bool = False
    normalize_diagonal: bool = False
    add_laplacian: bool = False
    repair: Repair = field(default=Repair.NONE, compare=False)


def get_neighbor_grid(min_neighbors: int, n_components: int) -> list[int]:
    """Return NEIGHBOR_GRID, shifted up if it starts too close to the method's minimum."""
    shift = max(max(min_neighbors, n_components) + 2 - NEIGHBOR_GRID[0], 0)
    return [n_neighbors + shift for n_neighbors in NEIGHBOR_GRID]
