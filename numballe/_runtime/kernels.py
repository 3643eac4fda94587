"""Compilation decorators for kernels, which Python calls, and subroutines, which kernels call.

Kernels never allocate. Without reference counting they compile faster, and slicing an array in
a hot loop costs nothing. The caller provides scratch space from ``threads.allocate_per_worker``.
"""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

from numba import config, njit

from numballe._runtime import numba_internals
from numballe._runtime.cache import DiskCache
from numballe._runtime.fingerprint import compute_fingerprint

_COMMON_OPTIONS = {"nogil": True, "error_model": "numpy", **numba_internals.NO_C_WRAPPER}
_KERNEL_OPTIONS = {**_COMMON_OPTIONS, **numba_internals.NO_REFERENCE_COUNTS}
_SUBROUTINE_OPTIONS = {**_KERNEL_OPTIONS, **numba_internals.NO_PYTHON_WRAPPER}


@contextlib.contextmanager
def enable_compiler() -> Iterator[None]:
    """Compile even under NUMBA_DISABLE_JIT, because kernels use intrinsics that Python lacks.

    Garbage collection is paused, because the compiler's allocations would trigger it repeatedly.
    """
    with contextlib.ExitStack() as stack:
        if config.DISABLE_JIT:
            stack.callback(setattr, config, "DISABLE_JIT", config.DISABLE_JIT)
            config.DISABLE_JIT = 0
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


@enable_compiler()
def _create_dispatcher(function: Any, **options: Any) -> Any:
    return njit(function, **options)


def subroutine(function: Any) -> Any:
    """Compile a function that only other kernels call."""
    return _create_dispatcher(function, **_SUBROUTINE_OPTIONS)


def inlined_subroutine(function: Any) -> Any:
    """Compile a subroutine so short that a call would cost more than its body."""
    return _create_dispatcher(function, forceinline=True, **_SUBROUTINE_OPTIONS)


def fastmath_subroutine(function: Any) -> Any:
    """Compile a subroutine whose sums may be reassociated, which lets LLVM vectorise them."""
    return _create_dispatcher(function, fastmath={"reassoc", "contract"}, **_SUBROUTINE_OPTIONS)


def serial_kernel(function: Any) -> Any:
    """Compile a function that Python calls and that runs on one thread."""
    return _create_cached_dispatcher(function, _KERNEL_OPTIONS)


def prange_kernel(function: Any) -> Any:
    """Compile a function whose ``prange`` loops run on Numba's threads."""
    return _create_cached_dispatcher(function, {**_COMMON_OPTIONS, "parallel": True})


def _create_cached_dispatcher(function: Any, options: dict[str, Any]) -> Any:
    dispatcher = _create_dispatcher(function, **options)
    dispatcher.compile = enable_compiler()(dispatcher.compile)
    numba_internals.set_cache(dispatcher, DiskCache(function, options))
    return dispatcher


@enable_compiler()
def compile_c_function(function: Any, signature: Any) -> Any:
    """Compile a C function eagerly. Its ``address`` is valid while the result is referenced."""
    # Closures of one function that different processes cached would otherwise collide by symbol.
    function.__qualname__ = f"{function.__name__}_{compute_fingerprint(function)}"
    options = {"error_model": "numpy", **numba_internals.NO_REFERENCE_COUNTS}
    return numba_internals.compile_cached_cfunc(
        function, signature, options, DiskCache(function, options)
    )
