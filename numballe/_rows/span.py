"""Coordinates of n rows in their own span, which has at most n dimensions however wide they are."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.linalg

from numballe._rows.dense import DenseRows
from numballe._rows.matmul import MATMUL_CHUNK_COLUMNS, MATMUL_CHUNK_ROWS
from numballe._runtime import blas
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.float_bytes import FloatBytes, load_float
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker

# A row with under this fraction of its squared norm outside the earlier pivots' span is in it: the
# rest is the Gram matrix's rounding error.
RANK_TOLERANCE = 1e-14


@parallel_kernel
def _fill_gram_tiles(
    worker: int,
    start: int,
    stop: int,
    tiles: Ints,
    points: FloatBytes,
    center: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    """Add the centred rows' inner products to the tiles of ``out`` that start at ``tiles[t]``."""
    factors, n_rows, stride = scratch[worker], len(points), MATMUL_CHUNK_COLUMNS
    for tile in range(start, stop):
        first_row, first_column = tiles[tile, 0], tiles[tile, 1]
        m = min(MATMUL_CHUNK_ROWS, n_rows - first_row)
        n = min(MATMUL_CHUNK_ROWS, n_rows - first_column)
        left, right, target = factors[:m], factors[m:], out[first_row, first_column:]
        for first_feature in range(0, len(center), stride):
            offsets = center[first_feature : first_feature + stride]
            k = len(offsets)
            for i in range(m + n):
                point, factor = points[first_row + i if i < m else first_column + i - m], factors[i]
                for feature in range(k):
                    factor[feature] = load_float(point, first_feature + feature) - offsets[feature]
            # BLAS is column-major, so compute targetᵀ += right leftᵀ.
            layout = blas.TRANSPOSE, blas.NO_TRANSPOSE, n, m, k
            blas.dgemm((*layout, 1.0, right, stride, left, stride, 1.0, target, n_rows))


def compute_centered_gram(rows: DenseRows, center: Floats) -> Floats:
    """Return a matrix whose lower triangle holds the inner products of ``rows - center``."""
    n_tiles = -(-len(rows) // MATMUL_CHUNK_ROWS)
    tiles = MATMUL_CHUNK_ROWS * np.column_stack(np.tril_indices(n_tiles))
    out = np.zeros((len(rows), len(rows)))
    scratch = allocate_per_worker(2 * MATMUL_CHUNK_ROWS, MATMUL_CHUNK_COLUMNS)
    cost = MATMUL_CHUNK_ROWS**2 * rows.n_features / 20
    _fill_gram_tiles(len(tiles), cost, tiles, rows.point_bytes, center, out, scratch)
    return out


@dataclass(frozen=True, eq=False)
class RowSpan:
    """``coordinates`` (n, n) has the distances of ``rows``, up to the rounding of a Gram matrix.

    Its rows ``pivots`` are a lower triangular basis, and its columns beyond their number are zero.
    """

    rows: DenseRows
    center: Floats
    coordinates: Floats
    pivots: Ints

    @classmethod
    def from_rows(cls, rows: DenseRows) -> Self:
        center = rows.compute_robust_center()
        gram = compute_centered_gram(rows, center)
        # With a unit diagonal, an outlier does not raise the tolerance of the other rows.
        norms = np.sqrt(gram.diagonal().clip(1e-300))
        gram /= np.outer(norms, norms)
        factor, order, rank, _ = scipy.linalg.lapack.dpstrf(gram, RANK_TOLERANCE, lower=True)
        coordinates = np.zeros(gram.shape)
        coordinates[order - 1, :rank] = np.tril(factor[:, :rank])
        coordinates *= norms[:, None]
        return cls(rows, center, coordinates, order[:rank] - 1)

    def restore_features(self, coordinates: Floats) -> Floats:
        """Map points of the span to the feature space of ``rows``."""
        rank = len(self.pivots)
        weights = np.zeros((len(self.rows), len(coordinates)))
        weights[self.pivots] = scipy.linalg.solve_triangular(
            self.coordinates[self.pivots, :rank], coordinates[:, :rank].T, trans="T", lower=True
        )
        out = np.empty((len(coordinates), self.rows.n_features))
        for first_feature in range(0, self.rows.n_features, MATMUL_CHUNK_COLUMNS):
            features = slice(first_feature, first_feature + MATMUL_CHUNK_COLUMNS)
            center = self.center[features]
            out[:, features] = weights.T @ (self.rows.points[:, features] - center) + center
        return out
