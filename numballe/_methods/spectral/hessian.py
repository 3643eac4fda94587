"""Hessian eigenmaps (Donoho & Grimes 2003).

A patch's block projects onto the quadratic functions of its tangent coordinates, orthogonalised
against the affine ones.
"""

from numballe._methods.spectral.assembly import LocalBlocks, append_center_indices
from numballe._methods.spectral.local_model import LocalModel, LocalModelOptions
from numballe._patches.tangent import (
    PatchSpectrum,
    allocate_spectrum_scratch,
    append_orthonormal_vector,
    build_affine_basis,
    estimate_spectrum_cost,
    fill_projector,
    get_worker_spectrum,
)
from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker

# A repair adds LTSA's block with this weight. That removes spurious null vectors and little else.
LTSA_WEIGHT = 0.05


def count_quadratic_terms(n_components: int) -> int:
    """Count the monomials of degree at most two, which is the minimum size of a patch."""
    return (n_components + 1) * (n_components + 2) // 2


@parallel_kernel
def _compute_hessian_blocks(
    worker: int,
    start: int,
    stop: int,
    patches: Floats,
    n_components: int,
    ltsa_weight: float,
    blocks: Floats,
    bases: Floats,
    spectra: PatchSpectrum,
) -> None:
    """Set each (m, m) block to HHᵀ, plus ``ltsa_weight`` times LTSA's block.

    H holds the pairwise products of tangent coordinates, orthonormalised after the affine ones.
    """
    basis, patch_size = bases[worker], patches.shape[2]
    spectrum = get_worker_spectrum(spectra, worker)
    for i in range(start, stop):
        n_vectors = n_affine = build_affine_basis(patches[i], n_components, spectrum, basis)
        for first in range(1, n_affine):
            for second in range(first, n_affine):
                for a in range(patch_size):
                    basis[n_vectors, a] = basis[first, a] * basis[second, a]
                n_vectors = append_orthonormal_vector(basis, n_vectors)
        fill_projector(basis[n_affine:n_vectors], ltsa_weight, 1.0, blocks[i])
        if ltsa_weight:
            for vector in range(n_affine):
                for a in range(patch_size):
                    for b in range(patch_size):
                        blocks[i, a, b] -= ltsa_weight * (basis[vector, a] * basis[vector, b])


def _fit_patches(rows: Rows, neighbors: Ints, options: LocalModelOptions) -> LocalBlocks:
    patch_indices = append_center_indices(neighbors) if options.constrain_all_rows else neighbors
    patch_size, d = patch_indices.shape[1], options.n_components
    n_terms, ltsa_weight = count_quadratic_terms(d), LTSA_WEIGHT * options.constrain_all_rows
    bases = allocate_per_worker(n_terms, patch_size)
    spectra = allocate_spectrum_scratch(rows.get_patch_rank(patch_size))

    def fill_blocks(_: slice, patches: Floats, blocks: Floats) -> None:
        cost = estimate_spectrum_cost(patches) + n_terms * n_terms * patch_size
        _compute_hessian_blocks(len(patches), cost, patches, d, ltsa_weight, blocks, bases, spectra)

    return LocalBlocks(rows, patch_indices, patch_indices, fill_blocks)


# On a curve each patch has one constraint, which is too few.
HESSIAN = LocalModel(
    "hessian", _fit_patches, count_quadratic_terms, min_components=2, harmless_noise_level=0.5
)
