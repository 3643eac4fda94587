"""Rows stored as a dense float32 or float64 matrix. All arithmetic on them is in float64."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from numballe._rows.base import Rows
from numballe._rows.duplicates import find_duplicate_indices
from numballe._rows.gram import compute_gram_matrix, factorize_gram_matrix
from numballe._rows.matmul import multiply_matrices, multiply_transposed
from numballe._runtime.arrays import NO_ROW, Floats, Ints, invert_indices, sample_indices
from numballe._runtime.float_bytes import FloatBytes, load_float, load_floats, view_as_bytes
from numballe._runtime.kernels import serial_kernel, subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.simd_float64 import (
    LANES,
    add_squared_difference,
    add_vectors,
    broadcast_scalar,
    sum_lanes,
)
from numballe._runtime.threads import allocate_per_worker, is_warm_up_mode

PCA_SAMPLE_SIZE = 512
CENTER_SAMPLE_SIZE = 21
# Outliers would dominate the principal axes, so distances from the centre are capped at this many
# times their 90th percentile.
MAX_NORM_RATIO = 3
# Smaller arrays are permuted out of place by NumPy, which avoids compiling a kernel.
MIN_IN_PLACE_ENTRIES = 1 << 21


@subroutine
def compute_squared_distance(left: Floats | FloatBytes, right: Floats | FloatBytes) -> float:
    """Compute |left - right|² from differences, not norms, so that an offset loses no accuracy.

    The summation order is fixed, so that ties are the same in every search and on every CPU.
    """
    sum0 = broadcast_scalar(0.0)
    sum1 = broadcast_scalar(0.0)
    sum2 = broadcast_scalar(0.0)
    offset = 0
    while offset + 3 * LANES <= len(left):
        offset1, offset2 = offset + LANES, offset + 2 * LANES
        sum0 = add_squared_difference(sum0, load_floats(left, offset), load_floats(right, offset))
        sum1 = add_squared_difference(sum1, load_floats(left, offset1), load_floats(right, offset1))
        sum2 = add_squared_difference(sum2, load_floats(left, offset2), load_floats(right, offset2))
        offset += 3 * LANES
    total = sum_lanes(add_vectors(add_vectors(sum0, sum1), sum2))
    for feature in range(offset, len(left)):
        difference = load_float(left, feature) - load_float(right, feature)
        total += difference * difference
    return total


@parallel_kernel
def _fill_squared_distances(
    worker: int,
    start: int,
    stop: int,
    points: FloatBytes,
    queries: FloatBytes,
    neighbor_indices: Ints,
    out: Floats,
) -> None:
    """Set ``out[i, a] = |queries[i] - points[neighbor_indices[i, a]]|²``; ``out`` is (m, k)."""
    for i in range(start, stop):
        for a in range(neighbor_indices.shape[1]):
            out[i, a] = compute_squared_distance(queries[i], points[neighbor_indices[i, a]])


@serial_kernel
def _permute_rows(points: Ints, order: Ints) -> None:
    """Set ``points[:] = points[order]`` cycle by cycle, overwriting ``order`` with the identity."""
    for cycle_start in range(len(order)):
        target = cycle_start
        while order[target] != target:
            source, order[target] = order[target], target
            if source == cycle_start:
                break
            target_row, source_row = points[target], points[source]
            for feature in range(len(target_row)):
                target_row[feature], source_row[feature] = source_row[feature], target_row[feature]
            target = source


@parallel_kernel
def _fill_difference_patches(
    worker: int,
    start: int,
    stop: int,
    points: FloatBytes,
    queries: FloatBytes,
    neighbor_indices: Ints,
    out: Floats,
) -> None:
    """Set ``out[i, :, a] = points[neighbor_indices[i, a]] - queries[i]``; ``out`` is (m, D, k)."""
    for i in range(start, stop):
        for feature in range(points.shape[1]):
            center = load_float(queries[i], feature)
            for a in range(neighbor_indices.shape[1]):
                neighbor = points[np.uint32(neighbor_indices[i, a])]
                out[i, feature, a] = load_float(neighbor, feature) - center


@parallel_kernel
def _fill_gram_patches(
    worker: int,
    start: int,
    stop: int,
    points: FloatBytes,
    queries: FloatBytes,
    neighbor_indices: Ints,
    out: Floats,
    difference_scratch: Floats,
    gram_scratch: Floats,
) -> None:
    """Fill ``out`` (m, k, k) with factors of the Gram matrices of neighbour-query differences."""
    n_neighbors = neighbor_indices.shape[1]
    differences = difference_scratch[worker][:n_neighbors]
    gram = gram_scratch[worker]
    for i in range(start, stop):
        center = queries[i]
        for a in range(n_neighbors):
            neighbor, difference = points[neighbor_indices[i, a]], differences[a]
            for feature in range(len(center)):
                difference[feature] = load_float(neighbor, feature) - load_float(center, feature)
        compute_gram_matrix(differences, gram)
        factorize_gram_matrix(gram, gram[n_neighbors], out[i])


def estimate_patch_cost(n_neighbors: int, n_features: int) -> float:
    """Estimate the nanoseconds for one patch's Gram matrix, if ``n_features > n_neighbors``."""
    return 1000 + n_neighbors * n_features * (1 + n_neighbors / 40)


