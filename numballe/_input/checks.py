"""The combinations of parameters and input that a fit refuses, before it does any work."""

from typing import Any

from numballe._config import FitConfig
from numballe._input.out_of_core import get_row_count, is_dask_array
from numballe._input.parameters import ParameterError
from numballe._methods.spectral.local_model import LocalModel
from numballe._methods.spectral.method import SPECTRAL_METHODS
from numballe._rows.averaging import check_means_exist
from numballe._solvers.dense import require_dense_solver_memory


def get_local_model(config: FitConfig, consequence: str) -> LocalModel:
    """Return the local model of a spectral method, and raise for any other method."""
    if config.method not in SPECTRAL_METHODS:
        raise ParameterError(
            f"method={config.method!r} is not the minimum of a quadratic form, so {consequence}. "
            f"Use one of {tuple(SPECTRAL_METHODS)}."
        )
    return SPECTRAL_METHODS[config.method].model


def check_n_components(config: FitConfig, n_samples: int, n_features: int) -> None:
    if config.n_components > n_features:
        raise ValueError(
            "The output dimension must be less than or equal to the input dimension, but "
            f"n_components={config.n_components} and n_features={n_features}. "
            f"Use n_components={n_features} or less."
        )
    if n_samples < config.min_samples:
        raise ValueError(
            f"method={config.method!r} with n_components={config.n_components} needs at least "
            f"{config.min_samples} samples, but n_samples={n_samples}."
        )


def check_distinct_count(config: FitConfig, n_distinct: int, source: str = "X") -> None:
    if n_distinct < config.min_samples:
        finding = (
            f"All samples of {source} are equal"
            if n_distinct == 1
            else f"There are {n_distinct} distinct samples in {source}"
        )
        raise ValueError(
            f"{finding}, but method={config.method!r} with n_components={config.n_components} "
            f"needs at least {config.min_samples} distinct samples."
        )


def check_n_neighbors(config: FitConfig, n_neighbors: int, n_samples: int, n_features: int) -> None:
    if n_neighbors >= n_samples:
        raise ValueError(
            f"Expected n_neighbors < n_samples, but n_samples={n_samples} and "
            f"n_neighbors={n_neighbors}. Use n_neighbors={n_samples - 1} or less."
        )
    if n_neighbors < config.min_neighbors:
        raise ValueError(
            f"n_neighbors={n_neighbors} is too small for method={config.method!r} with "
            f"n_components={config.n_components}. Use n_neighbors={config.min_neighbors} or more."
        )
    method = SPECTRAL_METHODS.get(config.method)
    if config.reg == 0 and method and method.model.is_factored and n_neighbors > n_features:
        raise ValueError(
            f"reg=0 leaves the weights undetermined, because n_neighbors={n_neighbors} exceeds "
            f"n_features={n_features}. Use reg=1e-3."
        )


def _check_n_landmarks(config: FitConfig, has_neighbors: bool) -> None:
    parameter = f"n_landmarks={config.n_landmarks!r}"
    if has_neighbors:
        raise ValueError(
            f"neighbors cannot be used with {parameter}: landmarks are new points, with "
            "neighbours of their own."
        )
    check_means_exist(config.metric, parameter, " A landmark is a mean. Use n_landmarks=None.")
    min_landmarks = config.min_samples
    if isinstance(config.n_neighbors, int):
        min_landmarks = max(min_landmarks, config.n_neighbors + 1)
    if isinstance(config.n_landmarks, int) and config.n_landmarks < min_landmarks:
        raise ValueError(
            f"{parameter} is too few for n_neighbors={config.n_neighbors!r} and "
            f"n_components={config.n_components}. Use {min_landmarks} or more, or 'auto'."
        )


def check_fit_input(X: Any, config: FitConfig, has_neighbors: bool) -> None:
    """``X`` has been validated, unless it is a Dask array."""
    shape = get_row_count(X), X.shape[1]
    check_n_components(config, *shape)
    if not has_neighbors and isinstance(config.n_neighbors, int):
        check_n_neighbors(config, config.n_neighbors, *shape)
    if config.supervision and (has_neighbors or config.n_landmarks is not None):
        raise ValueError(
            f"supervision={config.supervision:g} selects neighbours among labelled samples, so it "
            "cannot be used with "
            + ("neighbors." if has_neighbors else f"n_landmarks={config.n_landmarks!r}.")
        )
    if config.n_landmarks is not None:
        _check_n_landmarks(config, has_neighbors)
    elif is_dask_array(X):
        raise ValueError(
            "A Dask array needs landmarks, but n_landmarks=None. Set n_landmarks='auto', or pass "
            "X.compute()."
        )
    elif config.eigen_solver == "dense":
        require_dense_solver_memory(shape[0])
