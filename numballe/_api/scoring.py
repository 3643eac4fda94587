"""The estimator's score, for an embedding by any algorithm."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.utils.validation import check_array, check_consistent_length

from numballe._input.metric_parameters import resolve_metric
from numballe._input.out_of_core import select_scored_rows
from numballe._input.parameters import check_parameters
from numballe._input.types import MatrixLike, Metric, MetricParams
from numballe._input.validation import validate_for_metric
from numballe._quality.score import build_scorer
from numballe._rows.selection import fit_preprocessor
from numballe._runtime.threads import acquire_global_lock

# With fewer samples, every embedding preserves all neighbourhoods.
MIN_DISTINCT_SAMPLES = 3


def embedding_score(
    X: MatrixLike,
    Z: ArrayLike,
    *,
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
    n_jobs: int | None = None,
) -> float:
    """Measure how well any embedding preserves X's neighbourhoods and cluster separation.

    Like trustworthiness (Venna & Kaski 2001, ICANN, 485-491), it ranks each space's neighbours in
    the other. It uses a subsample, and also penalises non-uniform scaling and cluster overlap.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        With ``metric="precomputed"``, a square matrix or a sparse graph of distances.
    Z : array-like of shape (n_samples, n_components)
        An embedding with a few components, such as PCA's or UMAP's. Their units do not matter.
    metric, metric_params
        As in :class:`LocallyLinearEmbedding`.
    n_jobs : int or None, default=None
        Threads. None uses Numba's setting; other values follow joblib.

    Returns
    -------
    float
        1 at best, and about 0 by chance. Compare scores on one X only.
    """
    check_parameters(metric=metric, metric_params=metric_params, n_jobs=n_jobs)
    metric, params = resolve_metric(metric, metric_params)
    with config_context(assume_finite=False):
        data = validate_for_metric(X, metric)
        embedding = check_array(Z, dtype=np.float64, input_name="Z")
    check_consistent_length(data, embedding)
    indices = select_scored_rows(data, metric)
    data, embedding = data[indices], embedding[indices]
    with acquire_global_lock(n_jobs):
        preprocessor = fit_preprocessor(data, metric, params)
        rows = preprocessor.transform(data, training=True)
        is_first_occurrence = rows.find_duplicate_indices() == rows.ids
        distinct = np.flatnonzero(is_first_occurrence & ~preprocessor.find_zero_norm_rows(rows))
        if len(distinct) < MIN_DISTINCT_SAMPLES:
            raise ValueError(
                f"A score needs {MIN_DISTINCT_SAMPLES} distinct samples, but X has {len(distinct)}."
            )
        # Each component is scaled to at most one, so that its squares cannot overflow.
        scales = np.abs(embedding).max(axis=0).clip(1e-300)
        return build_scorer(rows.take(distinct))(embedding[distinct] / scales)
