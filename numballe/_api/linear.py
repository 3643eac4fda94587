"""The estimator for the linear form of the four objectives."""

import contextlib
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from numballe._api.warning import warn_at_call_site
from numballe._config import FitConfig, Hyperparameters
from numballe._graph.analysis import analyze_graph
from numballe._graph.exclusion import exclude_isolated_samples
from numballe._input.checks import check_fit_input, get_local_model
from numballe._input.parameters import ParameterError, build_config
from numballe._input.types import (
    MatrixLike,
    Metric,
    NeighborsAlgorithm,
    RandomStateLike,
    SpectralMethodName,
)
from numballe._input.validation import restore_on_failure, validate_input
from numballe._methods.linear import LinearSpan
from numballe._methods.normalization import standardize_components
from numballe._methods.registry import METHODS
from numballe._methods.spectral.embedding import build_eigenproblem
from numballe._methods.spectral.local_model import LocalModel
from numballe._model.fit_summary import FitSummary
from numballe._model.jacobian import compute_jacobians
from numballe._model.serialization import add_format_version, migrate_state
from numballe._model.warning_text import format_warning
from numballe._pipeline import embed_graph
from numballe._preprocessing.sample_graph import SampleGraph, build_sample_graph
from numballe._preprocessing.scale import Scale
from numballe._preprocessing.training_data import load_training_data
from numballe._rows.metric import format_metric
from numballe._rows.preprocessor import ANGULAR_METRICS, METRICS, Preprocessor
from numballe._runtime.arrays import Floats
from numballe._runtime.memory import compute_batch_size, require_memory, split_into_batches
from numballe._runtime.progress import monitor_call
from numballe._runtime.threads import acquire_global_lock, enable_blas_threads


class LinearLocalEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The linear projection that minimises an LLE objective.

    It cannot unfold a curved manifold, but it is interpretable, and costs one matrix product.

    Parameters
    ----------
    n_neighbors, n_components : int, default=5 and 2
        Neighbours of each sample, and the dimension of the embedding.
    method : {"standard", "hessian", "modified", "ltsa"}, default="standard"
        "standard" gives Neighborhood Preserving Embedding [1]_, and "ltsa" linear LTSA [2]_.
    metric : {"euclidean", "cosine", "correlation"}, default="euclidean"
    repair : bool, default=True
        Matters only if every embedding of the samples is linear in them, as is usual with more
        features than samples. They then get the non-linear embedding, with its repairs.
    reg, modified_tol, neighbors_algorithm, random_state, n_jobs, verbose
        As in :class:`LocallyLinearEmbedding`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    mean_ : ndarray of shape (n_features,)
        ``transform(X)`` is ``(X - mean_) @ components_.T``. Under the angular metrics, X's samples
        are first normalised to unit length.
    embedding_ : ndarray of shape (n_samples, n_components)
        The training samples' coordinates: centred components of unit norm.
    reconstruction_error_ : float
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    References
    ----------
    .. [1] He, Cai, Yan & Zhang (2005). Neighborhood preserving embedding. ICCV, 1208-1213.
    .. [2] Zhang, Yang, Zhao & Ge (2007). Linear local tangent space alignment and application to
       face recognition. Neurocomputing 70, 1547-1553.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        n_components: int = 2,
        reg: float = 1e-3,
        method: SpectralMethodName = "standard",
        modified_tol: float = 1e-12,
        neighbors_algorithm: NeighborsAlgorithm = "auto",
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        metric: Metric = "euclidean",
        repair: bool = True,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.reg = reg
        self.method = method
        self.modified_tol = modified_tol
        self.neighbors_algorithm = neighbors_algorithm
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.metric = metric
        self.repair = repair
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: object = None, *, neighbors: MatrixLike | None = None) -> Self:
        """Fit the projection, and return self. :meth:`LocallyLinearEmbedding.fit` has the input."""
        config = build_config(**self.get_params(deep=False))
        model = get_local_model(config, "no eigenproblem gives its linear map")
        if self.metric == "precomputed":
            raise ParameterError("A linear map needs features, and metric='precomputed' has none.")
        if config.metric not in METRICS:
            raise ParameterError(
                "A linear map needs a metric that an inner product defines: 'euclidean', 'cosine' "
                f"or 'correlation', not {format_metric(self.metric)}. Use LocallyLinearEmbedding."
            )
        if self.n_neighbors == "auto":
            raise ParameterError(
                "n_neighbors must be an integer, not 'auto', which scores non-linear embeddings."
            )
        with restore_on_failure(self), monitor_call(self.verbose), contextlib.ExitStack() as stack:
            # Compute a lazy X before acquiring the global lock: its tasks may call ``transform``,
            # which would wait for it.
            data = validate_input(self, X, reset=True, lazy=False)
            stack.enter_context(acquire_global_lock(self.n_jobs))
            check_fit_input(data, config, neighbors is not None)
            require_memory(  # components_ and mean_ are dense, however sparse X is
                8 * data.shape[1] * (3 * config.n_components + 2),
                f"a linear map of {data.shape[1]:,} features",
                "Drop the unused columns, or use LocallyLinearEmbedding.",
            )
            training = load_training_data(data, config, neighbors is not None)
            samples = build_sample_graph(training, config, int(config.n_neighbors), neighbors)
            directions, self.reconstruction_error_ = _find_directions(model, samples, config)

            values, inverse_indices = samples.graph.rows.values, samples.inverse_indices
            mean = np.bincount(inverse_indices + 1)[1:] @ values / data.shape[0]
            # Under an angular metric, a zero-norm sample has index -1 and projects to zero.
            projected = np.vstack([values @ directions, np.zeros(config.n_components)])
            self.embedding_ = projected[inverse_indices]
            directions *= standardize_components(self.embedding_)[1]
            self.components_ = np.ldexp(directions.T, training.preprocessor.exponent, order="C")
            self.mean_ = training.preprocessor.inverse_transform(mean)
            self._metric, self._n_features_out = config.metric, config.n_components
        return self

    def fit_transform(
        self, X: MatrixLike, y: object = None, *, neighbors: MatrixLike | None = None
    ) -> Floats:
        """Call :meth:`fit`, and return ``embedding_``, of shape (n_samples, n_components)."""
        return self.fit(X, neighbors=neighbors).embedding_

    def transform(self, X: MatrixLike) -> Floats:
        """Apply the projection.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries, n_components)
        """
        check_is_fitted(self)
        data = validate_input(self, X, reset=False, lazy=False)
        out = np.empty((data.shape[0], self._n_features_out))
        batch_size = len(out) if sp.issparse(data) else compute_batch_size(8 * data.shape[1])
        with acquire_global_lock(self.n_jobs), enable_blas_threads():
            for batch in split_into_batches(len(out), batch_size):
                rows = data[batch]
                if self._metric in ANGULAR_METRICS:
                    rows = Preprocessor.from_data(rows, self._metric).transform(rows).values
                if sp.issparse(rows):
                    out[batch] = rows @ self.components_.T - self.components_ @ self.mean_
                else:
                    out[batch] = (rows - self.mean_) @ self.components_.T
        return out

    def jacobian(self, X: MatrixLike) -> Floats:
        """Return the derivative of :meth:`transform` at each sample.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries, n_components, n_features)
            Under the Euclidean metric, ``components_`` for every sample.
        """
        check_is_fitted(self)
        data = validate_input(self, X, reset=False)
        return compute_jacobians(
            lambda _: self.components_[None], data, self._n_features_out, self._metric, self.n_jobs
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return add_format_version(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrate_state(state))


def _find_directions(
    model: LocalModel, samples: SampleGraph, config: FitConfig
) -> tuple[Floats, float]:
    """Return the directions as columns, and the reconstruction error."""
    analysis = analyze_graph(samples.graph, config.n_components, samples.n_neighbors)
    analysis, _ = exclude_isolated_samples(analysis, config)
    graph = analysis.graph
    span = LinearSpan(graph, config.n_components, config.metric == "correlation")
    if not span.is_complete:
        params = Hyperparameters(graph.n_neighbors, config.reg)
        problem = build_eigenproblem(model, graph, params, config)
        return span.find_best_directions(problem, config.n_components)
    # Every embedding is linear in these samples, so the non-linear fit applies, with its repairs.
    method = METHODS[config.method]
    result = embed_graph(method, Scale(analysis), config)
    if warning := format_warning(FitSummary(config, method, result, analysis, analysis)):
        warn_at_call_site(warning)
    return span.solve_for_directions(result.coordinates), result.reconstruction_error
