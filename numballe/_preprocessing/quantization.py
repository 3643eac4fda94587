"""Landmarks by vector quantisation: farthest-point seeds, then a few iterations of Lloyd's."""

from typing import NamedTuple

import numpy as np

from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._rows.dense import DenseRows, compute_squared_distance
from numballe._runtime.arrays import NO_ROW, Bools, Floats, Ints, build_csr, sample_indices
from numballe._runtime.kernels import serial_kernel
from numballe._runtime.memory import compute_batch_size, split_into_batches
from numballe._runtime.progress import time_stage, track_progress

# A mean of this many samples has an eighth of their noise.
SAMPLES_PER_LANDMARK = 64
# So many samples cost little, and the few landmarks that heavy noise allows need them.
MIN_TRAINING_SIZE = 80_000
SEEDING_SAMPLES_PER_LANDMARK = 12
LLOYD_ITERATIONS = 4
# Seeds are selected along at most this many principal axes; Lloyd's iterations use every feature.
MAX_SEEDING_FEATURES = 32
SEEDING_BATCH_SIZE = 2000
# A centroid represents background noise if it has under this fraction of the samples that the
# upper quartile of its neighbouring centroids has.
N_NEIGHBOR_CENTROIDS, MIN_RELATIVE_COUNT = 16, 0.2
MAX_BACKGROUND_FRACTION, MAX_RESTARTS = 0.003, 3


class _VoronoiCells(NamedTuple):
    """For each seed: its index and point, its list's head, and its farthest sample."""

    seeds: Ints
    centers: Floats
    heads: Ints
    farthest: Ints
    squared_radii: Floats


@serial_kernel
def _add_seeds(
    start: int,
    stop: int,
    points: Floats,
    squared_distances: Floats,
    successors: Ints,
    cells: _VoronoiCells,
) -> int:
    """Add seeds ``start`` to ``stop``, or until every sample is one. Returns their total number.

    This is Gonzalez's (1985) traversal of the (n, D) points. Each seed has a list of the samples
    nearest to it, linked by ``successors``. A new seed can take samples only from cells whose
    centres are within twice their radius of it.
    """
    seeds, centers, heads, farthest, squared_radii = cells
    for new in range(start, stop):
        widest = 0
        for cell in range(new):
            if squared_radii[cell] > squared_radii[widest]:
                widest = cell
        if squared_radii[widest] == 0.0:
            return new
        seeds[new] = farthest[widest]
        for feature in range(points.shape[1]):
            centers[new, feature] = points[seeds[new], feature]
        for cell in range(new):
            if compute_squared_distance(centers[cell], centers[new]) >= 4.0 * squared_radii[cell]:
                continue
            row, heads[cell], squared_radii[cell] = heads[cell], -1, 0.0
            while row >= 0:
                next_row = successors[row]
                squared_distance = compute_squared_distance(points[row], centers[new])
                nearest = new if squared_distance < squared_distances[row] else cell
                squared_distances[row] = min(squared_distance, squared_distances[row])
                successors[row], heads[nearest] = heads[nearest], row
                if squared_distances[row] > squared_radii[nearest]:
                    squared_radii[nearest], farthest[nearest] = squared_distances[row], row
                row = next_row
    return stop


def select_farthest_points(rows: DenseRows, n_seeds: int) -> Ints:
    """Select up to ``n_seeds`` distinct samples, each the farthest from those before it."""
    if rows.n_features > MAX_SEEDING_FEATURES:
        points = rows.compute_principal_coordinates(MAX_SEEDING_FEATURES)
    else:
        points = rows.points.astype(np.float64, copy=False)
    cells = _VoronoiCells(
        seeds=np.zeros(n_seeds, np.int64),
        centers=np.empty((n_seeds, points.shape[1])),
        heads=np.full(n_seeds, -1),
        farthest=np.zeros(n_seeds, np.int64),
        squared_radii=np.zeros(n_seeds),
    )
    squared_distances = np.square(points - points[0]).sum(axis=1)
    successors = np.arange(len(rows)) - 1
    cells.centers[0], cells.heads[0] = points[0], len(rows) - 1
    cells.farthest[0], cells.squared_radii[0] = squared_distances.argmax(), squared_distances.max()
    n_added = 1
    for batch in track_progress(split_into_batches(n_seeds, SEEDING_BATCH_SIZE), "batch"):
        n_added = _add_seeds(n_added, batch.stop, points, squared_distances, successors, cells)
    return cells.seeds[:n_added]


