"""A search graph over sparse rows: seeded from postings and pivots, refined by searching it."""

import numpy as np

from numballe._neighbors.base import KNeighborsResult, split_query_batches
from numballe._neighbors.graph_search import add_reverse_edges, normalize_rows, search_graph
from numballe._neighbors.postings import build_postings, find_candidates
from numballe._neighbors.reranking import RECALL_SAMPLE_SIZE, compute_recall
from numballe._neighbors.sparse import SparseIndex
from numballe._rows.sparse import SparseRows
from numballe._runtime.arrays import NO_ROW, Ints, invert_indices, sample_indices
from numballe._runtime.progress import logger, track_progress
from numballe._runtime.threads import allocate_per_worker

# The degree does not depend on n_neighbors, so that the graph is a function of the rows alone.
GRAPH_DEGREE = 20
# Refinement stops at this recall, at a smaller gain than this, or after this many passes.
TARGET_RECALL, MIN_RECALL_GAIN, MAX_PASSES = 0.97, 0.03, 3
# A recall that is still low after this many passes is due to local minima; longer lists escape.
MAX_NARROW_PASSES, WIDE_LIST_FACTOR = 2, 3
# Pivots lead to the hubs of count data, which share no rare feature with the query.
N_PIVOT_QUERIES = 50
N_LABEL_ITERATIONS, N_LABEL_NEIGHBORS = 5, 3


def estimate_graph_search_cost(rows: SparseRows, list_length: int) -> float:
    """Estimate the nanoseconds of one query's graph search."""
    return list_length * GRAPH_DEGREE * (80 + rows.matrix.nnz / len(rows))


def _select_pivots(exact_index: SparseIndex, degree: int) -> Ints:
    """Select random rows and their neighbours, among which hubs are the most probable."""
    # These rows are drawn independently of those that measure the recall.
    sample = np.random.default_rng(1).permutation(len(exact_index.rows))[:N_PIVOT_QUERIES]
    neighbor_indices = exact_index.query_indexed_rows(sample, degree).indices
    return np.union1d(sample, neighbor_indices).astype(np.int32)


def _order_by_locality(neighbor_indices: Ints) -> Ints:
    """Group the rows by propagating the lowest label, so that consecutive queries share rows."""
    labels = [np.arange(len(neighbor_indices), dtype=np.int32)]
    for _ in range(N_LABEL_ITERATIONS):
        labels.append(labels[-1][neighbor_indices[:, :N_LABEL_NEIGHBORS]].min(axis=1))
    return np.lexsort(labels)


class SparseGraph:
    """``neighbor_indices`` (n, degree) holds each row's approximate neighbours, nearest first."""

    def __init__(self, exact_index: SparseIndex) -> None:
        self._rows = rows = exact_index.rows
        self._degree = degree = min(GRAPH_DEGREE, len(rows) - 1)
        self._normalized = normalize_rows(rows.compacted)
        self._postings = build_postings(self._normalized, rows.compacted.n_features)
        self._pivots = _select_pivots(exact_index, degree)
        self._pivot_index = SparseIndex(rows.take(self._pivots))
        self._edges: Ints = np.empty((len(rows), 0), np.int32)

        all_rows, sample = np.arange(len(rows)), sample_indices(len(rows), RECALL_SAMPLE_SIZE)
        true_squared_radii = exact_index.query_indexed_rows(sample, degree).squared_distances[:, -1]
        entry_points, previous_recall = self._find_entry_points(rows), -np.inf
        order: Ints = all_rows
        for n_passes in range(MAX_PASSES + 1):
            self._list_length = degree * (WIDE_LIST_FACTOR if n_passes > MAX_NARROW_PASSES else 1)
            candidates = self._search(rows, entry_points, self._list_length, all_rows, order)
            self.neighbor_indices = np.ascontiguousarray(candidates[:, :degree])
            entry_points = self._edges = add_reverse_edges(self.neighbor_indices)
            order = _order_by_locality(self.neighbor_indices)
            distances = rows.compute_squared_distances(
                rows.take(sample), self.neighbor_indices[sample]
            )
            recall = compute_recall(distances, true_squared_radii)
            logger.debug("sparse graph: recall %.3f after %d passes", recall, n_passes)
            # One pass always runs, because it repairs the few lists that the sample misses.
            if n_passes and not previous_recall + MIN_RECALL_GAIN <= recall < TARGET_RECALL:
                break
            previous_recall = recall
        self._positions = invert_indices(order, len(order))

    def _find_entry_points(self, queries: SparseRows) -> Ints:
        """Combine the rows that share heavy features with the nearest pivots, which need none."""
        normalized = normalize_rows(self._rows.compact_queries(queries))
        candidates = find_candidates(self._postings, self._rows.ids, normalized)
        nearest_pivots = self._pivot_index.query(queries, self._degree + 1).indices
        return np.hstack([candidates, self._pivots[nearest_pivots]])

    def _search(
        self, queries: SparseRows, entry_points: Ints, list_length: int, excluded: Ints, order: Ints
    ) -> Ints:
        rows, knn = self._rows, KNeighborsResult.from_shape(len(queries), list_length)
        arguments = (
            self._normalized if queries is rows else normalize_rows(rows.compact_queries(queries)),
            self._normalized,
            entry_points,
            self._edges,
            knn.get_buffers(rows.ids, excluded),
            allocate_per_worker(rows.compacted.n_features, dtype=np.float32),
            allocate_per_worker(len(rows), dtype=np.int32),
        )
        cost = estimate_graph_search_cost(rows, list_length)
        for batch in track_progress(split_query_batches(len(queries), cost), "batch"):
            search_graph(batch.stop - batch.start, cost, order[batch], *arguments)
        return np.where(np.isinf(knn.squared_distances), NO_ROW, knn.indices)

    def query(self, queries: SparseRows, n_candidates: int, excluded: Ints) -> Ints:
        """Find each query's candidates, padded with NO_ROW if it reaches too few rows."""
        entry_points = self._find_entry_points(queries)
        order = np.argsort(self._positions[entry_points[:, 0]])
        list_length = max(n_candidates, self._list_length)
        candidates = self._search(queries, entry_points, list_length, excluded, order)
        return np.ascontiguousarray(candidates[:, :n_candidates])
