"""The text of a fit's one warning: what was changed, what is still wrong, and what to do."""

from collections.abc import Iterator

import numpy as np

from numballe._config import REG_GRID, Hyperparameters, Repair
from numballe._graph.patch_coverage import describe_unknown_distances
from numballe._methods.rigid.method import RIGID
from numballe._methods.spectral.method import SPECTRAL_METHODS
from numballe._methods.spectral.regularization import LAPLACIAN_WEIGHT
from numballe._model.fit_summary import FitSummary
from numballe._quality.assessment import describe_false_neighbors
from numballe._quality.report import UNDETERMINED_FLAGS, QualityFlag
from numballe._rows.metric_rows import is_locally_euclidean

# Above this fraction of false neighbours, even an embedding of high-dimensional data is poor.
POOR_FALSE_NEIGHBOR_FRACTION = 0.75
# An embedding with more components is no visualisation, but features for another model.
MAX_VISUALIZED_COMPONENTS = 3


def _describe_change(summary: FitSummary, repair: Repair, params: Hyperparameters) -> str:
    k, reg = summary.requested.graph.n_neighbors, summary.config.reg
    return {
        Repair.NEIGHBORS_RAISED: f"n_neighbors was raised from {k} to {params.n_neighbors}",
        Repair.REG_RAISED: f"reg was raised from {reg:g} to {params.reg:g}",
        Repair.REG_LOWERED: f"reg was lowered from {reg:g} to {params.reg:g}",
        Repair.LANDMARKS: f"the samples were interpolated from n_landmarks={params.n_landmarks}",
        Repair.DIAGONAL_NORMALIZATION: "the alignment matrix was normalised by its diagonal",
        Repair.LAPLACIAN: f"{LAPLACIAN_WEIGHT} times the graph Laplacian was added to it, which "
        "brings the result close to a Laplacian eigenmap",
    }[repair]


def _describe_cause(summary: FitSummary) -> str:
    """Give the findings that led to the first change of a parameter or of the objective."""
    if summary.embedded is not summary.requested:
        return summary.requested.geometry.describe_noise()
    if not summary.list_changes(summary.result.params):
        return "the problem of a smaller connected component is ill-posed"
    findings: dict[QualityFlag, str] = {}
    for trial in summary.list_trials():
        if summary.list_changes(trial.params):
            break
        if trial.params.n_neighbors == summary.requested.graph.n_neighbors:
            findings = dict(trial.quality.findings)
    findings.pop(QualityFlag.OUTLIERS, None)  # Their exclusion changes no parameter.
    return "; ".join(findings.values()) or "the problem is ill-posed"


def _describe_changes(summary: FitSummary) -> str:
    changes: dict[Repair, str] = {}
    for params in summary.result.component_params:
        for repair in summary.list_changes(params):
            changes.setdefault(repair, _describe_change(summary, repair, params))
    if not changes:
        return ""
    cause = _describe_cause(summary)
    return f"With {_format_request(summary)}, {cause}. So {' and '.join(changes.values())}."


def _format_request(summary: FitSummary) -> str:
    return f"method={summary.method.name!r} and n_neighbors={summary.requested.graph.n_neighbors}"


def _suggest_method(summary: FitSummary) -> str:
    """Suggest what suits the purpose: coordinates, a visualisation, or features for a model."""
    geometry, d = summary.result.quality.geometry, summary.config.n_components
    is_manifold = geometry and geometry.is_low_dimensional
    is_euclidean = is_locally_euclidean(summary.embedded.graph.rows)
    if is_manifold and is_euclidean and summary.method.name in SPECTRAL_METHODS:
        return "method='rigid'"
    if d > MAX_VISUALIZED_COMPONENTS:
        k = summary.result.params.n_neighbors
        return f"n_neighbors > {k}, and compare held-out performance with that of PCA"
    return f"method='elastic' for a visualisation, or n_components > {d} for features"


