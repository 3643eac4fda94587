"""The measurements and repairs of a fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from numballe._model.model import FittedModel, estimate_model_dimension
from numballe._model.scoring import compute_training_score
from numballe._runtime.arrays import Bools, Floats, Ints
from numballe._runtime.threads import acquire_global_lock


class EmbeddingWarning(UserWarning):
    """The fit changed a parameter or the problem, or its embedding is unreliable."""


def _format_array(values: Floats, template: str) -> str:
    return np.array2string(values, threshold=6, separator=", ", formatter={"all": template.format})


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    """The ``diagnostics_`` of a fitted :class:`LocallyLinearEmbedding`.

    If ``n_landmarks`` was set, the counts and the per-sample arrays describe the landmarks. Under
    "elastic" there is one connected component and one trial, and the eigenvalues and residuals
    are zero.

    Attributes
    ----------
    n_duplicates : int
        Samples that equal an earlier sample.
    n_unlisted : int
        Samples with zero in-degree in the neighbour graph, before any repair.
    n_closed_groups : int
        Sink strongly connected components, before any repair. A well-posed problem has one.
    n_pieces : int
        Connected components that were embedded separately.
    piece_labels : ndarray of shape (n_samples,)
        Each sample's connected component, numbered from the largest.
    repairs : dict
        Each repair that ran, and the number of samples that it affected.
    repaired_rows : ndarray of bool, shape (n_samples,)
        Samples that were interpolated, or that have an earlier sample's coordinates.
    eigenvalues, residuals : ndarray of shape (n_components,)
        λ and the norm of M z - λ z, for the largest connected component.
    next_eigenvalue : float
        An estimate, from above, of the first discarded eigenvalue.
    participation : ndarray of shape (n_components,)
        Each component's participation ratio: the effective number of samples in its support.
    dependent_axes : tuple of int
        Components that are functions of earlier ones, although X has further dimensions.
    intrinsic_dimension : float
        An estimate from the distances to 20 neighbours. Noise at that scale increases it.
    trials : list of dict
        Each trial's ``n_neighbors``, ``reg``, ``n_landmarks``, ``cure``, ``faults``, ``score``,
        ``seconds`` and whether it was ``kept``. ``cure`` is the repair that was tried, and
        ``faults`` are the quality flags. ``pandas.DataFrame`` accepts the list.
    neighbor_route, solver_route : str
        The neighbour search algorithm and the eigensolver that ran.
    neighbor_recall : float
        The fraction of the true neighbours that the graph holds, on 200 samples. It is 1 after an
        exact search, and NaN for a precomputed graph or one that ``partial_fit`` extended.
    seconds : dict
        Time by stage, compilation included.
    """

    n_duplicates: int
    n_unlisted: int
    n_closed_groups: int
    n_pieces: int
    piece_labels: Ints
    repairs: dict[str, int]
    repaired_rows: Bools
    eigenvalues: Floats
    residuals: Floats
    next_eigenvalue: float
    participation: Floats
    dependent_axes: tuple[int, ...]
    neighbor_route: str
    neighbor_recall: float
    solver_route: str
    seconds: dict[str, float]
    _trials: list[dict[str, Any]]
    _model: FittedModel
    _n_jobs: int | None = None

    @property
    def intrinsic_dimension(self) -> float:
        with acquire_global_lock(self._n_jobs):
            return self._model.compute_cached(estimate_model_dimension)

    @property
    def trials(self) -> list[dict[str, Any]]:
        # A fit that needed no repair was never scored, so that is done on first use.
        for trial in self._trials:
            if trial["kept"] and np.isnan(trial["score"]):
                with acquire_global_lock(self._n_jobs):
                    trial["score"] = compute_training_score(self._model)
        return self._trials

    def __repr__(self) -> str:
        lines = {
            "data": f"{self.n_duplicates} duplicates, {self.n_unlisted} samples of in-degree 0",
            "graph": f"{self.n_closed_groups} sink components, {self.n_pieces} embedded separately",
            "dimension": f"about {self.intrinsic_dimension:.1f}",
            "repairs": ", ".join(f"{name} ({n} samples)" for name, n in self.repairs.items()),
            "eigenvalues": f"{_format_array(self.eigenvalues, '{:.2e}')}, "
            f"then {self.next_eigenvalue:.2e}",
            "residuals": _format_array(self.residuals, "{:.0e}"),
            "participation": f"{_format_array(self.participation, '{:.0f}')} samples",
            "dependent axes": ", ".join(map(str, self.dependent_axes)),
            "trials": str(len(self._trials)),
            "algorithms": f"{self.neighbor_route}, {self.solver_route}",
            "recall": f"{self.neighbor_recall:.3f}",
            "seconds": ", ".join(
                f"{name} {duration:.3f}" for name, duration in self.seconds.items()
            ),
        }
        body = "".join(f"  {name + ':':16}{text or 'none'}\n" for name, text in lines.items())
        return f"Diagnostics(\n{body})"
