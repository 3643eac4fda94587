"""The ``nbrs_`` attribute: a fitted model's neighbour search, in the caller's indices and units."""

import warnings
from functools import cached_property
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from sklearn import get_config
from sklearn.utils import check_scalar

from numballe._input.types import MatrixLike
from numballe._input.validation import validate_for_metric
from numballe._model.model import FittedModel
from numballe._neighbors.base import KNeighborsResult, insert_neighbor
from numballe._neighbors.neighbor_graph import APPROXIMATE, NeighborIndex
from numballe._rows.base import Rows
from numballe._rows.preprocessor import ANGULAR_METRICS
from numballe._runtime.arrays import NO_ROW, Bools, Floats, Ints, build_csr, compute_offsets
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import acquire_global_lock

# Between orthogonal unit vectors. It is a cosine or correlation distance of 1.
ORTHOGONAL_SQUARED_DISTANCE = 2.0


@parallel_kernel
def _expand_duplicates(
    worker: int,
    start: int,
    stop: int,
    reference_indices: Ints,
    reference_squared_distances: Floats,
    offsets: Ints,
    sample_indices: Ints,
    ids: Ints,
    neighbor_indices: Ints,
    squared_distances: Floats,
) -> None:
    """Replace each reference point by the training samples that equal it."""
    for i in range(start, stop):
        for a in range(reference_indices.shape[1]):
            reference = reference_indices[i, a]
            duplicates = sample_indices[offsets[reference] : offsets[reference + 1]]
            for row in duplicates[: neighbor_indices.shape[1]]:
                insert_neighbor(
                    neighbor_indices[i],
                    squared_distances[i],
                    ids,
                    np.int64(row),
                    reference_squared_distances[i, a],
                )


