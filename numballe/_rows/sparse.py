"""Rows stored as a CSR matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from numballe._rows.base import Rows
from numballe._rows.dense import DenseRows, estimate_patch_cost
from numballe._rows.duplicates import find_duplicate_indices
from numballe._rows.gram import factorize_gram_matrix
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.kernels import subroutine
from numballe._runtime.memory import fits_in_memory, require_memory
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker

# |x|² + |y|² - 2 x·y is faster than merging two rows, but suffers from cancellation if the result
# is below this fraction of |x|² + |y|².
CANCELLATION_THRESHOLD = 0.02
# The dot product needs a dense row for each thread, so rows with more features are always merged.
MAX_SCATTER_FEATURES = 2**20


class SparseRowArrays(NamedTuple):
    """Sparse rows as a kernel argument. The last two arrays have one entry per row."""

    indptr: Ints
    indices: Ints
    data: Floats
    constant_components: Floats  # components along the all-ones direction, ignored by distances
    squared_norms: Floats


@subroutine
def compute_sparse_squared_distance(
    left: SparseRowArrays, i: int, right: SparseRowArrays, j: int
) -> float:
    """Compute |left[i] - right[j]|² by merging the two sorted lists of column indices."""
    a, a_stop = left.indptr[i], left.indptr[i + 1]
    b, b_stop = right.indptr[j], right.indptr[j + 1]
    total = 0.0
    while a < a_stop and b < b_stop:
        in_left = left.indices[a] <= right.indices[b]
        in_right = right.indices[b] <= left.indices[a]
        total += (left.data[a] * in_left - right.data[b] * in_right) ** 2
        a += in_left
        b += in_right
    for entry in range(a, a_stop):
        total += left.data[entry] ** 2
    for entry in range(b, b_stop):
        total += right.data[entry] ** 2
    return max(total - (left.constant_components[i] - right.constant_components[j]) ** 2, 0.0)


@parallel_kernel
def _fill_squared_distances(
    worker: int,
    start: int,
    stop: int,
    neighbor_indices: Ints,
    out: Floats,
    rows: SparseRowArrays,
    queries: SparseRowArrays,
) -> None:
    """Set ``out[i, a] = |queries[i] - rows[neighbor_indices[i, a]]|²``; ``out`` is (m, k)."""
    for i in range(start, stop):
        for a in range(neighbor_indices.shape[1]):
            neighbor = np.int64(neighbor_indices[i, a])
            out[i, a] = compute_sparse_squared_distance(queries, i, rows, neighbor)


@subroutine
def _scatter_row(rows: SparseRowArrays, i: int, factor: float, dense_row: Floats) -> None:
    """Scatter ``factor * rows[i]`` into ``dense_row``, unless ``dense_row`` has length zero."""
    if len(dense_row):
        for entry in range(rows.indptr[i], rows.indptr[i + 1]):
            dense_row[rows.indices[entry]] = factor * rows.data[entry]


@subroutine
def _compute_scattered_distance(
    left: SparseRowArrays, i: int, dense_row: Floats, right: SparseRowArrays, j: int
) -> float:
    """Compute |left[i] - right[j]|², by a dot product if ``dense_row`` holds ``left[i]``."""
    if len(dense_row):
        product = 0.0
        norm_sum = left.squared_norms[i] + right.squared_norms[j]
        for entry in range(np.uint64(right.indptr[j]), np.uint64(right.indptr[j + 1])):
            product += right.data[entry] * dense_row[np.uint32(right.indices[entry])]
        constant_difference = left.constant_components[i] - right.constant_components[j]
        squared_distance = norm_sum - 2 * product - constant_difference**2
        if squared_distance >= CANCELLATION_THRESHOLD * norm_sum:
            return squared_distance
    return compute_sparse_squared_distance(left, i, right, j)


@parallel_kernel
def _fill_sparse_patches(
    worker: int,
    start: int,
    stop: int,
    first_query: int,
    neighbor_indices: Ints,
    out: Floats,
    rows: SparseRowArrays,
    queries: SparseRowArrays,
    gram_scratch: Floats,
    scatter_scratch: Floats,
) -> None:
    """Fill ``out`` (m, r, k) with the patches of ``neighbor_indices`` (m, k), from distances alone.

    For a query q, (a - q)·(b - q) = (|a - q|² + |b - q|² - |a - b|²) / 2.
    """
    n_neighbors = neighbor_indices.shape[1]
    gram = gram_scratch[worker]
    dense_row = scatter_scratch[worker]
    for i in range(start, stop):
        for a in range(n_neighbors):
            neighbor = np.int64(neighbor_indices[i, a])
            _scatter_row(rows, neighbor, 1.0, dense_row)
            gram[a, a] = _compute_scattered_distance(
                rows, neighbor, dense_row, queries, first_query + i
            )
            for b in range(a):
                second_neighbor = np.int64(neighbor_indices[i, b])
                pair_distance = _compute_scattered_distance(
                    rows, neighbor, dense_row, rows, second_neighbor
                )
                gram[a, b] = gram[b, a] = 0.5 * (gram[a, a] + gram[b, b] - pair_distance)
            _scatter_row(rows, neighbor, 0.0, dense_row)
        factorize_gram_matrix(gram, gram[n_neighbors], out[i])


class CsrArrays(NamedTuple):
    indptr: Ints
    indices: Ints
    data: Floats


def get_csr_arrays(matrix: Any) -> CsrArrays:
    """Return a CSR matrix's arrays in the dtypes that kernels are compiled for."""
    indices = matrix.indices.astype(np.int32, copy=False)
    return CsrArrays(matrix.indptr.astype(np.int64), indices, matrix.data)


