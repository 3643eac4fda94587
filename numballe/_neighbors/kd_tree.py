"""Exact search in a balanced k-d tree.

With many features, the tree is built on a projection onto a few principal components. Projected
distances never exceed the true ones, so pruning by them loses no neighbour.
"""

from typing import Any, NamedTuple

import numpy as np

from numballe._neighbors.base import (
    Index,
    KNeighborsResult,
    NeighborBuffers,
    insert_neighbor,
    split_query_batches,
)
from numballe._rows.dense import DenseRows, compute_squared_distance
from numballe._rows.matmul import multiply_matrices
from numballe._runtime.arrays import Floats, Ints, invert_indices, sample_indices
from numballe._runtime.float_bytes import FloatBytes, load_float
from numballe._runtime.kernels import inlined_subroutine, subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.progress import track_progress
from numballe._runtime.simd_float64 import (
    LANES,
    add_squared_difference,
    broadcast_scalar,
    load_vector,
    store_vector,
)
from numballe._runtime.threads import allocate_per_worker

LEAF_SIZE = 24
MAX_UNPROJECTED_FEATURES = 6
MAX_PROJECTION_AXES = 16
# The projection discards trailing components with under the first fraction of the variance. In
# distant clusters or anisotropic data only those separate neighbours, so the second is tried too.
DISCARDED_VARIANCE_FRACTIONS = (1e-3, 1e-14)
# Covers the rounding error of the projection, relative to the norms of the projected rows.
PROJECTION_TOLERANCE = 1e-12
N_PROBE_QUERIES = 24
# If a query computes more full distances per neighbour than this, the wider projection is tried.
MAX_DISTANCES_PER_NEIGHBOR = 10
MAX_DEPTH = 64


class KDTreeArrays(NamedTuple):
    """Node v has the children 2v and 2v + 1, and the root is 1.

    The p-th node at depth t holds the rows from ``p * n >> t`` up to ``(p + 1) * n >> t``.
    """

    depth: int
    is_projected: bool
    boxes: Floats  # (nodes, g, 2): each node's minimum and maximum along each axis
    columns: Floats  # (g, n + padding): the projected rows, transposed
    points: FloatBytes  # (n, D)


class _TraversalScratch(NamedTuple):
    """Per worker: a stack of nodes, their bounds, and counts of scanned rows and full distances."""

    nodes: Ints
    bounds: Floats
    counters: Ints


@subroutine
def _partition_keys(keys: Floats, order: Ints, rank: int) -> None:
    """Move the ``rank`` smallest keys to the front, by quickselect with a branchless inner loop."""
    low, high = 0, len(keys)
    random_state = np.uint64(high)
    is_inclusive, pivot = False, 0.0
    while high - low > 1:
        if not is_inclusive:
            random_state = random_state * np.uint64(6364136223846793005) + np.uint64(1)
            pivot = keys[low + np.int64(random_state >> np.uint64(33)) % (high - low)]
        split = np.uint64(low)
        for i in range(np.uint64(low), np.uint64(high)):
            key, row = keys[i], order[i]
            keys[i], order[i] = keys[split], order[split]
            keys[split], order[split] = key, row
            split += np.uint64((key < pivot) | (is_inclusive & (key == pivot)))
        boundary: Any = np.int64(split)
        if boundary == rank or (is_inclusive and boundary > rank):
            return
        # A minimal pivot moves nothing, so the next pass also moves the keys that equal it.
        is_inclusive = boundary == low
        if boundary < rank:
            low = boundary
        else:
            high = boundary


@parallel_kernel
def _split_nodes(
    worker: int,
    start: int,
    stop: int,
    depth: int,
    projected: Floats,
    order: Ints,
    keys: Floats,
    boxes: Floats,
) -> None:
    """Compute the bounding boxes at one depth, and bisect each node along its widest axis."""
    n_rows = len(order)
    for node_offset in range(start, stop):
        node = (1 << depth) + node_offset
        low, high = node_offset * n_rows >> depth, (node_offset + 1) * n_rows >> depth
        rows, node_keys = order[low:high], keys[low:high]
        widest_axis, max_extent = 0, -1.0
        for axis in range(projected.shape[1]):
            lower, upper = np.inf, -np.inf
            for i in range(len(rows)):
                value = projected[np.uint32(rows[i]), axis]
                lower = value if value < lower else lower
                upper = value if value > upper else upper
            boxes[node, axis, 0], boxes[node, axis, 1] = lower, upper
            if upper - lower > max_extent:
                widest_axis, max_extent = axis, upper - lower
        if 2 * node < len(boxes):
            for i in range(len(rows)):
                node_keys[i] = projected[np.uint32(rows[i]), widest_axis]
            median_row = (2 * node_offset + 1) * n_rows >> (depth + 1)
            _partition_keys(node_keys, rows, median_row - low)


