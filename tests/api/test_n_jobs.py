"""Every public call respects its ``n_jobs``."""

import numpy as np
import pytest
import threadpoolctl
from support import make_s_surface, rotate_into_dimension

import numballe
from numballe import LinearLocalEmbedding, LocallyLinearEmbedding
from numballe._runtime import threads

X = rotate_into_dimension(make_s_surface(600), 40)[0]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_single_job_dispatches_no_threads(metric, mock_thread_count, monkeypatch):
    monkeypatch.setattr(threads, "dispatch_chunks", lambda *_: pytest.fail("threads were used"))
    options = {"n_neighbors": 12, "metric": metric, "n_jobs": 1}
    linear = LinearLocalEmbedding(**options).fit(X + 1)
    lle = LocallyLinearEmbedding(method="ltsa", **options).fit(X + 1)
    calls = lle.transform, lle.jacobian, lle.score, lle.score_samples, lle.nbrs_.kneighbors_graph
    for call in (*calls, linear.transform, linear.jacobian):
        call(X + 1)
    lle.nbrs_.kneighbors()
    lle.inverse_transform(lle.embedding_)
    numballe.embedding_score(X + 1, lle.embedding_, metric=metric, n_jobs=1)


def test_single_job_limits_blas_in_linear_transform():
    limits = []

    class ThreadRecordingArray(np.ndarray):
        def __rmatmul__(self, rows):
            pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            limits.extend(pool["num_threads"] for pool in pools)
            return rows @ np.asarray(self)

    linear = LinearLocalEmbedding(n_neighbors=12, n_jobs=1).fit(X)
    linear.components_ = linear.components_.view(ThreadRecordingArray)
    with threadpoolctl.threadpool_limits(2, "blas"):
        linear.transform(X)
    if not limits:
        pytest.skip("threadpoolctl cannot see this BLAS")
    assert set(limits) == {1}
