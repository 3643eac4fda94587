"""The global lock, the thread count and the BLAS thread limit."""

import operator
import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import threadpoolctl
from support import METHODS, fit_lle, make_roll

from numballe._runtime import system, threads


def resolve_thread_count(n_jobs):
    with threads.acquire_global_lock(n_jobs):
        return threads.get_thread_count()


def get_blas_limits():
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    return {library["num_threads"] for library in libraries}


def test_n_jobs_follows_joblib_within_cpu_quota(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 200)
    monkeypatch.setattr(numba, "get_num_threads", lambda: 200)
    monkeypatch.setattr(system, "_count_allowed_cores", lambda: 6)
    n_jobs_values = [None, 1, -1, -2, -999, 10, 999]
    assert list(map(resolve_thread_count, n_jobs_values)) == [6, 1, 6, 5, 1, 10, 64]


def test_default_thread_count_follows_numba_setting():
    with threads.limit_numba_threads(1):
        assert resolve_thread_count(None) == 1


@pytest.mark.parametrize(
    ("initial_limit", "free_cores", "expected"), [(1, 2, 1), (2, 1.9, 2), (2, 1.3, 1)]
)
def test_blas_threads_are_bounded_by_initial_limit_and_free_cores(
    initial_limit, free_cores, expected, mock_thread_count, monkeypatch
):
    monkeypatch.setattr(system.CpuLoadMonitor, "measure_free_cores", lambda _: free_cores)
    with threadpoolctl.threadpool_limits(initial_limit, "blas"), threads.acquire_global_lock(-1):
        assert get_blas_limits() == {1}
        with threads.acquire_global_lock(-1), threads.enable_blas_threads():
            assert get_blas_limits() == {expected}


def test_call_overrides_and_restores_blas_limit_of_another_thread(mock_thread_count, monkeypatch):
    monkeypatch.setattr(system.CpuLoadMonitor, "measure_free_cores", lambda _: 2)

    def record_limits():
        with threads.acquire_global_lock(2):
            serial_limits = get_blas_limits()
            with threads.enable_blas_threads():
                threaded_limits = get_blas_limits()
            return serial_limits, threaded_limits, get_blas_limits()

    initial_limits = get_blas_limits()
    with threadpoolctl.threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as executor:
        assert executor.submit(record_limits).result() == ({1}, {2}, {1})
        assert get_blas_limits() == {3}
    assert get_blas_limits() == initial_limits


@pytest.mark.parametrize("other_limit", [1, 2])
def test_another_thread_can_restore_its_blas_limit_during_call(other_limit):
    call_context = threads.acquire_global_lock(None)
    with threadpoolctl.threadpool_limits(3, "blas"), ThreadPoolExecutor(1) as executor:
        with threadpoolctl.threadpool_limits(other_limit, "blas"):
            executor.submit(call_context.__enter__).result()
        executor.submit(call_context.__exit__, None, None, None).result()
        assert get_blas_limits() == {3}


def test_concurrent_calls_match_sequential_calls():
    X = make_roll(6000)[0]
    estimator = fit_lle(X, "ltsa")
    calls = [lambda method=method: fit_lle(X, method).embedding_ for method in METHODS]
    calls += [lambda shift=shift: estimator.transform(X + shift) for shift in (0.01, 0.02)]
    with ThreadPoolExecutor(4) as executor:
        concurrent_results = list(executor.map(operator.call, calls * 2))
    sequential_results = [call() for call in calls]
    for actual, expected in zip(concurrent_results, sequential_results * 2, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "parameters", [{}, {"eigen_solver": "lobpcg"}, {"neighbors_algorithm": "nndescent"}]
)
def test_fit_preserves_global_state(parameters):
    def get_global_state():
        blas_limits = [
            library["num_threads"]
            for library in threadpoolctl.threadpool_info()
            if library["user_api"] == "blas"
        ]
        settings = numba.get_num_threads(), numba.config.THREADING_LAYER, numba.config.CACHE_DIR
        return blas_limits, settings, np.geterr(), dict(os.environ), np.random.get_state()[1:3]

    X = make_roll(3000)[0]
    initial_state = get_global_state()
    fit_lle(X, "ltsa", n_jobs=1, **parameters)
    np.testing.assert_equal(get_global_state(), initial_state)


def test_keyboard_interrupt_releases_lock_and_restores_blas_limit(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    X = make_roll(1000)[0]
    initial_info = threadpoolctl.threadpool_info()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("numballe._solvers.direct.solver.factorize_matrix", raise_interrupt)
        fit_lle(X)
    assert threadpoolctl.threadpool_info() == initial_info
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(fit_lle, X).result(timeout=100).embedding_.shape == (1000, 2)