@inlined_subroutine
def _compute_squared_box_distance(box: Floats, point: Floats) -> float:
    """Return the squared distance from a point (g,) to the nearest point of a box (g, 2)."""
    total = 0.0
    for axis in range(len(point)):
        below, above = box[axis, 0] - point[axis], point[axis] - box[axis, 1]
        gap = below if below > above else above
        gap = gap if gap > 0.0 else 0.0
        total += gap * gap
    return total


@parallel_kernel
def _search_tree(
    worker: int,
    start: int,
    stop: int,
    tree: KDTreeArrays,
    projected_queries: Floats,
    queries: FloatBytes,
    buffers: NeighborBuffers,
    scratch: _TraversalScratch,
) -> None:
    """Search for ``queries`` (m, D) by branch and bound (Friedman, Bentley & Finkel 1977).

    Each query descends to the nearer child and pushes the other. A node is pruned once its box is
    farther than the current k-th neighbour. In a leaf, distances to ``projected_queries`` (m, g)
    are computed for four rows at a time, and full distances only for rows within that radius.
    """
    depth, is_projected, boxes, columns, points = tree
    neighbor_indices, squared_distances, ids, excluded = buffers
    nodes, bounds = scratch.nodes[worker], scratch.bounds[worker]
    counters = scratch.counters[worker]
    leaf_distances = bounds[MAX_DEPTH:]
    n_rows, last = len(points), neighbor_indices.shape[1] - 1
    for i in range(start, stop):
        point, squared_radius = projected_queries[i], np.inf
        query, squared_norm = queries[i], 0.0
        for feature in range(len(query) if is_projected else 0):
            squared_norm += load_float(query, feature) * load_float(query, feature)
        margin = PROJECTION_TOLERANCE * np.sqrt(squared_norm)
        nodes[0], bounds[0], stack_size = 1, 0.0, 1
        while stack_size:
            stack_size -= 1
            node, bound = nodes[stack_size], bounds[stack_size]
            while bound <= squared_radius and node < 1 << depth:
                left_bound = _compute_squared_box_distance(boxes[np.uint64(2 * node)], point)
                right_bound = _compute_squared_box_distance(boxes[np.uint64(2 * node + 1)], point)
                node = 2 * node + (right_bound < left_bound)
                bound = right_bound if right_bound < left_bound else left_bound
                far_bound = left_bound if right_bound < left_bound else right_bound
                nodes[stack_size], bounds[stack_size] = node ^ 1, far_bound
                stack_size += far_bound <= squared_radius
            if bound > squared_radius:
                continue
            node_offset = node - (1 << depth)
            low, high = node_offset * n_rows >> depth, (node_offset + 1) * n_rows >> depth
            for first_row in range(low, high, LANES):
                total = broadcast_scalar(0.0)
                for axis in range(len(point)):
                    values = load_vector(columns, axis * columns.shape[1] + first_row)
                    total = add_squared_difference(total, values, broadcast_scalar(point[axis]))
                store_vector(leaf_distances, first_row - low, total)
            counters[0] += high - low
            for row in range(low, high):
                squared_distance = leaf_distances[np.uint64(row - low)]
                if squared_distance > squared_radius or row == excluded[i]:
                    continue
                if is_projected:
                    squared_distance = compute_squared_distance(query, points[row])
                    counters[1] += 1
                insert_neighbor(
                    neighbor_indices[i], squared_distances[i], ids, row, squared_distance
                )
                squared_radius = squared_distances[i, last]
                if is_projected:
                    radius = np.sqrt(squared_radius) * (1 + PROJECTION_TOLERANCE) + margin
                    squared_radius = radius**2


def compute_pca_projections(rows: DenseRows) -> list[Floats | None]:
    """Return the candidate projections, narrowest first. None means the original features."""
    if rows.n_features <= MAX_UNPROJECTED_FEATURES:
        return [None]
    axes, variances = rows.compute_principal_axes(MAX_PROJECTION_AXES)
    tail_variances = np.cumsum(variances[::-1])[::-1]
    widths = {
        np.count_nonzero(tail_variances >= fraction * tail_variances[0])
        for fraction in DISCARDED_VARIANCE_FRACTIONS
    }
    return [np.ascontiguousarray(axes[:, :width]) for width in sorted(widths)]


