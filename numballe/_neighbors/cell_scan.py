"""The kernel of the inverted lists: all distances between a cell's members and its visitors.

Each vector is taken relative to the cell's centre, so that a tight cluster far from the origin
loses no precision, and is quantised to int16 with a scale of its own. Integer sums are exact, so no
distance depends on the batch.
"""

from typing import NamedTuple, Self

import numpy as np

from numballe._neighbors.base import insert_neighbor
from numballe._neighbors.sketch_tiles import allocate_aligned
from numballe._runtime.arrays import NO_ROW, Floats, Ints, compute_offsets
from numballe._runtime.kernels import fastmath_subroutine, inlined_subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.simd_float32 import (
    PANEL_WIDTH,
    compare_greater_equal,
    count_trailing_zeros,
    load_panel,
    multiply_add_panel,
    store_panel,
)
from numballe._runtime.simd_int16 import make_zero_sums, multiply_add_pairs, scale_sums
from numballe._runtime.system import get_max_threads

# Visitors that share each load of a panel. Their sums fill 10 of AVX2's 16 registers.
GROUP_SIZE = 5
# The norm of a quantised vector. By Cauchy-Schwarz, no dot product overflows int32.
QUANTIZED_NORM = np.float32(32_000)
HALF, TWO = np.float32(0.5), np.float32(2)
# The rows of a worker's scalars, which have one column for each visitor.
HALF_NORMS, SCALES, THRESHOLDS, CONSTANTS = range(4)


class Cells(NamedTuple):
    """Cell c has the slots ``bounds[c]:bounds[c + 1]``, in the panels from ``first_panels[c]``."""

    bounds: Ints
    members: Ints  # (n,): the point in each slot
    centers: Floats
    first_panels: Ints
    panels: Ints  # (n_panels, d / 2, PANEL_WIDTH): pairs of quantised coordinates
    scales: Floats  # (n + PANEL_WIDTH,)
    offsets: Floats  # (n + PANEL_WIDTH,): -|x|²/2


class Visits(NamedTuple):
    """Task t compares the cell ``cells[t]`` with ``queries[bounds[t]:bounds[t + 1]]``."""

    cells: Ints
    bounds: Ints
    queries: Ints


class CandidateLists(NamedTuple):
    """The nearest points so far, by ascending float32 squared distance, then NO_ROW."""

    indices: Ints
    squared_distances: Floats

    @classmethod
    def from_shape(cls, n_queries: int, n_candidates: int) -> Self:
        shape = n_queries, n_candidates
        return cls(np.full(shape, NO_ROW, np.int32), np.full(shape, np.inf, np.float32))


