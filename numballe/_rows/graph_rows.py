"""Rows of which only some distances are known, as in a graph of nearest neighbours."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from numballe._rows.dense import DenseRows, compute_squared_distance
from numballe._rows.distance_graph import ZERO_DISTANCE, DistanceGraph, GraphArrays
from numballe._rows.distance_rows import DistanceRows
from numballe._rows.sparse import CsrArrays
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.kernels import subroutine
from numballe._runtime.parallel import parallel_kernel

# An estimate is at least this multiple of a radius, so that it ranks after the known distances.
MIN_ESTIMATE_RATIO = 1 + 1e-9
# No common neighbour is sought if the path coordinates are this many times the radii's sum apart.
MAX_TWO_EDGE_RATIO = 3
# The rounding error of the path coordinates, which matters where duplicates have a radius of zero.
COORDINATE_TOLERANCE = 1e-9


@parallel_kernel
def _look_up_distances(
    worker: int,
    start: int,
    stop: int,
    queries: CsrArrays,
    query_ids: Ints,
    ids: Ints,
    out: Floats,
) -> None:
    """Set ``out`` to the entries ``queries[query_ids, ids]`` by bisection, or inf if absent."""
    for pair in range(start, stop):
        low, row_stop = queries.indptr[query_ids[pair]], queries.indptr[query_ids[pair] + 1]
        high = row_stop
        while low < high:
            middle = (low + high) >> 1
            if queries.indices[middle] < ids[pair]:
                low = middle + 1
            else:
                high = middle
        is_stored = low < row_stop and queries.indices[low] == ids[pair]
        out[pair] = queries.data[low] if is_stored else np.inf


@subroutine
def _find_two_edge_path(left: CsrArrays, i: int, right: CsrArrays, j: int) -> float:
    """Return the length of the shortest path through a common neighbour, or else inf."""
    a, a_stop, b, b_stop = left.indptr[i], left.indptr[i + 1], right.indptr[j], right.indptr[j + 1]
    shortest = np.inf
    while a < a_stop and b < b_stop:
        left_id, right_id = left.indices[np.uint64(a)], right.indices[np.uint64(b)]
        if left_id == right_id:
            shortest = min(shortest, left.data[a] + right.data[b])
        a, b = a + (left_id <= right_id), b + (right_id <= left_id)
    return shortest


@parallel_kernel
def _estimate_distances(
    worker: int,
    start: int,
    stop: int,
    queries: GraphArrays,
    query_ids: Ints,
    rows: GraphArrays,
    ids: Ints,
    out: Floats,
) -> None:
    """Estimate each pair's squared distance by two edges, or else by its path coordinates."""
    for pair in range(start, stop):
        i, j = query_ids[pair], ids[pair]
        distance = np.sqrt(compute_squared_distance(queries.coordinates[i], rows.coordinates[j]))
        radius_sum, path = queries.radii[i] + rows.radii[j], np.inf
        if distance <= MAX_TWO_EDGE_RATIO * radius_sum + COORDINATE_TOLERANCE:
            path = _find_two_edge_path(queries.matrix, i, rows.matrix, j)
        # The neighbourhoods of a pair with no common neighbour do not overlap.
        distance = path if path < np.inf else max(distance, radius_sum)
        out[pair] = max(distance, MIN_ESTIMATE_RATIO * max(queries.radii[i], rows.radii[j])) ** 2


@dataclass(frozen=True, eq=False)
class GraphRows(DistanceRows):
    """The rows ``ids`` of ``graph``. An unknown distance is estimated by a path."""

    graph: DistanceGraph
    ids: Ints

    @property
    def n_features(self) -> int:
        return self.graph.matrix.shape[1]

    @property
    def values(self) -> Any:
        return self.graph.matrix

    @property
    def path_rows(self) -> DenseRows:
        return DenseRows(self.graph.coordinates[self.ids], self.ids)

    def take(self, indices: Ints) -> Self:
        return replace(self, ids=self.ids[indices])

    def find_duplicate_indices(self) -> Ints:
        zeros = (self.graph.matrix == ZERO_DISTANCE)[self.ids][:, self.ids]
        labels = connected_components(zeros, directed=False)[1]
        return np.unique(labels, return_index=True)[1][labels].astype(np.int32)

    def compute_known_distances(self, queries: Self, query_ids: Ints, ids: Ints) -> Floats:
        out = np.empty(len(ids))
        _look_up_distances(len(ids), 30, queries.graph.arrays.matrix, query_ids, ids, out)
        return np.square(out, out=out)

    def estimate_unknown_distances(self, queries: Self, query_ids: Ints, ids: Ints) -> Floats:
        out, arrays = np.empty(len(ids)), self.graph.arrays
        _estimate_distances(len(ids), 100, queries.graph.arrays, query_ids, arrays, ids, out)
        return out

    def compute_squared_distance_to_centroid(self) -> Floats:
        return self.path_rows.compute_squared_distance_to_centroid()

    def compute_principal_coordinates(self, n_components: int) -> Floats:
        if n_components > self.graph.coordinates.shape[1]:
            return super().compute_principal_coordinates(n_components)
        return self.path_rows.compute_principal_coordinates(n_components)
