"""The embedding score of a fitted model, on training or held-out samples."""

from typing import Any

import numpy as np

from numballe._input.out_of_core import select_scored_rows, take_rows
from numballe._model.model import FittedModel
from numballe._neighbors.densified import convert_to_dense_rows
from numballe._quality.score import (
    MAX_REFERENCES,
    EmbeddingScorer,
    build_scorer,
    sample_references_and_probes,
)
from numballe._rows.base import Rows
from numballe._rows.dense import DenseRows
from numballe._rows.metric_rows import MetricRows
from numballe._runtime.threads import acquire_global_lock


def compute_training_score(model: FittedModel) -> float:
    """Score the embedding of the model's reference points."""
    return build_scorer(model.search_index.rows)(model.coordinates)


def _score_against_training_samples(model: FittedModel, probes: Rows) -> float:
    rows, Z = model.search_index.rows, model.coordinates
    reference_indices = sample_references_and_probes(rows)[0]
    scorer = EmbeddingScorer(rows.take(reference_indices), probes)
    return scorer(Z[reference_indices], model.interpolate_rows(probes), Z.std(axis=0))


def _score_against_queries(model: FittedModel, queries: Rows, probes: Rows) -> float:
    """Score a landmark model, with landmarks as references only if there are too few queries.

    Landmarks differ between models, so scores against them would not be comparable.
    """
    landmarks = model.search_index.rows
    padding = np.arange(min(MAX_REFERENCES - len(queries), len(landmarks)))
    parts = queries, landmarks.take(padding)
    points = np.vstack([convert_to_dense_rows(part).points for part in parts])
    is_euclidean = not isinstance(landmarks, MetricRows)
    references = (
        DenseRows.from_points(points) if is_euclidean else model.preprocessor.transform(points)
    )
    coordinates = np.vstack([model.interpolate_rows(queries), model.coordinates[padding]])
    return EmbeddingScorer(references, probes)(coordinates, model.interpolate_rows(probes))


def compute_model_score(model: FittedModel, X: Any, n_jobs: int | None) -> float:
    """Score the model's embedding of a subsample of validated X."""
    subsample = take_rows(X, select_scored_rows(X, model.preprocessor.metric))
    with acquire_global_lock(n_jobs):
        rows = model.preprocessor.transform(subsample)
        if model.preprocessor.metric != "precomputed":  # Duplicates would fill neighbourhoods.
            rows = rows.take(np.unique(rows.find_duplicate_indices()))
        reference_indices, probe_indices = sample_references_and_probes(rows)
        probes = rows.take(probe_indices)
        if model.inverse_indices is not None:
            return _score_against_training_samples(model, probes)
        return _score_against_queries(model, rows.take(reference_indices), probes)