def get_training_size(n_landmarks: int) -> int:
    return max(SAMPLES_PER_LANDMARK * n_landmarks, MIN_TRAINING_SIZE)


def _sum_by_label(rows: DenseRows, labels: Ints, n_labels: int) -> Floats:
    """Sum the rows in batches, because SciPy converts a float32 operand to float64 as a whole."""
    sums = np.zeros((n_labels, rows.n_features))
    for batch in split_into_batches(len(rows), compute_batch_size(8 * rows.n_features, n_labels)):
        sums += (
            build_csr(labels[batch], np.ones(len(labels[batch])), n_labels).T @ rows.points[batch]
        )
    return sums


def _run_lloyd(rows: DenseRows, n_centroids: int) -> tuple[DenseRows, Ints]:
    """Return the centroids, and the label of each sample."""
    subsample = rows.take(sample_indices(len(rows), SEEDING_SAMPLES_PER_LANDMARK * n_centroids))
    seeds = select_farthest_points(subsample, min(n_centroids, len(subsample)))
    centroids = DenseRows.from_points(subsample.points[seeds].astype(np.float64, copy=False))
    labels: Ints = np.full((len(rows), 1), NO_ROW)
    for _ in track_progress(range(LLOYD_ITERATIONS), "iteration"):
        previous_labels, labels = labels, NeighborIndex(centroids, 1).query(rows, 1).indices
        if np.array_equal(labels, previous_labels):
            break
        sums = _sum_by_label(rows, labels, len(centroids))
        counts = np.bincount(labels[:, 0], minlength=len(centroids))[:, None]
        means = np.divide(sums, counts, out=centroids.points, where=counts > 0)
        centroids = DenseRows.from_points(means)
    return centroids, labels[:, 0]


def _find_low_count_centroids(centroids: DenseRows, labels: Ints) -> Bools:
    counts = np.bincount(labels, minlength=len(centroids))
    index = NeighborIndex(centroids, N_NEIGHBOR_CENTROIDS)
    neighbors = index.query(centroids, N_NEIGHBOR_CENTROIDS).indices
    return counts < MIN_RELATIVE_COUNT * np.quantile(counts[neighbors], 0.75, axis=1)


@time_stage("landmarks")
def compute_landmarks(rows: DenseRows, n_landmarks: int) -> DenseRows:
    """Return up to ``n_landmarks`` distinct centroids of the samples."""
    rows = rows.take(sample_indices(len(rows), get_training_size(n_landmarks)))
    centroids, labels = _run_lloyd(rows, n_landmarks)
    # Farthest-point seeds favour outliers, and centroids there would connect a manifold's layers.
    for _ in range(MAX_RESTARTS):
        is_background = _find_low_count_centroids(centroids, labels)
        if is_background.mean() <= MAX_BACKGROUND_FRACTION or len(centroids) < n_landmarks:
            break
        rows = rows.take(np.flatnonzero(~is_background[labels]))
        centroids, labels = _run_lloyd(rows, n_landmarks)
    return DenseRows.from_points(centroids.points[np.unique(centroids.find_duplicate_indices())])


def add_isolated_samples(landmarks: DenseRows, rows: DenseRows) -> DenseRows:
    """Replace the last few landmarks by the samples that are outside every landmark's patch."""
    index = NeighborIndex(landmarks, N_NEIGHBOR_CENTROIDS)
    nearest = index.query(rows, 1)
    patches = index.query(landmarks.take(nearest.indices[:, 0]), N_NEIGHBOR_CENTROIDS)
    isolated = np.flatnonzero(nearest.squared_distances[:, 0] > patches.squared_distances[:, -1])
    isolated = isolated[: len(landmarks) // N_NEIGHBOR_CENTROIDS]
    kept = landmarks.points[: len(landmarks) - len(isolated)]
    return DenseRows.from_points(np.vstack([kept, rows.points[isolated]]))
