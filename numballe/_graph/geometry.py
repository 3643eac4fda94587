"""The intrinsic dimension, curvature and noise of the data, estimated from subsamples."""

import functools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from numballe._config import NEIGHBOR_GRID
from numballe._graph.intrinsic_dimension import estimate_inverse_dimensions
from numballe._neighbors.neighbor_graph import NeighborGraph
from numballe._patches.batches import iterate_patch_batches
from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats, Ints, sample_indices

SUBSAMPLE_SIZE = 256
N_PATCH_PROBES = 32
# Dimensions in excess of n_components: the least that noise adds to a patch, the most that a
# manifold has at the coarse scale, and the least that high-dimensional data has.
NOISY_EXCESS, MANIFOLD_EXCESS, HIGH_DIMENSIONAL_EXCESS = 0.5, 1.0, 1.5
# Boundaries lower the estimates to this fraction of the true dimension.
BOUNDARY_BIAS = 0.8
# A patch with a lower residual variance ratio is flat: its noise does not add to the dimension.
MAX_FLAT_RESIDUAL = 0.03
# A lower residual variance ratio is due to rounding, even that of float32.
MAX_AFFINE_RESIDUAL = 1e-9
# Noise in many features also inflates the coarse dimension, up to this fraction of the local one.
MAX_COARSE_RATIO = 0.6
# A lower noise level harms no method, so it is not worth telling from curvature.
MIN_NOISE_LEVEL = 0.25


