"""A metric with its arguments, as it is computed by pynndescent's or the caller's function."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numba.core.errors import NumbaError

from numballe._rows.metric_table import CALLABLE_DEFINITION, METRIC_DEFINITIONS, MetricDefinition
from numballe._runtime.distance_functions import BoundDistanceFunction
from numballe._runtime.third_party import import_pynndescent

# The relative size below which an eigenvalue of a covariance matrix is a rounding error.
MIN_RELATIVE_EIGENVALUE = 1e-12


def get_metric_definition(metric: Any) -> MetricDefinition:
    return CALLABLE_DEFINITION if callable(metric) else METRIC_DEFINITIONS[metric]


def format_metric(metric: Any) -> str:
    return f"metric={metric.__name__ if callable(metric) else repr(metric)}"


def bind_callable_arguments(function: Any, params: dict[str, Any]) -> tuple[Any, ...]:
    """Return the arguments after the two samples, in the order of the function's signature."""
    bound = inspect.signature(function).bind(None, None, **params)
    bound.apply_defaults()
    values = bound.args[2:]
    return tuple(np.array(each) if isinstance(each, list | np.ndarray) else each for each in values)


def _estimate_inverse_covariance(X: Any) -> Any:
    covariance = np.atleast_2d(np.cov(X, rowvar=False))
    deviations = np.sqrt(covariance.diagonal()).clip(1e-150)
    eigenvalues = np.linalg.eigvalsh(covariance / deviations / deviations[:, None])
    if eigenvalues[0] <= MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]:
        raise ValueError(
            f"metric='mahalanobis' needs an invertible covariance, but that of X, of shape "
            f"{X.shape}, is singular. Drop dependent features, or pass metric_params={{'VI': ...}}."
        )
    return np.linalg.inv(covariance)


def _check_array_parameter(name: str, value: Any, n_features: int) -> None:
    shape = (n_features,) * (2 if name == "VI" else 1)
    if value.shape != shape:
        raise ValueError(
            f"metric_params[{name!r}] must have shape {shape} for n_features={n_features}, not "
            f"{value.shape}."
        )
    if not np.isfinite(value).all():
        raise ValueError(f"metric_params[{name!r}] must be finite, but contains NaN or infinity.")
    if name == "V" and value.min() <= 0:
        raise ValueError(
            f"metric='seuclidean' needs positive variances V, but that of feature {value.argmin()} "
            f"is {value.min():.3g}. Drop constant features."
        )
    if name == "w" and (value.min() < 0 or value.max() == 0):
        raise ValueError(
            "metric_params['w'] must be nonnegative and not all zero, but ranges from "
            f"{value.min():.3g} to {value.max():.3g}."
        )
    if name == "VI":
        eigenvalues = np.linalg.eigvalsh(value + value.T) / 2
        if eigenvalues[0] < -MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]:
            raise ValueError(
                "metric_params['VI'] must be positive semi-definite, but has the eigenvalue "
                f"{eigenvalues[0]:.3g}."
            )


@dataclass(frozen=True, eq=False)
class Metric:
    """``name`` is a key of METRIC_DEFINITIONS or a Numba function. ``params`` is complete."""

    name: Any
    params: dict[str, Any]

    @classmethod
    def from_data(cls, X: Any, name: Any, params: dict[str, Any] | None) -> Self:
        """Validate ``params``, and estimate V and VI from X as ``pairwise_distances`` does."""
        params = dict(params or {})
        if name == "seuclidean" and "V" not in params:
            params["V"] = X.var(axis=0, ddof=1)
        if name == "mahalanobis" and "VI" not in params:
            params["VI"] = _estimate_inverse_covariance(X)
        for key in set(get_metric_definition(name).parameters) - {"p"}:
            params[key] = np.array(params[key], np.float64, order="C")
            _check_array_parameter(key, params[key], X.shape[1])
        # The model must not change with the caller's arrays.
        arrays = {
            key: np.array(each) for key, each in params.items() if isinstance(each, np.ndarray)
        }
        return cls(name, params | arrays)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the compiled function, whose address is specific to this process."""
        return {"name": self.name, "params": self.params}

    def __str__(self) -> str:
        return format_metric(self.name)

    @property
    def definition(self) -> MetricDefinition:
        return get_metric_definition(self.name)

    @property
    def function(self) -> Any:
        if callable(self.name):
            return self.name
        return getattr(import_pynndescent().distances, self.definition.function_name)

    @property
    def arguments(self) -> tuple[Any, ...]:
        if callable(self.name):
            return bind_callable_arguments(self.name, self.params)
        return tuple(self.params[key] for key in self.definition.parameters)

    @cached_property
    def bound_function(self) -> BoundDistanceFunction:
        try:
            return BoundDistanceFunction(self.function, self.arguments, not callable(self.name))
        except NumbaError as error:
            raise ValueError(
                f"{self} must take two float64 vectors and then metric_params={self.params}, and "
                f"return a number, but Numba cannot compile that call: {error}"
            ) from error
