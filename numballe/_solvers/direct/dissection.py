"""Nested dissection, which gives the elimination order and the assembly tree.

The graph is bisected one tree level at a time, so the factorization cost is known incrementally,
and the ordering of a graph with heavy fill-in can stop after the first few levels.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from numballe._runtime.arrays import Ints, compute_offsets
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker
from numballe._solvers.direct.fronts import NO_CHILD, FrontTree, count_cholesky_flops
from numballe._solvers.direct.separator import (
    UNVISITED,
    VISITED_ONCE,
    Ordering,
    SparsityPattern,
    VertexState,
    bisect_parts,
    compute_bfs_levels,
)


class _Bisections(NamedTuple):
    """The subgraphs of one tree level, as ``bisect_parts`` split them, and their borders."""

    ranges: Ints
    split_points: Ints
    border_starts: Ints
    border: Ints


class _BorderBuffers(NamedTuple):
    """Child c's border is ``border_sizes[c]`` columns of ``entries``, from ``offsets[c]`` on."""

    offsets: Ints
    entries: Ints  # (2, capacity): positions in the order, and indices in the parent's front
    border_sizes: Ints


def symmetrize_pattern(matrix: Any, transposed: Any) -> SparsityPattern:
    """Return the sparsity pattern of ``matrix + transposed``."""
    if matrix is transposed:
        return SparsityPattern(matrix.indptr, matrix.indices)
    out_edges, in_edges = (
        sp.csr_array((np.ones(term.nnz, bool), term.indices, term.indptr), term.shape)
        for term in (matrix, transposed)
    )
    union = out_edges + in_edges
    return SparsityPattern(union.indptr, union.indices)


@parallel_kernel
def _find_child_borders(
    worker: int,
    start: int,
    stop: int,
    parent_parts: Ints,
    parents: _Bisections,
    graph: SparsityPattern,
    ordering: Ordering,
    out: _BorderBuffers,
) -> None:
    """List, for both children of each subgraph, the adjacent vertices of the parent front."""
    ranges, split_points, border_starts, border = parents
    indptr, indices = graph
    order, positions = ordering
    offsets, entries, border_sizes = out
    for item in range(start, stop):
        part = parent_parts[item]
        low_start = ranges[part, 0]
        high_start = split_points[part, 0]
        separator_start = split_points[part, 1]
        n_pivots = ranges[part, 1] - separator_start
        for front_index in range(n_pivots + border_starts[part + 1] - border_starts[part]):
            position = (
                separator_start + front_index
                if front_index < n_pivots
                else border[border_starts[part] + front_index - n_pivots]
            )
            vertex = order[position]
            touches_low = False
            touches_high = False
            for entry in range(np.uint64(indptr[vertex]), np.uint64(indptr[vertex + 1])):
                neighbor_position = positions[np.uint32(indices[entry])]
                touches_low |= (neighbor_position >= low_start) & (neighbor_position < high_start)
                touches_high |= (neighbor_position >= high_start) & (
                    neighbor_position < separator_start
                )
            for child in (2 * item, 2 * item + 1):
                slot = offsets[child] + border_sizes[child]
                entries[0, slot], entries[1, slot] = position, front_index
                border_sizes[child] += touches_high if child & 1 else touches_low


