"""Calls from kernels to any Numba distance function, through one C signature.

A kernel takes the function's address, so it is compiled and cached once for all metrics.
"""

import functools
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.caching import NullCache
from numba.extending import intrinsic

from numballe._runtime import numba_internals
from numballe._runtime.cache import DiskCache
from numballe._runtime.entry_points import ARGUMENT_BUFFER_WORDS, load_arguments, pack_arguments
from numballe._runtime.fingerprint import compute_fingerprint
from numballe._runtime.kernels import enable_compiler

_VECTOR = types.CPointer(types.float64)
_SIGNATURE = types.float64(_VECTOR, _VECTOR, types.int64, types.int64)
# Reference counting stays enabled, because a distance function may allocate.
_OPTIONS = {"error_model": "numpy"}


@intrinsic
def call_distance_function(
    typing_context: Any, address: Any, left: Any, right: Any, length: Any, argument_address: Any
) -> Any:
    """Call the function at ``address`` on the first ``length`` values of two float64 vectors."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            context.make_array(left)(context, builder, values[1]).data,
            context.make_array(right)(context, builder, values[2]).data,
            *values[3:],
        ]
        prototype = ir.FunctionType(ir.DoubleType(), [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(values[0], prototype.as_pointer()), arguments)

    return types.float64(types.int64, left, right, types.int64, types.int64), generate_code


@functools.lru_cache(maxsize=64)
@enable_compiler()
def _compile_entry_point(function: Any, argument_types: Any, is_cacheable: bool) -> Any:
    def compute_distance(left: Any, right: Any, length: int, argument_address: int) -> float:
        vectors = numba.carray(left, length), numba.carray(right, length)
        arguments = vectors + load_arguments(argument_address, argument_types)
        try:
            return function(*arguments)
        except Exception:  # A C function cannot propagate it, and would return zero.
            return np.nan

    if is_cacheable:  # Closures that different processes cached would otherwise collide by symbol.
        compute_distance.__qualname__ += f"_{compute_fingerprint(compute_distance)}"
    cache = DiskCache(compute_distance, _OPTIONS) if is_cacheable else NullCache()
    return numba_internals.compile_cached_cfunc(compute_distance, _SIGNATURE, _OPTIONS, cache)


class BoundDistanceFunction:
    """``function(x, y, *arguments)``. Both addresses are valid while this object is referenced.

    It returns NaN if ``function`` raises. The caller's own functions are not ``is_cacheable``,
    because a fingerprint may miss some of what they depend on.
    """

    def __init__(self, function: Any, arguments: tuple[Any, ...], is_cacheable: bool) -> None:
        self._arguments, self._buffer = arguments, np.zeros(ARGUMENT_BUFFER_WORDS, np.int64)
        self._entry_point = _compile_entry_point(function, numba.typeof(arguments), is_cacheable)
        pack_arguments(self._buffer, *arguments)
        self.address: int = self._entry_point.address
        self.argument_address: int = self._buffer.ctypes.data
