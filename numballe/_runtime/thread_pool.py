"""A native thread pool that runs the chunks of a kernel.

The calling thread runs chunk 0 and posts chunk ``w`` to worker thread ``w``. It then steals every
chunk that has not been started, so it never waits for a thread that the OS has not scheduled. A
worker spins briefly before it blocks, because solvers dispatch kernels in quick succession.

The threads and locks come from Python's C API, which provides them on every platform and does not
need the GIL for them. Unlike OpenMP's threads, this pool can be replaced after a fork.
"""

import ctypes
import functools
import os
from typing import Any

import numpy as np
from numba import types

from numballe._runtime import numba_internals
from numballe._runtime.arrays import Ints
from numballe._runtime.entry_points import call_entry_point, call_with_integer
from numballe._runtime.kernels import compile_c_function, inlined_subroutine, serial_kernel

# The fields of a task slot: one row of the task table, padded to prevent false sharing. POSTED and
# DONE are locks used as binary semaphores: one thread releases them and another acquires them.
# BLAS_SETTERS starts a zero-terminated list of C functions that set a thread's BLAS thread count.
POSTED, DONE, WORKER, START, STOP, ENTRY_POINT, ARGUMENTS, SUCCEEDED, BLAS_SETTERS = range(9)
SLOT_WORDS = 32
# A worker spins for about 1 ms, because a blocked thread takes tens of microseconds to wake. It
# yields its core between rounds.
POLLS_PER_ROUND = 400
SPIN_ROUNDS = 100

_acquire_lock = numba_internals.declare_external_function(
    "PyThread_acquire_lock", types.intc(types.intp, types.intc)
)
_release_lock = numba_internals.declare_external_function(
    "PyThread_release_lock", types.void(types.intp)
)
_yield_thread = numba_internals.declare_external_function(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.intc()
)


@inlined_subroutine
def _acquire_semaphore(semaphore: int) -> None:
    """Spin on ``semaphore``, then block on it."""
    for _ in range(SPIN_ROUNDS):
        for _ in range(POLLS_PER_ROUND):
            if _acquire_lock(semaphore, 0):
                return
        _yield_thread()
    _acquire_lock(semaphore, 1)


@inlined_subroutine
def _run_task(slot: Ints) -> None:
    slot[SUCCEEDED] = call_entry_point(
        slot[ENTRY_POINT], slot[WORKER], slot[START], slot[STOP], slot[ARGUMENTS]
    )
    _release_lock(slot[DONE])


def _run_worker_loop(slot: Any) -> None:
    """Limit this thread's BLAS to one thread, then run each task that is posted to ``slot``."""
    posted_semaphore = slot[POSTED]
    setter_index = BLAS_SETTERS
    while slot[setter_index]:
        call_with_integer(slot[setter_index], 1)
        setter_index += 1
    while True:
        _acquire_semaphore(posted_semaphore)
        _run_task(slot)


@serial_kernel
def _dispatch_tasks(task_table: Ints, entry_point: int, argument_buffer: Ints, bounds: Ints) -> int:
    """Post one task per chunk, steal those not yet started, and return the number of successes."""
    n_chunks = len(bounds) - 1
    for worker in range(n_chunks):
        slot = task_table[worker]
        slot[WORKER] = worker
        slot[START] = bounds[worker]
        slot[STOP] = bounds[worker + 1]
        slot[ENTRY_POINT] = entry_point
        slot[ARGUMENTS] = argument_buffer.ctypes.data
        _release_lock(slot[POSTED])
    for worker in range(n_chunks):
        if _acquire_lock(task_table[worker, POSTED], 0):
            _run_task(task_table[worker])
    n_succeeded = 0
    for worker in range(n_chunks):
        _acquire_semaphore(task_table[worker, DONE])
        n_succeeded += task_table[worker, SUCCEEDED]
    return n_succeeded


@functools.cache
def _compile_worker_loop() -> Any:
    return compile_c_function(_run_worker_loop, types.void(types.CPointer(types.int64)))


def _call_python_api(name: str, *arguments: int) -> Any:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(arguments))
    return prototype((name, ctypes.pythonapi))(*arguments)


def _create_semaphore() -> int:
    """Return the address of a new lock that is already acquired."""
    lock = _call_python_api("PyThread_allocate_lock")
    _call_python_api("PyThread_acquire_lock", lock, 0)
    return lock


class ThreadPool:
    """Up to ``max_threads`` threads, including the calling thread. Workers start on demand."""

    def __init__(self, max_threads: int) -> None:
        self._task_table = np.zeros((max_threads, SLOT_WORDS), np.int64)
        self._n_slots = 0

    def run_chunks(
        self, entry_point: int, argument_buffer: Ints, bounds: Ints, blas_setters: list[int]
    ) -> int:
        """Run the chunks delimited by ``bounds``, and return the number that did not raise.

        A new worker first calls each C function in ``blas_setters`` with the argument 1.
        """
        while self._n_slots < len(bounds) - 1:
            slot = self._task_table[self._n_slots]
            worker_loop = _compile_worker_loop().address
            slot[POSTED] = _create_semaphore()
            slot[DONE] = _create_semaphore()
            slot[BLAS_SETTERS : BLAS_SETTERS + len(blas_setters)] = blas_setters
            self._n_slots += 1
            if self._n_slots > 1:  # If thread creation fails, the caller steals this slot's tasks.
                _call_python_api("PyThread_start_new_thread", worker_loop, slot.ctypes.data)
        return _dispatch_tasks(self._task_table, entry_point, argument_buffer, bounds)
