"""The values that the parameters may have, and their conversion to a ``FitConfig``."""

from collections.abc import Mapping
from dataclasses import fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from numballe._config import DEFAULT_N_NEIGHBORS, FitConfig
from numballe._input.metric_parameters import METRIC_NAMES, is_valid_metric, resolve_metric
from numballe._methods.registry import CANDIDATE_METHODS
from numballe._neighbors.selection import NEIGHBORS_ALGORITHMS
from numballe._solvers.selection import EIGEN_SOLVERS

_OPTIONS = {
    "method": tuple(CANDIDATE_METHODS),
    "eigen_solver": EIGEN_SOLVERS,
    "neighbors_algorithm": NEIGHBORS_ALGORITHMS,
}
_TOLERANCES = ("reg", "tol", "hessian_tol", "modified_tol")
# For each count, the values that it may have besides positive integers.
_COUNTS: dict[str, tuple[Any, ...]] = {
    "n_neighbors": ("auto",),
    "n_components": (),
    "max_iter": (),
    "n_landmarks": (None, "auto"),
}


class ParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value. Like scikit-learn's, it is both kinds of error."""


def _is_one_of(value: Any, options: tuple[Any, ...]) -> bool:
    return (value is None or isinstance(value, str)) and value in options


def check_parameters(**parameters: Any) -> None:
    for name, value in parameters.items():
        if name in _OPTIONS:
            is_valid, expected = _is_one_of(value, _OPTIONS[name]), f"one of {_OPTIONS[name]}"
        elif name in _TOLERANCES:
            is_valid = isinstance(value, Real) and 0 <= float(value) < np.inf
            expected = "a finite number >= 0"
        elif name in _COUNTS:
            is_count = isinstance(value, Integral) and int(value) >= 1
            is_valid = is_count or _is_one_of(value, _COUNTS[name])
            expected = " or ".join(["an integer >= 1", *map(repr, _COUNTS[name])])
        elif name == "supervision":
            is_valid = isinstance(value, Real) and 0 <= float(value) <= 1
            expected = "a number from 0 to 1"
        elif name == "metric":
            is_valid = is_valid_metric(value)
            expected = f"one of {METRIC_NAMES}, or a function compiled with numba.njit"
        elif name == "metric_params":
            is_valid, expected = value is None or isinstance(value, Mapping), "a dict or None"
        elif name == "repair":
            is_valid, expected = isinstance(value, bool | np.bool_), "True or False"
        elif name == "n_jobs":
            is_valid = value is None or (isinstance(value, Integral) and value != 0)
            expected = "None or an integer other than 0"
        else:
            continue
        if not is_valid:
            raise ParameterError(
                f"The '{name}' parameter must be {expected}. Got {value!r} instead."
            )


def _convert_to_builtin(name: str, value: Any) -> Any:
    if name in (*_TOLERANCES, "supervision"):
        return float(value)
    if name == "repair":
        return bool(value)
    return int(value) if isinstance(value, Integral) else value


def build_config(random_state: Any = None, **parameters: Any) -> FitConfig:
    """Check all the parameters, and keep those that a fit uses."""
    check_parameters(**parameters)
    names = parameters.keys() & {field.name for field in fields(FitConfig)}
    values = {name: _convert_to_builtin(name, parameters[name]) for name in names}
    # None is a fixed seed, so that a fit neither reads nor advances NumPy's global state.
    seed = 0 if random_state is None else check_random_state(random_state).randint(2**31 - 1)
    config = FitConfig(**values)
    metric, metric_params = resolve_metric(config.metric, config.metric_params)
    candidates = CANDIDATE_METHODS[config.method]
    # A method that is selected automatically also selects what stands at its default.
    is_automatic = len(candidates) > 1
    is_default = config.n_neighbors == DEFAULT_N_NEIGHBORS
    return replace(
        config,
        n_neighbors="auto" if is_automatic and is_default else config.n_neighbors,
        metric=metric,
        metric_params=metric_params,
        seed=int(seed),
        min_neighbors=candidates[-1].get_min_neighbors(config.n_components),
        selects_landmarks=config.n_landmarks == "auto" or (is_automatic and not config.n_landmarks),
    )
