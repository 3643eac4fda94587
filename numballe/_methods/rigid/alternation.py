"""Alternating minimisation over the coordinates and the frames (Liu et al. 2008)."""

from typing import NamedTuple

import numpy as np

from numballe._methods.rigid.frames import TangentEdges, compute_rhs, fit_frames
from numballe._methods.spectral.regularization import build_graph_laplacian
from numballe._runtime.arrays import Floats
from numballe._runtime.progress import track_progress
from numballe._solvers.linear_system import LinearSystem

# The iteration stops when the residual falls by less than this fraction of max(residual, 0.1).
RELATIVE_TOLERANCE = 0.005
MAX_ITERATIONS = 30


class AlignmentResult(NamedTuple):
    """The (n, d) coordinates, the (n, d, d) frames that they fit, and the relative residual."""

    coordinates: Floats
    frames: Floats
    residual: float


class AlternatingSolver:
    """Minimises Σ w_ij |z_j - z_i - t_ij R_i|². The (n, k) weights are all one unless given."""

    def __init__(self, tangent_edges: TangentEdges, weights: Floats | None = None) -> None:
        vectors = tangent_edges.vectors
        if weights is not None:
            vectors = vectors * weights[..., None]
        self._weighted_edges = TangentEdges(tangent_edges.neighbors, vectors)
        # With repair=False, every patch may consist of duplicates of its sample.
        self._total_squared_length = np.vdot(vectors, tangent_edges.vectors) or 1.0
        self.system = LinearSystem(build_graph_laplacian(tangent_edges.neighbors, weights))

    def minimize_residual(
        self,
        frames: Floats,
        max_iterations: int = MAX_ITERATIONS,
        allow_reflection: bool = True,
        max_residual: float = 1.0,
    ) -> AlignmentResult:
        """Iterate from ``frames``. Stop immediately if the residual exceeds ``max_residual``."""
        previous_residual, coordinates = np.inf, None
        for _ in track_progress(range(max_iterations), "iteration"):
            if coordinates is not None:
                orientation_frames = None if allow_reflection else frames
                frames = fit_frames(self._weighted_edges, coordinates, orientation_frames)
            rhs = compute_rhs(self._weighted_edges, frames)
            coordinates = self.system.solve(rhs, coordinates)
            coordinates -= coordinates.mean(axis=0)
            residual = np.sqrt(max(1 - np.vdot(coordinates, rhs) / self._total_squared_length, 0.0))
            min_decrease = RELATIVE_TOLERANCE * max(residual, 0.1)
            if residual > max_residual or previous_residual - residual < min_decrease:
                break
            previous_residual = residual
        assert coordinates is not None
        return AlignmentResult(coordinates, frames, residual)
