"""Bisection of a subgraph by a small vertex separator.

Two breadth-first searches from opposite ends give each vertex a level: the difference of its two
distances. The minimum vertex cut within a band of middle levels is then found exactly, as a maximum
flow of vertex-disjoint paths. Neighbor graphs have locally sparse regions, and a cut through them
is about half the size of a straight one.
"""

from typing import NamedTuple

import numpy as np

from numballe._runtime.arrays import Ints
from numballe._runtime.kernels import serial_kernel, subroutine
from numballe._runtime.parallel import parallel_kernel

# Sentinel values of a vertex's level. All exceed any real level.
UNVISITED, VISITED_ONCE, SEPARATED = 1 << 29, 1 << 28, 1 << 30
# The minimum fraction of the vertices on each side of the band.
MIN_SIDE_FRACTION = 0.2
# Levels differ by up to 2 along an edge. Wider bands give only slightly smaller cuts.
MAX_BAND_WIDTH = 12
# A connected component with this fraction of the vertices is bisected. Smaller components are
# assigned whole to one side.
MAIN_COMPONENT_FRACTION = 0.7
FROM_SOURCE = -1
ENTERED = 1
EXITED = 2
IN_BAND = 4
TOUCHES_SOURCE = 8
TOUCHES_SINK = 16
LOW_SIDE, HIGH_SIDE, SEPARATOR = 0, 1, 2


class SparsityPattern(NamedTuple):
    """The adjacency structure of a graph, in CSR form."""

    indptr: Ints
    indices: Ints


class Ordering(NamedTuple):
    """The current permutation of the vertices, and its inverse."""

    order: Ints
    positions: Ints


class VertexState(NamedTuple):
    """Per-vertex work arrays. Subgraphs are disjoint, so all workers share them."""

    levels: Ints
    flags: Ints
    predecessors: Ints
    parents: Ints


@subroutine
def _run_bfs(graph: SparsityPattern, levels: Ints, queue: Ints, root: int, base: int) -> int:
    """Store the vertices reachable from ``root`` in ``queue``, and return their number.

    The first search (``base=VISITED_ONCE``) sets each level to ``base`` plus the distance. The
    second (``base=0``) sets it to the second distance minus the first.
    """
    indptr, indices = graph
    unvisited_base = UNVISITED if base else VISITED_ONCE
    head = np.uint64(0)
    tail = np.uint64(1)
    level_end = np.uint64(1)
    distance = 0
    queue[0] = root
    levels[root] = base if base else VISITED_ONCE - levels[root]
    while head < tail:
        distance += 1
        for index in range(head, level_end):
            vertex = np.uint64(queue[index])
            for entry in range(np.uint64(indptr[vertex]), np.uint64(indptr[vertex + np.uint64(1)])):
                neighbor = np.uint32(indices[entry])
                level = levels[neighbor]
                if np.uint32(level - unvisited_base) < np.uint32(VISITED_ONCE):
                    levels[neighbor] = base + distance if base else distance + VISITED_ONCE - level
                    queue[tail] = neighbor
                    tail += np.uint64(1)
        head, level_end = level_end, tail
    return np.int64(tail)  # type: ignore[return-value]


@serial_kernel
def compute_bfs_levels(graph: SparsityPattern, levels: Ints, queue: Ints) -> None:
    """Set ``levels`` to VISITED_ONCE plus the distance from a pseudo-peripheral vertex.

    Only the connected component of vertex 0 is visited.
    """
    n_reached = _run_bfs(graph, levels, queue, np.int64(0), np.int64(VISITED_ONCE))
    for vertex in queue[:n_reached]:
        levels[vertex] = UNVISITED
    _run_bfs(graph, levels, queue, np.int64(queue[n_reached - 1]), np.int64(VISITED_ONCE))


