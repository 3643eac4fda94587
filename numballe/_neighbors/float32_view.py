"""The float32 coordinates in which the approximate search compares rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from numballe._neighbors.brute import BruteIndex, compute_scale
from numballe._rows.dense import DenseRows
from numballe._rows.matmul import multiply_matrices
from numballe._runtime.arrays import Floats, sample_indices
from numballe._runtime.memory import compute_batch_size, split_into_batches

# Rows are projected on this many principal axes if that halves their width, and retains this
# fraction of the squared distances between neighbours in a subsample.
N_AXES, MIN_RETAINED_FRACTION = 160, 0.6
SUBSAMPLE_SIZE, N_PROBES = 2000, 100
# Coordinates are clipped to this multiple of the typical one, so that their squares stay finite.
MAX_COORDINATE = 2.0**50
# Float32 rows are used without a copy if their typical coordinate is within this factor of 1.
MAX_UNSCALED_FACTOR = 2.0**20


@dataclass(frozen=True, eq=False)
class Float32View:
    """The map x -> (x - center) @ axes * scale. Without ``axes``, it preserves all distances."""

    center: Floats
    scale: float
    axes: Floats | None = None

    @classmethod
    def from_rows(cls, rows: DenseRows) -> Self:
        center = rows.compute_robust_center()
        scale = compute_scale(rows, center)
        is_moderate = 1 / MAX_UNSCALED_FACTOR < scale < MAX_UNSCALED_FACTOR
        if rows.points.dtype == np.float32 and is_moderate:
            return cls(np.zeros_like(center), 1.0)
        return cls(center, scale)

    def reduce_dimension(self, rows: DenseRows) -> Self:
        """Return a view on the principal axes, or ``self`` if they would lose the neighbours."""
        if rows.n_features < 2 * N_AXES or len(rows) < SUBSAMPLE_SIZE:
            return self
        axes = rows.compute_principal_axes(N_AXES)[0]
        sample = rows.take(sample_indices(len(rows), SUBSAMPLE_SIZE))
        probes = sample_indices(len(sample), N_PROBES)
        nearest = BruteIndex(sample).query_indexed_rows(probes, 1)
        differences = sample.points[probes] - sample.points[nearest.indices[:, 0]]
        retained = np.square(differences @ axes).sum(axis=1)
        fractions = retained / nearest.squared_distances[:, 0].clip(1e-300)
        if np.median(fractions) < MIN_RETAINED_FRACTION:
            return self
        return replace(self, center=rows.compute_robust_center(), axes=axes)

    def transform(self, points: Floats) -> Floats:
        is_identity = self.axes is None and self.scale == 1 and not self.center.any()
        if is_identity and points.dtype == np.float32:
            return points
        center = self.center if self.axes is None else self.center @ self.axes
        out = np.empty((len(points), len(center)), np.float32)
        for batch in split_into_batches(len(points), compute_batch_size(16 * len(center))):
            block = points[batch]
            block = block if self.axes is None else multiply_matrices(block, self.axes)
            out[batch] = ((block - center) * self.scale).clip(-MAX_COORDINATE, MAX_COORDINATE)
        return out
