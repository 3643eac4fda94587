"""Weighted means of samples, for the metrics under which a mean is a valid sample."""

from typing import Any

import numpy as np

from numballe._rows.metric import format_metric, get_metric_definition
from numballe._rows.metric_rows import MetricRows
from numballe._rows.preprocessor import METRICS
from numballe._runtime.arrays import Floats


def check_means_exist(metric: Any, operation: str, advice: str = "") -> None:
    """Raise if ``operation``, which averages or differentiates features, has no meaning."""
    if metric == "precomputed":
        reason = "features, and metric='precomputed' has none"
    elif metric in METRICS or get_metric_definition(metric).averaging:
        return
    elif callable(metric):
        reason = f"means of samples, which the callable {format_metric(metric)} may not accept"
    else:
        reason = f"continuous features, and {format_metric(metric)} treats them as categories"
    raise ValueError(f"{operation} needs {reason}.{advice}")


def check_derivatives_exist(metric: Any) -> None:
    check_means_exist(metric, "jacobian")
    if metric in ("haversine", "nan_euclidean"):
        cause = "longitude wraps around" if metric == "haversine" else "values may be missing"
        raise ValueError(
            f"jacobian needs differences of features, but under {format_metric(metric)} {cause}."
        )


def _average_on_sphere(weights: Any, coordinates: Floats) -> Floats:
    latitudes, longitudes = coordinates.T
    radii = np.cos(latitudes)
    vectors = np.c_[radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)]
    x, y, z = (weights @ vectors).T
    means = np.c_[np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]
    if longitudes.max() > np.pi:  # The training data's convention is 0 to 2π.
        means[:, 1] %= 2 * np.pi
    return means


def _average_observed(weights: Any, values: Floats) -> Floats:
    """Replace a missing value by the mean of the others in its sum; NaN if all are missing.

    Dividing by the weights of the observed values would be unstable, because some are negative.
    """
    is_missing = np.isnan(values)
    observed, pattern = np.where(is_missing, 0.0, values), weights.copy()
    pattern.data[:] = 1.0
    with np.errstate(invalid="ignore"):
        means = (pattern @ observed) / (pattern @ ~is_missing)
    return weights @ observed + (weights @ is_missing) * means


def compute_weighted_means(weights: Any, rows: MetricRows) -> Any:
    """Return one mean of ``rows`` for each row of the CSR matrix ``weights``, which sums to one."""
    match rows.metric.definition.averaging:
        case "spherical":
            return _average_on_sphere(weights, rows.values)
        case "observed":
            return _average_observed(weights, rows.values)
    return weights @ rows.values
