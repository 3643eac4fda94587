"""The input validation that every entry point runs first."""

import contextlib
from collections.abc import Iterator
from typing import Any

from sklearn.utils.validation import validate_data

from numballe._input.conversion import convert_to_numeric, reject_non_numeric
from numballe._input.out_of_core import is_dask_array, is_dask_frame, rechunk_by_rows


def validate_input(
    estimator: Any, X: Any, reset: bool, lazy: bool = True, metric: Any = None
) -> Any:
    """Return X as an array or CSR matrix, and record or check its feature count and names.

    If ``lazy``, a Dask collection gives a Dask array, which is checked chunk by chunk.
    """
    # A fit without landmarks needs all rows at once, so a Dask DataFrame is loaded for it.
    needs_all_rows = reset and getattr(estimator, "n_landmarks", None) is None
    lazy &= metric != "nan_euclidean"  # Chunks are validated without the metric.
    if not (lazy and (is_dask_array(X) or (is_dask_frame(X) and not needs_all_rows))):
        return convert_to_numeric(_load_into_memory(X), estimator, metric, reset=reset)
    reject_non_numeric(X._meta)
    chunks = rechunk_by_rows(X if is_dask_array(X) else X.to_dask_array(lengths=True))
    validate_data(
        estimator, chunks if is_dask_array(X) else X._meta, reset=reset, skip_check_array=True
    )
    return chunks


def _load_into_memory(X: Any) -> Any:
    return X.compute() if is_dask_array(X) or is_dask_frame(X) else X


def validate_for_metric(X: Any, metric: Any) -> Any:
    """Load X as an array or a CSR matrix."""
    return convert_to_numeric(_load_into_memory(X), metric=metric)


@contextlib.contextmanager
def restore_on_failure(estimator: Any) -> Iterator[None]:
    """Restore the estimator if a refit fails, because validation has set ``n_features_in_``."""
    previous_state = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(previous_state)
        raise
