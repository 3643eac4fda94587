"""Approximate search over sparse rows: candidates from a search graph, reranked exactly."""

from functools import cached_property

import numpy as np

from numballe._neighbors.base import Index, KNeighborsResult
from numballe._neighbors.postings import MAX_POSTINGS, N_CANDIDATES
from numballe._neighbors.reranking import (
    RECALL_SAMPLE_SIZE,
    compute_recall,
    find_outliers,
    replace_if_nearer,
    rerank_candidates,
)
from numballe._neighbors.sparse import SparseIndex, estimate_sparse_exact_cost
from numballe._neighbors.sparse_graph import GRAPH_DEGREE, SparseGraph, estimate_graph_search_cost
from numballe._rows.sparse import SparseRows
from numballe._runtime.arrays import Ints, sample_indices
from numballe._runtime.memory import require_memory

N_EXTRA_CANDIDATES = 5


def estimate_sparse_approximate_cost(rows: SparseRows, n_neighbors: int) -> float:
    """Estimate the nanoseconds for each row, with two passes of refinement."""
    n_expanded = 2 * GRAPH_DEGREE + n_neighbors * (n_neighbors > GRAPH_DEGREE)
    return 10 * MAX_POSTINGS + estimate_graph_search_cost(rows, n_expanded)


def _require_search_memory(rows: SparseRows, list_length: int, bytes_per_nonzero: int) -> None:
    require_memory(
        bytes_per_nonzero * rows.matrix.nnz + len(rows) * (12 * N_CANDIDATES + 80 * list_length),
        f"the approximate neighbour search of {len(rows):,} samples",
        "Use fewer samples, a lower n_neighbors, or neighbors_algorithm='brute'.",
    )


class SparseApproximateIndex(Index):
    name = "nndescent"
    rows: SparseRows

    def __init__(self, rows: SparseRows) -> None:
        self.rows, self._exact_index = rows, SparseIndex(rows)

    @cached_property
    def _graph(self) -> SparseGraph:
        # The exact index, the unit values, the postings, and the keys that sort them.
        _require_search_memory(self.rows, GRAPH_DEGREE, bytes_per_nonzero=64)
        return SparseGraph(self._exact_index)

    def _search(self, queries: SparseRows, n_neighbors: int, excluded: Ints) -> KNeighborsResult:
        n_candidates = max(n_neighbors + N_EXTRA_CANDIDATES, GRAPH_DEGREE)
        _require_search_memory(queries, n_candidates, bytes_per_nonzero=24)
        candidates = self._graph.query(queries, n_candidates, excluded)
        knn = rerank_candidates(self.rows, queries, candidates, n_neighbors, excluded)
        if len(incomplete := np.flatnonzero(np.isinf(knn.squared_distances[:, -1]))):
            subset = queries.take(incomplete)
            exact = self._exact_index._search(subset, n_neighbors, excluded[incomplete])
            replace_if_nearer(knn, incomplete, exact)
        return knn

    def query_indexed_rows(self, row_indices: Ints, n_neighbors: int) -> KNeighborsResult:
        """Search exactly if that costs less than building the graph, as for padding a subgraph."""
        graph_cost = len(self.rows) * estimate_sparse_approximate_cost(self.rows, n_neighbors)
        if len(row_indices) * estimate_sparse_exact_cost(self.rows) < graph_cost:
            return self._exact_index.query_indexed_rows(row_indices, n_neighbors)
        return super().query_indexed_rows(row_indices, n_neighbors)

    def query_all_rows(self, n_neighbors: int, seed: int = 0) -> KNeighborsResult:
        rows, all_rows = self.rows, np.arange(len(self.rows))
        if n_neighbors <= GRAPH_DEGREE:
            candidates = self._graph.neighbor_indices[:, : n_neighbors + 1]
            knn = rerank_candidates(rows, rows, candidates, n_neighbors, all_rows)
        else:
            knn = self._search(rows, n_neighbors, all_rows)
        # One exact search serves the sample that measures the recall, and the outliers.
        sample = sample_indices(len(rows), RECALL_SAMPLE_SIZE)
        searched = np.append(sample, find_outliers(knn))
        exact = self._exact_index.query_indexed_rows(searched, n_neighbors)
        true_squared_radii = exact.squared_distances[: len(sample), -1]
        self.recall = compute_recall(knn.squared_distances[sample], true_squared_radii)
        replace_if_nearer(knn, searched, exact)
        return knn
