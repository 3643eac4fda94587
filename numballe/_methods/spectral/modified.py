"""Modified LLE (Zhang & Wang 2006): several weight vectors for each row.

The paper's s vectors are the columns of (1 - α) w 1ᵀ + V H. Here w holds the regularised weights, V
spans the s smallest eigenvectors of the Gram matrix, α = |Vᵀ1| / √s, and the reflection H takes
Vᵀ1 to α1. The block needs neither V nor H, only the projector P = V Vᵀ, because V H 1 = P1 / α.
"""

import numpy as np

from numballe._methods.spectral.assembly import LocalBlocks, append_center_indices
from numballe._methods.spectral.local_model import LocalModel, LocalModelOptions
from numballe._patches.barycentric_weights import fill_weights
from numballe._patches.batches import iterate_patch_batches
from numballe._patches.tangent import (
    PatchSpectrum,
    allocate_spectrum_scratch,
    append_principal_coordinates,
    compute_spectrum,
    estimate_spectrum_cost,
    fill_projector,
    get_worker_spectrum,
)
from numballe._rows.base import Rows
from numballe._rows.gram import dot
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.kernels import subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker

# A ratio this close to the median is a tie, and a tie is not below the median.
TIE_TOLERANCE = 1e-9
# A smaller α is rounding error, whatever modified_tol says.
MIN_ALPHA = 1e-12


@parallel_kernel
def _compute_patch_eigenvalues(
    worker: int, start: int, stop: int, patches: Floats, out: Floats, spectra: PatchSpectrum
) -> None:
    """Write each patch's Gram eigenvalues, in descending order, to the (b, r) ``out``."""
    spectrum = get_worker_spectrum(spectra, worker)
    for i in range(start, stop):
        compute_spectrum(patches[i], np.int64(0), spectrum)
        for axis in range(out.shape[1]):
            out[i, axis] = spectrum.vectors[out.shape[1], axis]


@subroutine
def _add_weight_terms(
    weights: Floats, n_weight_vectors: int, tolerance: float, work: Floats, block: Floats
) -> None:
    """Complete a block that holds the projector P, of rank ``n_weight_vectors``.

    The last row and column belong to the patch's centre.
    """
    n_neighbors, row_sums, projected_ones = len(weights), work[0], work[1]
    for a in range(n_neighbors):
        row_sums[a] = projected_ones[a] = 0.0
    for a in range(n_neighbors):
        for b in range(n_neighbors):
            row_sums[b] += block[a, b]
    # For a distant outlier P1 is tiny. A second projection removes the dominant rounding error.
    for a in range(n_neighbors):
        factor = row_sums[a]
        for b in range(n_neighbors):
            projected_ones[b] += factor * block[a, b]
    alpha = np.sqrt(dot(projected_ones, projected_ones) / n_weight_vectors)
    if alpha <= tolerance:  # V is orthogonal to the constant, so the reflection is undefined.
        alpha, mean = 0.0, dot(row_sums, row_sums) / n_neighbors
        for a in range(n_neighbors):
            for b in range(n_neighbors):
                block[a, b] -= (row_sums[a] + row_sums[b] - mean) / n_neighbors
    for a in range(n_neighbors):
        projected_ones[a] = projected_ones[a] / alpha if alpha else 0.0
        weights[a] *= 1.0 - alpha
    for a in range(n_neighbors):
        total = projected_ones[a] + n_weight_vectors * weights[a]
        for b in range(n_neighbors):
            block[a, b] += total * weights[b] + weights[a] * projected_ones[b]
        block[a, n_neighbors] = block[n_neighbors, a] = -total
    block[n_neighbors, n_neighbors] = n_weight_vectors


@parallel_kernel
def _compute_modified_blocks(
    worker: int,
    start: int,
    stop: int,
    patches: Floats,
    leading_counts: Ints,
    weights: Floats,
    tolerance: float,
    blocks: Floats,
    bases: Floats,
    spectra: PatchSpectrum,
) -> None:
    """Set each (k + 1, k + 1) block to ŴŴᵀ, where Ŵ is the weight vectors above a row of -1.

    ``leading_counts[i]`` is the number of leading directions of patch ``i``, which V excludes.
    """
    basis, n_neighbors = bases[worker], patches.shape[2]
    spectrum = get_worker_spectrum(spectra, worker)
    for i in range(start, stop):
        compute_spectrum(patches[i], leading_counts[i], spectrum)
        n_leading = append_principal_coordinates(
            patches[i], leading_counts[i], spectrum, basis, np.int64(0)
        )
        if n_leading == n_neighbors:
            blocks[i] = 0.0
            continue
        fill_projector(basis[:n_leading], 1.0, -1.0, blocks[i])
        _add_weight_terms(weights[i], n_neighbors - n_leading, tolerance, basis, blocks[i])


def _count_leading_directions(eigenvalues: Floats, n_components: int) -> Ints:
    """Count the directions that bring each patch's residual variance ratio below the median."""
    leading_sums, trailing_sums = eigenvalues.copy(), np.zeros_like(eigenvalues)
    for axis in range(1, len(eigenvalues)):
        leading_sums[axis] += leading_sums[axis - 1]
        trailing_sums[-axis - 1] = trailing_sums[-axis] + eigenvalues[-axis]
    ratios = np.divide(trailing_sums, leading_sums, out=trailing_sums, where=leading_sums > 0)
    threshold = np.median(ratios[min(n_components, len(eigenvalues)) - 1]) * (1 - TIE_TOLERANCE)
    return 1 + np.count_nonzero((ratios >= threshold) & (ratios > 0), axis=0)


def _fit_patches(rows: Rows, neighbors: Ints, options: LocalModelOptions) -> LocalBlocks:
    n_samples, n_neighbors = neighbors.shape
    rank = rows.get_patch_rank(n_neighbors)
    spectra, bases = allocate_spectrum_scratch(rank), allocate_per_worker(rank + 1, n_neighbors)
    eigenvalues, weights = np.empty((n_samples, rank)), np.empty((n_samples, n_neighbors))
    for batch, patches in iterate_patch_batches(rows, rows, neighbors):
        cost = estimate_spectrum_cost(patches)
        _compute_patch_eigenvalues(len(patches), cost, patches, eigenvalues[batch], spectra)
        fill_weights(patches, options.reg, weights[batch])
    leading_counts = _count_leading_directions(
        np.ascontiguousarray(eigenvalues.T), options.n_components
    )
    # By the method's definition, a patch with no negligible direction has no weight vector.
    leading_counts = leading_counts.clip(max=n_neighbors - options.constrain_all_rows)
    tolerance = max(options.modified_tol, MIN_ALPHA)

    def fill_blocks(batch: slice, patches: Floats, blocks: Floats) -> None:
        cost = 2 * estimate_spectrum_cost(patches)
        inputs = patches, leading_counts[batch], weights[batch], tolerance
        _compute_modified_blocks(len(patches), cost, *inputs, blocks, bases, spectra)

    return LocalBlocks(rows, neighbors, append_center_indices(neighbors), fill_blocks)


def _get_min_neighbors(n_components: int) -> int:
    return n_components + 1


MODIFIED = LocalModel(
    "modified", _fit_patches, _get_min_neighbors, uses_reg=True, constrains_center=True
)
