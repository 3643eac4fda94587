"""Rows as short float32 vectors, whose products bound the distances between them from below.

A row x is centred and rotated onto principal axes. After any number of coordinates, the
Cauchy-Schwarz inequality gives q·x ≤ (the partial product) + |tail of q| |tail of x|. So a sketch
is a sequence of segments, each a range of coordinates followed by the norm of all later ones. Most
pairs are pruned after the first segment.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from numballe._rows.gram import dot
from numballe._rows.matmul import MATMUL_CHUNK_ROWS, add_matrix_product
from numballe._runtime.arrays import EPSILON, Floats, Ints
from numballe._runtime.float_bytes import FloatBytes, load_float, view_as_bytes
from numballe._runtime.kernels import fastmath_subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker

# The first segment has this many coordinates. Each tile's bounding box is taken along them.
N_BOX_AXES = 16
# A later segment's length, as a fraction of all before it, so that its bound test costs little.
SEGMENT_GROWTH = 0.5
# A panel's segment of this length fits in the L1 cache.
MAX_SEGMENT_LENGTH = 192
FLOAT32_ROUNDING = 2.0**-24
# Products below float32's range become zero, so the bounds need an absolute margin too.
UNDERFLOW_MARGIN = 1e-35
# Coordinates are clipped to this, which keeps products finite and only shortens distances.
MAX_COORDINATE = 1e12


class Sketches(NamedTuple):
    """A sketch's entry 0 is -|x|²/2, and its segments follow. All are in the sketcher's scale."""

    entries: Floats  # (m, entries), float32
    squared_norms: Floats  # (m,), float64


class _SketchTransform(NamedTuple):
    center: Floats
    scale: float
    axes: Floats
    negated_transpose: Floats  # -axes.T, which subtracts the projection; empty without a remainder
    segment_ends: Ints
    margin: float  # the float32 error of an inner product, as a fraction of |q| |x|


@fastmath_subroutine
def _compute_squared_norm(vector: Floats) -> float:
    return dot(vector, vector)


@parallel_kernel
def _sketch_rows(
    worker: int,
    start: int,
    stop: int,
    points: FloatBytes,
    transform: _SketchTransform,
    out: Sketches,
    scratch: Floats,
) -> None:
    """Sketch chunks of ``points``. A scratch row holds a point's projection, then the point.

    The margin is added to the tail norms, since ab + cd ≤ √(a² + c²) √(b² + d²).
    """
    center, scale, axes, negated_transpose, segment_ends, margin = transform
    n_axes = axes.shape[1]
    for first_row in range(start * MATMUL_CHUNK_ROWS, stop * MATMUL_CHUNK_ROWS, MATMUL_CHUNK_ROWS):
        chunk = scratch[worker][: min(MATMUL_CHUNK_ROWS, len(points) - first_row)]
        centered = chunk[:, n_axes:]
        for i in range(len(chunk)):
            point, centered_point = points[first_row + i], chunk[i, n_axes:]
            for axis in range(n_axes):
                chunk[i, axis] = 0.0
            for feature in range(len(point)):
                offset = (load_float(point, feature) - center[feature]) * scale
                centered_point[feature] = min(max(offset, -MAX_COORDINATE), MAX_COORDINATE)
            out.squared_norms[first_row + i] = _compute_squared_norm(centered_point)
        if n_axes:
            add_matrix_product(centered, axes, chunk)
        if len(negated_transpose):
            add_matrix_product(chunk, negated_transpose, centered)
        for i in range(len(chunk)):
            sketch, squared_norm = out.entries[first_row + i], out.squared_norms[first_row + i]
            sketch[0] = -0.5 * (1 - margin) * squared_norm
            squared_tail_norm = (1 + margin) * squared_norm
            for segment in range(len(segment_ends) - 1):
                target = sketch[segment_ends[segment] : segment_ends[segment + 1] - 1]
                source = chunk[i, segment_ends[segment] - 1 - segment :][: len(target)]
                for a in range(len(target)):
                    target[a] = source[a]
                squared_tail_norm -= _compute_squared_norm(source)
                sketch[segment_ends[segment + 1] - 1] = np.sqrt(max(squared_tail_norm, 0.0))


@dataclass(frozen=True, eq=False)
class Sketcher:
    center: Floats  # (D,)
    scale: float  # brings a typical centred row to about unit length
    axes: Floats  # (D, g), orthonormal
    has_remainder: bool  # whether the projection's residual follows it, in D more coordinates

    @property
    def n_coordinates(self) -> int:
        return self.axes.shape[1] + self.has_remainder * len(self.center)

    @cached_property
    def segment_ends(self) -> Ints:
        """The end offset of each segment of a sketch, preceded by the first one's start, 1."""
        bounds = [0]
        while bounds[-1] < self.n_coordinates:
            # A partial product prunes many pairs only along principal axes.
            growth = SEGMENT_GROWTH if bounds[-1] < self.axes.shape[1] else 8
            length = min(
                N_BOX_AXES * max(int(growth * bounds[-1] / N_BOX_AXES), 1), MAX_SEGMENT_LENGTH
            )
            bounds.append(min(bounds[-1] + length, self.n_coordinates))
        return np.array(bounds) + np.arange(len(bounds)) + 1

    @cached_property
    def _transform(self) -> _SketchTransform:
        axes = np.ascontiguousarray(self.axes)
        negated_transpose = np.ascontiguousarray(-axes.T[: None if self.has_remainder else 0])
        margin = np.expm1(
            (self.segment_ends[-1] + 8) * FLOAT32_ROUNDING + 100 * len(axes) * EPSILON
        )
        center = self.center.astype(np.float64)
        return _SketchTransform(
            center, self.scale, axes, negated_transpose, self.segment_ends, float(margin)
        )

    def compute_sketches(self, points: Floats) -> Sketches:
        n_rows = len(points)
        n_features, n_axes = self.axes.shape
        out = Sketches(np.empty((n_rows, self.segment_ends[-1]), np.float32), np.empty(n_rows))
        chunk_size = min(MATMUL_CHUNK_ROWS, n_rows)
        cost = chunk_size * (100 + n_features * (1 + n_axes / 25))
        scratch = allocate_per_worker(chunk_size, n_axes + n_features)
        n_chunks = -(-n_rows // MATMUL_CHUNK_ROWS)
        _sketch_rows(n_chunks, cost, view_as_bytes(points), self._transform, out, scratch)
        return out
