"""Inverted lists (Sivic & Zisserman 2003): k-means cells, of which each query probes a few."""

import numpy as np
lazy from scipy.spatial import KDTree

from numballe._neighbors.cell_scan import (
    CandidateLists,
    Visits,
    build_cells,
    merge_lists,
    scan_cells,
)
from numballe._rows.dense import DenseRows
from numballe._runtime.arrays import Floats, Ints, build_csr, compute_offsets, sample_indices
from numballe._runtime.progress import track_progress

# There are CELLS_PER_ROOT √n cells. Their labels are 16-bit, which NumPy sorts by radix.
CELLS_PER_ROOT, MAX_CELLS = 2, 1 << 16
TRAINING_POINTS_PER_CELL, LLOYD_ITERATIONS = 24, 3
# The search for the nearest centroids is divided into tasks of this many queries.
TASK_SIZE = 240
N_ORDER_AXES = 8
# Probing stops once a probe has changed under this fraction of the candidate lists.
MIN_CHANGED_FRACTION = 0.05


def choose_cell_count(n_points: int) -> int:
    return min(int(CELLS_PER_ROOT * np.sqrt(n_points)), n_points, MAX_CELLS)


class Centroids:
    """The centres of the cells, stored as one cell of their own."""

    def __init__(self, points: Floats) -> None:
        self.points, self._ids = points, np.arange(len(points), dtype=np.int32)
        center = np.sort(points, axis=0)[len(points) // 2, None]
        self._cell = build_cells(points, np.array([0, len(points)]), self._ids, center)

    def find_nearest(self, queries: Floats, n_nearest: int) -> Ints:
        bounds = np.append(np.arange(0, len(queries), TASK_SIZE), len(queries))
        query_indices = np.arange(len(queries), dtype=np.int32)
        visits = Visits(np.zeros(len(bounds) - 1, np.int64), bounds, query_indices)
        nearest = CandidateLists.from_shape(len(queries), min(n_nearest, len(self.points)))
        scan_cells(self._cell, visits, queries, self._ids, nearest)
        # A query whose squared norm overflows has no nearest centroid, and probes the last cell.
        return nearest.indices.astype(np.uint16).clip(max=len(self.points) - 1)


def train_centroids(points: Floats) -> Centroids:
    n_cells = choose_cell_count(len(points))
    sample = points[sample_indices(len(points), TRAINING_POINTS_PER_CELL * n_cells)]
    centroids = Centroids(sample[sample_indices(len(sample), n_cells)])
    for _ in range(LLOYD_ITERATIONS):
        labels = centroids.find_nearest(sample, 1).astype(np.int32)
        sums = build_csr(labels, np.ones(len(sample), np.float32), len(centroids.points)).T @ sample
        counts = np.bincount(labels[:, 0], minlength=len(sums)).astype(np.float32)
        centroids = Centroids(sums[counts > 0] / counts[counts > 0, None])
    # In the leaf order of a k-d tree, near cells have near labels.
    coordinates = DenseRows.from_points(centroids.points).compute_principal_coordinates(
        N_ORDER_AXES
    )
    return Centroids(centroids.points[KDTree(coordinates, leafsize=1).indices])


class InvertedLists:
    """An index of float32 points.

    Attributes
    ----------
    probes : (n, max_probes), each point's nearest cells, its own first
    squared_cell_offsets : (n,), each point's squared distance from the centre of its cell
    """

    def __init__(self, points: Floats, ids: Ints, centroids: Centroids, probes: Ints) -> None:
        self.points, self._ids, self.centroids, self.probes = points, ids, centroids, probes
        _, bounds, members = self._group_by_cell(self.probes[:, 0])
        self._cells = build_cells(points, bounds, members, self.centroids.points)
        self.squared_cell_offsets = np.empty(len(points), np.float32)
        self.squared_cell_offsets[members] = -2 * self._cells.offsets[: len(points)]

    def _group_by_cell(self, labels: Ints) -> Visits:
        counts = np.bincount(labels, minlength=len(self.centroids.points))
        order = np.argsort(labels, kind="stable").astype(np.int32)
        return Visits(np.arange(len(counts)), compute_offsets(counts), order)

    def query(self, queries: Floats, n_candidates: int, n_probes: int) -> Ints:
        lists = CandidateLists.from_shape(len(queries), n_candidates)
        for labels in self.centroids.find_nearest(queries, n_probes).T:
            scan_cells(self._cells, self._group_by_cell(labels), queries, self._ids, lists)
        return lists.indices

    def query_own_points(self, n_candidates: int) -> Ints:
        """Find candidates for all points. Each distance serves both of its points."""
        points, ids = self.points, self._ids
        forward = CandidateLists.from_shape(len(points), n_candidates)
        reverse = CandidateLists.from_shape(len(points), n_candidates)
        for rank in track_progress(range(self.probes.shape[1]), "probe"):
            visits = self._group_by_cell(self.probes[:, rank])
            previous_limits = forward.squared_distances[:, -1].copy()
            scan_cells(self._cells, visits, points, ids, forward, reverse if rank else None)
            limits = forward.squared_distances[:, -1]
            if np.mean((limits < previous_limits) | np.isinf(limits)) < MIN_CHANGED_FRACTION:
                break
        merge_lists(len(points), 20 * n_candidates, forward, reverse, ids)
        return forward.indices

    def get_members(self, cell: int) -> Ints:
        return self._cells.members[self._cells.bounds[cell] : self._cells.bounds[int(cell) + 1]]
