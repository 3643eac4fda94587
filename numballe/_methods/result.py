"""The embedding of some samples, with a record of how it was obtained."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from numballe._config import Hyperparameters, Repair
from numballe._quality.report import QualityReport
from numballe._runtime.arrays import Bools, Floats, Ints
from numballe._solvers.eigenproblem import Eigensolution


@dataclass(eq=False)
class TrialRecord:
    """One entry of ``diagnostics_.trials``. ``score`` is NaN unless the trial was compared."""

    params: Hyperparameters
    quality: QualityReport
    seconds: float = 0.0
    score: float = np.nan
    is_kept: bool = False

    def __str__(self) -> str:
        params = self.params
        verdict = f"{self.quality.format_flags() or 'no flags'}; {self.seconds:.2f} s"
        return (
            f"n_neighbors={params.n_neighbors}, reg={params.reg:g}, "
            f"n_landmarks={params.n_landmarks}, repair '{params.repair}': "
            + (verdict if np.isnan(self.score) else f"score {self.score:.3f}")
        )


@dataclass(frozen=True, eq=False)
class EmbeddingResult:
    """The fields from ``solver_name`` to ``trials`` describe the largest connected component.

    Attributes
    ----------
    coordinates, component_labels, is_interpolated : one entry for each sample
    component_params : the values that were used for each connected component
    solver_name, eigensolution, quality, trials : the last three are empty where they do not apply
    loss, squared_length : the minimised objective and, if it is a raw stress, its normaliser
    is_cut : whether some neighbours are separated by a seam
    seconds : the time that the embedding took
    repairs : the number of samples that each repair affected
    """

    coordinates: Floats
    component_labels: Ints
    is_interpolated: Bools
    component_params: tuple[Hyperparameters, ...]
    solver_name: str
    eigensolution: Eigensolution | None = None
    quality: QualityReport = field(default_factory=QualityReport)
    trials: tuple[TrialRecord, ...] = ()
    loss: float = 0.0
    squared_length: float = 0.0
    is_cut: bool = False
    seconds: float = 0.0
    repairs: Counter[Repair] = field(default_factory=Counter)

    @classmethod
    def from_component(
        cls, coordinates: Floats, params: Hyperparameters, solver_name: str, **fields: Any
    ) -> Self:
        labels = np.zeros(len(coordinates), np.int32)
        return cls(coordinates, labels, labels.astype(bool), (params,), solver_name, **fields)

    @property
    def params(self) -> Hyperparameters:
        return self.component_params[0]

    @property
    def reconstruction_error(self) -> float:
        return (self.loss / self.squared_length) ** 0.5 if self.squared_length else self.loss
