"""Positions for separately embedded components: without overlap, and about as they lie in X."""

import numpy as np
from scipy.linalg import orthogonal_procrustes

from numballe._graph.bridges import find_nearest_in_other_cluster
from numballe._graph.connectivity import group_by_label
from numballe._rows.base import Rows
from numballe._rows.dense import DenseRows
from numballe._runtime.arrays import Floats, Ints

# The least distance between components, as a fraction of the largest one's extent.
MARGIN = 0.05


def separate_boxes(centers: Floats, half_extents: Floats, indices: Ints) -> None:
    """Move the boxes ``indices`` in place until none overlap, by recursive bisection."""
    if len(indices) == 1:
        return
    axis = np.ptp(centers[indices], axis=0).argmax()
    indices = indices[np.argsort(centers[indices, axis], kind="stable")]
    # The mean, unlike the median of an odd count, splits a mirror image in the same way.
    n_below = np.count_nonzero(centers[indices, axis] < centers[indices, axis].mean())
    lower, upper = np.split(indices, [n_below if 0 < n_below < len(indices) else len(indices) // 2])
    separate_boxes(centers, half_extents, lower)
    separate_boxes(centers, half_extents, upper)
    if not any(
        (np.abs(centers[upper] - centers[i]) < half_extents[upper] + half_extents[i]).all(1).any()
        for i in lower
    ):
        return
    minima = [(centers[side] - half_extents[side]).min(axis=0) for side in (lower, upper)]
    maxima = [(centers[side] + half_extents[side]).max(axis=0) for side in (lower, upper)]
    # Take the shortest shift that separates the halves, along any axis and in either direction.
    shifts = np.array([maxima[0] - minima[1], minima[0] - maxima[1]])
    direction, axis = np.unravel_index(np.abs(shifts).argmin(), shifts.shape)
    centers[lower, axis] -= shifts[direction, axis] / 2
    centers[upper, axis] += shifts[direction, axis] / 2


def _permute_to_match(coordinates: Floats, target: Floats) -> Floats:
    """Permute and negate the columns so that they correlate best with those of ``target``."""
    covariance = coordinates.T @ (target - target.mean(axis=0))
    magnitudes, permuted = np.abs(covariance), np.empty_like(coordinates)
    for _ in range(len(covariance)):
        source, column = divmod(int(magnitudes.argmax()), len(covariance))
        permuted[:, column] = np.copysign(1.0, covariance[source, column]) * coordinates[:, source]
        magnitudes[source] = magnitudes[:, column] = -1.0
    return permuted


def align_to_cubes(coordinates: Floats, labels: Ints, projection: Floats) -> Floats:
    """Scale each component to a cube whose volume is proportional to its number of samples."""
    groups, d = group_by_label(labels), coordinates.shape[1]
    sizes = np.bincount(labels)
    sides = (sizes / sizes.max()) ** (1 / d)
    centers = np.array([projection[indices].mean(axis=0) for indices in groups])
    # The centres span the volume of the smaller components, so a few stay near the largest.
    centers *= 1.5 * ((sides**d).sum() - 1) ** (1 / d) / (np.ptp(centers, axis=0).max() or 1.0)
    aligned = np.empty_like(coordinates)
    for indices, side, center in zip(groups, sides, centers, strict=True):
        points = _permute_to_match(coordinates[indices], projection[indices])
        extents = np.ptp(points, axis=0)
        points -= points.min(axis=0) + extents / 2
        aligned[indices] = center + points * side / np.where(extents > 0, extents, 1.0)
    return aligned


def align_rigidly(coordinates: Floats, labels: Ints, projection: Floats) -> Floats:
    """Rotate and translate each component onto its samples in ``projection``."""
    aligned = np.empty_like(coordinates)
    for indices in group_by_label(labels):
        points = coordinates[indices] - coordinates[indices].mean(axis=0)
        center = projection[indices].mean(axis=0)
        rotation = orthogonal_procrustes(points, projection[indices] - center)[0]
        aligned[indices] = center + points @ rotation
    return aligned


def scale_to_components(target: Floats, coordinates: Floats, labels: Ints) -> Floats:
    """Scale ``target`` so that its components have the spread that they have in ``coordinates``."""
    groups = group_by_label(labels)
    actual, expected = (
        sum(len(indices) * points[indices].var(axis=0).sum() for indices in groups)
        for points in (target, coordinates)
    )
    # Components that are points in ``target`` have no spread to compare.
    return target * np.sqrt(expected / max(actual, 1e-6 * np.square(target).sum(), 1e-300))


def preserves_gaps(coordinates: Floats, labels: Ints, rows: Rows) -> bool:
    """Test whether components that come close in the embedding are about as close in X."""
    nearest, distances = find_nearest_in_other_cluster(
        DenseRows.from_points(coordinates), labels, np.ones(len(labels), bool)
    )
    true_distances = np.sqrt(rows.compute_squared_distances(rows, nearest[:, None])[:, 0])
    margin = MARGIN * np.ptp(coordinates, axis=0).max()
    return bool((distances > np.minimum(true_distances / 2, margin)).all())


def separate_components(coordinates: Floats, labels: Ints) -> Floats:
    """Translate the components until their bounding boxes have a margin between them."""
    groups = group_by_label(labels)
    minima = np.array([coordinates[indices].min(axis=0) for indices in groups])
    extents = np.array([np.ptp(coordinates[indices], axis=0) for indices in groups])
    # The margin must also exceed the spacing of a component's own samples.
    sides = extents.max(axis=1)
    spacings = sides / np.bincount(labels) ** (1 / coordinates.shape[1])
    margins = np.maximum(MARGIN * sides.max(), 2 * spacings)
    centers = minima + extents / 2
    moved = centers.copy()
    separate_boxes(moved, (extents + margins[:, None]) / 2, np.arange(len(groups)))
    return coordinates + (moved - centers)[labels]
