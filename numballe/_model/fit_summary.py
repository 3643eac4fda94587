"""What a finished fit changed and tried, as ``diagnostics_`` reports it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from numballe._config import FitConfig, Hyperparameters, Repair
from numballe._graph.analysis import GraphAnalysis
from numballe._graph.localization import compute_participation_ratios
from numballe._methods.protocol import Method
from numballe._methods.result import EmbeddingResult, TrialRecord
from numballe._model.diagnostics import Diagnostics
from numballe._model.model import FittedModel
from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS
from numballe._quality.assessment import check_connectedness
from numballe._quality.report import QualityFlag, QualityReport
from numballe._runtime.arrays import NO_ROW, Floats, invert_indices


@dataclass(frozen=True, eq=False)
class FitSummary:
    """``requested`` is the graph as the caller specified it, and ``embedded`` the one at the scale
    that was used.
    """

    config: FitConfig
    method: Method
    result: EmbeddingResult
    requested: GraphAnalysis
    embedded: GraphAnalysis

    def list_changes(self, params: Hyperparameters) -> list[Repair]:
        """List what differs from the request. A value that was left to "auto" is no change."""
        config = self.config
        graph = self.requested.graph
        # A precomputed graph sets n_neighbors, whatever the value of that parameter.
        is_fixed = config.n_neighbors != "auto" or graph.algorithm == PRECOMPUTED_NEIGHBORS
        has_landmarks = params.n_landmarks is not None and config.n_landmarks is None
        is_changed = {
            Repair.NEIGHBORS_RAISED: is_fixed and params.n_neighbors > graph.n_neighbors,
            Repair.REG_RAISED: params.reg > config.reg,
            Repair.REG_LOWERED: params.reg < config.reg,
            Repair.LANDMARKS: has_landmarks and not config.selects_landmarks,
            Repair.DIAGONAL_NORMALIZATION: params.normalize_diagonal,
            Repair.LAPLACIAN: params.add_laplacian,
        }
        return [repair for repair, applies in is_changed.items() if applies]

    def list_trials(self) -> list[TrialRecord]:
        """List the trials. The request comes first, also if its graph alone ruled it out."""
        result = self.result
        trials = list(result.trials) or [
            TrialRecord(result.params, result.quality, result.seconds, is_kept=True)
        ]
        if trials[0].params.repair in (Repair.NONE, Repair.LANDMARKS):
            return trials
        findings = check_connectedness(self.requested) or {
            QualityFlag.SEPARATE_CLUSTERS: "the neighbour graph has edges across gaps in the data"
        }
        k, n_landmarks = self.requested.graph.n_neighbors, trials[0].params.n_landmarks
        request = Hyperparameters(k, self.config.reg, n_landmarks)
        return [TrialRecord(request, QualityReport(findings)), *trials]


def _convert_to_dict(trial: TrialRecord) -> dict[str, Any]:
    return {
        "n_neighbors": trial.params.n_neighbors,
        "reg": trial.params.reg,
        "n_landmarks": trial.params.n_landmarks,
        "cure": str(trial.params.repair),
        "faults": trial.quality.format_flags(),
        "score": trial.score,
        "seconds": trial.seconds,
        "kept": trial.is_kept,
    }


def build_diagnostics(summary: FitSummary, model: FittedModel, embedding: Floats) -> Diagnostics:
    result, rows, indices = summary.result, model.search_index.rows, model.row_reference_indices
    is_zero_norm = indices == NO_ROW
    is_duplicate = (rows.ids[indices] != np.arange(len(indices))) & ~is_zero_norm
    labels = result.component_labels[indices]
    sizes = np.bincount(labels[~is_zero_norm], minlength=len(result.component_params))
    sizes[0] += is_zero_norm.sum()
    by_size = np.argsort(-sizes, kind="stable")

    repairs = Counter(
        {
            Repair.DUPLICATES: is_duplicate.sum(),
            Repair.ZERO_NORM_SAMPLES: is_zero_norm.sum(),
            Repair.PADDED_NEIGHBORS: summary.requested.graph.n_padded,
        }
    )
    repairs += result.repairs
    for params, size in zip(result.component_params, sizes, strict=True):
        repairs += Counter(dict.fromkeys(summary.list_changes(params), size))
    n_duplicates = is_duplicate.sum()
    if not summary.config.repair:
        n_duplicates = np.sum(rows.find_duplicate_indices() != np.arange(len(rows)))

    described = summary.embedded if model.inverse_indices is None else summary.requested
    solution, zeros = result.eigensolution, np.zeros(embedding.shape[1])
    # The squares of coordinates in the units of X could overflow.
    unscaled = np.ldexp(embedding, -model.exponent) if model.exponent else embedding
    return Diagnostics(
        n_duplicates=int(n_duplicates),
        n_unlisted=int(described.connectivity.is_antihub.sum()),
        n_closed_groups=described.connectivity.n_sinks,
        n_pieces=len(sizes),
        piece_labels=np.where(is_zero_norm, 0, invert_indices(by_size, len(sizes))[labels]),
        repairs={str(name): int(min(count, len(indices))) for name, count in repairs.items()},
        repaired_rows=result.is_interpolated[indices] | is_duplicate | is_zero_norm,
        eigenvalues=solution.eigenvalues if solution else zeros,
        residuals=solution.residual_norms if solution else zeros.copy(),
        next_eigenvalue=float(solution.next_eigenvalue) if solution else 0.0,
        participation=compute_participation_ratios(unscaled),
        dependent_axes=result.quality.dependent_axes,
        neighbor_route=described.graph.algorithm,
        neighbor_recall=described.graph.recall,
        solver_route=result.solver_name,
        seconds={},
        _trials=[_convert_to_dict(trial) for trial in summary.list_trials()],
        _model=model,
    )
