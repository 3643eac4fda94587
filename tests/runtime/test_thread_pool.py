"""Chunk dispatch and the life cycle of the worker threads."""

import contextlib
import ctypes
import queue
import threading
import time

import numpy as np
import pytest

from numballe._runtime import threads
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.thread_pool import ThreadPool

# Worker threads never exit, so the memory that they read must never be freed.
_KEEP_ALIVE = []


@parallel_kernel
def _record_visits(worker, start, stop, visit_counts, worker_indices):
    for item in range(start, stop):
        visit_counts[item] += 1
        worker_indices[item] = worker


@pytest.mark.parametrize("backend", [contextlib.nullcontext, threads.use_prange_backend])
def test_each_chunk_runs_exactly_once(backend, mock_thread_count):
    n_items = 5 * mock_thread_count
    visit_counts, worker_indices = np.zeros((2, n_items), np.int64)
    with threads.acquire_global_lock(None), backend():
        for iteration in range(2000):
            _record_visits(n_items, 1.0, visit_counts, worker_indices)
            if iteration % 200 == 0:
                time.sleep(0.005)  # the workers stop spinning and block
    assert set(visit_counts) == {2000}
    np.testing.assert_array_equal(worker_indices, np.arange(n_items) // 5)


def test_workers_set_thread_local_blas_limit(mock_thread_count, monkeypatch):
    calls = queue.Queue()

    @ctypes.CFUNCTYPE(None, ctypes.c_int)
    def set_blas_threads(n_threads):
        calls.put((threading.get_ident(), n_threads))

    address = ctypes.cast(set_blas_threads, ctypes.c_void_p).value
    monkeypatch.setattr(threads, "_get_blas_thread_setters", lambda: [address])
    monkeypatch.setattr(threads._state, "pool", ThreadPool(mock_thread_count))
    _KEEP_ALIVE.append((threads._state.pool, set_blas_threads))
    with threads.acquire_global_lock(None), threads.use_prange_backend():
        _record_visits(mock_thread_count, 1.0, *np.zeros((2, mock_thread_count), np.int64))
    n_workers = mock_thread_count - 1
    thread_ids, limits = zip(*[calls.get(timeout=60) for _ in range(n_workers)], strict=True)
    assert len(set(thread_ids) - {threading.get_ident()}) == n_workers
    assert set(limits) == {1}


def test_n_jobs_limits_number_of_started_threads(run_fit_script):
    output = run_fit_script(
        """
        import psutil

        n_initial_threads = psutil.Process().num_threads()
        embed_s_curve(20_000, method="ltsa", n_jobs=2)
        import numba
        print(numba.threading_layer(), psutil.Process().num_threads() - n_initial_threads)
        """,
        NUMBA_NUM_THREADS="32",
    )
    threading_layer, n_started = output.split()
    # One pool worker and one Numba thread. The workqueue layer starts all of its threads, idle.
    assert 1 <= int(n_started) <= (33 if threading_layer == "workqueue" else 2)


def test_fit_succeeds_after_main_thread_exits(run_fit_script):
    output = run_fit_script("""
        import threading

        def fit_after_main_thread():
            threading.main_thread().join()
            X = np.tile(make_s_curve(8000, random_state=0)[0], 500)
            print(LocallyLinearEmbedding(n_neighbors=12, method="ltsa").fit_transform(X).shape)

        threading.Thread(target=fit_after_main_thread).start()
        """)
    assert output.strip() == "(8000, 2)"
