"""Which samples count as one: those that are equal up to rounding, unless a graph parts them."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from numballe._neighbors.neighbor_graph import NeighborGraph
from numballe._neighbors.precomputed_neighbors import PrecomputedNeighbors
from numballe._rows.base import Rows
from numballe._rows.distance_rows import DistanceRows
from numballe._rows.precomputed import PrecomputedRows
from numballe._runtime.arrays import NO_ROW, Bools, Ints, sample_indices
from numballe._runtime.memory import compute_batch_size, split_into_batches

# The relative tolerance within which two values of a feature are equal: some thousands of float64
# rounding errors, or a few of float32 if X has that type.
FLOAT64_TOLERANCE, FLOAT32_TOLERANCE = 1e-11, 5e-7
# Duplicates with this many common neighbours in a precomputed graph are one sample. The two sides
# of a mesh's cut have at most one, the vertex at which the cut ends.
MIN_COMMON_NEIGHBORS = 2
N_PROBES = 101


def _has_euclidean_features(rows: Rows) -> bool:
    return not isinstance(rows, PrecomputedRows | DistanceRows)


def _compare_samples(rows: Rows, left: Ints, right: Ints, tolerance: float, probes: Ints) -> Bools:
    """Return whether samples ``left[i]`` and ``right[i]`` agree in every feature.

    ``tolerance`` is relative to the value or, because cancellation leaves an absolute error near
    zero, to the feature's median magnitude among ``probes``. Beyond float64's rounding, that is
    capped by the sample's largest value, so that large samples do not merge small ones.
    """
    if not _has_euclidean_features(rows):
        subset = rows.take(probes)
        squared_distances = rows.compute_squared_distances(
            rows.take(left), right[:, None].astype(np.int32)
        )[:, 0]
        return squared_distances <= tolerance**2 * np.median(
            subset.compute_pairwise_squared_distances(subset)
        )
    is_equal = np.ones(len(left), bool)
    probe_values = abs(rows.take(probes).values.astype(np.float64))
    entries_per_sample = probe_values.size / len(probes)
    for batch in split_into_batches(len(left), compute_batch_size(64 * entries_per_sample + 1)):
        left_values = rows.take(left[batch]).values.astype(np.float64, copy=False)
        differences = sp.coo_array(left_values - rows.take(right[batch]).values)
        if not differences.nnz:
            continue
        pairs, features = differences.coords
        magnitudes = abs(left_values)
        row_maxima = sp.coo_array(magnitudes.max(axis=1)).toarray()
        columns, column_indices = np.unique(features, return_inverse=True)
        medians = np.median(sp.coo_array(probe_values[:, columns]).toarray(), axis=0)
        medians = medians[column_indices]
        scales = np.maximum(magnitudes[pairs, features], np.minimum(medians, row_maxima[pairs]))
        limits = np.maximum(tolerance * scales, FLOAT64_TOLERANCE * medians)
        is_equal[batch][pairs[abs(differences.data) > limits]] = False
    return is_equal


def find_rounding_duplicates(
    graph: NeighborGraph, tolerance: float, inverse_indices: Ints
) -> Ints | None:
    """Return each sample's first duplicate up to rounding, or None if there are no duplicates."""
    rows, knn, identity = graph.rows, graph.knn, np.arange(len(graph), dtype=np.int32)
    # Preprocessed values are at most one, which bounds the distance between equal samples.
    sources, ranks = np.nonzero(knn.squared_distances <= tolerance**2 * rows.n_features)
    if not len(sources):
        return None
    targets = knn.indices[sources, ranks]
    # Probes count merged duplicates too. Values near zero are seldom exactly equal, and would
    # otherwise be the majority.
    indices = np.sort(inverse_indices[inverse_indices != NO_ROW])
    probes = indices[sample_indices(len(indices), N_PROBES)]
    is_equal = _compare_samples(rows, sources, targets, tolerance, probes)
    is_equal |= knn.squared_distances[sources, ranks] == 0
    first = _find_component_representatives(sources[is_equal], targets[is_equal], rows.ids)
    # A long chain of tiny steps is finely sampled data, not one sample.
    merged = np.flatnonzero(first != identity)
    is_near = _compare_samples(rows, merged, first[merged], 2 * tolerance, probes)
    is_near |= rows.compute_squared_distances(rows.take(merged), first[merged, None])[:, 0] == 0
    first = np.where(np.isin(first, first[merged[~is_near]]), identity, first)
    return None if (first == identity).all() else first


def _find_component_representatives(sources: Ints, targets: Ints, ids: Ints) -> Ints:
    """Return, for each vertex, the vertex with the lowest id in its connected component."""
    graph = sp.coo_array((np.ones(len(sources)), (sources, targets)), shape=(len(ids), len(ids)))
    labels = connected_components(graph, directed=False)[1]
    by_id = np.argsort(ids).astype(np.int32)
    return by_id[np.unique(labels[by_id], return_index=True)[1]][labels]


def split_duplicates(first: Ints, neighbors: PrecomputedNeighbors) -> Ints:
    """Return ``first``, each sample's first duplicate, without the pairs that the graph separates.

    Duplicates stay merged if they are adjacent or have common neighbours, as in any kNN graph.
    """
    n_samples = len(first)
    group_sizes = np.bincount(first, minlength=n_samples)[first]
    if not (has_duplicate := group_sizes > 1).any():
        return first
    # If a kNN graph stores no zero distances, more than k duplicates have empty lists, and only
    # tie-breaking decides which samples list them.
    is_empty = np.bincount(neighbors.sources, minlength=n_samples) == 0
    has_edges = has_duplicate & ~(is_empty & (group_sizes > neighbors.n_neighbors))
    edges = np.c_[[neighbors.sources, neighbors.targets], [neighbors.targets, neighbors.sources]]
    edges = edges[:, has_edges[edges[0]]].astype(np.int64)
    sources, targets = np.divmod(np.unique(edges[0] * n_samples + edges[1]), n_samples)
    # Edges have equal keys if they lead from duplicates to the same neighbour.
    keys = first[sources].astype(np.int64) * n_samples + targets
    _, first_edges, key_indices, key_counts = np.unique(keys, True, True, True)
    degrees = np.bincount(sources, minlength=n_samples)
    common_counts = np.bincount(sources, key_counts[key_indices] > 1, n_samples)
    overlaps = (common_counts >= degrees.clip(max=MIN_COMMON_NEIGHBORS))[sources]
    is_adjacent = first[sources] == first[targets]
    # A duplicate without edges joins the first that has some.
    isolated, connected = np.flatnonzero(has_duplicate & (degrees == 0)), np.flatnonzero(degrees)
    groups, indices = np.unique(first[connected], return_index=True)
    representatives = np.arange(n_samples)
    representatives[groups] = connected[indices]
    return _find_component_representatives(
        np.r_[sources[overlaps], sources[is_adjacent], isolated],
        np.r_[
            sources[first_edges[key_indices[overlaps]]],
            targets[is_adjacent],
            representatives[first[isolated]],
        ],
        np.arange(n_samples),
    )
