"""Parallel kernels give the serial result, and propagate their errors."""

import functools

import numpy as np
import pytest
import scipy.sparse as sp
from support import (
    METHODS,
    compute_subspace_angle,
    fit_without_warnings,
    make_roll,
    make_s_surface,
    rotate_into_dimension,
)

import numballe
from numballe._methods.spectral import modified
from numballe._patches.tangent import allocate_spectrum_scratch
from numballe._runtime import threads


@functools.cache
def make_problems():
    roll = make_roll(1500)
    return [
        (roll[0], {}),
        (roll[0], {"eigen_solver": "lobpcg"}),
        (rotate_into_dimension(roll, 80)[0], {"neighbors_algorithm": "brute"}),
        (sp.csr_array(np.c_[make_roll(700)[0], np.zeros((700, 80))]), {}),
        (make_roll(4000)[0], {"n_landmarks": 700}),
    ]


def embed_problems(method, n_jobs):
    """Return each problem's training embedding and out-of-sample embedding, in one list."""
    embeddings = []
    for X, parameters in make_problems():
        estimator = fit_without_warnings(X, method, n_jobs=n_jobs, **parameters)
        embeddings += [estimator.embedding_, estimator.transform(X[:300] * 0.999)]
    return embeddings


@functools.cache
def embed_problems_serially(method):
    return embed_problems(method, n_jobs=1)


@pytest.mark.parametrize("method", [*METHODS, "rigid"])
def test_embedding_is_independent_of_thread_count(method, mock_thread_count):
    embeddings = embed_problems(method, n_jobs=None)
    for actual, expected in zip(embeddings, embed_problems_serially(method), strict=True):
        assert compute_subspace_angle(actual, expected) < 1e-5


@pytest.mark.parametrize("method", METHODS)
def test_matrix_assembly_uses_prange_backend(method, mock_thread_count, monkeypatch):
    if threads._get_blas_thread_setters() or not threads.can_use_numba_threads():
        pytest.skip("this BLAS or threading layer requires the thread pool")
    calls = []
    run_in_prange = threads._run_in_prange
    monkeypatch.setattr(
        threads, "_run_in_prange", lambda *arguments: calls.append(run_in_prange(*arguments))
    )
    fit_without_warnings(make_roll(500)[0], method)
    assert calls


@pytest.mark.parametrize(
    "function",
    [
        lambda X: numballe.alignment_matrix(X, n_neighbors=12, n_components=2, n_jobs=1),
        lambda X: numballe.barycenter_kneighbors_graph(X, 12, n_jobs=1),
        lambda X: numballe.locally_linear_embedding(X, n_neighbors=12, n_components=2, n_jobs=1),
        lambda X: numballe.LinearLocalEmbedding(n_neighbors=12, n_jobs=1).fit(X),
    ],
    ids=["alignment", "weights", "embedding", "linear"],
)
def test_single_job_never_dispatches_to_threads(function, mock_thread_count, monkeypatch):
    monkeypatch.setattr(threads, "dispatch_chunks", lambda *_: pytest.fail("threads were used"))
    function(make_s_surface(1000)[0])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_convergence_error_propagates_from_any_chunk(n_jobs, force_parallel):
    patches = np.random.default_rng(0).normal(size=(4, 5, 5))
    patches[-1] = np.nan
    with threads.acquire_global_lock(n_jobs), pytest.raises(numballe.ConvergenceError):
        modified._compute_patch_eigenvalues(
            4, 1e9, patches, np.empty((4, 5)), allocate_spectrum_scratch(5)
        )


def test_index_error_propagates_from_any_chunk(run_script):
    output = run_script(
        """
        import numpy as np
        from numballe._runtime.parallel import parallel_kernel

        @parallel_kernel
        def fill_array(worker, start, stop, value, out):
            for i in range(start, stop):
                out[i] = value

        for value, out in ((2, np.zeros(4, np.int32)), (0.5, np.zeros(4)), (1.0, np.zeros(3))):
            try:
                fill_array.run_chunks(np.array([0, 2, 4]), value, out)
                print(out.sum())
            except IndexError:
                print("raised")
        """,
        NUMBA_BOUNDSCHECK="1",
    )
    assert output.split() == ["8", "2.0", "raised"]
