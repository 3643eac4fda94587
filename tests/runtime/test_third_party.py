"""Coexistence with third-party Numba code."""


def test_fit_is_safe_while_another_thread_uses_workqueue_layer(run_fit_script):
    run_fit_script(
        """
        import os, threading
        import numba
        from numballe._runtime.third_party import call_third_party_parallel

        @numba.njit(parallel=True, nogil=True)
        def sum_sines(x):
            return np.sin(x).sum()

        def run_until_stopped():
            while not stop_event.is_set():
                sum_sines(np.ones(10**6))

        expected = embed_s_curve(20_000, method="ltsa")
        stop_event = threading.Event()
        sum_sines(np.ones(1))
        threading.Thread(target=run_until_stopped).start()
        try:
            np.testing.assert_array_equal(embed_s_curve(20_000, method="ltsa"), expected)
            assert call_third_party_parallel(os.getpid) != os.getpid()
        finally:
            stop_event.set()
        """,
        NUMBA_THREADING_LAYER="workqueue",
        NUMBA_NUM_THREADS="2",
    )


def test_pynndescent_imports_without_writable_cache_directory(run_script):
    output = run_script("""
        from numba.core import caching

        def deny_access(locator):  # permissions do not apply to root
            raise PermissionError
        caching._CacheLocator.ensure_cache_path = deny_access

        from numballe._runtime.third_party import import_pynndescent
        print(import_pynndescent().__name__)
        """)
    assert output.strip() == "pynndescent"