class Neighbors:
    """Exact neighbours among the training samples, or the landmarks if ``n_landmarks`` was set.

    The interface is that of scikit-learn's ``NearestNeighbors``. Ties go to the lower index.
    Under an angular metric, a zero-norm query is at distance 1 from every sample.

    Attributes
    ----------
    n_neighbors, n_jobs : int, int or None
        As they were in the fit. Either may be set.
    n_samples_fit_, n_features_in_ : int
    effective_metric_, effective_metric_params_ : str or callable, dict
        With any alias resolved, and any parameter that was estimated from X.
    """

    def __init__(self, model: FittedModel, n_jobs: int | None) -> None:
        self._model = model
        rows = model.search_index.rows
        self._reference_indices = model.row_reference_indices
        self.n_neighbors, self.n_jobs = model.n_neighbors, n_jobs
        self.n_samples_fit_, self.n_features_in_ = len(self._reference_indices), rows.n_features
        self.effective_metric_ = model.preprocessor.metric
        self.effective_metric_params_ = model.preprocessor.metric_params

    def __repr__(self) -> str:
        return f"Neighbors(n_neighbors={self.n_neighbors}, n_samples_fit_={self.n_samples_fit_})"

    def _get_indexed_rows(self) -> Any:
        """Return the indexed samples, in the format and units of the input."""
        values = self._model.preprocessor.restore_input(
            self._model.search_index.rows.take(self._reference_indices)
        )
        has_reference = (self._reference_indices != NO_ROW)[
            :, None
        ]  # Zero-norm samples are returned as zeros.
        return values if has_reference.all() else values * has_reference

    @cached_property
    def _exact_index(self) -> NeighborIndex:
        model = self._model
        if model.inverse_indices is None and model.preprocessor.metric in ANGULAR_METRICS:
            # A landmark is a mean of unit vectors, and must be normalised to measure angles.
            rows = model.preprocessor.transform(self._get_indexed_rows())
            return NeighborIndex(rows, self.n_neighbors)
        if model.search_index.algorithm == APPROXIMATE:
            return NeighborIndex(model.search_index.rows, self.n_neighbors)
        return model.search_index

    @cached_property
    def _duplicate_groups(self) -> tuple[Ints, Ints, Ints]:
        """Each reference point's offset, the samples sorted by reference point, and their ids."""
        ids = np.arange(len(self._reference_indices), dtype=np.int32)
        # Zero-norm samples have no reference point. They sort first, and are never neighbours.
        offsets = compute_offsets(np.bincount(self._reference_indices + 1))[1:]
        return offsets, np.argsort(self._reference_indices, kind="stable"), ids

    def _query_rows(self, queries: Rows, n_neighbors: int) -> KNeighborsResult:
        reference_knn = self._exact_index.query(queries, n_neighbors)
        knn = KNeighborsResult.from_shape(len(queries), n_neighbors)
        _expand_duplicates(
            len(queries),
            10 * n_neighbors,
            reference_knn.indices,
            reference_knn.squared_distances,
            *self._duplicate_groups,
            knn.indices,
            knn.squared_distances,
        )
        self._fill_zero_norm_queries(knn, self._model.preprocessor.find_zero_norm_rows(queries))
        return knn

    def _fill_zero_norm_queries(self, knn: KNeighborsResult, is_zero_norm: Bools) -> None:
        """Give zero-norm queries the lowest indices, because every sample ties as orthogonal."""
        if is_zero_norm.any():
            indexed = np.flatnonzero(self._reference_indices != NO_ROW)
            knn.indices[is_zero_norm] = indexed[: knn.n_neighbors]
            knn.squared_distances[is_zero_norm] = ORTHOGONAL_SQUARED_DISTANCE

    def _query_indexed_rows(self, n_neighbors: int) -> KNeighborsResult:
        knn = self._query_rows(self._exact_index.rows, n_neighbors + 1)
        neighbor_indices = knn.indices[self._reference_indices]
        squared_distances = knn.squared_distances[self._reference_indices]
        knn = KNeighborsResult(neighbor_indices, squared_distances)
        self._fill_zero_norm_queries(knn, self._reference_indices == NO_ROW)
        is_other = neighbor_indices != np.arange(len(neighbor_indices))[:, None]
        # A sample with many duplicates may be missing from its own list; drop the last entry.
        is_other[:, -1] &= ~is_other.all(axis=1)
        return KNeighborsResult(
            neighbor_indices[is_other].reshape(-1, n_neighbors),
            squared_distances[is_other].reshape(-1, n_neighbors),
        )

    def kneighbors(
        self,
        X: MatrixLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[Floats, Ints] | Ints:
        """Find each query's nearest indexed samples, nearest first.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), optional
            By default the queries are the indexed samples, and none is its own neighbour.
        n_neighbors : int, optional
            By default, the estimator's ``n_neighbors_``.
        return_distance : bool, default=True

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            Under the estimator's metric. Omitted unless ``return_distance``.
        indices : ndarray of shape (n_queries, n_neighbors)
        """
        n_neighbors = self.n_neighbors if n_neighbors is None else n_neighbors
        preprocessor = self._model.preprocessor
        max_neighbors = np.count_nonzero(self._reference_indices != NO_ROW) - (X is None)
        check_scalar(
            n_neighbors, "n_neighbors", (int, np.integer), min_val=1, max_val=max_neighbors
        )
        data = None if X is None else validate_for_metric(X, preprocessor.metric)
        if data is not None and data.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {data.shape[1]} features, but the index has {self.n_features_in_}."
            )
        with acquire_global_lock(self.n_jobs):
            queries = None if data is None else preprocessor.transform(data)
            knn = (
                self._query_indexed_rows(n_neighbors)
                if queries is None
                else self._query_rows(queries, n_neighbors)
            )
        neighbor_indices = knn.indices.astype(np.intp)
        if not return_distance:
            return neighbor_indices
        return (preprocessor.restore_distances(knn.squared_distances), neighbor_indices)

    def kneighbors_graph(
        self,
        X: MatrixLike | None = None,
        n_neighbors: int | None = None,
        mode: Literal["connectivity", "distance"] = "connectivity",
    ) -> sp.csr_matrix | sp.csr_array:
        """Return the result of :meth:`kneighbors` as a sparse graph.

        Parameters
        ----------
        X, n_neighbors
            As in :meth:`kneighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the entries are ones or distances.

        Returns
        -------
        csr_matrix of shape (n_queries, n_samples_fit_)
            A ``csr_array`` if scikit-learn's ``sparse_interface`` is set to "sparray".
        """
        if mode not in ("connectivity", "distance"):
            raise ValueError(f"mode must be 'connectivity' or 'distance', not {mode!r}.")
        distances, neighbor_indices = self.kneighbors(X, n_neighbors)
        values = distances if mode == "distance" else np.ones(neighbor_indices.shape)
        graph = build_csr(neighbor_indices, values, self.n_samples_fit_)
        if get_config()["sparse_interface"] == "sparray":
            return graph
        # scikit-learn's default is still the older class, which SciPy is deprecating.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return sp.csr_matrix(graph)
