"""Validation and ranking of the ``neighbors`` argument, and its mapping to the distinct rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from numballe._neighbors.neighbor_graph import NeighborGraph, NeighborIndex
from numballe._neighbors.padding import compute_squared_edge_lengths, extract_edges
from numballe._rows.base import Rows
from numballe._runtime.arrays import NO_ROW, Floats, Ints, compute_offsets, sample_indices

ORIENTATION_SAMPLE_SIZE = 200
# k is the most frequent out-degree, which symmetrising a graph preserves. A radius graph has no
# typical degree, so k is also clipped to these quantiles of the degrees.
DEGREE_QUANTILES = (0.1, 0.5)


@dataclass(frozen=True, eq=False)
class PrecomputedNeighbors:
    """Edges from ``sources[e]`` to ``targets[e]``, sorted by source and then nearest first.

    ``is_ranked`` is False for an unweighted graph, whose edges are sorted by the distances in X.
    """

    sources: Ints
    targets: Ints
    n_neighbors: int
    is_ranked: bool


def _infer_n_neighbors(sources: Ints, n_samples: int, min_neighbors: int) -> int:
    degrees = np.bincount(sources, minlength=n_samples)
    if 2 * (n_nonempty := np.count_nonzero(degrees)) < n_samples:
        raise ValueError(
            f"neighbors lists no other row for {n_samples - n_nonempty} of the {n_samples} rows "
            "of X. At least half of the rows must have a neighbour."
        )
    degrees = degrees[degrees > 0]
    low, high = np.quantile(degrees, DEGREE_QUANTILES, method="higher")
    modal_degree = int(np.bincount(degrees).argmax().clip(low, high))
    return max(modal_degree, min(min_neighbors, int(degrees.max())))


def _infer_weight_orientation(sources: Ints, targets: Ints, values: Floats, rows: Rows) -> int:
    """Return 1 if the edge values are distances, -1 if they are affinities, and 0 if neither.

    Both the distances in X and the counts of shared neighbours vote, since X may disagree with the
    graph.
    """
    indptr = np.searchsorted(sources, np.arange(len(rows) + 1))
    probes = np.flatnonzero(np.diff(indptr) > 1)
    probes = probes[sample_indices(len(probes), ORIENTATION_SAMPLE_SIZE)]
    if not len(probes):
        return 0
    extremes = np.empty((len(probes), 2), np.int32)
    shared_counts = np.empty_like(extremes)
    for pair, counts, row in zip(extremes, shared_counts, probes, strict=True):
        entries = slice(indptr[row], indptr[row + 1])
        pair[:] = targets[entries][[values[entries].argmin(), values[entries].argmax()]]
        row_neighbors = set(targets[entries].tolist())
        counts[:] = [
            len(row_neighbors.intersection(targets[indptr[j] : indptr[j + 1]])) for j in pair
        ]
    smallest, largest = rows.compute_squared_distances(rows.take(probes), extremes).T
    votes = np.sign(largest - smallest) + np.sign(shared_counts[:, 0] - shared_counts[:, 1])
    return int(np.sign(votes.sum()))


def _parse_sparse_graph(graph: Any, rows: Rows) -> tuple[Ints, Ints, bool]:
    if graph.shape != (len(rows), len(rows)):
        raise ValueError(
            f"neighbors must have shape {(len(rows), len(rows))} as a graph, not {graph.shape}. "
            "It describes all of X, so it cannot be used in cross-validation."
        )
    graph = sp.csr_array(graph, dtype=np.float64, copy=True)
    graph.check_format(full_check=True)
    sources = np.repeat(np.arange(len(rows)), np.diff(graph.indptr))
    targets, values = graph.indices.astype(np.int32), graph.data
    is_edge = sources != targets
    if n_nan := np.count_nonzero(np.isnan(values[is_edge])):
        raise ValueError(f"neighbors contains NaN in {n_nan} of its {is_edge.sum()} edges.")
    is_nonzero = is_edge & (values != 0)
    sign = _infer_weight_orientation(
        sources[is_nonzero], targets[is_nonzero], values[is_nonzero], rows
    )
    # An explicit zero is an edge only if the values are distances.
    is_edge = is_edge if sign > 0 else is_nonzero
    sources, targets, values = sources[is_edge], targets[is_edge], values[is_edge]
    ranks = sign * values if sign else np.zeros(len(values))
    squared_lengths = compute_squared_edge_lengths(sources, targets, rows)
    order = np.lexsort((targets, squared_lengths, ranks, sources))
    return sources, targets[order], sign != 0


def _parse_index_array(array: Any, n_samples: int) -> tuple[Ints, Ints]:
    array = np.asarray(array)
    if array.ndim != 2 or len(array) != n_samples or array.dtype.kind not in "iu":
        raise ValueError(
            "neighbors must be a sparse graph or an integer array of shape "
            f"({n_samples}, k), not {array.dtype} of shape {array.shape}."
        )
    if array.size and (array.min() < NO_ROW or array.max() >= n_samples):
        raise ValueError(
            f"neighbors must hold row indices from 0 to {n_samples - 1}, or -1 for none, but "
            f"ranges from {array.min()} to {array.max()}. It describes all of X, so it cannot be "
            "used in cross-validation."
        )
    array = np.where(array == np.arange(n_samples)[:, None], NO_ROW, array.astype(np.int32))
    if len(invalid_rows := np.flatnonzero(_find_repeated_entries(array).any(axis=1))):
        row = invalid_rows[0]
        raise ValueError(f"neighbors[{row}] lists the same row twice: {array[row]}.")
    return extract_edges(array)


def _find_repeated_entries(neighbor_indices: Ints) -> Any:
    sorted_indices = np.sort(neighbor_indices, axis=1)
    return (sorted_indices[:, 1:] == sorted_indices[:, :-1]) & (sorted_indices[:, 1:] != NO_ROW)


def parse_neighbors(neighbors: Any, rows: Rows, min_neighbors: int = 1) -> PrecomputedNeighbors:
    """Parse ``neighbors``, without self-loops. ``min_neighbors`` is the method's minimum k."""
    if sp.issparse(neighbors):
        sources, targets, is_ranked = _parse_sparse_graph(neighbors, rows)
    else:
        sources, targets = _parse_index_array(neighbors, len(rows))
        is_ranked = True
    n_neighbors = _infer_n_neighbors(sources, len(rows), min_neighbors)
    return PrecomputedNeighbors(sources, targets, n_neighbors, is_ranked)


