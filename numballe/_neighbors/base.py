"""The result of a k-nearest-neighbour search, and the interface of all search backends."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from numballe._rows.base import Rows
from numballe._runtime import threads
from numballe._runtime.arrays import NO_ROW, Floats, Ints
from numballe._runtime.kernels import inlined_subroutine
from numballe._runtime.memory import split_into_batches

# The longest expected duration of one search kernel call, so that Ctrl-C is handled promptly.
BATCH_NANOSECONDS = 4e8


def split_query_batches(n_queries: int, nanoseconds_per_query: float) -> list[slice]:
    queries_per_thread = max(int(BATCH_NANOSECONDS / nanoseconds_per_query), 1)
    return split_into_batches(n_queries, threads.get_thread_count() * queries_per_thread)


class NeighborBuffers(NamedTuple):
    """The neighbour lists that a search kernel fills, with its tie-breaking and exclusion rules."""

    indices: Ints  # (m, k)
    squared_distances: Floats  # (m, k), ascending
    ids: Ints  # (n,): ties in distance go to the lower id
    excluded: Ints  # (m,): the row that cannot be each query's neighbour, or NO_ROW


@dataclass(frozen=True, eq=False)
class KNeighborsResult:
    """Each query's neighbours, nearest first, and their squared distances. Both are (n, k)."""

    indices: Ints
    squared_distances: Floats

    @classmethod
    def from_shape(cls, n_queries: int, n_neighbors: int) -> Self:
        shape = (n_queries, n_neighbors)
        return cls(np.zeros(shape, np.int32), np.full(shape, np.inf))

    @classmethod
    def from_candidates(
        cls, neighbor_indices: Ints, squared_distances: Floats, ids: Ints, n_neighbors: int
    ) -> Self:
        """Select the ``n_neighbors`` nearest candidates of each query, breaking ties by id."""
        order = np.lexsort((ids[neighbor_indices], squared_distances))[:, :n_neighbors]
        neighbor_indices = np.take_along_axis(neighbor_indices, order, axis=1).astype(np.int32)
        return cls(neighbor_indices, np.take_along_axis(squared_distances, order, axis=1))

    @property
    def n_neighbors(self) -> int:
        return self.indices.shape[1]

    def get_buffers(self, ids: Ints, excluded: Ints) -> NeighborBuffers:
        """Return this result's arrays, for a kernel to fill in place."""
        return NeighborBuffers(self.indices, self.squared_distances, ids, excluded)

    def truncate_neighbors(self, n_neighbors: int) -> Self:
        return type(self)(
            np.ascontiguousarray(self.indices[:, :n_neighbors]),
            np.ascontiguousarray(self.squared_distances[:, :n_neighbors]),
        )


@inlined_subroutine
def insert_neighbor(
    neighbor_indices: Ints,
    squared_distances: Floats,
    ids: Ints,
    candidate: int,
    squared_distance: float,
) -> None:
    """Insert a candidate into one query's sorted list, if it precedes the last entry."""
    slot = len(neighbor_indices) - 1
    if squared_distance > squared_distances[slot] or (
        squared_distance == squared_distances[slot] and ids[candidate] > ids[neighbor_indices[slot]]
    ):
        return
    while slot > 0 and squared_distance < squared_distances[np.uint64(slot - 1)]:
        squared_distances[np.uint64(slot)] = squared_distances[np.uint64(slot - 1)]
        neighbor_indices[np.uint64(slot)] = neighbor_indices[np.uint64(slot - 1)]
        slot -= 1
    while (
        slot > 0
        and squared_distance == squared_distances[slot - 1]
        and ids[candidate] < ids[neighbor_indices[slot - 1]]
    ):
        squared_distances[slot] = squared_distances[slot - 1]
        neighbor_indices[slot] = neighbor_indices[slot - 1]
        slot -= 1
    squared_distances[slot], neighbor_indices[slot] = squared_distance, candidate


class Index(ABC):
    """A search over ``rows``: the input rows, permuted by ``order`` unless that is None.

    An approximate search sets ``recall`` to that of the last ``query_all_rows``, on a sample.
    """

    name: str
    rows: Any
    order: Ints | None = None
    recall = 1.0

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    @abstractmethod
    def _search(self, queries: Any, n_neighbors: int, excluded: Ints) -> KNeighborsResult:
        """Find each query's neighbours, excluding row ``excluded[i]`` for query ``i``."""

    def query(self, queries: Rows, n_neighbors: int) -> KNeighborsResult:
        """Find the neighbours of new rows."""
        return self._search(queries, n_neighbors, np.full(len(queries), NO_ROW))

    def query_indexed_rows(self, row_indices: Ints, n_neighbors: int) -> KNeighborsResult:
        """Find the neighbours of the indexed rows ``row_indices``, each excluding itself."""
        return self._search(self.rows.take(row_indices), n_neighbors, row_indices.astype(np.int64))

    def query_all_rows(self, n_neighbors: int, seed: int = 0) -> KNeighborsResult:
        """Find the neighbours of all indexed rows, each excluding itself."""
        return self._search(self.rows, n_neighbors, np.arange(len(self.rows)))