@subroutine
def _augment_flow(
    graph: SparsityPattern, state: VertexState, stack: Ints, visited: Ints, source: int
) -> None:
    """Search for an augmenting path from ``source`` across the band, higher levels first.

    ``predecessors[v]`` is the vertex before v on its path, or v itself if v is on no path. A search
    that enters v therefore continues from ``predecessors[v]``. A failed search keeps its flags: no
    later path can use those vertices, and together they form the low side of the minimum cut.
    """
    indptr, indices = graph
    levels, flags, predecessors, parents = state
    flags[source] |= ENTERED
    parents[source] = FROM_SOURCE
    stack[0] = source
    visited[0] = source
    stack_size, n_visited = 1, 1
    while stack_size:
        stack_size -= 1
        entered = stack[stack_size]
        vertex = predecessors[entered]
        if vertex == FROM_SOURCE:
            continue
        if flags[vertex] & TOUCHES_SINK:
            for index in range(n_visited):
                flags[visited[index]] &= ~ENTERED
            while entered != FROM_SOURCE:
                parent = parents[entered]
                predecessors[entered] = (
                    FROM_SOURCE if parent == FROM_SOURCE else predecessors[parent]
                )
                entered = parent
            return
        best_index, best_priority = stack_size, -SEPARATED
        for entry in range(indptr[vertex], indptr[vertex + 1]):
            neighbor = np.uint32(indices[np.uint64(entry)])
            if flags[neighbor] & (IN_BAND | ENTERED) == IN_BAND:
                flags[neighbor] |= ENTERED
                parents[neighbor] = entered
                stack[stack_size] = neighbor
                visited[n_visited] = neighbor
                next_vertex = predecessors[neighbor]
                if next_vertex != FROM_SOURCE:
                    priority = 2 * levels[next_vertex] + (next_vertex == neighbor)
                    if priority > best_priority:
                        best_index, best_priority = stack_size, priority
                stack_size += 1
                n_visited += 1
        if best_index < stack_size:
            stack[best_index], stack[stack_size - 1] = stack[stack_size - 1], stack[best_index]


@subroutine
def _find_minimum_cut(
    graph: SparsityPattern,
    state: VertexState,
    stack: Ints,
    visited: Ints,
    vertices: Ints,
    min_level: int,
    max_level: int,
) -> None:
    """Replace each vertex's level by its side of a minimum cut within the band of levels.

    By Menger's theorem, that cut has one vertex on each path of a maximum set of disjoint paths.
    """
    indptr, indices = graph
    levels, flags, predecessors, _ = state
    for vertex in vertices:
        level = levels[vertex]
        if min_level <= level <= max_level:
            flag = IN_BAND
            if level < min_level + 2 or level > max_level - 2:
                min_neighbor_level, max_neighbor_level = level, level
                for entry in range(np.uint64(indptr[vertex]), np.uint64(indptr[vertex + 1])):
                    neighbor_level = levels[np.uint32(indices[entry])]
                    neighbor_level = level if neighbor_level == SEPARATED else neighbor_level
                    min_neighbor_level = min(min_neighbor_level, neighbor_level)
                    max_neighbor_level = max(max_neighbor_level, neighbor_level)
                flag |= TOUCHES_SOURCE * (min_neighbor_level < min_level) | TOUCHES_SINK * (
                    max_neighbor_level > max_level
                )
            flags[vertex], predecessors[vertex] = flag, vertex
    for vertex in vertices:
        if flags[vertex] & (TOUCHES_SOURCE | ENTERED) == TOUCHES_SOURCE:
            _augment_flow(graph, state, stack, visited, np.int64(vertex))
    for vertex in vertices:
        if flags[vertex] & ENTERED and predecessors[vertex] != FROM_SOURCE:
            flags[predecessors[vertex]] |= EXITED
    for vertex in vertices:
        flag = flags[vertex]
        if flag & EXITED or levels[vertex] < min_level:
            levels[vertex] = LOW_SIDE
        else:
            levels[vertex] = SEPARATOR if flag & (ENTERED | TOUCHES_SOURCE) else HIGH_SIDE
        flags[vertex] = 0


@subroutine
def _select_band(
    levels: Ints, vertices: Ints, max_distance: int, histogram: Ints
) -> tuple[int, int]:
    """Return the band's lowest and highest level. Levels lie within ±``max_distance``."""
    for index in range(2 * max_distance + 1):
        histogram[index] = 0
    for vertex in vertices:
        histogram[min(levels[vertex], max_distance) + max_distance] += 1
    min_level, n_below = 0, 0
    while 2 * (n_below + histogram[min_level]) < len(vertices):
        n_below += histogram[min_level]
        min_level += 1
    max_level = min_level
    n_above = len(vertices) - n_below - histogram[min_level]
    while max_level - min_level + 1 < MAX_BAND_WIDTH:
        n_below_widened = n_below - histogram[max(min_level - 1, 0)]
        n_above_widened = n_above - histogram[min(max_level + 1, 2 * max_distance)]
        if max_level > min_level and max(
            n_below_widened, n_above_widened
        ) < MIN_SIDE_FRACTION * len(vertices):
            break
        if n_below_widened > n_above_widened:
            min_level, n_below = min_level - 1, n_below_widened
        else:
            max_level, n_above = max_level + 1, n_above_widened
    return min_level - max_distance, max_level - max_distance


