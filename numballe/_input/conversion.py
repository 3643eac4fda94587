"""Conversion of any container to a finite numeric array or CSR matrix, with minimal copying."""

import datetime
from itertools import zip_longest
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn import config_context
from sklearn.utils import assert_all_finite, check_array
from sklearn.utils.validation import validate_data

from numballe._runtime.memory import compute_batch_size, split_into_batches

# Arrays of these types are not copied here, but converted later in blocks. Others become float64.
PRESERVED_DTYPES = [
    np.dtype(code)
    for code in ("f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "b1")
]
# Kernels index the columns of sparse rows with 32 bits.
MAX_FEATURES = 2**31
TEMPORAL_TYPES = datetime.date, datetime.timedelta, np.datetime64, np.timedelta64


class NotNumericError(ValueError, TypeError):
    """Bad input is a ValueError here, and scikit-learn's checks expect a TypeError for this."""


def _describe_temporal_values(X: Any) -> str:
    """Return where X holds dates or durations, for an error message, or "" if it holds none."""
    if (pyarrow := nw.dependencies.get_pyarrow()) and isinstance(X, pyarrow.RecordBatch):
        X = pyarrow.table(X)  # narwhals reads only tables
    if isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        # The schema does not show dates in object, categorical or Arrow date64 columns.
        first_row = frame.row(0) if len(frame) else ()
        columns = [
            name
            for (name, dtype), value in zip_longest(frame.schema.items(), first_row)
            if dtype.is_temporal() or isinstance(value, TEMPORAL_TYPES)
        ]
        return f"in the columns {columns}" if columns else ""
    kind = getattr(getattr(X, "dtype", None), "kind", None)
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and kind == "O" and X.ndim):
        # NumPy converts its own datetime scalars to floats without an error.
        scalars = [value for row in X[:1] for value in np.ravel(row)]
        return next((f"({value!r})" for value in scalars if isinstance(value, TEMPORAL_TYPES)), "")
    return f"({X.dtype})" if kind in ("m", "M") else ""


def reject_non_numeric(X: Any) -> None:
    """Raise for input that conversion would misinterpret, or reject with an obscure error."""
    if hasattr(X, "obsm"):
        raise NotNumericError(
            f"X is an {type(X).__name__} object. Pass one of its matrices, such as "
            "adata.obsm['X_pca'] or adata.X."
        )
    if np.ma.isMaskedArray(X) and np.ma.is_masked(X):
        raise NotNumericError(
            f"X has masked values ({np.ma.count_masked(X)} of {X.size}). Impute them, or drop "
            "their samples."
        )
    if location := _describe_temporal_values(X):
        raise NotNumericError(
            f"X holds dates or durations {location}. Drop them, or convert them to numbers on a "
            "scale that suits the other features."
        )


def _check_finite(values: Any, metric: Any) -> None:
    try:
        assert_all_finite(values, allow_nan=metric == "nan_euclidean", input_name="X")
    except ValueError as error:
        if metric == "nan_euclidean" or not np.isnan(values.min()):
            if metric == "precomputed" and values.min() > -np.inf:
                return
            raise
        advice = {
            None: "",
            "precomputed": " Use inf for an unknown distance.",
        }.get(metric, " Impute the missing values, or use metric='nan_euclidean'.")
        raise ValueError(f"{error}{advice}") from None


# Kernels would crash on a NaN, so X is checked even if scikit-learn's assume_finite is set.
@config_context(assume_finite=False)
def convert_to_numeric(X: Any, estimator: Any = None, metric: Any = None, **options: Any) -> Any:
    """Convert X with ``check_array`` or, given an estimator, ``validate_data``, and ``options``.

    Its values must be finite, unless ``metric`` gives NaN or inf a meaning.
    """
    reject_non_numeric(X)
    # scikit-learn would copy a float16 or byte-swapped array whole, so those are checked in blocks.
    is_checked_in_batches = isinstance(X, np.ndarray) and (
        X.dtype == np.float16
        or (not X.dtype.isnative and X.dtype.newbyteorder() in PRESERVED_DTYPES)
    )
    options |= {"accept_sparse": "csr", "ensure_all_finite": False}
    options["dtype"] = None if is_checked_in_batches else PRESERVED_DTYPES
    if isinstance(X, np.matrix):  # A sparse matrix's todense() returns this type.
        X = np.asarray(X)
    try:
        if estimator is None:
            X = check_array(X, input_name="X", **options)
        else:
            X = validate_data(estimator, X, **options)
    except TypeError as error:
        cause = "has missing values (pd.NA)" if "NAType" in str(error) else "cannot be read"
        raise NotNumericError(f"X {cause}: {error}") from error
    if X.shape[1] > MAX_FEATURES:
        raise ValueError(f"X may have at most {MAX_FEATURES:,} columns, not {X.shape[1]:,}.")
    if is_checked_in_batches and X.dtype.kind == "f":
        for batch in split_into_batches(len(X), compute_batch_size(8 * X.shape[1], min_size=1)):
            _check_finite(X[batch].astype(np.float64), metric)
    else:
        _check_finite(X.data if sp.issparse(X) else X, metric)
    return X
