"""The trials of one connected component: each solves with one set of hyperparameters."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from numballe._config import DEFAULT_REG, REG_GRID, FitConfig, Hyperparameters, Repair
from numballe._graph.analysis import GraphAnalysis, has_heavy_tails
from numballe._graph.exclusion import Exclusion, exclude_contamination
from numballe._graph.geometry import MAX_AFFINE_RESIDUAL
from numballe._graph.partition import get_next_neighbor_count, resize_component
from numballe._methods.extension import restore_excluded_samples
from numballe._methods.protocol import Method
from numballe._methods.result import EmbeddingResult, TrialRecord
from numballe._methods.spectral import checks
from numballe._methods.spectral.embedding import (
    UnconstrainedSamplesError,
    compute_spectral_embedding,
)
from numballe._methods.spectral.local_model import LocalModel
from numballe._quality.assessment import assess_embedding
from numballe._quality.report import QualityFlag, QualityReport
from numballe._quality.score import build_scorer
from numballe._runtime.arrays import Floats
from numballe._runtime.errors import ConvergenceError
from numballe._runtime.progress import log_progress, time_stage

# Trials are scored on subsamples this many times smaller than those of ``score``.
SCORE_THINNING = 2
SINGULAR_FLAGS = {QualityFlag.UNCONSTRAINED_SAMPLES, QualityFlag.EXCESS_NULL_SPACE}
ILL_CONDITIONED_FLAGS = {QualityFlag.NOT_CONVERGED, QualityFlag.PREDICTED_ILL_CONDITIONING}


@dataclass(frozen=True, eq=False)
class Trial:
    """``analysis`` is that of the samples that were solved for, and ``result`` embeds all."""

    record: TrialRecord
    analysis: GraphAnalysis
    result: EmbeddingResult

    @property
    def params(self) -> Hyperparameters:
        return self.record.params

    @property
    def flags(self) -> frozenset[QualityFlag]:
        return self.record.quality.flags


class TrialRunner:
    """Runs trials on one component, and keeps a record of each in ``records``."""

    best: Trial

    def __init__(
        self,
        method: Method,
        model: LocalModel,
        analysis: GraphAnalysis,
        config: FitConfig,
        is_minor: bool,
    ) -> None:
        self.model, self.analysis, self.config = model, analysis, config
        self.records: list[TrialRecord] = []
        self.can_change_reg = model.uses_reg and config.reg == DEFAULT_REG
        self._method, self._is_minor = method, is_minor
        self._resized = {analysis.graph.n_neighbors: analysis}
        self._trials: dict[Hyperparameters, Trial] = {}
        self._has_heavy_tails: bool | None = None
        self._scorer: Callable[[Floats], float] | None = None

    def has_heavy_tails(self) -> bool:
        if self._has_heavy_tails is None:
            self._has_heavy_tails = has_heavy_tails(self.analysis)
        return self._has_heavy_tails

    def score_trial(self, trial: Trial) -> float:
        if np.isnan(trial.record.score):
            with time_stage("scoring"):
                self._scorer = self._scorer or build_scorer(
                    self.analysis.graph.rows, SCORE_THINNING
                )
                trial.record.score = self._scorer(trial.result.coordinates)
            log_progress(str(trial.record))
        return trial.record.score

    def run_until_well_posed(self, params: Hyperparameters) -> Trial:
        """Solve with ``params`` or, if that problem is degenerate, with the least change to it."""
        model, config = self.model, self.config
        while params not in self._trials:
            start_time, result, error = time.perf_counter(), None, None
            analysis, exclusions = self._prepare_graph(params)
            quality = QualityReport(self._check_graph(analysis, params))
            try:
                if not (quality.flags and config.repair):
                    n_sinks = analysis.connectivity.n_sinks
                    result = compute_spectral_embedding(
                        model, analysis.graph, params, config, n_sinks
                    )
                    quality = self._assess_result(analysis, result).add_findings(quality.findings)
            except UnconstrainedSamplesError as unconstrained:
                quality = QualityReport({QualityFlag.UNCONSTRAINED_SAMPLES: str(unconstrained)})
            except ConvergenceError as failure:
                # A solver that the caller selected either converges or raises.
                if not config.repair or config.eigen_solver not in ("auto", "arpack"):
                    raise
                error = failure
                finding = f"no eigensolver converged within max_iter={config.max_iter}"
                quality = QualityReport({QualityFlag.NOT_CONVERGED: finding})
            record = TrialRecord(params, quality, time.perf_counter() - start_time)
            self.records.append(record)
            log_progress(str(record))
            if config.repair and (repaired := self._remove_degeneracy(record, analysis)):
                params = repaired
            elif result is None:
                raise error or ConvergenceError(f"No repair applies: {record}.")
            else:
                result = restore_excluded_samples(self._method, result, exclusions)
                self._trials[params] = Trial(record, analysis, replace(result, quality=quality))
        return self._trials[params]

    def _prepare_graph(self, params: Hyperparameters) -> tuple[GraphAnalysis, list[Exclusion]]:
        k = params.n_neighbors
        if k not in self._resized:
            self._resized[k] = resize_component(self.analysis, k, self.config.seed)
        if not params.exclude_outliers:
            return self._resized[k], []
        excludes_antihubs = not (self.model.constrains_center or params.normalize_diagonal)
        return exclude_contamination(self._resized[k], self.config.min_samples, excludes_antihubs)

    @time_stage("checks")
    def _check_graph(self, analysis: GraphAnalysis, params: Hyperparameters) -> checks.Findings:
        findings = checks.check_connectivity(self.model, analysis, params)
        is_large = len(analysis.graph) >= checks.MIN_PILOTED_SAMPLES
        if findings or not (self.config.repair and is_large) or params.add_laplacian:
            return findings
        if self.has_heavy_tails():
            finding = "a few samples in the tails of X dominate its principal components"
            return {QualityFlag.PREDICTED_ILL_CONDITIONING: finding}
        try:
            return checks.predict_ill_conditioning(self.model, analysis, params, self.config)
        except ConvergenceError:
            return {QualityFlag.NOT_CONVERGED: "no eigensolver converged on a subsample"}

    @time_stage("checks")
    def _assess_result(self, analysis: GraphAnalysis, result: EmbeddingResult) -> QualityReport:
        if self._is_minor:
            return result.quality
        model, geometry, params = self.model, analysis.geometry, result.params
        quality = assess_embedding(geometry, result.coordinates)
        findings = dict(result.quality.findings)
        if (noise := checks.check_noise(model, geometry, quality)) and not self.has_heavy_tails():
            findings |= noise
        if self.config.repair:
            findings |= checks.check_regularization_bias(
                model, geometry, params, result.coordinates
            )
            if not params.exclude_outliers:
                findings |= checks.check_contamination(analysis, quality)
        return quality.add_findings(findings)

    def _remove_degeneracy(
        self, record: TrialRecord, analysis: GraphAnalysis
    ) -> Hyperparameters | None:
        """Return the first change that applies to a degenerate trial, and otherwise None."""
        params, flags = record.params, record.quality.flags
        is_split = flags & {QualityFlag.DISCONNECTED, QualityFlag.MULTIPLE_SINKS}
        is_singular = flags & SINGULAR_FLAGS and not analysis.geometry.is_high_dimensional
        if QualityFlag.REGULARIZATION_BIAS in flags:
            return replace(params, reg=MAX_AFFINE_RESIDUAL, repair=Repair.REG_LOWERED)
        if not (is_split or flags & (SINGULAR_FLAGS | ILL_CONDITIONED_FLAGS)):
            return None
        n_neighbors = get_next_neighbor_count(analysis)
        if QualityFlag.DISCONNECTED in flags:
            n_neighbors = n_neighbors or min(2 * params.n_neighbors, len(self.analysis.graph) - 1)
        if is_singular and not is_split:
            if QualityFlag.UNCONSTRAINED_SAMPLES in flags and not params.exclude_outliers:
                return replace(params, exclude_outliers=True, repair=Repair.OUTLIERS)
            if not (params.normalize_diagonal or self.model.is_factored):
                return replace(
                    params, normalize_diagonal=True, repair=Repair.DIAGONAL_NORMALIZATION
                )
        if (is_split or is_singular) and n_neighbors:
            return replace(
                params,
                n_neighbors=n_neighbors,
                normalize_diagonal=params.add_laplacian,
                repair=Repair.NEIGHBORS_RAISED,
            )
        if params.add_laplacian:
            return None
        can_raise_reg = self.can_change_reg and params.reg < REG_GRID[-1]
        if flags & ILL_CONDITIONED_FLAGS and can_raise_reg and not self.has_heavy_tails():
            return replace(params, reg=REG_GRID[-1], repair=Repair.REG_RAISED)
        return enable_laplacian_term(replace(params, reg=self.config.reg))


def enable_laplacian_term(params: Hyperparameters) -> Hyperparameters:
    return replace(params, normalize_diagonal=True, add_laplacian=True, repair=Repair.LAPLACIAN)