def _diagnose_embedding(summary: FitSummary) -> tuple[str, str] | None:
    """Return the worst finding that remains, and the advice for it."""
    result = summary.result
    quality, geometry, k = result.quality, result.quality.geometry, result.params.n_neighbors
    findings, more_neighbors = quality.findings, f"n_neighbors > {k}"
    if causes := [
        findings[flag] for flag in QualityFlag if flag in quality.flags & UNDETERMINED_FLAGS
    ]:
        return f"it is not determined, because {' and '.join(causes)}", more_neighbors
    if summary.method is RIGID and not is_locally_euclidean(summary.embedded.graph.rows):
        cause = f"the patches of metric={summary.config.metric!r} are not Euclidean"
        return cause, "metric='euclidean', or method='elastic'"
    if geometry is None:
        return None
    # An embedding of many high-dimensional clusters shows them, however each is embedded.
    if 2 * len(geometry.graph) < len(summary.embedded.graph) and not geometry.is_low_dimensional:
        return None
    other_method = _suggest_method(summary)
    # A clean manifold with a long tail has localised coordinates by nature.
    if QualityFlag.LOCALIZED in findings and geometry.is_noisy:
        return findings[
            QualityFlag.LOCALIZED
        ], f"a log transform of skewed features, or {other_method}"
    if finding := findings.get(QualityFlag.FALSE_NEIGHBORS):
        if geometry.is_trajectory_sampled:
            return finding, f"{more_neighbors}, because patches follow single trajectories"
        if quality.dependent_axes:
            return finding, other_method
        return finding, f"n_neighbors < {k} if patches span two layers, or {other_method}"
    if finding := findings.get(QualityFlag.HIGH_DIRICHLET_ENERGY):
        spectral = SPECTRAL_METHODS.get(summary.method.name)
        if (
            spectral
            and spectral.model.uses_reg
            and result.params.reg < REG_GRID[-1]
            and not result.params.add_laplacian
        ):
            return finding, f"reg > {result.params.reg:g}, or {other_method}"
        return finding, other_method
    # The flag remains if no embedding of landmarks could verify or replace the result.
    finding = findings.get(QualityFlag.NOISE_DOMINATED)
    if finding and geometry.is_coarse_manifold and result.params.n_landmarks is None:
        return f"{finding}, which may bend the embedding", other_method
    if quality.false_neighbor_fraction > POOR_FALSE_NEIGHBOR_FRACTION:
        return describe_false_neighbors(quality.false_neighbor_fraction), other_method
    return None


def _generate_sentences(summary: FitSummary) -> Iterator[str]:
    if has_components := len(sizes := np.bincount(summary.result.component_labels)) > 1:
        yield (
            f"The neighbour graph with n_neighbors={summary.result.params.n_neighbors} has "
            f"{len(sizes)} separate components, of which the largest holds "
            f"{100 * sizes.max() // sizes.sum()}% of the samples. Each was embedded alone, so the "
            "distances between them are approximate; see diagnostics_.piece_labels."
        )
    if changes := _describe_changes(summary):
        yield changes
    if changes or has_components:
        yield "Set repair=False for the method as it is defined."
    geometry, method, k = (
        summary.embedded.geometry,
        summary.method,
        summary.result.params.n_neighbors,
    )
    # The requested n_neighbors was checked before the fit.
    is_unchecked = method.needs_patch_distances and k > geometry.graph.n_neighbors
    if is_unchecked and (finding := describe_unknown_distances(geometry, method.name, k)):
        yield finding
    if diagnosis := _diagnose_embedding(summary):
        finding, advice = diagnosis
        repair = "" if summary.config.repair else "repair=True, or "
        yield f"The embedding by method={summary.method.name!r} is unreliable: {finding}."
        yield f"Try {repair}{advice}."


def format_warning(summary: FitSummary) -> str:
    """Return an empty string if there is nothing to report."""
    return " ".join(_generate_sentences(summary))