def build_precomputed_graph(
    search_index: NeighborIndex, neighbors: PrecomputedNeighbors, inverse_indices: Ints
) -> NeighborGraph:
    """Truncate or pad each list to k neighbours. ``inverse_indices`` maps X to the indexed rows.

    Duplicate rows are merged, and their lists are concatenated in the order of X.
    """
    rows = search_index.rows
    n_neighbors = min(neighbors.n_neighbors, len(rows) - 1)
    sources = inverse_indices[neighbors.sources].astype(np.int64)
    targets = inverse_indices[neighbors.targets]
    edges = np.flatnonzero((sources != targets) & (sources != NO_ROW) & (targets != NO_ROW))
    edges = edges[np.sort(np.unique((sources * len(rows) + targets)[edges], return_index=True)[1])]
    edges = edges[np.argsort(sources[edges], kind="stable")]
    sources, targets = sources[edges], targets[edges]
    slots = np.arange(len(edges)) - compute_offsets(np.bincount(sources))[sources]
    neighbor_indices = np.full((len(rows), n_neighbors), NO_ROW, np.int32)
    is_kept = slots < n_neighbors
    neighbor_indices[sources[is_kept], slots[is_kept]] = targets[is_kept]
    graph = NeighborGraph.from_edges(search_index, neighbor_indices, sources, targets)
    ranks = np.zeros_like(neighbor_indices)
    if neighbors.is_ranked:
        # ``neighbor_indices`` was padded in place, and is still in the caller's order.
        np.put_along_axis(ranks, graph.knn.indices.argsort(), neighbor_indices.argsort(), axis=1)
    return replace(graph, precomputed_ranks=ranks)
