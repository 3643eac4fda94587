"""The brute-force kernel, which prunes pairs by increasingly tight and expensive bounds.

A tile's bounding box prunes all its rows for most queries. For the others, the inner products of
sketches are accumulated by segment, and a query leaves a panel once all its rows are pruned. The
few remaining distances are computed in float64, so float32 rounding never changes the result.
"""

from typing import NamedTuple, Self

import numpy as np

from numballe._neighbors.base import NeighborBuffers, insert_neighbor
from numballe._neighbors.sketch import FLOAT32_ROUNDING, N_BOX_AXES, UNDERFLOW_MARGIN, Sketches
from numballe._neighbors.sketch_tiles import SketchTiles, allocate_aligned
from numballe._rows.dense import compute_squared_distance
from numballe._runtime.arrays import EPSILON, Floats, Ints
from numballe._runtime.float_bytes import FloatBytes
from numballe._runtime.kernels import inlined_subroutine, subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.simd_float32 import (
    PANEL_WIDTH,
    compare_greater_equal,
    count_trailing_zeros,
    load_panel,
    multiply_add_panel,
    store_panel,
)
from numballe._runtime.threads import allocate_per_worker

# The number of queries that are processed in one pass over the rows.
QUERY_BLOCK_SIZE = 512
# This many tiles are visited nearest first, so that the search radii shrink quickly.
N_NEAREST_TILES = 48
# Float32 products cannot separate rows whose squared distance over squared norm is below this.
NEAR_DUPLICATE_TOLERANCE = 1e-3
# One evaluated candidate in this many is tested as a near-duplicate of the k-th neighbour.
NEAR_DUPLICATE_CHECK_INTERVAL = 32
# Columns of ``FilterArguments.counters``.
DISTANCE_COUNTER, NEAR_DUPLICATE_COUNTER = range(2)


class FilterArguments(NamedTuple):
    """The inputs and outputs of one search.

    A query is aborted after ``max_near_duplicates`` near-duplicates, for a recentred search.
    """

    points: FloatBytes  # (n, D)
    row_sketches: Sketches
    tiles: SketchTiles
    segment_ends: Ints  # of the sketches' segments
    squared_scale: float  # from squared distances to the sketches' units
    queries: FloatBytes  # (m, D)
    sketches: Sketches
    buffers: NeighborBuffers
    max_near_duplicates: int
    counters: Ints  # (m, 2)


class FilterScratch(NamedTuple):
    """Per-worker buffers. A query's slot is its index in the block."""

    sums: Floats  # (QUERY_BLOCK_SIZE, PANEL_WIDTH): partial -|x|²/2 + q·x of each active query
    limits: Floats  # by slot: the minimum sum, the search radius², the distance² to a box
    box_coordinates: Floats  # (N_BOX_AXES, QUERY_BLOCK_SIZE): the queries' leading coordinates
    slots: Ints  # the queries near the current tile, and those active in the current panel
    nearest_tiles: Ints
    tile_distances: Floats  # squared, from the block's centre to the nearest tiles' centres
    is_visited: Ints  # by tile
    product_counts: Ints  # the number of scalar-by-panel products

    @classmethod
    def from_tile_count(cls, n_tiles: int) -> Self:
        n_workers = len(allocate_per_worker(0))
        return cls(
            allocate_aligned((n_workers, QUERY_BLOCK_SIZE + 4, PANEL_WIDTH)),
            allocate_aligned((n_workers, 3, QUERY_BLOCK_SIZE + 16)),
            allocate_aligned((n_workers, N_BOX_AXES, QUERY_BLOCK_SIZE + 16)),
            np.zeros((n_workers, 2, QUERY_BLOCK_SIZE + 16), np.int64),
            allocate_per_worker(N_NEAREST_TILES, dtype=np.int32),
            allocate_per_worker(N_NEAREST_TILES),
            allocate_per_worker(n_tiles, dtype=np.int32),
            allocate_per_worker(1, dtype=np.int64),
        )


@inlined_subroutine
def _set_limits(
    limits: Floats, slot: int, squared_radius: float, squared_norm: float, n_features: int
) -> None:
    """Set a query's minimum sum and squared search radius, both rounded conservatively.

    |q - x|² ≤ r² is equivalent to q·x - |x|²/2 ≥ (|q|² - r²)/2.
    """
    margin = (n_features + 16) * EPSILON * (squared_norm + squared_radius)
    min_sum = 0.5 * (squared_norm - squared_radius - margin)
    limits[0, slot] = min_sum - 2 * FLOAT32_ROUNDING * abs(min_sum) - UNDERFLOW_MARGIN
    radius = np.sqrt(squared_radius) * (1 + 1e-5) + 4 * FLOAT32_ROUNDING * np.sqrt(squared_norm)
    limits[1, slot] = radius * radius + UNDERFLOW_MARGIN


