"""Selection of the preprocessor, and so of the kind of rows, for the input and its metric."""

from typing import Any

from numballe._rows.distance_preprocessors import (
    GraphPreprocessor,
    MatrixPreprocessor,
    has_unknown_distances,
)
from numballe._rows.metric_preprocessor import MetricPreprocessor
from numballe._rows.preprocessor import METRICS, Preprocessor


def fit_preprocessor(X: Any, metric: Any, metric_params: dict[str, Any] | None) -> Preprocessor:
    """``metric`` is a callable or a name, but not an alias."""
    if metric == "precomputed":
        if has_unknown_distances(X):
            return GraphPreprocessor.from_distances(X)
        return MatrixPreprocessor.from_distances(X)
    if metric in METRICS:
        return Preprocessor.from_data(X, metric)
    return MetricPreprocessor.from_metric(X, metric, metric_params)