@functools.lru_cache(maxsize=8)
def _draw_random_subsample(n_samples: int) -> Ints:
    """Draw indices at random, because evenly spaced samples inflate the dimension estimate."""
    size = int(np.clip(3 * n_samples**0.5, SUBSAMPLE_SIZE // 2, 2 * SUBSAMPLE_SIZE))
    return np.random.default_rng(0).choice(n_samples, min(size, n_samples), replace=False)


def compute_patch_variances(rows: Rows, centers: Ints, neighbors: Ints) -> Floats:
    """Return the fraction of each patch's variance along each principal axis, in falling order."""
    batches = iterate_patch_batches(rows, rows.take(centers), neighbors)
    variances = np.vstack([np.linalg.svd(batch, compute_uv=False) ** 2 for _, batch in batches])
    return variances / variances.sum(axis=1, keepdims=True).clip(1e-300)


@dataclass(frozen=True, eq=False)
class Geometry:
    """Statistics of a graph's data, relative to ``n_components``. Each is computed on first use."""

    graph: NeighborGraph
    n_components: int

    @cached_property
    def local_dimension(self) -> float:
        """The dimension at the scale of the patches.

        The tied distances of a grid inflate the estimate, so flat patches override it.
        """
        d, probes = self.n_components, sample_indices(len(self.graph), SUBSAMPLE_SIZE)
        inverses = estimate_inverse_dimensions(self.graph.knn.squared_distances[probes])
        estimate = max(1 / float(inverses.mean() or 1.0), 1.0)
        seems_noisy = self.graph.n_neighbors > 2 * d and estimate > d + NOISY_EXCESS
        return d if seems_noisy and self.residual_ratio < MAX_FLAT_RESIDUAL else estimate

    @cached_property
    def coarse_dimension(self) -> float:
        """The dimension at the scale of a small subsample, which exceeds that of most noise."""
        subsample = self.graph.rows.take(_draw_random_subsample(len(self.graph)))
        squared_distances = np.sort(subsample.compute_pairwise_squared_distances(subsample))
        inverses = estimate_inverse_dimensions(squared_distances[:, 1:9])
        inverses = inverses[inverses < 2]  # Higher values come from near-duplicates.
        # Weighting each sample by its own inverse estimate discounts a ball of pure noise. With
        # eight neighbours, the weighted mean is 8/7 of the unweighted one.
        return float(8 / 7 * inverses.sum() / (inverses @ inverses or 1.0))

    def _compute_variances(self, n_neighbors: int, n_probes: int = N_PATCH_PROBES) -> Floats:
        graph, probes = self.graph, sample_indices(len(self.graph), n_probes)
        n_neighbors = min(n_neighbors, len(graph) - 1)
        if n_neighbors == graph.n_neighbors:
            neighbors = graph.knn.indices[probes]
        else:
            neighbors = graph.search_index.query_indexed_rows(probes, n_neighbors).indices
        return compute_patch_variances(graph.rows, probes, neighbors)

    def compute_residual_ratios(self, n_neighbors: int, n_probes: int = N_PATCH_PROBES) -> Floats:
        """Return the fraction of each probed patch's variance that is off its tangent plane."""
        return self._compute_variances(n_neighbors, n_probes)[:, self.n_components :].sum(axis=1)

    @cached_property
    def residual_ratio(self) -> float:
        """The median residual variance ratio of the graph's patches."""
        return float(np.median(self.compute_residual_ratios(self.graph.n_neighbors)))

    @cached_property
    def flattens_with_scale(self) -> bool:
        """Whether wider patches are flatter, so that the residual is noise and not curvature."""
        wider_ratios = self.compute_residual_ratios(3 * self.graph.n_neighbors)
        return bool(np.median(wider_ratios) < self.residual_ratio)

    @cached_property
    def noise_level(self) -> float:
        """The bias that noise gives the alignment of a manifold's patches; zero for other data.

        With g the ratio of a patch's normal variance to its tangent variance, the noise adds about
        g² n / k to the eigenvalue of a true coordinate, in units of the next eigenvalue.
        """
        d = self.n_components
        n_neighbors = max(self.graph.n_neighbors, NEIGHBOR_GRID[1], 2 * d + 2)
        variances = self._compute_variances(n_neighbors)
        if variances.shape[1] <= d:
            return 0.0
        ratio = np.median(variances[:, d] / variances[:, :d].mean(axis=1).clip(1e-300))
        level = float(ratio**2 * len(self.graph) / n_neighbors)
        if level < MIN_NOISE_LEVEL:
            return level
        loses_dimensions = self.coarse_dimension < MAX_COARSE_RATIO * self.local_dimension
        is_manifold = self.is_coarse_manifold or loses_dimensions
        return level if is_manifold and (self.is_noisy or self.flattens_with_scale) else 0.0

    @cached_property
    def principal_coordinates(self) -> Floats:
        """The approximate leading principal coordinates, which every trial's checks use."""
        return self.graph.rows.compute_principal_coordinates(self.n_components)

    @cached_property
    def probe_distances(self) -> tuple[Ints, Ints, Floats]:
        """A subsample, the indices of probes within it, and their squared distances to it."""
        subsample = sample_indices(len(self.graph), 3 * SUBSAMPLE_SIZE)
        probes = sample_indices(len(subsample), SUBSAMPLE_SIZE // 2)
        rows = self.graph.rows.take(subsample)
        return subsample, probes, rows.compute_pairwise_squared_distances(rows.take(probes))

    def describe_noise(self) -> str:
        return (
            f"noise puts {self.residual_ratio:.0%} of a neighbourhood's variance off its tangent "
            "plane"
        )

    @property
    def is_affine(self) -> bool:
        """Whether all samples lie in one affine subspace with ``n_components`` dimensions."""
        if self.residual_ratio > MAX_AFFINE_RESIDUAL:
            return False
        subsample = _draw_random_subsample(len(self.graph)).astype(np.int32)
        variances = compute_patch_variances(self.graph.rows, subsample[:1], subsample[None])
        return bool(variances[0, self.n_components :].sum() <= MAX_AFFINE_RESIDUAL)

    @property
    def has_excess_components(self) -> bool:
        """Whether ``n_components`` exceeds the dimension at both scales."""
        limit = BOUNDARY_BIAS * self.n_components
        return self.local_dimension < limit and self.coarse_dimension < limit

    @property
    def is_trajectory_sampled(self) -> bool:
        """Whether patches span fewer dimensions than the data, as on a finely sampled path."""
        return self.local_dimension < self.coarse_dimension - NOISY_EXCESS

    @property
    def is_noisy(self) -> bool:
        return self.local_dimension > self.n_components + NOISY_EXCESS

    @property
    def is_high_dimensional(self) -> bool:
        """Whether the local dimension is far above ``n_components``, as in most real data."""
        return self.local_dimension > self.n_components + HIGH_DIMENSIONAL_EXCESS

    @property
    def is_coarse_manifold(self) -> bool:
        """Whether the coarse dimension is about ``n_components`` or less."""
        return self.coarse_dimension < self.n_components + MANIFOLD_EXCESS

    @property
    def is_manifold(self) -> bool:
        """Whether the dimension is about ``n_components`` or less, and equal at both scales."""
        difference = abs(self.local_dimension - self.coarse_dimension)
        return not self.is_noisy and difference < MANIFOLD_EXCESS

    @property
    def is_low_dimensional(self) -> bool:
        """Whether, at either scale, the data could be embedded without overlap."""
        return not self.is_noisy or self.is_coarse_manifold