@inlined_subroutine
def _select_queries_near_box(
    box: Floats, box_coordinates: Floats, limits: Floats, n_queries: int, selected_slots: Ints
) -> int:
    """List the queries whose search radius reaches the box, and return their number."""
    squared_distances, zero = limits[2], np.float32(0)
    for slot in range(n_queries):
        squared_distances[slot] = zero
    for axis in range(box.shape[1]):
        lower, upper, coordinates = box[0, axis], box[1, axis], box_coordinates[axis]
        for slot in range(n_queries):
            below, above = lower - coordinates[slot], coordinates[slot] - upper
            gap = below if below > above else above
            gap = gap if gap > zero else zero
            squared_distances[slot] += gap * gap
    n_selected = 0
    for slot in range(n_queries):
        selected_slots[np.uint64(n_selected)] = slot
        n_selected += squared_distances[slot] <= limits[1, slot]
    return n_selected


@inlined_subroutine
def _add_segment(
    panel: Floats,
    begin: int,
    end: int,
    sketches: Floats,
    min_sums: Floats,
    active_slots: Ints,
    n_active: int,
    selected_slots: Ints,
    sums: Floats,
) -> int:
    """Add one segment to the active queries' sums, and return how many remain unpruned.

    Their slots and sums are compacted to the front of ``selected_slots`` and ``sums``. Queries are
    processed in fours, so that each load of the panel serves eight accumulator registers.
    """
    n_selected, n_entries = 0, sketches.shape[1]
    for padding in range(n_active, n_active + 3):
        active_slots[np.uint64(padding)] = active_slots[np.uint64(n_active - 1)]
    for offset in range(0, n_active, 4):
        a, b = active_slots[np.uint64(offset)], active_slots[np.uint64(offset + 1)]
        c, d = active_slots[np.uint64(offset + 2)], active_slots[np.uint64(offset + 3)]
        if begin == 1:
            sum_a = sum_b = sum_c = sum_d = load_panel(panel, 0)
        else:
            sum_a = load_panel(sums, offset * PANEL_WIDTH)
            sum_b = load_panel(sums, (offset + 1) * PANEL_WIDTH)
            sum_c = load_panel(sums, (offset + 2) * PANEL_WIDTH)
            sum_d = load_panel(sums, (offset + 3) * PANEL_WIDTH)
        for entry in range(begin, end - 1):
            row_entries = load_panel(panel, entry * PANEL_WIDTH)
            sum_a = multiply_add_panel(sketches, a * n_entries + entry, row_entries, sum_a)
            sum_b = multiply_add_panel(sketches, b * n_entries + entry, row_entries, sum_b)
            sum_c = multiply_add_panel(sketches, c * n_entries + entry, row_entries, sum_c)
            sum_d = multiply_add_panel(sketches, d * n_entries + entry, row_entries, sum_d)
        tail_norms = load_panel(panel, (end - 1) * PANEL_WIDTH)
        for position, slot, total in (
            (offset, a, sum_a),
            (offset + 1, b, sum_b),
            (offset + 2, c, sum_c),
            (offset + 3, d, sum_d),
        ):
            tail_entry = slot * n_entries + end - 1
            upper_bounds = multiply_add_panel(sketches, tail_entry, tail_norms, total)
            store_panel(sums, n_selected * PANEL_WIDTH, total)
            selected_slots[np.uint64(n_selected)] = slot
            has_candidate = compare_greater_equal(min_sums, slot, upper_bounds) != 0
            n_selected += has_candidate & (position < n_active)
    return n_selected


@inlined_subroutine
def _evaluate_candidate(arguments: FilterArguments, query: int, row: int) -> bool:
    """Insert a row into a query's list if it is near enough. Return False to abort the query."""
    neighbor_indices, squared_distances, ids, _ = arguments.buffers
    points, counters = arguments.points, arguments.counters[query]
    counters[DISTANCE_COUNTER] += 1
    is_check_due = counters[DISTANCE_COUNTER] % NEAR_DUPLICATE_CHECK_INTERVAL == 0
    if is_check_due and squared_distances[query, -1] < np.inf:
        separation = compute_squared_distance(points[row], points[neighbor_indices[query, -1]])
        tolerance = NEAR_DUPLICATE_TOLERANCE * arguments.row_sketches.squared_norms[row]
        counters[NEAR_DUPLICATE_COUNTER] += separation * arguments.squared_scale < tolerance
        if counters[NEAR_DUPLICATE_COUNTER] == arguments.max_near_duplicates:
            return False
    squared_distance = compute_squared_distance(arguments.queries[query], points[row])
    insert_neighbor(neighbor_indices[query], squared_distances[query], ids, row, squared_distance)
    return True


