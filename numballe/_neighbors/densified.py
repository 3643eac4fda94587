"""Dense search over sparse rows that have few features or a high density."""

from collections.abc import Callable
from typing import Any

import numpy as np

from numballe._neighbors.base import Index, KNeighborsResult
from numballe._rows.base import Rows
from numballe._rows.dense import DenseRows
from numballe._rows.metric_rows import MetricRows, convert_to_euclidean_rows
from numballe._rows.sparse import SparseRows
from numballe._runtime.arrays import Ints
from numballe._runtime.memory import compute_batch_size, fits_in_memory, split_into_batches

# A dense search beats the sparse scan above this density, or below this number of features.
MIN_DENSITY, MAX_NARROW_FEATURES = 1 / 8, 32
MIN_QUERY_BATCH = 1024
# An index holds up to three copies, and the rest of the fit needs as much memory again.
DENSIFIED_BYTES_PER_ENTRY = 40


def should_densify(matrix: Any) -> bool:
    n_entries = matrix.shape[0] * matrix.shape[1]
    is_faster = matrix.nnz >= MIN_DENSITY * n_entries or matrix.shape[1] <= MAX_NARROW_FEATURES
    return is_faster and fits_in_memory(DENSIFIED_BYTES_PER_ENTRY * n_entries)


def convert_to_dense_rows(rows: Rows) -> DenseRows:
    if isinstance(rows, MetricRows):
        rows = convert_to_euclidean_rows(rows.values)
    assert isinstance(rows, DenseRows | SparseRows)
    return rows.to_dense() if isinstance(rows, SparseRows) else rows


class DensifiedIndex(Index):
    rows: SparseRows

    def __init__(self, rows: SparseRows, build_dense_index: Callable[[DenseRows], Index]) -> None:
        self._index = build_dense_index(rows.to_dense())
        self.name, self.order = self._index.name, self._index.order
        self.rows = rows if self.order is None else rows.take(self.order)

    def _search(self, queries: SparseRows, n_neighbors: int, excluded: Ints) -> KNeighborsResult:
        knn = KNeighborsResult.from_shape(len(queries), n_neighbors)
        batch_size = compute_batch_size(8 * queries.n_features, MIN_QUERY_BATCH)
        for batch in split_into_batches(len(queries), batch_size):
            dense_queries = queries.take(np.arange(batch.start, batch.stop)).to_dense()
            batch_knn = self._index._search(dense_queries, n_neighbors, excluded[batch])
            knn.indices[batch] = batch_knn.indices
            knn.squared_distances[batch] = batch_knn.squared_distances
        return knn

    def query_all_rows(self, n_neighbors: int, seed: int = 0) -> KNeighborsResult:
        knn = self._index.query_all_rows(n_neighbors, seed)
        self.recall = self._index.recall
        return knn
