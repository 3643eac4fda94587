"""Exact search by float32 products of sketches, for data that no tree can prune."""

import statistics

import numpy as np

from numballe._neighbors.base import Index, KNeighborsResult, split_query_batches
from numballe._neighbors.candidate_filter import (
    DISTANCE_COUNTER,
    NEAR_DUPLICATE_COUNTER,
    NEAR_DUPLICATE_TOLERANCE,
    QUERY_BLOCK_SIZE,
    FilterArguments,
    FilterScratch,
    filter_candidates,
)
from numballe._neighbors.sketch import N_BOX_AXES, Sketcher, Sketches
from numballe._neighbors.sketch_tiles import build_sketch_tiles
from numballe._rows.dense import DenseRows
from numballe._runtime import threads
from numballe._runtime.arrays import NO_ROW, Floats, Ints, invert_indices, sample_indices
from numballe._runtime.memory import split_into_batches
from numballe._runtime.progress import track_progress
from numballe._runtime.simd_float32 import PANEL_WIDTH

MAX_TILE_ROWS = 256
# A larger query block reuses each memory load more often, but its queries need more distinct tiles.
MIN_QUERY_BLOCK_SIZE, MIN_QUERY_BLOCKS = 128, 50
N_PROBE_QUERIES, SCALE_SAMPLE_SIZE = 8, 64
# More axes make a sketch more expensive but prune more pairs, which pays off with more rows.
ROWS_PER_AXIS, MIN_AXES, MAX_AXES = 80, 96, 256
# A query that encounters MAX_NEAR_DUPLICATES sampled near-duplicates is repeated with the sketches
# centred on their cluster, recursively up to MAX_RECENTERINGS times.
MAX_NEAR_DUPLICATES, MAX_RECENTERINGS = 6, 3
# The square of the scale must be finite.
MAX_SCALE_EXPONENT = 500
# The single-thread time of one float32 multiply-add.
PRODUCT_NANOSECONDS = 0.016