@dataclass(frozen=True, eq=False)
class DenseRows(Rows):
    """``points`` is C-contiguous. Kernels take ``point_bytes``, to compile once for both dtypes."""

    points: Floats
    ids: Ints

    @classmethod
    def from_points(cls, points: Floats) -> Self:
        return cls(np.ascontiguousarray(points), np.arange(len(points), dtype=np.int32))

    @property
    def n_features(self) -> int:
        return self.points.shape[1]

    @property
    def values(self) -> Floats:
        return self.points

    @property
    def point_bytes(self) -> FloatBytes:
        return view_as_bytes(self.points)

    def take(self, indices: Ints) -> DenseRows:
        return type(self)(self.points.take(indices, axis=0), self.ids[indices])

    def take_in_place(self, indices: Ints) -> DenseRows:
        """Return ``take(indices)`` for distinct indices. This may overwrite ``self.points``."""
        is_small = self.points.size < MIN_IN_PLACE_ENTRIES and not is_warm_up_mode()
        if is_small or 2 * len(indices) < len(self):  # A view would keep the other rows allocated.
            return self.take(indices)
        others = np.flatnonzero(invert_indices(indices, len(self)) == NO_ROW)
        _permute_rows(self.points.view(np.uint32), np.concatenate([indices, others]))
        return type(self)(self.points[: len(indices)], self.ids[indices])

    def multiply(self, right: Floats) -> Floats:
        """Compute ``points @ right``."""
        return multiply_matrices(self.points, right)

    def multiply_transposed(self, right: Floats) -> Floats:
        """Compute ``points.T @ right``."""
        return multiply_transposed(self.points, right)

    def find_duplicate_indices(self) -> Ints:
        words = self.points.view(np.uint32)
        return find_duplicate_indices(words.ravel(), np.arange(len(self) + 1) * words.shape[1])

    def compute_squared_distances(self, queries: DenseRows, neighbor_indices: Ints) -> Floats:
        out = np.empty(neighbor_indices.shape)
        cost = neighbor_indices.shape[1] * (5 + self.n_features / 2)
        _fill_squared_distances(
            len(neighbor_indices),
            cost,
            self.point_bytes,
            queries.point_bytes,
            neighbor_indices,
            out,
        )
        return out

    def compute_pairwise_squared_distances(self, queries: DenseRows) -> Floats:
        center = self.compute_robust_center()
        points = self.points - center
        squared_distances = queries.multiply(points.T)
        squared_distances *= -2
        squared_distances += np.einsum("ij,ij->i", points, points) + 2 * (points @ center)
        squared_distances += queries.compute_squared_distances_to_point(center)[:, None]
        return squared_distances

    def compute_squared_distance_to_centroid(self) -> Floats:
        centroid = self.multiply_transposed(np.full((len(self), 1), 1 / len(self)))[:, 0]
        return self.compute_squared_distances_to_point(centroid)

    def apply_gram_matrix(self, block: Floats) -> Floats:
        return self.multiply(self.multiply_transposed(block))

    def compute_squared_distances_to_point(self, point: Floats) -> Floats:
        point_indices = np.zeros((len(self), 1), np.int32)
        return self.from_points(point[None]).compute_squared_distances(self, point_indices)[:, 0]

    def compute_robust_center(self) -> Floats:
        """Compute the coordinate-wise median of a sample, which is robust to outliers."""
        sample = self.take(sample_indices(len(self), CENTER_SAMPLE_SIZE)).points
        return np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)

    def compute_principal_axes(self, n_components: int) -> tuple[Floats, Floats]:
        """Return a sample's leading axes by randomised PCA, and its sum of squares along each."""
        indices = sample_indices(len(self), max(PCA_SAMPLE_SIZE, 6 * n_components))
        sample = self.take(indices).points - self.compute_robust_center()
        norms = np.sqrt(np.einsum("ij,ij->i", sample, sample))
        max_norm = MAX_NORM_RATIO * np.sort(norms)[-1 - len(norms) // 10]
        is_outlier = norms > max_norm
        sample[is_outlier] *= max_norm / norms[is_outlier, None]
        sample -= sample.mean(axis=0)
        axes: Floats = np.random.default_rng(0).normal(size=(self.n_features, n_components + 4))
        for _ in range(2):
            axes = np.linalg.qr(multiply_matrices(multiply_matrices(sample, axes).T, sample).T)[0]
        projected = multiply_matrices(sample, axes)
        variances, rotation = np.linalg.eigh(projected.T @ projected)
        return axes @ rotation[:, ::-1][:, :n_components], variances[::-1][:n_components].clip(0)

    def compute_principal_coordinates(self, n_components: int) -> Floats:
        coordinates = self.multiply(self.compute_principal_axes(n_components)[0])
        return coordinates - coordinates.mean(axis=0)

    def fill_patches(
        self, queries: DenseRows, first_query: int, neighbor_indices: Ints, out: Floats
    ) -> None:
        n_queries, n_neighbors = neighbor_indices.shape
        arguments = self.point_bytes, queries.point_bytes[first_query:], neighbor_indices, out
        if self.n_features <= n_neighbors:
            _fill_difference_patches(n_queries, 2 * n_neighbors * self.n_features, *arguments)
        else:
            difference_scratch = allocate_per_worker(n_neighbors, self.n_features)
            gram_scratch = allocate_per_worker(n_neighbors + 1, n_neighbors)
            cost = estimate_patch_cost(n_neighbors, self.n_features)
            _fill_gram_patches(n_queries, cost, *arguments, difference_scratch, gram_scratch)