class NestedDissection:
    """An incremental ordering. The pattern must be symmetric and include the diagonal."""

    def __init__(self, indptr: Ints, indices: Ints, leaf_size: int) -> None:
        n_vertices = len(indptr) - 1
        self._graph = SparsityPattern(indptr, indices)
        self._leaf_size = leaf_size
        self._ordering = Ordering(
            np.arange(n_vertices, dtype=np.int32), np.arange(n_vertices, dtype=np.int32)
        )
        self._queues = np.empty((len(allocate_per_worker(0)), 3, 2 * n_vertices + 8), np.int32)
        levels = np.full(n_vertices, UNVISITED, np.int32)
        flags = np.zeros(n_vertices, np.uint8)
        self._vertex_state = VertexState(
            levels, flags, np.empty(n_vertices, np.int32), np.empty(n_vertices, np.int32)
        )
        self._ranges = np.array([[0, n_vertices]])
        self._border_sizes = np.zeros(1, np.int64)
        self._border = np.empty((2, 0), np.int32)
        self._levels: list[tuple[Ints, ...]] = []
        self._n_fronts = 1
        self._bfs_level_sizes: Ints | None = None
        self.flops = 0.0
        self.n_entries = 0

    def compute_bfs_level_sizes(self) -> Ints:
        """Count the vertices at each distance from a pseudo-peripheral vertex, and cache that."""
        if self._bfs_level_sizes is None:
            levels = np.full(len(self._vertex_state.levels), UNVISITED, np.int32)
            compute_bfs_levels(self._graph, levels, self._queues[0, 0])
            self._bfs_level_sizes = np.bincount(levels[levels != UNVISITED] - VISITED_ONCE)
        return self._bfs_level_sizes

    def _bisect_next_level(self) -> None:
        ranges = self._ranges
        border_sizes = self._border_sizes
        border = self._border
        graph, ordering = self._graph, self._ordering
        mean_degree = len(graph.indices) / len(ordering.order)
        split_points = np.empty((len(ranges), 2), np.int64)
        part_sizes = ranges[:, 1] - ranges[:, 0]
        costs = part_sizes * np.where(part_sizes > self._leaf_size, 6 * mean_degree, 5)
        bisect_parts.run_with_costs(
            costs,
            ranges,
            graph,
            ordering,
            self._vertex_state,
            self._queues,
            self._leaf_size,
            split_points,
        )
        pivot_starts = split_points[:, 1]
        pivot_counts = ranges[:, 1] - pivot_starts
        parent_parts = np.flatnonzero(pivot_counts < part_sizes)
        first_child = np.full(len(ranges), NO_CHILD)
        first_child[parent_parts] = np.arange(
            self._n_fronts, self._n_fronts + 2 * len(parent_parts), 2
        )
        self._n_fronts += 2 * len(parent_parts)
        depth = np.full(len(ranges), len(self._levels))
        self._levels.append((pivot_starts, pivot_counts, first_child, depth, border_sizes, *border))
        self.flops += float(count_cholesky_flops(pivot_counts, border_sizes).sum())
        self.n_entries += pivot_counts @ (pivot_counts + border_sizes)

        child_bounds = np.column_stack(
            [ranges[:, 0], split_points[:, 0], split_points[:, 0], pivot_starts]
        )
        self._ranges = child_bounds[parent_parts].reshape(-1, 2)
        if len(parent_parts):
            front_sizes = (pivot_counts + border_sizes)[parent_parts]
            offsets = compute_offsets(np.repeat(front_sizes, 2))
            entries = np.full((2, offsets[-1]), -1, np.int32)
            self._border_sizes = np.zeros(2 * len(parent_parts), np.int64)
            parents = _Bisections(ranges, split_points, compute_offsets(border_sizes), border[0])
            out = _BorderBuffers(offsets, entries, self._border_sizes)
            _find_child_borders.run_with_costs(
                2 * mean_degree * front_sizes + 1, parent_parts, parents, graph, ordering, out
            )
            packed_offsets = compute_offsets(self._border_sizes)
            shifts = np.repeat(offsets[:-1] - packed_offsets[:-1], self._border_sizes)
            self._border = entries.take(np.arange(packed_offsets[-1]) + shifts, axis=1)

    def dissect_within_budget(
        self, max_flops: float, fits_in_memory: Callable[[int], bool]
    ) -> bool:
        """Continue the dissection, and return whether the factorization is within both limits.

        It stops as soon as a limit is exceeded. A later call with higher limits resumes it.
        """
        while len(self._ranges) and self.flops <= max_flops and fits_in_memory(self.n_entries):
            self._bisect_next_level()
        return self.flops <= max_flops and fits_in_memory(self.n_entries)

    def build_front_tree(self) -> FrontTree:
        """Complete the dissection, and return the assembly tree."""
        self.dissect_within_budget(np.inf, lambda _: True)
        pivot_starts, pivot_counts, first_child, depth, border_sizes, border, parent_indices = (
            np.concatenate(column) for column in zip(*self._levels, strict=True)
        )
        return FrontTree(
            *self._ordering,
            pivot_starts,
            pivot_counts,
            first_child,
            depth,
            compute_offsets(border_sizes),
            border,
            parent_indices,
        )
