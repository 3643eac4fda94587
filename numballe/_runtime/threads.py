"""Process-wide threading state: the global lock, the thread count and the BLAS thread limit.

The lock serialises API calls, because they use one thread pool and the BLAS limit is global.
"""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from threadpoolctl import OpenBLASController, ThreadpoolController

from numballe._runtime import numba_internals, system
from numballe._runtime.arrays import Ints
from numballe._runtime.entry_points import (
    ARGUMENT_BUFFER_WORDS,
    KernelEntryPoints,
    call_entry_point,
)
from numballe._runtime.kernels import prange_kernel
from numballe._runtime.thread_pool import ThreadPool

# A shorter loop runs serially, because the first parallel run costs compile time, and BLAS's own
# threads may still be spinning on the other cores.
MIN_PARALLEL_NANOSECONDS = 5e6
# The threshold once a call has used the pool: its workers are spinning, so dispatch is cheap.
MIN_ACTIVE_POOL_NANOSECONDS = 3e4
# Padding between the workers' scratch buffers, which prevents false sharing.
SCRATCH_PADDING = 32
# BLAS and OpenMP get fewer threads if less than this fraction of their cores is free.
MIN_FREE_CORE_FRACTION = 0.8


class _ThreadingState:
    def __init__(self, is_forked: bool) -> None:
        self.is_forked = is_forked
        self.lock = threading.RLock()
        self.pool = ThreadPool(system.MAX_THREADS)
        self.argument_buffer = np.empty(ARGUMENT_BUFFER_WORDS, np.int64)
        self.load_monitor = system.CpuLoadMonitor()
        self.n_threads: int | None = None
        self.is_pool_active = False
        self.use_prange = False
        self.is_warm_up = False
        self.max_blas_threads = 1


_state = _ThreadingState(system.is_forked_child())


def _acquire_locks_before_fork() -> None:
    """Acquire the global lock and Numba's compiler lock.

    Otherwise the child could inherit the BLAS limit, or a compiler or BLAS lock that is held by
    a thread that does not exist in the child.
    """
    _state.lock.acquire()
    numba_internals.compiler_lock.acquire()


def _release_locks_in_parent() -> None:
    numba_internals.compiler_lock.release()
    _state.lock.release()


def _reset_state_in_child() -> None:
    _ThreadingState.__init__(_state, is_forked=True)
    numba_internals.compiler_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_locks_before_fork,
        after_in_parent=_release_locks_in_parent,
        after_in_child=_reset_state_in_child,
    )


@contextlib.contextmanager
def _override_state(**values: Any) -> Iterator[None]:
    """Hold the global lock and set attributes of ``_state`` until the context exits."""
    with _state.lock:
        previous = {name: getattr(_state, name) for name in values}
        try:
            vars(_state).update(values)
            yield
        finally:
            vars(_state).update(previous)


@functools.cache
def _get_blas_controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _get_blas_thread_setters() -> list[int]:
    """Return the address of ``omp_set_num_threads`` in each OpenBLAS that is built on OpenMP.

    Such a library has a thread-local limit, which each worker must set itself.
    """
    openblas_libraries = _get_blas_controller().select(internal_api="openblas")
    libraries = openblas_libraries.select(threading_layer="openmp")
    return [
        ctypes.c_void_p.from_buffer(library.dynlib.omp_set_num_threads).value or 0
        for library in libraries.lib_controllers
        if hasattr(library.dynlib, "omp_set_num_threads")  # on Windows the limit is global
    ]


def _get_blas_limit(library: Any) -> int:
    """Return the library's thread limit, or 1 if it would use OpenMP in a forked child."""
    uses_openmp = getattr(library, "threading_layer", None) in ("openmp", "gnu")
    return 1 if uses_openmp and _state.is_forked else library.num_threads


def _replace_blas_limit(library: Any, expected: int, n_threads: int) -> None:
    """Set the library's limit to ``n_threads``, unless another thread has changed ``expected``."""
    if library.num_threads == expected != n_threads:
        # threadpoolctl silently ignores all threads but the one that controls OpenBLAS. Control is
        # released at once, or another thread could not restore its own limit during this call.
        OpenBLASController.clear_controlling_thread(force=True)
        library.set_num_threads(n_threads)
        OpenBLASController.clear_controlling_thread()


