"""Exact search over precomputed distances."""

from numballe._neighbors.base import Index, KNeighborsResult, NeighborBuffers, insert_neighbor
from numballe._rows.precomputed import PrecomputedRows
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.parallel import parallel_kernel


@parallel_kernel
def _scan_distance_matrix(
    worker: int, start: int, stop: int, matrix: Floats, query_ids: Ints, buffers: NeighborBuffers
) -> None:
    """Test each row ``j`` for query ``i`` at squared distance ``matrix[query_ids[i], ids[j]]``."""
    neighbor_indices, squared_distances, ids, excluded = buffers
    for i in range(start, stop):
        distances = matrix[query_ids[i]]
        for j in range(len(ids)):
            if j != excluded[i]:
                insert_neighbor(
                    neighbor_indices[i], squared_distances[i], ids, j, distances[ids[j]]
                )


class PrecomputedDistanceIndex(Index):
    name = "precomputed"
    rows: PrecomputedRows

    def _search(
        self, queries: PrecomputedRows, n_neighbors: int, excluded: Ints
    ) -> KNeighborsResult:
        knn = KNeighborsResult.from_shape(len(queries), n_neighbors)
        buffers = knn.get_buffers(self.rows.ids, excluded)
        cost = 2 * len(self.rows)
        _scan_distance_matrix(len(queries), cost, queries.squared_distances, queries.ids, buffers)
        return knn
