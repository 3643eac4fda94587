"""Ahead-of-time compilation into the cache, by running every kind of fit on small data."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
lazy from sklearn.datasets import make_swiss_roll
lazy from sklearn.neighbors import kneighbors_graph

from numballe._api.estimator import LocallyLinearEmbedding
from numballe._api.functions import barycenter_kneighbors_graph
from numballe._api.linear import LinearLocalEmbedding
from numballe._config import DEFAULT_REG, FitConfig, Hyperparameters
from numballe._methods.registry import CANDIDATE_METHODS
from numballe._methods.spectral.embedding import build_eigenproblem
from numballe._methods.spectral.ltsa import LTSA
from numballe._methods.spectral.standard import STANDARD
from numballe._model.diagnostics import EmbeddingWarning
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._rows.preprocessor import Preprocessor
from numballe._runtime import cache, threads
from numballe._runtime.arrays import Floats
from numballe._solvers.selection import run_all_solvers


def _make_roll(n_samples: int) -> Floats:
    return make_swiss_roll(n_samples, random_state=0)[0]


def _generate_fit_cases() -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield data and parameters that together reach every kernel."""
    rng = np.random.default_rng(0)
    roll = _make_roll(3000)
    small_roll = roll[:500]
    gaussian = rng.normal(size=(2500, 200)) / np.arange(1, 201) ** 0.7
    for method in CANDIDATE_METHODS:
        yield roll, {"method": method}
        yield (
            np.vstack([small_roll, small_roll[:9], small_roll + 99]),
            {"method": method, "n_neighbors": 6},
        )
        yield gaussian[:500], {"method": method, "n_neighbors": 70}
    yield gaussian, {}
    yield rng.normal(size=(100, 11_000)), {}
    yield roll @ rng.normal(size=(3, 800)), {"neighbors_algorithm": "kd_tree"}
    yield roll, {"neighbors_algorithm": "nndescent"}  # The inverted lists suffice for it.
    yield roll, {"n_landmarks": 200}
    yield gaussian, {"n_landmarks": 200}
    sparse = sp.csr_array(gaussian[:500] * (rng.random((500, 200)) < 0.05))
    yield sparse, {}
    yield sparse, {"neighbors_algorithm": "nndescent"}
    yield np.linalg.norm(small_roll[:, None] - small_roll, axis=2), {"metric": "precomputed"}
    yield (
        kneighbors_graph(small_roll, 12, mode="distance"),
        {"metric": "precomputed", "method": "elastic"},
    )
    yield small_roll, {"metric": "manhattan"}
    yield sp.csr_array(gaussian[:500] * (rng.random((500, 200)) < 0.05)), {"metric": "braycurtis"}


def _run_remaining_kernels() -> None:
    """Run the solvers that small fits would not select, and rank precomputed neighbours."""
    X = _make_roll(900)
    rows = Preprocessor.from_data(X, "euclidean").transform(X)
    search_index = NeighborIndex.from_reorderable_rows(rows, 20, "auto")
    graph = search_index.build_graph(20, seed=0)
    params, config = Hyperparameters(20, DEFAULT_REG), FitConfig(max_iter=10, repair=False)
    for model in (STANDARD, LTSA):
        run_all_solvers(build_eigenproblem(model, graph, params, config))
    sparse = sp.csr_array(X)
    LocallyLinearEmbedding().fit(sparse, neighbors=barycenter_kneighbors_graph(sparse, 12) != 0)


def precompile(*, nndescent: bool = True) -> Path:
    """Compile every kernel into the cache on disk.

    Metrics other than "euclidean", "cosine", "correlation" and "precomputed" may still compile
    their distance function and their approximate search on first use.

    Parameters
    ----------
    nndescent : bool, default=True
        Compile pynndescent's Euclidean search too, which about doubles the time. Only large dense
        data with many features needs it.

    Returns
    -------
    directory : pathlib.Path
        The cache directory.

    Raises
    ------
    OSError
        If the directory is not writable.
    """
    directory = cache.ensure_cache_directory()
    # pynndescent uses different kernels for data that exceeds the CPU cache.
    noise = np.random.default_rng(0).normal(size=(8000, 120))
    nndescent_cases = [(noise, {"method": "elastic", "neighbors_algorithm": "nndescent"})]
    with (
        threads.acquire_global_lock(None),
        threads.enable_warm_up_mode(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", EmbeddingWarning)
        for X, parameters in [*_generate_fit_cases(), *nndescent_cases * nndescent]:
            estimator = LocallyLinearEmbedding(**{"n_neighbors": 12, **parameters}).fit(X)
            estimator.score(X[:100] * 0.99)
            estimator.score_samples(X[:100])
            estimator.nbrs_.kneighbors(X[:100])
            if estimator.metric != "precomputed":
                estimator.jacobian(X[:10])
                estimator.inverse_transform(estimator.embedding_[:100] * 0.99)
        LinearLocalEmbedding().fit(_make_roll(500))
        _run_remaining_kernels()
    return directory
