"""The input of the fit that adds samples to a model: all samples, and what is known of the old."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from numballe._config import FitConfig
from numballe._methods.registry import CANDIDATE_METHODS
from numballe._model.model import FittedModel
from numballe._rows.preprocessor import convert_to_dense
from numballe._runtime.arrays import NO_ROW
from numballe._runtime.memory import compute_batch_size, split_into_batches


def check_updatable(model: FittedModel, config: FitConfig) -> None:
    """Raise unless ``model`` holds all that an update needs, and was fitted with ``config``."""
    if model.inverse_indices is None:
        raise ValueError(
            "partial_fit needs the training samples, but the model holds only n_landmarks_="
            f"{len(model.coordinates)} landmarks. Use transform, or fit with n_landmarks=None and "
            f"method={model.method.name!r}."
        )
    if model.precomputed_neighbors is not None:
        raise ValueError(
            "partial_fit cannot extend the graph that fit was given as neighbors. Call fit with "
            "all samples, their neighbors, and init."
        )
    is_same_method = model.method in CANDIDATE_METHODS[config.method]
    fitted_values = {
        "method": config.method if is_same_method else model.method.name,
        "metric": model.preprocessor.metric,
        "n_components": model.coordinates.shape[1],
        "supervision": model.labels.supervision if model.labels else 0.0,
        "n_landmarks": "auto" if config.n_landmarks == "auto" else None,
    }
    for name, fitted_value in fitted_values.items():
        if (value := getattr(config, name)) != fitted_value:
            raise ValueError(
                f"partial_fit cannot change {name}={fitted_value!r} to {name}={value!r}. Restore "
                "it, or call fit with all samples."
            )


def build_update_config(model: FittedModel, config: FitConfig, n_new: int) -> FitConfig:
    """Keep the model's method and its samples, and start from its embedding."""
    unknown = np.full((n_new, config.n_components), np.nan)
    return replace(
        config,
        method=model.method.name,
        min_neighbors=model.method.get_min_neighbors(config.n_components),
        metric_params=model.preprocessor.metric_params,  # The old neighbours depend on them.
        n_landmarks=None,
        selects_landmarks=False,
        init=np.vstack([np.ldexp(model.row_coordinates, model.exponent), unknown]),
    )


def append_samples(model: FittedModel, X: Any) -> Any:
    """Return the training samples followed by X, in the units and format of the first fit.

    They are preprocessed again as a whole, because X may lie outside the range of the first fit.
    """
    rows, indices = model.search_index.rows, model.row_reference_indices
    restore_input = model.preprocessor.restore_input
    if model.preprocessor.is_sparse:
        previous = sp.diags_array(1.0 * (indices != NO_ROW)) @ restore_input(rows)[indices]
        return sp.vstack([previous, sp.csr_array(X, dtype=np.float64)], format="csr")
    dtype = np.promote_types(rows.values.dtype, X.dtype)
    samples = np.empty((len(indices) + X.shape[0], X.shape[1]), dtype)
    previous, samples[len(indices) :] = samples[: len(indices)], convert_to_dense(X)
    for batch in split_into_batches(len(indices), compute_batch_size(256 * X.shape[1])):
        previous[batch] = restore_input(rows.take(indices[batch]))
    previous[indices == NO_ROW] = 0
    return samples
