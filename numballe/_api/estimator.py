"""The scikit-learn estimator. It checks its input, and leaves the work to the pipeline."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from numballe._api.availability import requires_features
from numballe._api.warning import warn_at_call_site
from numballe._input.conversion import convert_to_numeric
from numballe._input.guidance import encode_labels, validate_init
from numballe._input.out_of_core import get_row_count
from numballe._input.parameters import build_config, check_parameters
from numballe._input.types import (
    MatrixLike,
    Metric,
    MetricParams,
    NeighborsAlgorithm,
    RandomStateLike,
    SpectralMethodName,
)
from numballe._input.validation import restore_on_failure, validate_input
from numballe._methods.rigid.method import RIGID
from numballe._model.diagnostics import Diagnostics
from numballe._model.inverse import reconstruct_features
from numballe._model.jacobian import compute_model_jacobians
from numballe._model.local_errors import compute_stress_and_seam
from numballe._model.model import FittedModel
from numballe._model.nbrs import Neighbors
from numballe._model.scoring import compute_model_score
from numballe._model.serialization import (
    add_format_version,
    deserialize_model,
    migrate_state,
    serialize_model,
)
from numballe._model.update import check_updatable
from numballe._pipeline import FitResult, run_pipeline, run_update
from numballe._rows.averaging import check_derivatives_exist
from numballe._rows.preprocessor import convert_to_dense
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.progress import monitor_call, time_stage
from numballe._runtime.threads import acquire_global_lock


class LocallyLinearEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Locally Linear Embedding and its variants, with the interface of scikit-learn's.

    A linear model is fitted to each sample's neighbourhood. The embedding is the set of
    coordinates that best fits all those models.

    Parameters
    ----------
    n_neighbors : int or "auto", default=5
        Neighbours of each sample. "auto" tries several values and keeps the best by :meth:`score`.
        Under "rigid", "auto" means 12 (8 on landmarks), with no trials. Under the methods
        "elastic" and "auto", both the default and "auto" mean 12.
    n_components : int, default=2
        Dimension of the embedding.
    reg : float, default=1e-3
        Regularisation of each local Gram matrix, as a fraction of its trace. Used by "standard" and
        "modified", and by :meth:`transform` under every method but "elastic", which has its own.
    eigen_solver : {"auto", "arpack", "dense", "lobpcg"}, default="auto"
        "auto" selects a solver, and falls back to another on failure; "arpack" tries ARPACK first.
    tol : float, default=1e-6
        The embedding's angle to the exact one is bounded by ``10 * tol`` radians, unless the
        eigenvalues are closer than float64 can resolve.
    max_iter : int, default=100
        Scales each iterative solver's iteration limit; 100 gives the documented limit.
    method : {"standard", "hessian", "modified", "ltsa", "rigid", "elastic", "auto"}
        With k for ``n_neighbors`` and d for ``n_components``:

        - "standard", the default, preserves each sample's reconstruction weights [1]_.
        - "hessian" finds the components with the least curvature [2]_. It needs k > d (d + 3) / 2.
        - "modified" preserves several weight vectors for each sample [3]_. It needs k > d.
        - "ltsa" aligns the samples' tangent planes by affine maps [4]_. It needs k > d + 1.
        - "rigid" aligns them isometrically, and so preserves X's units. It needs k > d + 1.
        - "elastic" is a neighbour embedding for visualisation, like t-SNE and UMAP, after [5]_.
        - "auto" selects "rigid" if the data's intrinsic dimension is at most d, and otherwise
          "elastic". ``method_`` holds the selection.
    hessian_tol : float, default=1e-4
        Accepted for compatibility. It has no effect, as the estimator needs no normalisation.
    modified_tol : float, default=1e-12
        Under "modified", a patch's α at or below this counts as zero.
    neighbors_algorithm : {"auto", "brute", "kd_tree", "ball_tree", "nndescent"}, default="auto"
        "nndescent" is approximate, and "auto" can be above 30,000 samples. The others are exact,
        as is any search of precomputed distances. See ``diagnostics_.neighbor_recall``.
    random_state : int, RandomState or None, default=None
        Seeds the eigensolver and pynndescent. None is a fixed seed.
    n_jobs : int or None, default=None
        Threads. None uses Numba's setting; other values follow joblib.
    metric : str or callable, default="euclidean"
        Decides both the neighbours and the local geometry. One of "euclidean", "cosine",
        "correlation", "manhattan", "chebyshev", "minkowski", "sqeuclidean", "seuclidean",
        "mahalanobis", "braycurtis", "canberra", "haversine", "nan_euclidean", "hamming",
        "jaccard", "dice", "matching", "rogerstanimoto", "russellrao", "sokalsneath" and "yule";
        an alias such as "l1"; a function of two vectors, compiled with ``numba.njit``; or
        "precomputed", if X holds distances.
    metric_params : dict or None, default=None
        The metric's arguments: ``p`` and ``w`` for "minkowski", ``V`` for "seuclidean", ``VI`` for
        "mahalanobis", or those of a callable after the two vectors.
    n_landmarks : int, "auto" or None, default=None
        Embed this many denoised landmarks, and interpolate every sample from them. Use it on noisy
        or very large data. "auto" selects a number that suits the noise, possibly none.
    repair : bool, default=True
        If the problem is ill-posed or the embedding fails a quality check, try repairs and keep
        those that improve it. ``method_`` stays as requested, but on high-dimensional data a graph
        Laplacian term is usually added, which leaves "standard", "hessian" and "ltsa" close to a
        Laplacian eigenmap. ``n_neighbors`` is never lowered. For quality alone, only parameters at
        their defaults are changed: ``n_neighbors=5``, ``reg=1e-3`` and no landmarks. False gives
        the method exactly as it is defined.
    supervision : float, default=0.0
        From 0 to 1, how strongly the class labels in y steer the selection of neighbours. Squared
        distances between different classes are divided by √(1 - supervision). 0 ignores y.
    verbose : bool, default=False
        Show stages, trials and progress bars.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        Centred components of unit norm. Under "rigid", principal components in X's units; under
        "elastic", principal components in a unit that is about the distance between neighbours.
        After ``init`` or :meth:`partial_fit`, it is aligned with the earlier coordinates instead.
    reconstruction_error_ : float
        The sum of the solved problems' eigenvalues; under "rigid", the stress. Under
        "elastic", the mean of log(1 + squared distance) between neighbours in the embedding.
    stress_, seam_ : ndarray
        Under "rigid": each sample's relative distance error, and the neighbour pairs that were cut.
    nbrs_ : Neighbors
        Exact search among the training samples or landmarks, with ``kneighbors``.
    method_, n_neighbors_, reg_, n_landmarks_ : str, int, float, int or None
        The values that were used, after any automatic choice or repair.
    landmarks_ : ndarray of shape (n_landmarks_, n_features_in_) or None
    diagnostics_ : Diagnostics
        The fit's measurements and repairs. Print it for a summary.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X has string column names.

    References
    ----------
    .. [1] Roweis & Saul (2000). Nonlinear dimensionality reduction by locally linear embedding.
       Science 290, 2323-2326.
    .. [2] Donoho & Grimes (2003). Hessian eigenmaps: locally linear embedding techniques for
       high-dimensional data. PNAS 100, 5591.
    .. [3] Zhang & Wang (2006). MLLE: modified locally linear embedding using multiple weights.
       NIPS 19, 1593-1600.
    .. [4] Zhang & Zha (2004). Principal manifolds and nonlinear dimensionality reduction via
       tangent space alignment. SIAM Journal on Scientific Computing 26, 313-338.
    .. [5] Carreira-Perpiñán (2010). The elastic embedding algorithm for dimensionality reduction.
       ICML, 167-174.

    Examples
    --------
    >>> from sklearn.datasets import make_swiss_roll
    >>> X, _ = make_swiss_roll(1000, random_state=0)
    >>> LocallyLinearEmbedding(n_neighbors=12, method="ltsa").fit_transform(X).shape
    (1000, 2)
    """

    def __init__(
        self,
        *,
        n_neighbors: int | Literal["auto"] = 5,
        n_components: int = 2,
        reg: float = 1e-3,
        eigen_solver: Literal["auto", "arpack", "dense", "lobpcg"] = "auto",
        tol: float = 1e-6,
        max_iter: int = 100,
        method: SpectralMethodName | Literal["rigid", "elastic", "auto"] = "standard",
        hessian_tol: float = 1e-4,
        modified_tol: float = 1e-12,
        neighbors_algorithm: NeighborsAlgorithm = "auto",
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
        metric: Metric = "euclidean",
        metric_params: MetricParams = None,
        n_landmarks: int | Literal["auto"] | None = None,
        repair: bool = True,
        supervision: float = 0.0,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.reg = reg
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.method = method
        self.hessian_tol = hessian_tol
        self.modified_tol = modified_tol
        self.neighbors_algorithm = neighbors_algorithm
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.metric = metric
        self.metric_params = metric_params
        self.n_landmarks = n_landmarks
        self.repair = repair
        self.supervision = supervision
        self.verbose = verbose

    def fit(
        self,
        X: MatrixLike,
        y: object = None,
        *,
        neighbors: MatrixLike | None = None,
        init: ArrayLike | None = None,
    ) -> Self:
        """Embed the samples of X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            With ``metric="precomputed"``, a square matrix of distances, in which inf means
            unknown, or a sparse graph of them, as from ``KNeighborsTransformer``. With
            ``n_landmarks``, it may be a Dask array. NaN needs ``metric="nan_euclidean"``.
        y : array-like of shape (n_samples,), optional
            Class labels, as integers or strings, with -1 for none. Ignored if ``supervision`` is 0.
        neighbors : integer array of shape (n_samples, k) or sparse graph, optional
            Each sample's neighbours, with or without the sample itself. They replace the search and
            override ``n_neighbors``.
        init : array-like of shape (n_samples, n_components), optional
            "elastic" starts from these coordinates, and keeps their arrangement and scale. The
            result of another method, or of landmarks, is only aligned with them.

        Returns
        -------
        self
        """
        config = build_config(**self.get_params(deep=False))
        with restore_on_failure(self), monitor_call(self.verbose) as seconds:
            with time_stage("input"):
                X = validate_input(self, X, reset=True, metric=config.metric)
                n_samples = get_row_count(X)
                labels = encode_labels(y, n_samples, config)
                config = replace(config, init=validate_init(init, n_samples, config.n_components))
            self._store_result(run_pipeline(X, config, neighbors, labels), seconds)
        return self

    @requires_features
    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Add samples to the embedding. On an unfitted estimator, this is :meth:`fit`.

        ``embedding_`` then holds all samples so far, in order. "elastic" continues from the
        previous coordinates. The other methods solve again, and align the result with them.
        ``metric_params`` stay those of the first fit. With ``metric="precomputed"``, the estimator
        has no ``partial_fit``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_new_samples, n_features)
        y : array-like of shape (n_new_samples,), optional
            As in :meth:`fit`. After the first call, None means that the samples are unlabelled.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If the model was fitted with landmarks or ``neighbors``, or if ``method``, ``metric``,
            ``n_components``, ``n_landmarks`` or ``supervision`` has changed since.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        config = build_config(**self.get_params(deep=False))
        check_updatable(self._model, config)
        with restore_on_failure(self), monitor_call(self.verbose) as seconds:
            with time_stage("input"):
                X = validate_input(self, X, reset=False, lazy=False, metric=config.metric)
                labels = encode_labels(y, get_row_count(X), config, self._model.labels)
            self._store_result(run_update(self._model, X, config, labels), seconds)
        return self

    def _store_result(self, fit: FitResult, seconds: dict[str, float]) -> None:
        self._model, self.embedding_ = fit.model, fit.embedding
        self.reconstruction_error_ = fit.reconstruction_error
        self.diagnostics_ = replace(fit.diagnostics, seconds=seconds, _n_jobs=self.n_jobs)
        self._asked_reg = self.reg  # Saved pickles refer to this name.
        self._set_fitted_attributes()
        if fit.warning:
            warn_at_call_site(fit.warning)

    def _set_fitted_attributes(self) -> None:
        model = self._model
        self.nbrs_ = Neighbors(model, self.n_jobs)
        self.n_neighbors_, self._n_features_out = model.n_neighbors, model.coordinates.shape[1]
        self.method_, self.reg_ = model.method.name, model.reg
        self.landmarks_ = None
        if model.landmarks is not None:
            self.landmarks_ = model.preprocessor.inverse_transform(model.landmarks)
        self.n_landmarks_ = None if self.landmarks_ is None else len(self.landmarks_)

    @property
    def stress_(self) -> Floats:
        """The relative error of each sample's embedded distances to its neighbours, under "rigid".

        Returns
        -------
        ndarray of shape (n_samples,)
            The root of the summed squared errors over the summed squared distances, excluding
            neighbours across the seam. If ``n_landmarks`` was set, it describes ``landmarks_``.
            It is NaN for a sample that has no neighbours, such as a zero vector under "cosine".
        """
        return self._compute_stress_and_seam()[0]

    @property
    def seam_(self) -> Ints:
        """The pairs of neighbours that a cut separates, under "rigid".

        Returns
        -------
        ndarray of shape (n_pairs, 2)
            Pairs of sample indices, the lower first; empty if the manifold was not cut. If
            ``n_landmarks`` was set, they index ``landmarks_``.
        """
        return self._compute_stress_and_seam()[1]

    def _compute_stress_and_seam(self) -> tuple[Floats, Ints]:
        check_is_fitted(self)
        if self._model.method is not RIGID:
            raise AttributeError(
                f"stress_ and seam_ need method='rigid', but the fit has method_={self.method_!r}."
            )
        with acquire_global_lock(self.n_jobs):
            return self._model.compute_cached(compute_stress_and_seam)

    def _validate_queries(self, X: MatrixLike) -> Any:
        return validate_input(self, X, reset=False, metric=self._model.preprocessor.metric)

    def _get_transform_model(self) -> FittedModel:
        """Return the model with the current ``reg``, which applies after a fit in scikit-learn."""
        if self.reg == self._asked_reg:
            return self._model
        check_parameters(reg=self.reg)
        return replace(self._model, reg=float(self.reg))

    def fit_transform(
        self,
        X: MatrixLike,
        y: object = None,
        *,
        neighbors: MatrixLike | None = None,
        init: ArrayLike | None = None,
    ) -> Floats:
        """Call :meth:`fit`, and return ``embedding_``, of shape (n_samples, n_components)."""
        return self.fit(X, y, neighbors=neighbors, init=init).embedding_

    def transform(self, X: MatrixLike) -> Floats:
        """Interpolate the embedding at new samples.

        This uses barycentric weights on the nearest training samples or landmarks (Saul & Roweis
        2003, JMLR 4, 119-155), so the result can differ from that of a fit that includes the new
        sample. Under "elastic", the weights are computed within the tightest cluster of the
        neighbours, so that no sample is mapped between clusters.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            With ``metric="precomputed"``, the distances to the training samples, of which the
            distant ones may be inf or, in a sparse matrix, absent.

        Returns
        -------
        ndarray of shape (n_queries, n_components)
            A Dask array gives a lazy Dask array.

        Notes
        -----
        A training sample maps to its row of ``embedding_``, except for: precomputed distances that
        the fit had to correct, or that are zero between different samples; samples that differ only
        by rounding; duplicates under ``repair=False``, which map to the first occurrence; and a
        ``reg`` that was changed after a fit with ``n_landmarks``.
        """
        check_is_fitted(self)
        X = self._validate_queries(X)
        with monitor_call(self.verbose), time_stage("placement"):
            return self._get_transform_model().transform(X, self.n_jobs)

    def jacobian(self, X: MatrixLike) -> Floats:
        """Find the local linear map from the features to the embedding, at each sample.

        It is the least-squares gradient of the embedding on the tangent plane of the nearest
        training samples or landmarks. Under "elastic", which is not smooth, it is only a trend.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)

        Returns
        -------
        J : ndarray of shape (n_queries, n_components, n_features)
            A small step along the manifold from ``X[i]`` maps to about ``J[i] @ step``, in
            X's and the embedding's own units under every metric.

        Raises
        ------
        ValueError
            If ``metric`` is "precomputed", "haversine", "nan_euclidean", a callable or categorical
            like "jaccard", or if J cannot fit in memory.

        See Also
        --------
        FeatureDisplay : Plots the leading features of each component.
        """
        check_is_fitted(self)
        check_derivatives_exist(self._model.preprocessor.metric)
        return compute_model_jacobians(self._model, self._validate_queries(X), self.n_jobs)

    def inverse_transform(self, X: ArrayLike) -> Floats | sp.csr_array:
        """Map points of the embedding back to feature space, by their barycentric weights.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_components)

        Returns
        -------
        ndarray or csr_array of shape (n_queries, n_features)
            Sparse if the training data was, unless ``n_landmarks`` made it dense. Under "cosine"
            and "correlation", the samples have about unit length. Under "correlation" they are
            centred, so even a sparse result stores every column.

        Raises
        ------
        ValueError
            If ``metric`` is "precomputed", a callable or categorical like "jaccard".
        """
        check_is_fitted(self)
        Z = convert_to_dense(convert_to_numeric(X)).astype(np.float64)
        if Z.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {Z.shape[1]} columns, but the embedding has {self._n_features_out} "
                "components."
            )
        with acquire_global_lock(self.n_jobs):
            return reconstruct_features(self._model, Z)

    def score(self, X: MatrixLike, y: object = None) -> float:
        """Score how well the embedding preserves X's neighbourhoods; see :func:`embedding_score`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)
            Training or held-out samples. Only a subsample is used.
        y : ignored

        Returns
        -------
        float
            1 at best, and about 0 by chance.
        """
        check_is_fitted(self)
        return compute_model_score(self._model, self._validate_queries(X), self.n_jobs)

    def score_samples(self, X: MatrixLike) -> Floats:
        """Return each sample's negated distance from the manifold; outliers score lowest.

        The manifold near a sample is a disc in the tangent plane of nearby training samples or
        landmarks. A training sample is excluded from the fit of its own disc.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features)

        Returns
        -------
        ndarray of shape (n_queries,)
            In the metric's units, or in those of unit vectors under "cosine" and "correlation".
        """
        check_is_fitted(self)
        return self._model.score_samples(self._validate_queries(X), self.n_jobs)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_precomputed = self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_precomputed
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        tags.target_tags.required = self.supervision != 0
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = add_format_version(super().__getstate__())
        if "_model" in state:
            state.update(
                _model=serialize_model(self._model), diagnostics_=dict(vars(self.diagnostics_))
            )
            del state["nbrs_"], state["landmarks_"], state["diagnostics_"]["_model"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_state(state)
        super().__setstate__(state)
        if "_model" in state:
            self._model = deserialize_model(state["_model"])
            self.diagnostics_ = Diagnostics(**state["diagnostics_"], _model=self._model)
            self._set_fitted_attributes()