@dataclass(frozen=True, eq=False)
class SparseRows(Rows):
    """CSR rows. ``constant_components`` centres them for correlation without densifying them."""

    matrix: Any
    constant_components: Floats
    ids: Ints

    @property
    def n_features(self) -> int:
        return self.matrix.shape[1]

    @property
    def values(self) -> Any:
        return self.matrix

    @cached_property
    def arrays(self) -> SparseRowArrays:
        return SparseRowArrays(
            *get_csr_arrays(self.matrix), self.constant_components, self.squared_norms
        )

    @cached_property
    def squared_norms(self) -> Floats:
        return self.matrix.power(2).sum(axis=1)

    @property
    def _distance_cost(self) -> float:
        return 20 + 6 * self.matrix.nnz / len(self)

    def take(self, indices: Ints) -> Self:
        return type(self)(
            self.matrix[indices], self.constant_components[indices], self.ids[indices]
        )

    def to_dense(self) -> DenseRows:
        points = self.matrix.toarray()
        points -= self.constant_components[:, None] / np.sqrt(self.n_features)
        return DenseRows(points, self.ids)

    @cached_property
    def _used_columns(self) -> Ints | None:
        """The nonempty columns if ``n_features > nnz``, as after feature hashing, or None."""
        return np.unique(self.matrix.indices) if self.n_features > self.matrix.nnz > 0 else None

    @cached_property
    def compacted(self) -> Self:
        """The rows without their unused columns, for operations that allocate per column."""
        return self if self._used_columns is None else self._restrict_to_columns(self._used_columns)

    def compact_queries(self, queries: Self) -> Self:
        """Map ``queries`` to the columns of ``compacted``, preserving distances to its rows."""
        if queries is self:
            return self.compacted
        if self._used_columns is None:
            return queries
        return queries._restrict_to_columns(self._used_columns)

    def _restrict_to_columns(self, columns: Ints) -> Self:
        """Keep ``columns``, and append one column with each row's norm over all the others."""
        matrix = self.matrix
        new_indices = np.searchsorted(columns, matrix.indices)
        is_excluded = columns[new_indices.clip(max=len(columns) - 1)] != matrix.indices
        new_indices[is_excluded] = len(columns)
        data = np.where(is_excluded, matrix.data**2, matrix.data)
        csr_arrays = data, new_indices, matrix.indptr.copy()
        restricted = sp.csr_array(csr_arrays, shape=(len(self), len(columns) + 1))
        restricted.sum_duplicates()
        np.sqrt(restricted.data, out=restricted.data, where=restricted.indices == len(columns))
        return type(self)(restricted, self.constant_components, self.ids)

    def combine_rows(self, weights: Any) -> Any:
        """Compute ``weights @ rows`` as CSR for sparse ``weights``. Centred rows have no zeros."""
        if self.constant_components.any():
            require_memory(
                40 * weights.shape[0] * self.n_features,
                f"{weights.shape[0]:,} centred rows of n_features={self.n_features:,}",
                "Pass fewer rows at a time, or use metric='cosine', which keeps rows sparse.",
            )
            ids = np.arange(weights.shape[0], dtype=np.int32)
            combined = type(self)(weights @ self.matrix, weights @ self.constant_components, ids)
            return sp.csr_array(combined.to_dense().points)
        product = weights @ self.compacted.matrix
        if self._used_columns is None:
            return product
        csr_arrays = product.data, self._used_columns[product.indices], product.indptr
        return sp.csr_array(csr_arrays, shape=(product.shape[0], self.n_features))

    def find_duplicate_indices(self) -> Ints:
        indptr, columns, values = get_csr_arrays(self.matrix)
        words = np.column_stack([columns.astype(np.uint64), values.view(np.uint64)])
        return find_duplicate_indices(words.ravel().view(np.uint32), 4 * indptr)

    def compute_squared_distances(self, queries: Self, neighbor_indices: Ints) -> Floats:
        out = np.empty(neighbor_indices.shape)
        cost = neighbor_indices.shape[1] * self._distance_cost
        _fill_squared_distances(
            len(neighbor_indices), cost, neighbor_indices, out, self.arrays, queries.arrays
        )
        return out

    def compute_pairwise_squared_distances(self, queries: Self) -> Floats:
        query_matrix = self.compact_queries(queries).matrix
        squared_distances = -2 * (query_matrix @ self.compacted.matrix.T).toarray()
        squared_distances += np.add.outer(queries.squared_norms, self.squared_norms)
        correction = np.subtract.outer(queries.constant_components, self.constant_components) ** 2
        return squared_distances - correction

    def compute_squared_distance_to_centroid(self) -> Floats:
        centroid_products = self.apply_gram_matrix(np.full((len(self), 1), 1 / len(self)))[:, 0]
        return self.squared_norms - self.constant_components**2 - 2 * centroid_products

    def apply_gram_matrix(self, block: Floats) -> Floats:
        matrix, constants = self.compacted.matrix, self.constant_components[:, None]
        return matrix @ (matrix.T @ block) - constants @ (constants.T @ block)

    def fill_patches(
        self, queries: Self, first_query: int, neighbor_indices: Ints, out: Floats
    ) -> None:
        n_queries, n_neighbors = neighbor_indices.shape
        cost = n_neighbors * n_neighbors / 8 * self._distance_cost
        dense_bytes = 8 * self.n_features * neighbor_indices.size
        is_dense_faster = 2 * estimate_patch_cost(n_neighbors, self.n_features) < cost
        if is_dense_faster and fits_in_memory(dense_bytes):
            unique_indices, inverse_indices = np.unique(neighbor_indices, return_inverse=True)
            centers = queries.take(np.arange(first_query, first_query + n_queries)).to_dense()
            neighbors = self.take(unique_indices).to_dense()
            neighbors.fill_patches(centers, 0, inverse_indices.astype(np.int32), out)
            return
        if self.n_features <= MAX_SCATTER_FEATURES:
            scatter_scratch = allocate_per_worker(self.n_features)
        else:
            scatter_scratch = allocate_per_worker(0)[:, :0].copy()
        gram_scratch = allocate_per_worker(n_neighbors + 1, n_neighbors)
        arguments = first_query, neighbor_indices, out, self.arrays, queries.arrays
        _fill_sparse_patches(n_queries, cost, *arguments, gram_scratch, scatter_scratch)
