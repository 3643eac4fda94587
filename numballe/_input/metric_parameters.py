"""Validation of ``metric`` and ``metric_params``, and the resolution of aliases."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from numba.extending import is_jitted

from numballe._rows.metric import bind_callable_arguments, format_metric
from numballe._rows.metric_table import METRIC_ALIASES, METRIC_DEFINITIONS
from numballe._rows.preprocessor import METRICS

METRIC_NAMES = (*METRICS, *METRIC_DEFINITIONS)
_MINKOWSKI_NAMES = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


def is_valid_metric(metric: Any) -> bool:
    if isinstance(metric, str):
        return metric in METRIC_NAMES or metric in METRIC_ALIASES
    return is_jitted(metric)


def _resolve_minkowski(params: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    p: Any = params.get("p", 2)
    weights = params.get("w")
    if not (isinstance(p, Real) and float(p) > 0):
        raise ValueError(f"metric_params['p'] must be a number > 0, not {p!r}.")
    p = float(p)
    if weights is None:
        return (_MINKOWSKI_NAMES[p], {}) if p in _MINKOWSKI_NAMES else ("minkowski", {"p": p})
    if p == np.inf:
        raise ValueError("metric_params['w'] needs a finite p, but p=inf.")
    return "wminkowski", {"w": weights, "p": p}


def resolve_metric(metric: Any, metric_params: Mapping[str, Any] | None) -> tuple[Any, Any]:
    """Return the canonical metric of a valid ``metric``, and the parameters that it takes."""
    params = dict(metric_params or {})
    if callable(metric):
        try:
            bind_callable_arguments(metric, params)
        except TypeError as error:
            raise ValueError(
                f"{format_metric(metric)} must take two samples and then the keys of "
                f"metric_params, {list(params)}: {error}."
            ) from error
        return metric, params
    name = METRIC_ALIASES.get(metric, metric)
    is_minkowski = name in ("minkowski", "wminkowski")
    definition = METRIC_DEFINITIONS.get("wminkowski" if is_minkowski else name)
    expected_keys = definition.parameters if definition else ()
    params = {key: value for key, value in params.items() if value is not None}
    if unexpected_keys := [key for key in params if key not in expected_keys]:
        accepted = f"only {list(expected_keys)}" if expected_keys else "none"
        raise ValueError(
            f"metric_params has the keys {unexpected_keys}, but metric={metric!r} takes {accepted}."
        )
    return _resolve_minkowski(params) if is_minkowski else (name, params)
