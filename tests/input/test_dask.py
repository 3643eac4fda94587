"""Dask arrays and dataframes as input."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster, get_task_stream
from support import fit_lle, fit_without_warnings, make_anisotropic_gaussian, make_roll

import numballe
from numballe._runtime import threads
from numballe._runtime.simd_float32 import PANEL_WIDTH

X = make_roll(200_000, noise=0.2)[0]


@pytest.fixture(scope="module")
def expected():
    return fit_lle(X, "ltsa", n_landmarks=900)


def test_distributed_fit_matches_in_memory_fit(expected, monkeypatch):
    lazy = da.from_array(X, chunks=(25_000, 2))
    computed_shapes, compute = [], da.Array.compute
    monkeypatch.setattr(
        da.Array,
        "compute",
        lambda self, **k: computed_shapes.append(self.shape) or compute(self, **k),
    )
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        assert client.submit(threads.get_thread_count).result() == 1
        with get_task_stream() as stream:
            fitted = fit_lle(lazy, "ltsa", n_landmarks=900)
        assert len({task["worker"] for task in stream.data}) == 2
        assert all(shape[0] < len(X) / 2 for shape in computed_shapes if shape[1:] == (3,))

        computed_shapes.clear()
        transformed = fitted.transform(lazy[:1000] + 0.1)
        assert isinstance(transformed, da.Array)
        assert not computed_shapes
        np.testing.assert_array_equal(transformed.compute(), fitted.transform(X[:1000] + 0.1))
        assert fitted.score(lazy) == fitted.score(X)
    np.testing.assert_allclose(fitted.embedding_, expected.embedding_, rtol=0, atol=1e-16)


def test_threaded_fit_accepts_empty_chunk(expected):
    lazy = da.from_array(X, chunks=((150_000, 0, 50_000), 3))
    np.testing.assert_array_equal(
        fit_lle(lazy, "ltsa", n_landmarks=900).embedding_, expected.embedding_
    )


def test_small_dask_array_matches_in_memory_auto_landmarks():
    lazy, eager = (
        fit_lle(data, "ltsa", n_landmarks="auto") for data in (da.from_array(X[:1000]), X[:1000])
    )
    np.testing.assert_array_equal(lazy.embedding_, eager.embedding_)


def test_dask_frame_stays_lazy(expected, monkeypatch):
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")), npartitions=4)
    with monkeypatch.context() as patch:
        patch.setattr(dd.DataFrame, "compute", None)
        fitted = fit_lle(frame, "ltsa", n_landmarks=900)
        transformed = fitted.transform(frame[frame.a > 0])
    assert list(fitted.feature_names_in_) == list("abc")
    np.testing.assert_array_equal(fitted.embedding_, expected.embedding_)
    np.testing.assert_array_equal(transformed.compute(), expected.transform(X[X[:, 0] > 0]))
    with pytest.raises(ValueError, match="feature names"):
        fitted.transform(frame[list("cba")])
    with pytest.raises(ValueError, match="dates"):
        fitted.transform(frame.assign(c=pd.Timestamp("2020-01-01")))


def test_dask_frame_is_loaded_for_fit_without_landmarks():
    rows = make_roll(1000)[0]
    frame = dd.from_pandas(pd.DataFrame(rows), npartitions=2)
    np.testing.assert_array_equal(fit_lle(frame).embedding_, fit_lle(rows).embedding_)


@pytest.mark.filterwarnings("ignore:.*csr_matrix:DeprecationWarning")  # Users still pass it.
@pytest.mark.parametrize("sparse_type", [sp.csr_matrix, sp.csc_array])
def test_sparse_chunks_match_dense_input(sparse_type, expected):
    lazy = da.from_array(X, chunks=(50_000, 2)).map_blocks(sparse_type)
    np.testing.assert_array_equal(expected.transform(lazy).compute(), expected.transform(X))
    assert expected.score(lazy) == expected.score(X)
    fitted = fit_lle(lazy, "ltsa", n_landmarks=900)
    np.testing.assert_array_equal(fitted.embedding_, expected.embedding_)


def test_invalid_dask_input_is_rejected(expected):
    with pytest.raises(ValueError, match="needs landmarks"):
        fit_lle(da.from_array(X))
    with pytest.raises(ValueError, match="3 features"):
        expected.transform(da.ones((10, 4)))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        expected.score(da.from_array(X)[da.from_array(X[:, 1]) > 5])
    with pytest.raises(ValueError, match="NaN"):
        expected.transform(da.full((10, 3), np.nan)).compute()


@pytest.mark.parametrize(
    "call",
    [
        lambda Z: numballe.LinearLocalEmbedding(n_neighbors=12).fit_transform(Z),
        lambda Z: numballe.barycenter_kneighbors_graph(Z, 12).toarray(),
        lambda Z: numballe.alignment_matrix(Z, n_neighbors=12, n_components=1).toarray(),
        lambda Z: np.array(numballe.embedding_score(Z, Z)),
    ],
    ids=["linear", "weights", "alignment", "score"],
)
def test_lazy_input_is_computed_before_global_lock(call, expected):
    def assert_lock_is_free(chunk):
        assert threads._state.lock.acquire(timeout=20), "the caller holds the global lock"
        threads._state.lock.release()
        return chunk

    lazy = expected.transform(da.from_array(X[:400]).map_blocks(assert_lock_is_free, meta=X[:0]))
    np.testing.assert_array_equal(call(lazy), call(expected.transform(X[:400])))


def test_worker_with_other_simd_width_gives_same_result(run_script, tmp_path):
    rows, queries = np.split(make_anisotropic_gaussian(1200, 30), [1000])
    fitted = fit_without_warnings(rows, neighbors_algorithm="brute")
    lazy = fitted.transform(da.from_array(queries))
    (tmp_path / "task").write_bytes(pickle.dumps((lazy, fitted.transform(queries))))
    output = run_script(f"""
        import pickle
        import numba, numpy as np
        from numba.core.registry import cpu_target

        cpu_target.target_context  # The code is still compiled for this host, at any SIMD width.
        numba.config.CPU_FEATURES = {"" if PANEL_WIDTH == 32 else "+avx512f"!r}
        from numballe._runtime.simd_float32 import PANEL_WIDTH

        lazy, expected = pickle.load(open("task", "rb"))
        np.testing.assert_array_equal(lazy.compute(), expected)
        print(PANEL_WIDTH)
        """)
    assert {int(output), PANEL_WIDTH} == {16, 32}
