"""The functional interface: the embedding, the weight matrix and the alignment matrix."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from numballe._api.estimator import LocallyLinearEmbedding
from numballe._config import FitConfig, Hyperparameters
from numballe._graph.geometry import Geometry
from numballe._graph.patch_coverage import check_patch_distances
from numballe._input.checks import check_n_components, check_n_neighbors, get_local_model
from numballe._input.metric_parameters import resolve_metric
from numballe._input.parameters import ParameterError, build_config
from numballe._input.types import (
    MatrixLike,
    Metric,
    MetricParams,
    NeighborsAlgorithm,
    SpectralMethodName,
)
from numballe._input.validation import validate_for_metric
from numballe._methods.spectral.embedding import build_eigenproblem
from numballe._model.nbrs import Neighbors
from numballe._neighbors.neighbor_graph import NeighborGraph, NeighborIndex
from numballe._neighbors.precomputed_neighbors import build_precomputed_graph, parse_neighbors
from numballe._patches.barycentric_weights import compute_barycentric_weights
from numballe._rows.metric_table import METRIC_ALIASES
from numballe._rows.preprocessor import METRICS
from numballe._rows.selection import fit_preprocessor
from numballe._runtime.arrays import Ints, build_csr, invert_indices
from numballe._runtime.threads import acquire_global_lock, use_prange_backend

type DataOrSearch = MatrixLike | BaseEstimator | Neighbors


def _unpack_search(X: Any, config: FitConfig) -> tuple[Any, FitConfig, Ints | None]:
    """Return the data, ``config`` with its metric, and any neighbours that only X can find.

    If only one of the search's metric and the given one is not "euclidean", that one is used.
    """
    if not hasattr(X, "kneighbors"):
        return X, config, None
    if isinstance(X, Neighbors):
        data = X._get_indexed_rows()
    else:
        check_is_fitted(X)
        data = X._fit_X  # scikit-learn offers no public way to read the data back.
    metric = X.effective_metric_
    params = {key: value for key, value in X.effective_metric_params_.items() if value is not None}
    if metric == "euclidean" and not params:
        return data, config, None
    if config.metric not in ("euclidean", METRIC_ALIASES.get(metric, metric)):
        raise ParameterError(
            f"metric={config.metric!r} conflicts with the search's own metric, {metric!r}."
        )
    is_requested = config.metric != "euclidean"
    if is_requested or isinstance(X, Neighbors) or (metric in METRICS and not params):
        metric, params = resolve_metric(metric, params)
        return data, replace(config, metric=metric, metric_params=params), None
    if isinstance(config.n_neighbors, str):
        raise ParameterError(
            f"n_neighbors must be an integer for a search with metric={metric!r}, "
            f"not {config.n_neighbors!r}."
        )
    return data, config, X.kneighbors(n_neighbors=config.n_neighbors, return_distance=False)


def locally_linear_embedding(
    X: DataOrSearch,
    *,
    n_neighbors: int | Literal["auto"],
    n_components: int,
    reg: float = 1e-3,
    eigen_solver: Literal["auto", "arpack", "dense", "lobpcg"] = "auto",
    tol: float = 1e-6,
    max_iter: int = 100,
    method: SpectralMethodName | Literal["rigid", "elastic", "auto"] = "standard",
    hessian_tol: float = 1e-4,
    modified_tol: float = 1e-12,
    random_state: int | np.random.RandomState | None = None,
    n_jobs: int | None = None,
    neighbors_algorithm: NeighborsAlgorithm = "auto",
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
    n_landmarks: int | Literal["auto"] | None = None,
    neighbors: MatrixLike | None = None,
    repair: bool = True,
    verbose: bool = False,
) -> tuple[NDArray[np.floating[Any]], float]:
    """Embed X by Locally Linear Embedding (Roweis & Saul 2000) or one of its variants.

    Parameters
    ----------
    X : array-like, sparse matrix or fitted search of shape (n_samples, n_features)
        A ``NearestNeighbors`` or an estimator's ``nbrs_`` selects neighbours by its own metric.
    n_neighbors : int or "auto"
        Neighbours of each sample.
    n_components : int
        Dimension of the embedding.
    method : str, default="standard"
        "standard", "modified" and "ltsa" are as in scikit-learn, whose "hessian" is "ltsa" too.
        Here "hessian" is the estimator of Donoho and Grimes. "rigid" is isometric, "elastic" is
        a neighbour embedding for visualisation, and "auto" selects one of those two.
    neighbors : integer array of shape (n_samples, k) or sparse graph, optional
        Replaces the search, and overrides ``n_neighbors``.
    reg, eigen_solver, tol, max_iter, hessian_tol, modified_tol, random_state, n_jobs
        As in scikit-learn; :class:`LocallyLinearEmbedding` has the details.
    neighbors_algorithm, metric, metric_params, n_landmarks, repair, verbose
        As in :class:`LocallyLinearEmbedding`.

    Returns
    -------
    embedding : ndarray of shape (n_samples, n_components)
    reconstruction_error : float
        Under scikit-learn's four methods, the sum of the embedding's eigenvalues.
    """
    parameters = dict(locals())
    del parameters["X"], parameters["neighbors"]
    config = build_config(n_neighbors=n_neighbors, metric=metric, metric_params=metric_params)
    X, config, search_neighbors = _unpack_search(X, config)
    parameters.update(metric=config.metric, metric_params=config.metric_params)
    estimator = LocallyLinearEmbedding(**parameters)
    estimator.fit(X, neighbors=search_neighbors if neighbors is None else neighbors)
    return estimator.embedding_, estimator.reconstruction_error_


def _load_input(
    X: DataOrSearch, n_neighbors: int, config: FitConfig
) -> tuple[Any, FitConfig, Ints | None]:
    """Return the result of ``_unpack_search``, with X validated and in memory.

    Call this without the global lock: a lazy X may call ``transform``, which would wait for it.
    """
    X, config, search_neighbors = _unpack_search(X, config)
    X = validate_for_metric(X, config.metric)
    if isinstance(n_neighbors, str):
        raise ParameterError(
            f"n_neighbors must be an integer here, not {n_neighbors!r}: only a fit can select it."
        )
    check_n_components(config, *X.shape)
    check_n_neighbors(config, n_neighbors, *X.shape)
    return X, config, search_neighbors


def _build_graph(
    X: Any, n_neighbors: int, search_neighbors: Ints | None, config: FitConfig
) -> NeighborGraph:
    """Build the neighbour graph of all samples, including duplicates."""
    rows = fit_preprocessor(X, config.metric, config.metric_params).transform(X, training=True)
    search_index = NeighborIndex.from_reorderable_rows(
        rows, int(n_neighbors), config.neighbors_algorithm
    )
    if search_neighbors is None:
        graph = search_index.build_graph(int(n_neighbors), config.seed)
        check_patch_distances(Geometry(graph, config.n_components), config.method)
        return graph
    inverse_indices = invert_indices(search_index.rows.ids, len(rows))
    return build_precomputed_graph(
        search_index, parse_neighbors(search_neighbors, rows), inverse_indices
    )


def _restore_input_order(matrix: Any, ids: Ints) -> Any:
    matrix = matrix[invert_indices(ids, len(ids))]
    matrix.indices = ids[matrix.indices].astype(matrix.indptr.dtype)
    matrix.has_sorted_indices = False
    matrix.sort_indices()
    return matrix


def barycenter_kneighbors_graph(
    X: DataOrSearch,
    n_neighbors: int,
    reg: float = 1e-3,
    n_jobs: int | None = None,
    *,
    neighbors_algorithm: NeighborsAlgorithm = "auto",
) -> sp.csr_array:
    """Compute the weights that reconstruct each sample from its neighbours (Roweis & Saul 2000).

    Parameters
    ----------
    X : array-like, sparse matrix or fitted search of shape (n_samples, n_features)
    n_neighbors : int
        Neighbours of each sample, not counting the sample itself.
    reg : float, default=1e-3
        Regularisation of each local Gram matrix, as a fraction of its trace.
    n_jobs : int or None, default=None
        Threads. None uses Numba's setting; other values follow joblib.
    neighbors_algorithm : {"auto", "brute", "kd_tree", "ball_tree", "nndescent"}, default="auto"
        "nndescent" is approximate, and "auto" can be on large data. The others are exact.

    Returns
    -------
    W : csr_array of shape (n_samples, n_samples), in X's float dtype
        Each row sums to one, and is zero outside the sample's neighbours.
    """
    config = build_config(
        n_components=1,
        n_neighbors=n_neighbors,
        reg=reg,
        n_jobs=n_jobs,
        neighbors_algorithm=neighbors_algorithm,
    )
    values, config, search_neighbors = _load_input(X, n_neighbors, config)
    with acquire_global_lock(n_jobs):
        graph = _build_graph(values, n_neighbors, search_neighbors, config)
        rows, neighbor_indices = graph.rows, graph.knn.indices
        with use_prange_backend():
            weights = compute_barycentric_weights(rows, rows, neighbor_indices, reg)
    # SciPy has no float16 matrices.
    if values.dtype.type in (np.float16, np.float32):
        weights = weights.astype(np.float32)
    return _restore_input_order(build_csr(neighbor_indices, weights, len(rows)), rows.ids)


def alignment_matrix(
    X: DataOrSearch,
    *,
    n_neighbors: int,
    n_components: int,
    method: SpectralMethodName = "standard",
    reg: float = 1e-3,
    hessian_tol: float = 1e-4,
    modified_tol: float = 1e-12,
    neighbors_algorithm: NeighborsAlgorithm = "auto",
    metric: Metric = "euclidean",
    metric_params: MetricParams = None,
    random_state: int | np.random.RandomState | None = None,
    n_jobs: int | None = None,
) -> sp.csr_array:
    """Build a method's matrix M as it is defined, with no repair.

    Parameters
    ----------
    X : array-like, sparse matrix or fitted search of shape (n_samples, n_features)
    n_neighbors, n_components : int
        Neighbours of each sample, and the dimension of the local models.
    method : {"standard", "hessian", "modified", "ltsa"}, default="standard"
        After Roweis & Saul 2000, Donoho & Grimes 2003, Zhang & Wang 2006 and Zhang & Zha 2004.
    reg, hessian_tol, modified_tol, neighbors_algorithm, metric, metric_params, random_state, n_jobs
        As in :class:`LocallyLinearEmbedding`.

    Returns
    -------
    M : csr_array of shape (n_samples, n_samples)
        Symmetric and positive semi-definite. The embedding is its bottom eigenvectors after the
        constant one.
    """
    config = build_config(**locals())
    model = get_local_model(config, "it has no alignment matrix")
    X, config, search_neighbors = _load_input(X, n_neighbors, config)
    with acquire_global_lock(n_jobs):
        graph = _build_graph(X, n_neighbors, search_neighbors, config)
        params = Hyperparameters(graph.n_neighbors, config.reg)
        matrix = build_eigenproblem(model, graph, params, config).alignment_matrix
    return _restore_input_order(matrix, graph.rows.ids)