class _Scratch(NamedTuple):
    """For each worker. ``pairs`` is a view of ``quantized``."""

    quantized: Ints  # (GROUP_SIZE, padded d), int16
    pairs: Ints
    products: Floats  # (GROUP_SIZE, PANEL_WIDTH)
    scalars: Floats

    @classmethod
    def from_width(cls, width: int) -> Self:
        n_workers, n_pairs = get_max_threads(), -(-width // 32) * 16
        pairs = allocate_aligned((n_workers, GROUP_SIZE, n_pairs)).view(np.int32)
        pairs[:] = 0
        products = allocate_aligned((n_workers, GROUP_SIZE, PANEL_WIDTH))
        return cls(pairs.view(np.int16), pairs, products, allocate_aligned((n_workers, 4, 16)))


@fastmath_subroutine
def _quantize(point: Floats, center: Floats, out: Ints) -> tuple[np.float32, np.float32]:
    """Quantise ``point - center`` into ``out``. Returns half its squared norm, and the scale."""
    squared_norm = np.float32(1e-30)
    for axis in range(len(point)):
        squared_norm += (point[axis] - center[axis]) * (point[axis] - center[axis])
    factor = QUANTIZED_NORM / np.sqrt(squared_norm)
    for axis in range(len(point)):
        out[axis] = np.int32(np.rint((point[axis] - center[axis]) * factor))
    return HALF * squared_norm, np.float32(1) / factor


@parallel_kernel
def _fill_panels(
    worker: int, start: int, stop: int, points: Floats, cells: Cells, scratch: _Scratch
) -> None:
    quantized, pairs = scratch.quantized[worker, 0], scratch.pairs[worker, 0]
    for cell in range(start, stop):
        for slot in range(cells.bounds[cell], cells.bounds[cell + 1]):
            point = points[cells.members[slot]]
            half_norm, scale = _quantize(point, cells.centers[cell], quantized)
            cells.offsets[slot], cells.scales[slot] = -half_norm, scale
            rank = slot - cells.bounds[cell]
            panel = cells.panels[cells.first_panels[cell] + rank // PANEL_WIDTH]
            for pair in range(len(panel)):
                panel[pair, rank % PANEL_WIDTH] = pairs[pair]


def build_cells(points: Floats, bounds: Ints, members: Ints, centers: Floats) -> Cells:
    (n_points, width), sizes = points.shape, np.diff(bounds)
    first_panels = compute_offsets(-(-sizes // PANEL_WIDTH))
    panels = allocate_aligned((first_panels[-1], -(-width // 2), PANEL_WIDTH)).view(np.int32)
    scales, offsets = np.zeros((2, n_points + PANEL_WIDTH), np.float32)
    cells = Cells(bounds, members, centers, first_panels, panels, scales, offsets)
    _fill_panels.run_with_costs(1 + width * sizes, points, cells, _Scratch.from_width(width))
    return cells


@inlined_subroutine
def _multiply_panel(panel: Ints, pairs: Ints, member_scales: Floats, out: Floats) -> None:
    """Store the products of the panel's points with the quantised visitors in ``pairs``."""
    stride = pairs.shape[1]
    sums0 = sums1 = sums2 = sums3 = sums4 = make_zero_sums()
    for pair in range(len(panel)):
        values = load_panel(panel, pair * PANEL_WIDTH)
        sums0 = multiply_add_pairs(pairs, pair, values, sums0)
        sums1 = multiply_add_pairs(pairs, stride + pair, values, sums1)
        sums2 = multiply_add_pairs(pairs, 2 * stride + pair, values, sums2)
        sums3 = multiply_add_pairs(pairs, 3 * stride + pair, values, sums3)
        sums4 = multiply_add_pairs(pairs, 4 * stride + pair, values, sums4)
    scales = load_panel(member_scales, 0)
    store_panel(out, 0, scale_sums(sums0, scales))
    store_panel(out, PANEL_WIDTH, scale_sums(sums1, scales))
    store_panel(out, 2 * PANEL_WIDTH, scale_sums(sums2, scales))
    store_panel(out, 3 * PANEL_WIDTH, scale_sums(sums3, scales))
    store_panel(out, 4 * PANEL_WIDTH, scale_sums(sums4, scales))


@inlined_subroutine
def _insert_candidate(
    lists: CandidateLists, owner: int, ids: Ints, candidate: int, distance: float
) -> float:
    """Insert a candidate into the list of ``owner``, and return its last squared distance."""
    insert_neighbor(lists.indices[owner], lists.squared_distances[owner], ids, candidate, distance)
    return lists.squared_distances[owner, -1]


@parallel_kernel
def _scan_cells(
    worker: int,
    start: int,
    stop: int,
    cells: Cells,
    visits: Visits,
    queries: Floats,
    ids: Ints,
    forward: CandidateLists,
    reverse: CandidateLists,
    reverse_limits: Floats,
    scratch: _Scratch,
) -> None:
    """Offer each member to its cell's visitors and, unless ``reverse`` is empty, each to it.

    With s = q·x - |x|²/2, |q - x|² is below a limit r if s ≥ (|q|² - r)/2, or s + r/2 ≥ |q|²/2.
    """
    quantized, pairs = scratch.quantized[worker], scratch.pairs[worker]
    products, scalars = scratch.products[worker], scratch.scalars[worker]
    half_norms, scales, thresholds = scalars[HALF_NORMS], scalars[SCALES], scalars[THRESHOLDS]
    half, is_symmetric = scalars[CONSTANTS], len(reverse.indices) > 0
    half[0] = HALF
    for task in range(start, stop):
        cell, last_visit = visits.cells[task], visits.bounds[task + 1]
        center, end = cells.centers[cell], cells.bounds[cell + 1]
        for first_visit in range(visits.bounds[task], last_visit, GROUP_SIZE):
            group = visits.queries[first_visit : min(first_visit + GROUP_SIZE, last_visit)]
            for i, query in enumerate(group):
                half_norms[i], scales[i] = _quantize(queries[query], center, quantized[i])
                thresholds[i] = half_norms[i] - HALF * forward.squared_distances[query, -1]
            panel = cells.first_panels[cell]
            for first in range(cells.bounds[cell], end, PANEL_WIDTH):
                _multiply_panel(cells.panels[panel], pairs, cells.scales[first:], products)
                panel, valid_lanes = panel + 1, (1 << min(end - first, PANEL_WIDTH)) - 1
                offsets = load_panel(cells.offsets, first)
                for i in range(len(group)):
                    scores = load_panel(products, i * PANEL_WIDTH)
                    scores = multiply_add_panel(scales, i, scores, offsets)
                    lanes = compare_greater_equal(thresholds, i, scores) & valid_lanes
                    reverse_lanes = 0
                    if is_symmetric:
                        limits = load_panel(reverse_limits, first)
                        shifted = multiply_add_panel(half, 0, limits, scores)
                        reverse_lanes = compare_greater_equal(half_norms, i, shifted) & valid_lanes
                    if not lanes | reverse_lanes:
                        continue
                    store_panel(products, i * PANEL_WIDTH, scores)
                    query = group[i]
                    while lanes:
                        lane, lanes = count_trailing_zeros(lanes), lanes & (lanes - 1)
                        distance = TWO * (half_norms[i] - products[i, lane])
                        limit = _insert_candidate(
                            forward, query, ids, cells.members[first + lane], distance
                        )
                        thresholds[i] = half_norms[i] - HALF * limit
                    while reverse_lanes:
                        lane = count_trailing_zeros(reverse_lanes)
                        slot, reverse_lanes = first + lane, reverse_lanes & (reverse_lanes - 1)
                        distance = TWO * (half_norms[i] - products[i, lane])
                        limit = _insert_candidate(
                            reverse, cells.members[slot], ids, query, distance
                        )
                        reverse_limits[slot] = min(reverse_limits[slot], limit)


def scan_cells(
    cells: Cells,
    visits: Visits,
    queries: Floats,
    ids: Ints,
    forward: CandidateLists,
    reverse: CandidateLists | None = None,
) -> None:
    """Update ``forward``, for the queries, and ``reverse``, if those are the cells' own points.

    No query may be in two tasks and, with ``reverse``, no cell.
    """
    limits = np.zeros(PANEL_WIDTH, np.float32)
    if reverse is None:
        reverse = CandidateLists.from_shape(0, 1)
    else:
        worst = np.minimum(forward.squared_distances[:, -1], reverse.squared_distances[:, -1])
        limits = np.append(worst[cells.members], limits)
    width, sizes = queries.shape[1], np.diff(cells.bounds)[visits.cells]
    costs = np.diff(visits.bounds) * (200 + width + sizes * (0.5 + width / 80))
    arguments = cells, visits, queries, ids, forward, reverse, limits, _Scratch.from_width(width)
    _scan_cells.run_with_costs(costs, *arguments)


@parallel_kernel
def merge_lists(
    worker: int, start: int, stop: int, target: CandidateLists, source: CandidateLists, ids: Ints
) -> None:
    """Insert into each list of ``target`` the candidates of ``source`` that it lacks."""
    for i in range(start, stop):
        for a in range(source.indices.shape[1]):
            candidate, distance = source.indices[i, a], source.squared_distances[i, a]
            if not distance < target.squared_distances[i, -1]:
                break
            is_new = True
            for listed in target.indices[i]:
                is_new &= listed != candidate
            if is_new:
                _insert_candidate(target, i, ids, candidate, distance)