@subroutine
def _assign_sides(
    graph: SparsityPattern, state: VertexState, queues: Ints, vertices: Ints
) -> tuple[int, int]:
    """Replace each vertex's level by its side; return the search depth and the vertices reached."""
    levels = state.levels
    queue = queues[0]
    stack = queues[1]
    visited = queues[2]
    n_vertices = len(vertices)
    n_in_small_components = 0
    n_reached = 0
    # Assign small connected components to the low side, until the sides are balanced or a main
    # component is found.
    for root in vertices:
        if (
            levels[root] == UNVISITED
            and n_in_small_components < (1 - MAIN_COMPONENT_FRACTION) * n_vertices
        ):
            n_reached = _run_bfs(graph, levels, queue, np.int64(root), np.int64(VISITED_ONCE))
            if n_reached > MAIN_COMPONENT_FRACTION * n_vertices:
                break
            n_in_small_components += n_reached
    if n_reached <= MAIN_COMPONENT_FRACTION * n_vertices:
        for vertex in vertices:
            levels[vertex] = HIGH_SIDE if levels[vertex] == UNVISITED else LOW_SIDE
        return 0, n_reached
    for attempt in range(2):
        farthest_vertex = np.int64(queue[n_reached - 1])
        max_distance = levels[farthest_vertex] - VISITED_ONCE
        _run_bfs(graph, levels, queue, farthest_vertex, np.int64(0))
        min_level, max_level = _select_band(levels, vertices, max_distance, stack)
        if max_level < max_distance or attempt:
            break
        # The root was in the middle of a curve, so all vertices beyond it have the maximum level.
        for index in range(n_reached):
            levels[queue[index]] = UNVISITED
        _run_bfs(graph, levels, queue, farthest_vertex, np.int64(VISITED_ONCE))
    _find_minimum_cut(graph, state, stack, visited, vertices, min_level, max_level)
    return max_distance, n_reached


@parallel_kernel
def bisect_parts(
    worker: int,
    start: int,
    stop: int,
    ranges: Ints,
    graph: SparsityPattern,
    ordering: Ordering,
    state: VertexState,
    queues: Ints,
    leaf_size: int,
    out: Ints,
) -> None:
    """Run one level of nested dissection (George 1973) on the subgraphs ``ranges`` (n_parts, 2).

    Each ``order[low:high]`` is permuted into low side, high side and separator. ``out`` (n_parts,
    2) receives the start positions of the high side and the separator. A subgraph that has at most
    ``leaf_size`` vertices, or is too dense to bisect, becomes one separator.
    """
    (order, positions), levels = ordering, state.levels
    queue = queues[worker, 0]
    stack = queues[worker, 1]
    visited = queues[worker, 2]
    for part in range(start, stop):
        low, high = ranges[part, 0], ranges[part, 1]
        vertices, n_vertices = order[low:high], high - low
        max_distance = n_reached = 0
        if n_vertices > leaf_size:
            max_distance, n_reached = _assign_sides(graph, state, queues[worker], vertices)
        n_low = n_high = 0
        for index in range(n_vertices):
            visited[index] = vertex = vertices[index]
            n_low += levels[vertex] == LOW_SIDE
            n_high += levels[vertex] == HIGH_SIDE
        if n_low == 0 or n_high == 0:
            n_low = n_high = 0
        stack[LOW_SIDE] = low
        stack[HIGH_SIDE] = low + n_low
        stack[SEPARATOR] = low + n_low + n_high
        for vertex in visited[:n_vertices]:
            side = levels[vertex] if n_low else SEPARATOR
            order[stack[side]], positions[vertex] = vertex, stack[side]
            stack[side] += 1
            levels[vertex] = SEPARATED if side == SEPARATOR else UNVISITED
        # A child's search starts at its first vertex, and a peripheral one gives the smallest cut.
        if n_low and max_distance:
            for endpoint in (queue[0], queue[n_reached - 1]):
                if levels[endpoint] == UNVISITED:
                    side_start = low if positions[endpoint] < low + n_low else low + n_low
                    displaced_vertex = order[side_start]
                    order[side_start] = endpoint
                    order[positions[endpoint]] = displaced_vertex
                    positions[displaced_vertex] = positions[endpoint]
                    positions[endpoint] = side_start
        out[part, 0], out[part, 1] = low + n_low, low + n_low + n_high