@inlined_subroutine
def _evaluate_panel(
    arguments: FilterArguments,
    query: int,
    first_row: int,
    bounds: Floats,
    limits: Floats,
    slot: int,
) -> None:
    """Evaluate the rows that ``bounds`` (PANEL_WIDTH,) do not prune, the best bound first."""
    squared_norm, n_features = arguments.sketches.squared_norms[query], arguments.points.shape[1]
    lanes = compare_greater_equal(limits, slot, load_panel(bounds, 0))
    while lanes:
        best_lane = count_trailing_zeros(lanes)
        remaining_lanes = lanes & (lanes - 1)
        best_bound = bounds[np.uint64(best_lane)]
        while remaining_lanes:
            lane = count_trailing_zeros(remaining_lanes)
            remaining_lanes &= remaining_lanes - 1
            bound = bounds[np.uint64(lane)]
            best_lane = lane if bound > best_bound else best_lane
            best_bound = max(bound, best_bound)
        lanes &= ~(1 << best_lane)
        if first_row + best_lane == arguments.buffers.excluded[query]:
            continue
        if not _evaluate_candidate(arguments, query, first_row + best_lane):
            limits[0, slot], limits[1, slot] = np.inf, -1.0
            return
        squared_radius = arguments.buffers.squared_distances[query, -1] * arguments.squared_scale
        _set_limits(limits, slot, squared_radius, squared_norm, n_features)
        lanes &= compare_greater_equal(limits, slot, load_panel(bounds, 0))


@subroutine
def _search_tile(
    arguments: FilterArguments,
    tile: int,
    first_query: int,
    n_queries: int,
    scratch: FilterScratch,
    worker: int,
) -> None:
    """Search one tile for the ``n_queries`` queries that start at ``first_query``."""
    tiles, segment_ends = arguments.tiles, arguments.segment_ends
    sketches = arguments.sketches.entries[first_query:]
    sums, limits = scratch.sums[worker], scratch.limits[worker]
    near_slots, active_slots = scratch.slots[worker, 0], scratch.slots[worker, 1]
    n_near_slots = _select_queries_near_box(
        tiles.boxes[tile], scratch.box_coordinates[worker], limits, n_queries, near_slots
    )
    for first_row in range(tiles.bounds[tile], tiles.bounds[tile + 1], PANEL_WIDTH):
        panel = tiles.panels[tile, (first_row - tiles.bounds[tile]) // PANEL_WIDTH]
        n_active, slots = n_near_slots, near_slots
        for segment in range(len(segment_ends) - 1):
            if n_active == 0:
                break
            begin, end = segment_ends[segment], segment_ends[segment + 1]
            scratch.product_counts[worker, 0] += n_active * (end - begin + 4)
            n_active = _add_segment(
                panel, begin, end, sketches, limits, slots, n_active, active_slots, sums
            )
            slots = active_slots
        for position in range(n_active):
            slot, last = active_slots[position], segment_ends[-1] - 1
            tail_norms = load_panel(panel, last * PANEL_WIDTH)
            total = load_panel(sums, position * PANEL_WIDTH)
            upper_bounds = multiply_add_panel(sketches, slot * (last + 1) + last, tail_norms, total)
            store_panel(sums, position * PANEL_WIDTH, upper_bounds)
            _evaluate_panel(arguments, first_query + slot, first_row, sums[position], limits, slot)


@parallel_kernel
def filter_candidates(
    worker: int,
    start: int,
    stop: int,
    blocks: Ints,
    arguments: FilterArguments,
    scratch: FilterScratch,
) -> None:
    """Find the neighbours of each block of nearby queries, ``blocks[b, 0]:blocks[b, 1]``."""
    centers, sketches = arguments.tiles.centers, arguments.sketches
    limits, box_coordinates = scratch.limits[worker], scratch.box_coordinates[worker]
    is_visited, n_nearest = scratch.is_visited[worker], min(N_NEAREST_TILES, len(centers))
    nearest_tiles = scratch.nearest_tiles[worker, :n_nearest]
    tile_distances = scratch.tile_distances[worker, :n_nearest]
    for block in range(start, stop):
        first_query, n_queries = blocks[block, 0], blocks[block, 1] - blocks[block, 0]
        block_center = scratch.sums[worker, 0]
        for axis in range(centers.shape[1]):
            block_center[axis] = 0.0
            for slot in range(n_queries):
                box_coordinates[axis, slot] = sketches.entries[first_query + slot, 1 + axis]
                block_center[axis] += box_coordinates[axis, slot] / n_queries
        for slot in range(n_queries):
            limits[0, slot], limits[1, slot] = -np.inf, np.inf
        for position in range(n_nearest):
            tile_distances[position] = np.inf
        for tile in range(len(centers)):
            is_visited[tile], squared_distance = 0, 0.0
            for axis in range(centers.shape[1]):
                squared_distance += (centers[tile, axis] - block_center[axis]) ** 2
            insert_neighbor(
                nearest_tiles, tile_distances, arguments.buffers.ids, tile, squared_distance
            )
        for step in range(n_nearest + len(centers)):
            tile = nearest_tiles[step] if step < n_nearest else step - n_nearest
            if not is_visited[tile]:
                is_visited[tile] = 1
                _search_tile(arguments, tile, first_query, n_queries, scratch, worker)
