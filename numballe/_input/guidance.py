"""Validation of the two inputs that guide a fit: class labels, and initial coordinates."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.multiclass import type_of_target

from numballe._config import FitConfig
from numballe._graph.supervision import UNLABELED, ClassLabels
from numballe._runtime.arrays import Floats


def _check_classes(classes: tuple[Any, ...], labels: list[Any], parameter: str) -> None:
    if all(isinstance(label, str) for label in classes):
        return
    if not all(isinstance(label, Real) and np.isfinite(float(label)) for label in classes):
        raise ValueError(
            f"{parameter} needs labels that are all strings or all integers, with -1 for a missing "
            f"label, but y has missing values or mixed types among its {len(classes)} labels."
        )
    if type_of_target([label for label in labels if label != "-1"] or [0]) == "continuous":
        raise ValueError(
            f"{parameter} needs class labels, but y is continuous. Bin y, or set supervision=0."
        )


def encode_labels(
    y: Any, n_samples: int, config: FitConfig, previous: ClassLabels | None = None
) -> ClassLabels | None:
    """Return ``previous`` followed by y, or None if ``supervision`` is zero."""
    if not config.supervision:
        return None
    parameter = f"supervision={config.supervision:g}"
    if y is None and previous is None:
        raise ValueError(f"{parameter} requires y to be passed, but the target y is None.")
    y = np.full(n_samples, UNLABELED) if y is None else np.asarray(y)
    if y.shape not in ((n_samples,), (n_samples, 1)):
        raise ValueError(f"{parameter} needs y of shape ({n_samples},), but y has shape {y.shape}.")
    previous = previous or ClassLabels(np.empty(0, np.int32), (), config.supervision)
    code_by_label = {label: code for code, label in enumerate(previous.classes)}
    labels = y.ravel().tolist()
    # NumPy converts -1 to "-1" in an array of strings.
    codes = [
        UNLABELED
        if isinstance(label, Real | str) and label in (UNLABELED, "-1")
        else code_by_label.setdefault(label, len(code_by_label))
        for label in labels
    ]
    _check_classes(classes := tuple(code_by_label), labels, parameter)
    return ClassLabels(
        np.append(previous.codes, codes).astype(np.int32), classes, config.supervision
    )


def validate_init(init: Any, n_samples: int, n_components: int) -> Floats | None:
    if init is None:
        return None
    shape = () if isinstance(init, str) else np.shape(init)
    if shape != (n_samples, n_components):
        raise ValueError(
            "init must hold coordinates of shape (n_samples, n_components) = "
            f"({n_samples}, {n_components}), but is a {type(init).__name__} of shape {shape}."
        )
    init = check_array(init, dtype=np.float64, input_name="init")
    if (init == init[0]).all():
        raise ValueError(f"All {n_samples} rows of init are equal, so it defines no arrangement.")
    return init