@contextlib.contextmanager
def _limit_blas(n_threads: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for library in _get_blas_controller().lib_controllers:
            previous = library.num_threads
            stack.callback(_replace_blas_limit, library, n_threads, previous)
            _replace_blas_limit(library, previous, n_threads)
        yield


@contextlib.contextmanager
def _disable_blas_threads() -> Iterator[None]:
    libraries = _get_blas_controller().lib_controllers
    with contextlib.ExitStack() as stack:
        # threadpoolctl limits MKL only on the calling thread, but kernels also call it on workers.
        for mkl in (library.dynlib for library in libraries if library.internal_api == "mkl"):
            stack.callback(mkl.MKL_Set_Num_Threads_Local, mkl.MKL_Set_Num_Threads_Local(0))
            stack.callback(mkl.MKL_Set_Num_Threads, mkl.MKL_Get_Max_Threads())
            mkl.MKL_Set_Num_Threads(1)
        with _limit_blas(1):
            yield


def _resolve_n_jobs(n_jobs: int | None) -> int:
    """Convert ``n_jobs`` to a thread count, by joblib's convention for negative values."""
    if n_jobs is None:
        return system.get_default_thread_count()
    if n_jobs > 0:
        return min(n_jobs, system.get_max_threads())
    return max(system.count_available_cores() + 1 + n_jobs, 1)


@contextlib.contextmanager
def acquire_global_lock(n_jobs: int | None) -> Iterator[None]:
    """Hold the global lock, and limit BLAS to one thread so that kernels can run in parallel."""
    with _state.lock:
        _state.load_monitor.measure_free_cores()  # Start a sampling interval, to be read later.
        library_limits = map(_get_blas_limit, _get_blas_controller().lib_controllers)
        # In a nested call the libraries are already limited, and _state has their original limit.
        blas_limit = max(min(library_limits, default=1), _state.max_blas_threads)
        with (
            _override_state(
                n_threads=_resolve_n_jobs(n_jobs),
                is_pool_active=_state.is_pool_active,
                max_blas_threads=blas_limit,
            ),
            _disable_blas_threads(),
        ):
            yield


def _limit_to_free_cores(n_threads: int) -> int:
    """Reduce ``n_threads`` under load: oversubscription is slow at BLAS's and OpenMP's barriers."""
    free_cores = _state.load_monitor.measure_free_cores()
    if free_cores >= MIN_FREE_CORE_FRACTION * n_threads:
        return n_threads
    return max(int(MIN_FREE_CORE_FRACTION * free_cores), 1)


def enable_blas_threads() -> Any:
    """Return a context in which a large BLAS or LAPACK routine may use up to ``n_jobs`` threads.

    The BLAS limit from before ``acquire_global_lock`` is never exceeded.
    """
    return _limit_blas(_limit_to_free_cores(min(get_thread_count(), _state.max_blas_threads)))


def can_use_numba_threads() -> bool:
    """Check whether parallel Numba code is safe to run now.

    GNU OpenMP aborts a forked child that uses it. Numba's workqueue layer aborts the process if two
    threads use it concurrently, so it is unsafe whenever another Python thread exists.
    """
    if _state.is_forked:
        return False
    numba.get_num_threads()  # initialises the threading layer
    return numba.threading_layer() != "workqueue" or threading.active_count() == 1


def get_thread_count() -> int:
    """Return the thread count of the current call, or the default outside a call."""
    return _state.n_threads or _resolve_n_jobs(None)


def choose_worker_count(serial_nanoseconds: float) -> int:
    """Choose the thread count for a loop with the given estimated serial run time."""
    threshold = MIN_ACTIVE_POOL_NANOSECONDS if _state.is_pool_active else MIN_PARALLEL_NANOSECONDS
    if serial_nanoseconds < threshold:
        return 1
    _state.is_pool_active = True
    return get_thread_count()


def allocate_per_worker(length: int, *trailing_shape: int, dtype: Any = np.float64) -> Any:
    """Allocate zeroed scratch space of at least the given shape for each worker."""
    return np.zeros((system.get_max_threads(), length + SCRATCH_PADDING, *trailing_shape), dtype)


@contextlib.contextmanager
def limit_numba_threads(n_threads: int) -> Iterator[None]:
    """Limit Numba's thread count temporarily. By default even a short loop uses every thread."""
    previous = numba.get_num_threads()
    try:
        numba.set_num_threads(min(n_threads, numba.config.NUMBA_NUM_THREADS))
        yield
    finally:
        numba.set_num_threads(previous)


def use_prange_backend() -> Any:
    """Return a context whose kernels run in an ``@njit(parallel=True)`` loop, if that is safe.

    It is used to assemble the weight and alignment matrices, with a few long-running kernels.
    """
    return _override_state(use_prange=True)


def enable_warm_up_mode() -> Any:
    """Return a context in which even small loops use entry points, which compiles them."""
    return _override_state(is_warm_up=True)


def is_warm_up_mode() -> bool:
    return _state.is_warm_up


@prange_kernel
def _run_in_prange(entry_point: int, argument_address: int, bounds: Ints, succeeded: Ints) -> None:
    for worker in numba.prange(len(succeeded)):
        succeeded[worker] = call_entry_point(
            entry_point, worker, bounds[worker], bounds[worker + 1], argument_address
        )


def dispatch_chunks(
    entry_points: KernelEntryPoints, bounds: Ints, arguments: tuple[Any, ...]
) -> bool:
    """Run a kernel in parallel on the chunks in ``bounds``. Return False if any chunk raised."""
    with _state.lock:
        entry_point = entry_points.prepare_call(_state.argument_buffer, arguments)
        # A thread-local BLAS limit cannot be set on Numba's threads.
        blas_setters = _get_blas_thread_setters()
        if blas_setters or not (_state.use_prange and can_use_numba_threads()):
            n_succeeded = _state.pool.run_chunks(
                entry_point, _state.argument_buffer, bounds, blas_setters
            )
            return n_succeeded == len(bounds) - 1
        succeeded = np.zeros(len(bounds) - 1, np.int64)
        with limit_numba_threads(_limit_to_free_cores(get_thread_count())):
            _run_in_prange(entry_point, _state.argument_buffer.ctypes.data, bounds, succeeded)
        return bool(succeeded.all())
