"""Automatic selection of the search backend."""

import numpy as np
import pytest
from neighbors.backends import make_rng
from support import (
    make_roll,
    rotate_into_dimension,
)

from numballe._neighbors import selection
from numballe._rows.preprocessor import Preprocessor
from numballe._runtime.threads import acquire_global_lock


def make_selection_data(variant):
    match variant:
        case "roll":
            return make_roll(3000)[0]
        case "rotated roll":
            return rotate_into_dimension(make_roll(6000), 200)[0]
        case "rotated roll with outliers":
            outliers = 1e15 * make_rng().normal(size=(60, 200))
            return np.vstack([make_selection_data("rotated roll"), outliers])
        case "two distant rolls":
            offsets = 1e4 * make_rng().integers(2, size=(6000, 1))
            return rotate_into_dimension(make_roll(6000), 50)[0] + offsets
        case "gaussian":
            return make_rng().normal(size=(3000, 60))


@pytest.mark.parametrize(
    ("variant", "expected_algorithm"),
    [
        ("roll", "tree"),
        ("rotated roll", "tree"),
        ("rotated roll with outliers", "tree"),
        ("two distant rolls", "tree"),
        ("gaussian", "brute"),
    ],
)
def test_auto_selects_backend_by_intrinsic_dimension(variant, expected_algorithm):
    X = make_selection_data(variant)
    with acquire_global_lock(None):
        rows = Preprocessor.from_data(X, "euclidean").transform(X)
        assert selection.build_index(rows, 12).name == expected_algorithm


@pytest.mark.parametrize(
    ("n_samples", "dimension", "algorithm", "is_approximate"),
    [
        (30_000, 60, "auto", False),
        (31_000, 60, "auto", True),
        (31_000, 60, "brute", False),
        (31_000, 60, "kd_tree", False),
        (31_000, 2, "auto", False),
    ],
)
def test_auto_is_approximate_only_for_large_high_dimensional_data(
    n_samples, dimension, algorithm, is_approximate
):
    X = make_rng().normal(size=(n_samples, dimension)) @ make_rng().normal(size=(dimension, 60))
    with acquire_global_lock(None):
        rows = Preprocessor.from_data(X, "euclidean").transform(X)
        index = selection.build_index(rows, 12, algorithm, may_approximate=True)
    assert (index.name == "nndescent") == is_approximate
