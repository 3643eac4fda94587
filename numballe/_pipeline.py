"""One fit, stage by stage, from validated input to a model."""

import time
from dataclasses import dataclass, replace
from typing import Any

from numballe._config import FitConfig, Hyperparameters, Repair
from numballe._graph.analysis import analyze_graph
from numballe._graph.exclusion import Exclusion, exclude_isolated_samples
from numballe._graph.patch_coverage import check_patch_distances
from numballe._graph.supervision import ClassLabels
from numballe._input.checks import check_fit_input
from numballe._methods.auto import select_automatic_method
from numballe._methods.components import arrange_components, project_component
from numballe._methods.extension import extend_embedding, restore_excluded_samples
from numballe._methods.protocol import Method
from numballe._methods.registry import CANDIDATE_METHODS
from numballe._methods.result import EmbeddingResult
from numballe._model.construction import build_model, compute_final_embedding
from numballe._model.diagnostics import Diagnostics
from numballe._model.fit_summary import FitSummary, build_diagnostics
from numballe._model.model import FittedModel
from numballe._model.update import append_samples, build_update_config
from numballe._model.warning_text import format_warning
from numballe._preprocessing.graph_search import PreviousGraph
from numballe._preprocessing.sample_graph import SampleGraph, build_sample_graph
from numballe._preprocessing.scale import (
    Scale,
    build_landmark_scale,
    find_denoised_scales,
    is_noise_dominated,
)
from numballe._preprocessing.training_data import load_training_data
from numballe._preprocessing.verification import (
    is_folded,
    iterate_reference_scales,
    may_be_biased_by_noise,
    select_verified_result,
)
from numballe._preprocessing.wide_data import SpanReduction
from numballe._runtime.arrays import Floats
from numballe._runtime.progress import track_progress
from numballe._runtime.threads import acquire_global_lock

# A connected component with under this fraction of the samples gets no fallbacks.
MINOR_COMPONENT_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class FitResult:
    model: FittedModel
    embedding: Floats
    reconstruction_error: float
    diagnostics: Diagnostics
    warning: str


def run_pipeline(
    X: Any,
    config: FitConfig,
    neighbors: Any = None,
    labels: ClassLabels | None = None,
    previous: PreviousGraph | None = None,
) -> FitResult:
    """Fit a model to X. ``neighbors`` is the caller's precomputed graph, if any.

    ``labels`` steer the search for neighbours, and ``previous`` is an earlier result of it.
    """
    check_fit_input(X, config, neighbors is not None)
    data = load_training_data(X, config, neighbors is not None)
    method, *alternatives = CANDIDATE_METHODS[config.method]
    n_neighbors = method.resolve_n_neighbors(config)

    with acquire_global_lock(config.n_jobs):
        # Remove duplicates, build the neighbour graph, and analyse it.
        samples: SampleGraph | None = None
        isolated: list[Exclusion] = []
        preprocessor, reduction = data.preprocessor, None
        if data.n_landmarks is None:
            samples = build_sample_graph(data, config, n_neighbors, neighbors, labels, previous)
            if reduction := SpanReduction.from_samples(samples):
                samples, data = reduction.samples, reduction.reduce_data(data)
            analysis = analyze_graph(samples.graph, config.n_components, samples.n_neighbors)
            analysis, isolated = exclude_isolated_samples(analysis, config)
            finest = Scale(analysis)
        else:
            finest = build_landmark_scale(data, config, n_neighbors)

        # Select the scale and the method.
        denoised = None
        if is_noise_dominated(data, finest, method):
            denoised = find_denoised_scales(data, finest, config)
        scale = (denoised and denoised.selected) or finest
        chosen = select_automatic_method(scale.analysis, config.repair) if alternatives else method
        if chosen is not method:
            method, scale, denoised = chosen, finest, None

        if method.needs_patch_distances:
            check_patch_distances(scale.analysis.geometry, method.name)
        result = embed_graph(method, scale, config)

        # Where noise may have biased the result, that of landmarks verifies or replaces it.
        if denoised is None and may_be_biased_by_noise(result, finest):
            denoised = find_denoised_scales(data, finest, config)
        for other in iterate_reference_scales(result, scale, denoised) if denoised else ():
            reference = embed_graph(method, other, config)
            result, scale = select_verified_result(method, result, scale, reference, other)
            if not is_folded(reference):
                break

        # Interpolate the remaining samples. Landmarks that were not requested stay internal.
        landmarks = None if scale.n_landmarks is None else scale.analysis.graph
        if landmarks is not None and config.selects_landmarks:
            samples = None  # The model holds only the landmarks.
        if landmarks is not None and samples is not None:
            result = extend_embedding(method, result, landmarks, finest.analysis.graph.rows)
        result = restore_excluded_samples(method, result, isolated)
        if reduction:
            samples, landmarks = reduction.restore_graphs(samples, landmarks)
        model = build_model(preprocessor, method, result, samples, landmarks, labels)

    model, embedding = compute_final_embedding(model, X, config.init, config.n_jobs)
    with acquire_global_lock(config.n_jobs):
        summary = FitSummary(config, method, result, finest.analysis, scale.analysis)
        diagnostics = build_diagnostics(summary, model, embedding)
        warning = format_warning(summary)
    return FitResult(model, embedding, result.reconstruction_error, diagnostics, warning)


def run_update(
    model: FittedModel, X: Any, config: FitConfig, labels: ClassLabels | None
) -> FitResult:
    """Fit a model to the samples of ``model`` followed by X. ``labels`` covers both."""
    previous = None
    if model.neighbor_indices is not None:
        previous = PreviousGraph(model.search_index.rows.ids, model.neighbor_indices)
    config = build_update_config(model, config, X.shape[0])
    return run_pipeline(append_samples(model, X), config, labels=labels, previous=previous)


def embed_graph(method: Method, scale: Scale, config: FitConfig) -> EmbeddingResult:
    """Embed each connected component, arrange the components, and interpolate what was excluded."""
    graph, start_time = scale.analysis.graph, time.perf_counter()
    if scale.n_landmarks is not None:  # ``init`` has no rows for landmarks.
        config = replace(config, init=None)
    is_requested = scale.n_landmarks is None or isinstance(config.n_landmarks, int)
    repair = Repair.NONE if is_requested else Repair.LANDMARKS
    params = Hyperparameters(graph.n_neighbors, config.reg, scale.n_landmarks, repair=repair)
    partition = method.partition(scale.analysis, params, config)
    results: list[EmbeddingResult] = []
    for component in track_progress(partition.components, "component"):
        if component.analysis is None:
            results.append(project_component(partition, component, config.n_components))
            continue
        is_minor = bool(results) and len(component.indices) < MINOR_COMPONENT_FRACTION * len(graph)
        results.append(method.embed(component.analysis, partition.params, config, is_minor))
    result = arrange_components(method, results, partition, scale.subsample, config.init)
    result = restore_excluded_samples(method, result, partition.exclusions)
    return replace(result, seconds=time.perf_counter() - start_time)
