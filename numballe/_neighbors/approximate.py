"""Approximate search over dense rows: inverted lists, refined by pynndescent."""

import numpy as np

from numballe._neighbors.base import Index, KNeighborsResult
from numballe._neighbors.brute import BruteIndex
from numballe._neighbors.float32_view import N_AXES, Float32View
from numballe._neighbors.inverted_lists import InvertedLists, choose_cell_count, train_centroids
from numballe._neighbors.nndescent import run_descent
from numballe._neighbors.reranking import (
    RECALL_SAMPLE_SIZE,
    compute_recall,
    find_outliers,
    replace_if_nearer,
    rerank_candidates,
)
from numballe._rows.dense import DenseRows
from numballe._runtime.arrays import Floats, Ints, sample_indices
from numballe._runtime.memory import require_memory
from numballe._runtime.progress import logger

# The inverted lists' graph is refined for one iteration for each of these recalls that it misses.
REFINEMENT_RECALLS = (0.99, 0.8)
# The probes of one row may cost this many coordinates together, within the other two limits.
PROBED_COORDINATES, MIN_PROBES, MAX_PROBES = 1800, 8, 16
# A new row gets no refinement and no reverse candidates, so it probes this many times the cells.
QUERY_PROBE_FACTOR = 2
# Extra candidates absorb the quantisation error, and more of them the error of a projection.
N_EXTRA_CANDIDATES, PROJECTED_CANDIDATE_FACTOR = 2, 2
# Quantisation does not resolve squared distances below this fraction of the squared cell offset.
MIN_RESOLVED_FRACTION = 1e-3
EXACT_BATCH_ROWS = 8192


