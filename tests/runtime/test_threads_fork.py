"""The threading state in a forked child process."""

import os

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")


@pytest.mark.parametrize("threading_layer", ["default", "workqueue"])
def test_forked_child_reproduces_parent_fit(threading_layer, run_fit_script):
    run_fit_script(
        """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        for parameters in ({}, {"neighbors_algorithm": "nndescent"}):
            expected = embed_s_curve(8000, method="ltsa", **parameters)
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
                future = executor.submit(embed_s_curve, 8000, method="ltsa", **parameters)
                actual = future.result(timeout=400)
            np.testing.assert_allclose(actual, expected, atol=1e-4 if parameters else 0)
        """,
        NUMBA_THREADING_LAYER=threading_layer,
    )


def test_forked_child_imports_and_fits_after_parent_used_openmp(run_script):
    output = run_script("""
        import os, signal
        import numba, numpy as np
        from sklearn.cluster import KMeans
        from sklearn.datasets import make_s_curve

        X = make_s_curve(20_000, random_state=0)[0]
        KMeans(3).fit(X)
        numba.njit(lambda x: x.sum(), parallel=True)(X)
        if os.fork() == 0:
            signal.alarm(400)
            from numballe import LocallyLinearEmbedding
            LocallyLinearEmbedding(n_neighbors=12, method="ltsa").fit(X)
        else:
            print(os.wait()[1])
        """)
    assert output.strip() == "0"


def test_forked_child_inherits_no_lock_or_limit_from_another_thread(run_fit_script):
    """Fork while another thread runs a fit, holds the global lock, or holds the compiler lock."""
    output = run_fit_script("""
        import gc, os, signal, threading, time
        import threadpoolctl
        from numballe._runtime import numba_internals, threads

        def fit_until_forked():
            for _ in range(30):
                embed_s_curve(3000, method="ltsa")
                started_event.set()
                if forked_event.is_set():
                    return

        def hold_lock(lock):
            with lock:
                started_event.set()
                time.sleep(0.3)

        def get_global_state():
            return threadpoolctl.threadpool_info(), gc.isenabled()

        expected = embed_s_curve(3000, method="ltsa")
        initial_state = get_global_state()
        for target in (
            fit_until_forked,
            lambda: hold_lock(threads.acquire_global_lock(None)),
            lambda: hold_lock(numba_internals.compiler_lock),
        ):
            started_event, forked_event = threading.Event(), threading.Event()
            thread = threading.Thread(target=target)
            thread.start()
            started_event.wait()
            if os.fork() == 0:
                signal.alarm(100)
                is_equal = np.array_equal(embed_s_curve(3000, method="ltsa"), expected)
                embed_s_curve(500, method="hessian")  # loading kernels acquires the compiler lock
                os._exit(0 if is_equal and get_global_state() == initial_state else 1)
            forked_event.set()
            print(os.wait()[1])
            thread.join()
        """)
    assert output.split() == ["0"] * 3
