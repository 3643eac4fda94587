"""The dtype in which preprocessed dense rows are stored: float32 wherever that is lossless."""

from collections.abc import Callable

import numpy as np

from numballe._runtime.arrays import Floats
from numballe._runtime.memory import split_into_batches

# The float64 temporaries of this many values stay in the L2 cache.
BATCH_VALUES = 1 << 15


@np.errstate(over="ignore", under="ignore")
def convert_in_batches(X: Floats, convert: Callable[[Floats], Floats], try_float32: bool) -> Floats:
    """Return ``convert(X)``, where ``convert`` maps each row to a float64 row of the same length.

    With ``try_float32``, the result is float32 unless that would round a value. Scaling float32
    input does so only by underflow, for values under about 1e-38 of the largest.
    """
    out = np.empty(X.shape, np.float32 if try_float32 else np.float64)
    for batch in split_into_batches(len(X), max(BATCH_VALUES // X.shape[1], 1)):
        out[batch] = values = convert(X[batch])
        if try_float32 and (out[batch] != values).any():
            del out
            return convert_in_batches(X, convert, try_float32=False)
    return out


@np.errstate(over="ignore", under="ignore")
def round_float32_rows(values: Floats, X: Floats) -> Floats:
    """Round ``values[i]`` to float32 if ``X[i]`` is exactly representable in float32.

    A training sample is thus rounded identically in any dtype, and other queries lose no precision.
    """
    if X.dtype.type is np.float32:
        return values.astype(np.float32)
    is_representable = (X.astype(np.float32) == X).all(axis=1, keepdims=True)
    return np.where(is_representable, values.astype(np.float32), values)