class KDTreeIndex(Index):
    name = "tree"
    rows: DenseRows
    order: Ints

    def __init__(self, rows: DenseRows, axes: Floats | None, overwrite_input: bool = False) -> None:
        n_rows, self._axes = len(rows), axes
        self._mean_counters: dict[int, Floats] = {}
        projected = self._project_points(rows.points)
        leaf_depth = ((n_rows - 1) // LEAF_SIZE).bit_length()
        boxes = np.empty((2 << leaf_depth, projected.shape[1], 2))
        self.order, keys = np.arange(n_rows, dtype=np.int32), np.empty(n_rows)
        for depth in range(leaf_depth + 1):
            cost = (n_rows >> depth) * (16 + 2 * projected.shape[1])
            _split_nodes(1 << depth, cost, depth, projected, self.order, keys, boxes)
        columns = np.zeros((projected.shape[1], n_rows + LANES))
        columns[:, :n_rows] = projected.take(self.order, axis=0).T
        # Spatially close rows become close in memory, which speeds up every later stage.
        if overwrite_input and axes is not None:
            self.rows = rows.take_in_place(self.order)
        else:
            self.rows = rows.take(self.order)
        self._tree = KDTreeArrays(
            leaf_depth, axes is not None, boxes, columns, self.rows.point_bytes
        )

    def _project_points(self, points: Floats) -> Floats:
        if self._axes is None:
            return points.astype(np.float64, copy=False)
        return multiply_matrices(points, self._axes)

    def _search(self, queries: DenseRows, n_neighbors: int, excluded: Ints) -> KNeighborsResult:
        return self._search_with_counters(queries, n_neighbors, excluded)[0]

    def _search_with_counters(
        self, queries: DenseRows, n_neighbors: int, excluded: Ints
    ) -> tuple[KNeighborsResult, Ints]:
        knn = KNeighborsResult.from_shape(len(queries), n_neighbors)
        counters = allocate_per_worker(2, dtype=np.int64)
        nodes = allocate_per_worker(MAX_DEPTH, dtype=np.int64)
        bounds = allocate_per_worker(MAX_DEPTH + LEAF_SIZE + LANES)
        scratch = _TraversalScratch(nodes, bounds, counters)
        cost = n_neighbors * (60 + 10 * queries.n_features)
        if len(queries) > 100 * N_PROBE_QUERIES:
            cost = max(cost, int(self.estimate_query_cost(n_neighbors)))
        for batch in track_progress(split_query_batches(len(queries), cost), "batch"):
            points = queries.point_bytes[batch]
            buffers = NeighborBuffers(
                knn.indices[batch], knn.squared_distances[batch], self.rows.ids, excluded[batch]
            )
            projected = self._project_points(queries.points[batch])
            _search_tree(len(points), cost, self._tree, projected, points, buffers, scratch)
        return knn, counters

    def count_operations(self, n_neighbors: int) -> Floats:
        """Return the mean numbers of scanned rows and of full distances, over a few queries."""
        n_neighbors = min(n_neighbors, len(self.rows) - 1)
        if n_neighbors not in self._mean_counters:
            probes = sample_indices(len(self.rows), N_PROBE_QUERIES)
            _, counters = self._search_with_counters(self.rows.take(probes), n_neighbors, probes)
            self._mean_counters[n_neighbors] = counters.sum(axis=0)[:2] / len(probes)
        return self._mean_counters[n_neighbors]

    def estimate_operation_cost(self, n_scanned: float, n_distances: float) -> float:
        scan_cost = 1.5 + 0.4 * len(self._tree.columns)
        return n_scanned * scan_cost + n_distances * (15 + 0.3 * self.rows.n_features)

    def estimate_query_cost(self, n_neighbors: int) -> float:
        """Estimate a query's nanoseconds from operation counts, without a clock."""
        return self.estimate_operation_cost(*self.count_operations(n_neighbors))


def build_tree_index(
    rows: DenseRows, n_neighbors: int, overwrite_input: bool = False
) -> KDTreeIndex:
    narrow_axes, *wider_axes = compute_pca_projections(rows)
    tree = KDTreeIndex(rows, narrow_axes, overwrite_input)
    if (
        wider_axes
        and tree.count_operations(n_neighbors)[1] > MAX_DISTANCES_PER_NEIGHBOR * n_neighbors
    ):
        narrow_cost = tree.estimate_query_cost(n_neighbors)
        wider_tree = KDTreeIndex(tree.rows, wider_axes[0], overwrite_input=True)
        if wider_tree.estimate_query_cost(n_neighbors) < narrow_cost:
            wider_tree.order = tree.order[wider_tree.order]
            return wider_tree
        # If the points were permuted in place, this restores the narrow tree's order.
        wider_tree.rows.take_in_place(invert_indices(wider_tree.order, len(rows)))
    return tree