def _choose_max_probes(points: Floats, n_neighbors: int) -> int:
    n_rows, width = points.shape
    cell_size = n_rows / choose_cell_count(n_rows)
    n_probes = np.clip(PROBED_COORDINATES // width, MIN_PROBES, MAX_PROBES)
    return int(n_probes + 4 * n_neighbors / cell_size)


def estimate_approximate_cost(rows: DenseRows, n_neighbors: int) -> float:
    """Estimate the nanoseconds for each row, with one iteration of pynndescent."""
    n_cells, width = choose_cell_count(len(rows)), min(rows.n_features, 2 * N_AXES)
    n_scanned = n_cells + MIN_PROBES * len(rows) / n_cells
    return n_scanned * (1 + width / 80) + n_neighbors**2 * (30 + rows.n_features / 10)


class ApproximateIndex(Index):
    name = "nndescent"
    rows: DenseRows

    def __init__(self, rows: DenseRows, n_neighbors: int, overwrite_input: bool = False) -> None:
        self.rows, self._full_view = rows, Float32View.from_rows(rows)
        # The float32 and int16 coordinates, two candidate lists, and pynndescent's heaps.
        bytes_per_feature = 2 if rows.points.dtype == np.float32 else 6
        require_memory(
            len(rows) * (bytes_per_feature * rows.n_features + 60 * (n_neighbors + 3)),
            "the approximate neighbour search",
            f"Lower n_neighbors={n_neighbors}, or set n_landmarks below n_samples={len(rows)}.",
        )
        self._view = self._full_view.reduce_dimension(rows)
        points = self._view.transform(rows.points)
        centroids = train_centroids(points)
        probes = centroids.find_nearest(points, _choose_max_probes(points, n_neighbors))
        if overwrite_input:
            # Rows of one cell become adjacent in memory, which speeds up every later stage.
            self.order = np.argsort(probes[:, 0], kind="stable").astype(np.int32)
            self.rows, probes = rows.take_in_place(self.order), probes[self.order]
            points = self.rows.points if points is rows.points else points[self.order]
        self._lists = InvertedLists(points, self.rows.ids, centroids, probes)

    def _count_candidates(self, n_neighbors: int) -> int:
        factor = 1 if self._view.axes is None else PROJECTED_CANDIDATE_FACTOR
        return int(factor * (n_neighbors + 1 + N_EXTRA_CANDIDATES))

    def _search_exactly(
        self, queries: DenseRows, n_neighbors: int, excluded: Ints
    ) -> KNeighborsResult:
        """Search one batch of the rows after another, so that no copy of all rows is needed."""
        n_batches = max(len(self.rows) // max(EXACT_BATCH_ROWS, n_neighbors + 1), 1)
        candidates = [
            batch[BruteIndex(self.rows.take(batch)).query(queries, n_candidates).indices]
            for batch in np.array_split(np.arange(len(self.rows), dtype=np.int32), n_batches)
            if (n_candidates := min(n_neighbors + 1, len(batch)))
        ]
        return rerank_candidates(self.rows, queries, np.hstack(candidates), n_neighbors, excluded)

    def _search(self, queries: DenseRows, n_neighbors: int, excluded: Ints) -> KNeighborsResult:
        n_probes = QUERY_PROBE_FACTOR * _choose_max_probes(self._lists.points, n_neighbors)
        points = self._view.transform(queries.points)
        candidates = self._lists.query(points, self._count_candidates(n_neighbors), n_probes)
        knn = rerank_candidates(self.rows, queries, candidates, n_neighbors, excluded)
        self._refine_unresolved_queries(queries, knn, excluded)
        if len(incomplete := np.flatnonzero(np.isinf(knn.squared_distances[:, -1]))):
            exact = self._search_exactly(
                queries.take(incomplete), n_neighbors, excluded[incomplete]
            )
            replace_if_nearer(knn, incomplete, exact)
        return knn

    def _refine_unresolved_queries(
        self, queries: DenseRows, knn: KNeighborsResult, excluded: Ints
    ) -> None:
        """Search again, exactly, in the cell of each query in a near-duplicate cluster."""
        lists, nearest = self._lists, knn.indices[:, 0]
        squared_radii = knn.squared_distances[:, -1] * self._view.scale**2
        unresolved = np.flatnonzero(
            squared_radii < MIN_RESOLVED_FRACTION * lists.squared_cell_offsets[nearest]
        )
        cells = lists.probes[nearest[unresolved], 0]
        for cell in np.unique(cells):
            members, indices = lists.get_members(cell), unresolved[cells == cell]
            subset, n_candidates = queries.take(indices), min(knn.n_neighbors + 1, len(members))
            found = BruteIndex(self.rows.take(members)).query(subset, n_candidates).indices
            exact = rerank_candidates(
                self.rows, subset, members[found], knn.n_neighbors, excluded[indices]
            )
            replace_if_nearer(knn, indices, exact)

    def _refine_graph(
        self, knn: KNeighborsResult, n_iterations: int, seed: int
    ) -> KNeighborsResult:
        rows, view = self.rows, self._full_view
        points = self._lists.points if self._view is view else view.transform(rows.points)
        candidates = run_descent(points, knn, view.scale, n_iterations, seed)
        return rerank_candidates(rows, rows, candidates, knn.n_neighbors, np.arange(len(rows)))

    def query_all_rows(self, n_neighbors: int, seed: int = 0) -> KNeighborsResult:
        rows, all_rows = self.rows, np.arange(len(self.rows))
        candidates = self._lists.query_own_points(self._count_candidates(n_neighbors))
        n_kept = min(n_neighbors + N_EXTRA_CANDIDATES, len(rows) - 1)
        knn = rerank_candidates(rows, rows, candidates, n_kept, all_rows)

        # One exact search serves the sample that measures the recall, and the outliers.
        sample = sample_indices(len(rows), RECALL_SAMPLE_SIZE)
        searched = np.append(sample, find_outliers(knn))
        exact = self._search_exactly(rows.take(searched), n_kept, searched)
        true_squared_radii = exact.squared_distances[: len(sample), n_neighbors - 1]
        recall = compute_recall(knn.squared_distances[sample, :n_neighbors], true_squared_radii)
        logger.debug("inverted lists: recall %.3f", recall)

        if n_iterations := sum(recall < target for target in REFINEMENT_RECALLS):
            knn = self._refine_graph(knn, n_iterations, seed)
        self._refine_unresolved_queries(rows, knn, all_rows)
        self.recall = compute_recall(
            knn.squared_distances[sample, :n_neighbors], true_squared_radii
        )
        replace_if_nearer(knn, searched, exact)
        return knn.truncate_neighbors(n_neighbors)