def _compute_bisection_bounds(n_rows: int, max_rows: int) -> Ints:
    """Return the bounds of the k-d tree nodes at the first depth with at most ``max_rows`` each."""
    depth = ((n_rows - 1) // max_rows).bit_length()
    return np.arange((1 << depth) + 1) * n_rows >> depth


def _estimate_distance_cost(rows: DenseRows) -> float:
    """Estimate the nanoseconds of one float64 distance."""
    return 15 + rows.n_features / 8


def estimate_min_query_cost(rows: DenseRows, n_neighbors: int) -> float:
    """Estimate the nanoseconds that a query takes even with perfect pruning."""
    sketch_cost = rows.n_features * (2 + _choose_axis_count(rows) / 30)
    candidate_cost = _estimate_distance_cost(rows) + n_neighbors / 4
    return sketch_cost + 6 * n_neighbors * candidate_cost + 1000


def _choose_axis_count(rows: DenseRows) -> int:
    n_axes = N_BOX_AXES * (len(rows) // ROWS_PER_AXIS // N_BOX_AXES)
    return min(max(n_axes, MIN_AXES), MAX_AXES, rows.n_features)


class BruteIndex(Index):
    """Brute-force search. It prunes best with rows in k-d tree order and a PCA ``sketcher``."""

    name = "brute"
    rows: DenseRows

    def __init__(
        self,
        rows: DenseRows,
        sketcher: Sketcher | None = None,
        max_recenterings: int = MAX_RECENTERINGS,
    ) -> None:
        self.rows, self._max_recenterings = rows, max_recenterings
        self._query_costs: dict[int, float] = {}
        self._sketcher = sketcher or _build_unrotated_sketcher(rows, rows.compute_robust_center())
        self._sketches = self._sketcher.compute_sketches(rows.points)
        n_box_axes = self._sketcher.segment_ends[1] - 2
        tile_bounds = _compute_bisection_bounds(len(rows), MAX_TILE_ROWS)
        self._tiles = build_sketch_tiles(self._sketches.entries, n_box_axes, tile_bounds)

    def _run_filter(
        self, queries: DenseRows, sketches: Sketches, n_neighbors: int, excluded: Ints
    ) -> tuple[KNeighborsResult, FilterArguments, float]:
        """Return the neighbours, the kernel's arguments, and its counted work in nanoseconds."""
        n_queries, rows = len(queries), self.rows
        knn = KNeighborsResult.from_shape(n_queries, n_neighbors)
        scratch = FilterScratch.from_tile_count(len(self._tiles.boxes))
        arguments = FilterArguments(
            rows.point_bytes,
            self._sketches,
            self._tiles,
            self._sketcher.segment_ends,
            self._sketcher.scale**2,
            queries.point_bytes,
            sketches,
            knn.get_buffers(rows.ids, excluded),
            MAX_NEAR_DUPLICATES if self._max_recenterings else -1,
            np.zeros((n_queries, 2), np.int64),
        )
        query_cost = len(rows) * self._sketcher.n_coordinates * PRODUCT_NANOSECONDS / 2
        query_cost += estimate_min_query_cost(rows, n_neighbors)
        n_workers = threads.choose_worker_count(n_queries * query_cost)
        max_block_size = min(
            max(len(rows) // MIN_QUERY_BLOCKS, MIN_QUERY_BLOCK_SIZE), QUERY_BLOCK_SIZE
        )
        block_size = min(max_block_size, max(n_queries // n_workers, 4))
        block_bounds = _compute_bisection_bounds(n_queries, block_size)
        blocks = np.column_stack([block_bounds[:-1], block_bounds[1:]])
        block_cost = query_cost * max(block_bounds[1], 1)
        for batch in track_progress(split_query_batches(len(blocks), block_cost), "batch"):
            # Adjacent blocks cost about the same, so round-robin assignment balances the load.
            interleaved = np.concatenate(
                [blocks[batch][worker::n_workers] for worker in range(n_workers)]
            )
            filter_candidates(len(interleaved), block_cost, interleaved, arguments, scratch)
        product_cost = scratch.product_counts.sum() * PANEL_WIDTH * PRODUCT_NANOSECONDS
        n_distances = arguments.counters[:, DISTANCE_COUNTER].sum()
        return knn, arguments, product_cost + n_distances * _estimate_distance_cost(rows)

    def _search(self, queries: DenseRows, n_neighbors: int, excluded: Ints) -> KNeighborsResult:
        if queries is self.rows:
            return self._search_with_recentering(queries, self._sketches, n_neighbors, excluded)
        sketches = self._sketcher.compute_sketches(queries.points)
        if len(queries) <= MIN_QUERY_BLOCK_SIZE or len(self._tiles.centers) <= 4:
            return self._search_with_recentering(queries, sketches, n_neighbors, excluded)
        order = np.argsort(self._find_nearest_tiles(sketches), kind="stable")
        sketches = Sketches._make(array[order] for array in sketches)
        knn = self._search_with_recentering(
            queries.take(order), sketches, n_neighbors, excluded[order]
        )
        inverse_indices = invert_indices(order, len(order))
        return KNeighborsResult(
            knn.indices[inverse_indices], knn.squared_distances[inverse_indices]
        )

    def _find_nearest_tiles(self, sketches: Sketches) -> Ints:
        centers = self._tiles.centers
        leading_coordinates = sketches.entries[:, 1 : 1 + centers.shape[1]]
        half_squared_norms = (centers**2).sum(1) / 2
        nearest_tiles = [
            (half_squared_norms - leading_coordinates[batch] @ centers.T).argmin(1)
            for batch in split_into_batches(len(leading_coordinates), 512)
        ]
        return np.concatenate(nearest_tiles)

    def _search_with_recentering(
        self, queries: DenseRows, sketches: Sketches, n_neighbors: int, excluded: Ints
    ) -> KNeighborsResult:
        """Search, then repeat the queries in each near-duplicate cluster, centred on that cluster.

        The rounding error of float32 is proportional to a row's distance from the centre.
        """
        rows = self.rows
        knn, arguments, _ = self._run_filter(queries, sketches, n_neighbors, excluded)
        near_duplicate_counts = arguments.counters[:, NEAR_DUPLICATE_COUNTER]
        pending = np.flatnonzero(near_duplicate_counts == arguments.max_near_duplicates)
        while len(pending):
            last_neighbors = knn.indices[pending, -1]
            center = rows.points[last_neighbors[0]].astype(np.float64)
            squared_offsets = rows.compute_squared_distances_to_point(center)
            squared_norm = self._sketches.squared_norms[last_neighbors[0]] / self._sketcher.scale**2
            max_squared_offset = 4 * NEAR_DUPLICATE_TOLERANCE * squared_norm
            is_in_cluster = squared_offsets[last_neighbors] <= max_squared_offset
            retried, pending = pending[is_in_cluster], pending[~is_in_cluster]

            # By the triangle inequality, all true neighbours are within these radii of the centre.
            radii = 2 * np.sqrt(knn.squared_distances[retried, -1])
            radii += np.sqrt(squared_offsets[last_neighbors[is_in_cluster]])
            cluster_indices = np.flatnonzero(squared_offsets <= (1.001 * radii.max()) ** 2)
            cluster = rows.take(cluster_indices)
            sketcher = _build_unrotated_sketcher(cluster, center)
            index = BruteIndex(cluster, sketcher, self._max_recenterings - 1)

            renumbered = invert_indices(cluster_indices, len(rows))[excluded[retried]]
            renumbered = np.where(excluded[retried] == NO_ROW, NO_ROW, renumbered).astype(np.int64)
            cluster_knn = index._search(queries.take(retried), n_neighbors, renumbered)
            knn.indices[retried] = cluster_indices[cluster_knn.indices]
            knn.squared_distances[retried] = cluster_knn.squared_distances
        return knn

    def estimate_query_cost(self, n_neighbors: int) -> float:
        """Estimate a query's nanoseconds from operation counts on a few rows, without a clock."""
        n_neighbors = min(n_neighbors, len(self.rows) - 1)
        if n_neighbors not in self._query_costs:
            probes = sample_indices(len(self.rows), N_PROBE_QUERIES)[:, None]
            costs = [self._estimate_row_cost(row_index, n_neighbors) for row_index in probes]
            self._query_costs[n_neighbors] = statistics.fmean(costs)
        return self._query_costs[n_neighbors]

    def _estimate_row_cost(self, row_index: Ints, n_neighbors: int) -> float:
        sketches = Sketches._make(array[row_index] for array in self._sketches)
        return self._run_filter(self.rows.take(row_index), sketches, n_neighbors, row_index)[2]


def compute_scale(rows: DenseRows, center: Floats) -> float:
    """Scale by the median row, so that a few huge values cannot make the others underflow."""
    sample = rows.points[sample_indices(len(rows), SCALE_SAMPLE_SIZE)]
    max_offsets = abs(sample - center).max(axis=1)
    median_offset = np.median(max_offsets[max_offsets > 0]) if max_offsets.any() else 1.0
    return 2.0 ** min(-int(np.frexp(median_offset)[1]), MAX_SCALE_EXPONENT)


def _build_unrotated_sketcher(rows: DenseRows, center: Floats) -> Sketcher:
    return Sketcher(
        center, compute_scale(rows, center), np.empty((len(center), 0)), has_remainder=True
    )


def build_brute_index(rows: DenseRows, n_neighbors: int) -> BruteIndex:
    """Build an index on the leading principal axes, plus the residual if they prune poorly."""
    center = rows.compute_robust_center()
    axes = rows.compute_principal_axes(_choose_axis_count(rows))[0]
    spans_all_features = axes.shape[1] == rows.n_features
    scale = compute_scale(rows, center)
    index = BruteIndex(rows, Sketcher(center, scale, axes, has_remainder=False))
    unpruned_cost = len(rows) * rows.n_features * PRODUCT_NANOSECONDS
    unpruned_cost += estimate_min_query_cost(rows, n_neighbors)
    if spans_all_features or index.estimate_query_cost(n_neighbors) < unpruned_cost:
        return index
    return BruteIndex(rows, Sketcher(center, scale, axes[:, :N_BOX_AXES], has_remainder=True))
