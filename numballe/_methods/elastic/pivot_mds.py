"""Pivot MDS (Brandes & Pich 2006): coordinates whose distances match a graph's path lengths."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import dijkstra

from numballe._graph.geodesics import embed_path_lengths
from numballe._runtime.arrays import Floats, Ints, sample_indices
from numballe._runtime.kernels import serial_kernel

# Each pivot takes one bit of a uint32.
N_PIVOTS = 32
# Dijkstra's search runs from this many pivots, and two more for each embedding component.
N_DIJKSTRA_PIVOTS = 6
# It runs only if the hop counts have less stress than this. An uneven density gives those of a
# flat manifold up to 0.2.
MAX_HOP_STRESS = 0.25
# In a deeper graph the breadth-first searches share no work, and only Dijkstra's runs.
MAX_SEARCH_DEPTH = 100
STRESS_SAMPLE_SIZE = 1024


@serial_kernel
def _search_breadth_first(
    indptr: Ints, indices: Ints, pivots: Ints, masks: Ints, queues: Ints, hop_counts: Floats
) -> None:
    """Search from all pivots at once, so that the searches share their memory traffic.

    The columns of ``masks`` (n, 2) hold the pivots that reach a vertex up to the current depth,
    and at the next. The rows of ``queues`` (3, n) hold the current vertices, the pivots that have
    just reached them, and the next vertices.
    """
    for bit, pivot in enumerate(pivots):
        queues[2, bit], masks[pivot, 1] = pivot, 1 << bit
    depth, n_next = np.float32(0), len(pivots)
    while n_next:
        for slot in range(n_next):
            vertex = queues[2, slot]
            arrived_mask, row = masks[vertex, 1], hop_counts[vertex]
            queues[0, slot], queues[1, slot] = vertex, arrived_mask
            masks[vertex, 0], masks[vertex, 1] = masks[vertex, 0] | arrived_mask, 0
            for bit in range(len(row)):
                row[bit] += depth * np.float32(np.int32(arrived_mask >> bit) & 1)
        n_current, n_next = n_next, 0
        for slot in range(n_current):
            vertex, arrived_mask = queues[0, slot], queues[1, slot]
            for entry in range(np.uint64(indptr[vertex]), np.uint64(indptr[vertex + 1])):
                target = np.uint32(indices[entry])
                new_mask, pending_mask = arrived_mask & ~masks[target, 0], masks[target, 1]
                # Always written and sometimes kept, because a branch here is unpredictable.
                queues[2, n_next], masks[target, 1] = target, pending_mask | new_mask
                n_next += (new_mask != 0) & (pending_mask == 0)
        depth += np.float32(1)


def compute_hop_counts(edges: Any, pivots: Ints) -> Floats:
    """Return the (n, len(pivots)) hop counts in a connected graph, a symmetric CSR matrix."""
    n_vertices = edges.shape[0]
    hop_counts = np.zeros((n_vertices, len(pivots)), np.float32)
    masks, queues = np.zeros((n_vertices, 2), np.uint32), np.empty((3, n_vertices + 1), np.uint32)
    indptr, indices = edges.indptr.astype(np.int64), np.asarray(edges.indices, np.int32)
    _search_breadth_first(indptr, indices, pivots.astype(np.int64), masks, queues, hop_counts)
    return hop_counts


def compute_pivot_mds(edges: Any, order: Ints, n_components: int) -> tuple[Floats, float]:
    """Return a connected graph's coordinates and their stress, the relative error of distances.

    They fit the hop counts, or the lengths of the shortest paths if those have less stress.
    ``edges`` holds the edge lengths. The pivots are spread over ``order``, a permutation.
    """
    pivots = order[sample_indices(len(order), N_PIVOTS)]
    probes = order[sample_indices(len(order), STRESS_SAMPLE_SIZE)]
    candidates = []
    if compute_hop_counts(edges, pivots[:1]).max() <= MAX_SEARCH_DEPTH:
        hop_counts = compute_hop_counts(edges, pivots)
        candidates.append(embed_path_lengths(hop_counts, pivots, probes, n_components))
    if not candidates or candidates[0][1] < MAX_HOP_STRESS:
        pivots = order[sample_indices(len(order), N_DIJKSTRA_PIVOTS + 2 * n_components)]
        path_lengths = dijkstra(edges, indices=pivots).T
        candidates.append(embed_path_lengths(path_lengths, pivots, probes, n_components))
    return min(candidates, key=lambda candidate: candidate[1])
