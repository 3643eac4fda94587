"""Conversion of containers and dtypes, and rejection of non-numeric input."""

import tracemalloc
import types

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numba.core import event
from sklearn import config_context
from support import fit_lle, fit_without_warnings, make_s_surface

import numballe
from numballe._input.validation import validate_input

X = make_s_surface(400)[0] * [1, 3, 1]  # wide enough that "standard" finds both coordinates
X_INTEGER = np.round(X * 20)


def create_memory_map(values, directory):
    np.save(directory / "X.npy", values)
    return np.load(directory / "X.npy", mmap_mode="r")


CONTAINERS = {
    "list": lambda values, _: values.tolist(),
    "pyarrow": lambda values, _: pa.table(list(values.T), names=list("abc")),
    "int8": lambda values, _: values.astype(np.int8),
    "int64": lambda values, _: values.astype(np.int64),
    "float16": lambda values, _: values.astype(np.float16),
    "float32": lambda values, _: values.astype(np.float32),
    "big-endian": lambda values, _: values.astype(">f8"),
    "matrix": lambda values, _: values.view(np.matrix),
    "nothing masked": lambda values, _: np.ma.masked_invalid(values),
    "nullable": lambda values, _: pd.DataFrame(values).astype("Int64"),
    "object": lambda values, _: values.astype(object),
    "fortran": lambda values, _: np.asfortranarray(values),
    "strided": lambda values, _: np.repeat(np.repeat(values, 2, axis=0), 2, axis=1)[::2, ::2],
    "memory map": create_memory_map,
    "frame": lambda values, _: pd.DataFrame(values).astype({0: int, 1: np.float32}),
}


@pytest.fixture(scope="module")
def float64_model():
    return fit_lle(X_INTEGER)


@pytest.fixture(scope="module")
def fitted():
    return fit_lle(X)


@pytest.mark.parametrize("container", CONTAINERS)
def test_container_matches_float64_without_compiling(container, float64_model, tmp_path):
    expected, data = (
        float64_model.transform(X_INTEGER + 1),
        CONTAINERS[container](X_INTEGER, tmp_path),
    )
    with event.install_recorder("numba:compile") as compilations:
        model = fit_lle(data)
        np.testing.assert_array_equal(
            model.transform(CONTAINERS[container](X_INTEGER + 1, tmp_path)), expected
        )
    np.testing.assert_array_equal(model.embedding_, float64_model.embedding_)
    assert not compilations.buffer


def test_boolean_input_matches_float64():
    bits = np.random.default_rng(0).random((300, 30)) < 0.5
    np.testing.assert_array_equal(
        fit_without_warnings(bits).embedding_, fit_without_warnings(bits * 1.0).embedding_
    )


DAYS = np.arange(len(X)).astype("datetime64[D]")
FRAME = pd.DataFrame(X, columns=list("abc"))
ARROW_COLUMNS = {"a": X[:, 0], "b": X[:, 1]}
NON_NUMERIC_INPUTS = {
    "masked": (np.ma.masked_greater(X, 1.9), "masked values"),
    "dates": (np.tile(DAYS[:, None], 3), "dates or durations"),
    "date column": (FRAME.assign(c=DAYS), r"columns \['c'\]"),
    "zoned column": (FRAME.assign(c=pd.to_datetime(DAYS, utc=True)), r"columns \['c'\]"),
    "duration column": (FRAME.assign(b=DAYS - DAYS[0]), r"columns \['b'\]"),
    "polars": (pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": DAYS}), r"columns \['c'\]"),
    "date objects": (FRAME.assign(c=DAYS.astype(object)), r"columns \['c'\]"),
    "categorical dates": (FRAME.assign(c=pd.Categorical(DAYS)), r"columns \['c'\]"),
    "Arrow date32": (pa.table(ARROW_COLUMNS | {"c": DAYS}), r"columns \['c'\]"),
    "Arrow date64": (
        pa.table(ARROW_COLUMNS | {"c": pa.array(DAYS).cast(pa.date64())}),
        r"columns \['c'\]",
    ),
    "Arrow batch": (
        pa.record_batch(ARROW_COLUMNS | {"c": DAYS.astype("datetime64[ns]")}),
        r"columns \['c'\]",
    ),
    "datetime scalars": ([[*row[:2], DAYS[1]] for row in X], "dates or durations"),
    "duration scalars": (
        np.array([[*row[:2], DAYS[1] - DAYS[0]] for row in X], object),
        "dates or durations",
    ),
    "pd.NA": (FRAME.assign(c=[pd.NA, *X[1:, 2]]), r"missing values \(pd.NA\)"),
    "nullable": (FRAME.assign(c=pd.array([None, *X[1:, 2]], "Float64")), "NaN"),
    "AnnData": (types.SimpleNamespace(X=X, obsm={}), "X_pca"),
    "NaN": (np.r_[X, [[0, np.nan, 0]]], "NaN"),
    "float16 NaN": (np.r_[X, [[0, np.nan, 0]]].astype(">f2"), "NaN"),
    "sparse infinity": (sp.csr_array(np.r_[X, [[0, np.inf, 0]]]), "infinity"),
}


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("name", NON_NUMERIC_INPUTS)
@pytest.mark.parametrize("assume_finite", [False, True])
def test_entry_points_reject_non_numeric_input(name, assume_finite, fitted):
    data, message = NON_NUMERIC_INPUTS[name]
    for call in (
        fit_lle,
        fitted.transform,
        fitted.inverse_transform,
        fitted.score,
        fitted.nbrs_.kneighbors,
        numballe.LinearLocalEmbedding().fit,
        lambda data: numballe.barycenter_kneighbors_graph(data, 5),
    ):
        with config_context(assume_finite=assume_finite), pytest.raises(ValueError, match=message):
            call(data)


@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4", ">f8", ">i2"])
def test_memory_map_is_validated_without_copy(dtype, tmp_path):
    data = create_memory_map(np.full((200_000, 100), 7, dtype), tmp_path)
    tracemalloc.start()
    validated = validate_input(numballe.LocallyLinearEmbedding(), data, reset=True)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.may_share_memory(validated, data)
    assert peak_bytes < data.size
