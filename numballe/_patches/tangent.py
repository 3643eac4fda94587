"""A patch's principal axes, and orthonormal bases of functions of its tangent coordinates."""

from typing import NamedTuple

import numpy as np

from numballe._patches.batches import MIN_SQUARED_PATCH_NORM
from numballe._rows.gram import compute_gram_matrix, dot
from numballe._rows.local_eigh import allocate_eigh_scratch, compute_top_eigenpairs
from numballe._runtime.arrays import EPSILON, Floats, Ints
from numballe._runtime.kernels import subroutine
from numballe._runtime.threads import allocate_per_worker

# A vector that retains less of its norm after orthogonalisation is linearly dependent.
MIN_RESIDUAL_FRACTION = 1e-10


class PatchSpectrum(NamedTuple):
    """The (r, r) covariance, its eigenvectors above a row of eigenvalues, and LAPACK's scratch."""

    covariance: Floats
    vectors: Floats
    work: Floats
    integer_work: Ints


def allocate_spectrum_scratch(rank: int) -> PatchSpectrum:
    return PatchSpectrum(
        allocate_per_worker(rank, rank),
        allocate_per_worker(rank + 1, rank),
        *allocate_eigh_scratch(rank),
    )


@subroutine
def get_worker_spectrum(spectra: PatchSpectrum, worker: int) -> PatchSpectrum:
    covariance, vectors, work, integer_work = spectra
    return PatchSpectrum(covariance[worker], vectors[worker], work[worker], integer_work[worker])


def estimate_spectrum_cost(patches: Floats) -> float:
    _, rank, patch_size = patches.shape
    return 80 * rank * rank + 2 * patch_size * patch_size


@subroutine
def compute_spectrum(patch: Floats, n_eigenpairs: int, spectrum: PatchSpectrum) -> None:
    """Compute the patch's spectrum, with eigenvalues at rounding level set to zero."""
    covariance, vectors, work, integer_work = spectrum
    rank, patch_size = patch.shape
    compute_gram_matrix(patch, covariance)
    eigenvalues = vectors[rank]
    compute_top_eigenpairs(covariance, n_eigenpairs, eigenvalues, vectors, work, integer_work)
    rounding_error = max(4 * patch_size * EPSILON * eigenvalues[0], MIN_SQUARED_PATCH_NORM)
    for axis in range(n_eigenpairs or rank):
        if eigenvalues[axis] <= rounding_error:
            eigenvalues[axis] = 0.0


@subroutine
def append_orthonormal_vector(basis: Floats, n_vectors: int) -> int:
    """Orthonormalise row ``n_vectors`` against those before it, and return the new basis size."""
    vector = basis[n_vectors]
    initial_norm_squared = norm_squared = dot(vector, vector)
    for _ in range(2):
        previous_norm_squared = norm_squared
        for previous in range(n_vectors):
            coefficient = dot(basis[previous], vector)
            for a in range(len(vector)):
                vector[a] -= coefficient * basis[previous, a]
        norm_squared = dot(vector, vector)
        # With little cancellation, a second pass would change nothing.
        if norm_squared > 0.25 * previous_norm_squared:
            break
    if norm_squared <= MIN_RESIDUAL_FRACTION**2 * initial_norm_squared:
        return n_vectors
    scale = 1.0 / np.sqrt(norm_squared)
    for a in range(len(vector)):
        vector[a] *= scale
    return n_vectors + 1


@subroutine
def append_principal_coordinates(
    patch: Floats, n_eigenpairs: int, spectrum: PatchSpectrum, basis: Floats, n_vectors: int
) -> int:
    """Append the patch's coordinates along the leading axes from ``compute_spectrum``."""
    rank, patch_size = patch.shape
    vectors = spectrum.vectors
    for axis in range(n_eigenpairs):
        if vectors[rank, axis] > 0.0:
            row = basis[n_vectors]
            for a in range(patch_size):
                row[a] = 0.0
            for coordinate in range(rank):
                factor = vectors[axis, coordinate]
                for a in range(patch_size):
                    row[a] += factor * patch[coordinate, a]
            n_vectors = append_orthonormal_vector(basis, n_vectors)
    return n_vectors


@subroutine
def center_patch(patch: Floats) -> None:
    rank, patch_size = patch.shape
    for coordinate in range(rank):
        mean = 0.0
        for a in range(patch_size):
            mean += patch[coordinate, a]
        mean /= patch_size
        for a in range(patch_size):
            patch[coordinate, a] -= mean


@subroutine
def build_affine_basis(
    patch: Floats, n_components: int, spectrum: PatchSpectrum, basis: Floats
) -> int:
    """Centre the patch, and orthonormalise the constant and the tangent coordinates into ``basis``.

    Return the number of basis vectors.
    """
    rank, patch_size = patch.shape
    center_patch(patch)
    for a in range(patch_size):
        basis[0, a] = 1.0 / np.sqrt(patch_size)
    n_eigenpairs = min(n_components, rank)
    compute_spectrum(patch, n_eigenpairs, spectrum)
    return append_principal_coordinates(patch, n_eigenpairs, spectrum, basis, np.int64(1))


@subroutine
def fill_projector(vectors: Floats, diagonal: float, factor: float, block: Floats) -> None:
    """Set the block's top left corner to ``diagonal * I + factor * vectors.T @ vectors``."""
    n_vectors, patch_size = vectors.shape
    for a in range(patch_size):
        row = block[a]
        for b in range(patch_size):
            row[b] = 0.0
        for v in range(n_vectors):
            scale, vector = factor * vectors[v, a], vectors[v]
            for b in range(patch_size):
                row[b] += scale * vector[b]
        row[a] += diagonal
