"""Each sample's tangent coordinates, and the orthogonal frame that maps them to the embedding."""

from typing import NamedTuple

import numpy as np

from numballe._methods.spectral.assembly import append_center_indices
from numballe._patches.batches import iterate_patch_batches
from numballe._patches.tangent import (
    PatchSpectrum,
    allocate_spectrum_scratch,
    center_patch,
    compute_spectrum,
    estimate_spectrum_cost,
    get_worker_spectrum,
)
from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.kernels import inlined_subroutine, serial_kernel, subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker


class TangentEdges(NamedTuple):
    """The (n, k, d) edge vectors from each sample to its ``neighbors``, in its tangent plane."""

    neighbors: Ints
    vectors: Floats


@parallel_kernel
def _project_patches(
    worker: int, start: int, stop: int, patches: Floats, out: Floats, spectra: PatchSpectrum
) -> None:
    """Project (b, r, k + 1) patches, whose last column is the sample, on their leading d axes."""
    spectrum = get_worker_spectrum(spectra, worker)
    _, rank, patch_size = patches.shape
    n_eigenpairs = min(out.shape[2], rank)
    for i in range(start, stop):
        patch = patches[i]
        center_patch(patch)
        compute_spectrum(patch, n_eigenpairs, spectrum)
        for axis in range(n_eigenpairs):
            for coordinate in range(rank):
                factor = spectrum.vectors[axis, coordinate]
                for a in range(patch_size - 1):
                    offset = patch[coordinate, a] - patch[coordinate, patch_size - 1]
                    out[i, a, axis] += factor * offset


def compute_tangent_edges(rows: Rows, neighbors: Ints, n_components: int) -> TangentEdges:
    patch_indices = append_center_indices(neighbors)
    vectors = np.zeros((*neighbors.shape, n_components))
    spectra = allocate_spectrum_scratch(rows.get_patch_rank(patch_indices.shape[1]))
    for batch, patches in iterate_patch_batches(rows, rows, patch_indices):
        cost = estimate_spectrum_cost(patches)
        _project_patches(len(patches), cost, patches, vectors[batch], spectra)
    return TangentEdges(neighbors, vectors)


@inlined_subroutine
def _compute_polar_factor_2d(matrix: Floats, sign: float, out: Floats) -> float:
    """Compute the polar factor of a (2, 2) matrix: a scaled rotation plus a scaled reflection.

    ``sign`` is the result's determinant, or zero for whichever is nearer. The return value is
    that of ``compute_polar_factor``.
    """
    a, b, c, d = matrix[0, 0], matrix[0, 1], matrix[1, 0], matrix[1, 1]
    rotation_norm = np.sqrt((a + d) ** 2 + (b - c) ** 2)
    reflection_norm = np.sqrt((a - d) ** 2 + (b + c) ** 2)
    is_reflection = sign < 0.0 or (sign == 0.0 and reflection_norm > rotation_norm)
    sign, norm = (-1.0, reflection_norm) if is_reflection else (1.0, rotation_norm)
    cosine, sine = ((a + sign * d) / norm, (b - sign * c) / norm) if norm else (0.0, 0.0)
    out[0, 0], out[0, 1], out[1, 0], out[1, 1] = cosine, sine, -sign * sine, sign * cosine
    return abs(rotation_norm - reflection_norm) / (rotation_norm + reflection_norm) if norm else 0.0


@subroutine
def compute_polar_factor(matrix: Floats, spectrum: PatchSpectrum, out: Floats) -> float:
    """Write (AAᵀ)^-½ A, the orthogonal matrix nearest to the (d, d) ``matrix`` A, to ``out``.

    Return A's reciprocal condition number. A's null space is omitted, and A is overwritten.
    """
    d, max_entry = len(out), 0.0
    if d == 2:
        return _compute_polar_factor_2d(matrix, 0.0, out)
    for a in range(d):
        for b in range(d):
            max_entry, out[a, b] = max(max_entry, abs(matrix[a, b])), 0.0
    if max_entry < 1e-300:
        return 0.0
    for a in range(d):
        for b in range(d):
            matrix[a, b] /= max_entry
    compute_spectrum(matrix, d, spectrum)
    eigenvalues = spectrum.vectors[d]
    for axis in range(d):
        if eigenvalues[axis] > 0.0:
            vector, scale = spectrum.vectors[axis], 1.0 / np.sqrt(eigenvalues[axis])
            for b in range(d):
                projection = 0.0
                for a in range(d):
                    projection += vector[a] * matrix[a, b]
                for a in range(d):
                    out[a, b] += scale * projection * vector[a]
    return np.sqrt(eigenvalues[d - 1] / eigenvalues[0])


def allocate_polar_scratch(d: int) -> tuple[Floats, PatchSpectrum]:
    return allocate_per_worker(d, d), allocate_spectrum_scratch(d)


@parallel_kernel
def _solve_procrustes(
    worker: int,
    start: int,
    stop: int,
    tangent_edges: TangentEdges,
    coordinates: Floats,
    out: Floats,
    products: Floats,
    spectra: PatchSpectrum,
) -> None:
    """Set ``out[i]`` to the polar factor of Σ t_ijᵀ (z_j - z_i) (Schönemann 1966).

    For d = 2 it keeps the determinant that it has on entry, unless that is zero.
    """
    _, k, d = tangent_edges.vectors.shape
    product, spectrum = products[worker][:d], get_worker_spectrum(spectra, worker)
    for i in range(start, stop):
        for a in range(d):
            for b in range(d):
                total = 0.0
                for j in range(k):
                    neighbor_coordinate = coordinates[np.uint32(tangent_edges.neighbors[i, j]), b]
                    total += tangent_edges.vectors[i, j, a] * (
                        neighbor_coordinate - coordinates[i, b]
                    )
                product[a, b] = total
        if d == 2:
            determinant = out[i, 0, 0] * out[i, 1, 1] - out[i, 0, 1] * out[i, 1, 0]
            _compute_polar_factor_2d(product, determinant, out[i])
        else:
            compute_polar_factor(product, spectrum, out[i])


def fit_frames(
    tangent_edges: TangentEdges, coordinates: Floats, orientation_frames: Floats | None = None
) -> Floats:
    """Fit the (n, d, d) frames that best map each sample's edge vectors to the embedded ones.

    For d = 2, each keeps its determinant in ``orientation_frames``, so no patch is reflected.
    """
    n_samples, k, d = tangent_edges.vectors.shape
    frames = (
        np.zeros((n_samples, d, d)) if orientation_frames is None else orientation_frames.copy()
    )
    cost = d * d * (k + 60)
    _solve_procrustes(
        n_samples, cost, tangent_edges, coordinates, frames, *allocate_polar_scratch(d)
    )
    return frames


@serial_kernel
def _accumulate_rhs(tangent_edges: TangentEdges, frames: Floats, out: Floats) -> None:
    """Add each rotated edge vector t_ij R_i to ``out[j]``, and subtract it from ``out[i]``."""
    n_samples, k, d = tangent_edges.vectors.shape
    for i in range(n_samples):
        for j in range(k):
            for b in range(d):
                rotated = 0.0
                for a in range(d):
                    rotated += tangent_edges.vectors[i, j, a] * frames[i, a, b]
                out[np.uint32(tangent_edges.neighbors[i, j]), b] += rotated
                out[i, b] -= rotated


def compute_rhs(tangent_edges: TangentEdges, frames: Floats) -> Floats:
    """Compute the (n, d) right-hand side b for which the optimal coordinates solve L z = b."""
    out = np.zeros(frames.shape[:2])
    _accumulate_rhs(tangent_edges, frames, out)
    return out
