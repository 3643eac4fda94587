"""A method that exists only if the estimator's input has features."""

from collections.abc import Callable
from typing import Any, cast


class _FeatureMethod:
    """Like scikit-learn's ``available_if``, but with the reason in the error's own message."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __get__(self, estimator: Any, owner: type) -> Any:
        if estimator is not None and estimator.metric == "precomputed":
            raise AttributeError(
                f"{self._function.__name__} needs features, and metric='precomputed' has none. "
                "Call fit with the distances between all samples, and init."
            )
        return self._function.__get__(estimator, owner)


def requires_features[Function: Callable[..., Any]](function: Function) -> Function:
    return cast(Function, _FeatureMethod(function))
