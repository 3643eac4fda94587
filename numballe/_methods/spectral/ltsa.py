"""Local tangent space alignment (Zhang & Zha 2004).

A patch's block projects out the functions that are affine in its tangent coordinates.
"""

from numballe._methods.spectral.assembly import LocalBlocks, append_center_indices
from numballe._methods.spectral.local_model import LocalModel, LocalModelOptions
from numballe._patches.tangent import (
    PatchSpectrum,
    allocate_spectrum_scratch,
    build_affine_basis,
    estimate_spectrum_cost,
    fill_projector,
    get_worker_spectrum,
)
from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker


@parallel_kernel
def _compute_ltsa_blocks(
    worker: int,
    start: int,
    stop: int,
    patches: Floats,
    n_components: int,
    blocks: Floats,
    bases: Floats,
    spectra: PatchSpectrum,
) -> None:
    """Set each (m, m) block to I - QQᵀ, for an orthonormal basis Q of the affine functions."""
    basis = bases[worker]
    spectrum = get_worker_spectrum(spectra, worker)
    for i in range(start, stop):
        n_vectors = build_affine_basis(patches[i], n_components, spectrum, basis)
        fill_projector(basis[:n_vectors], 1.0, -1.0, blocks[i])


def _fit_patches(rows: Rows, neighbors: Ints, options: LocalModelOptions) -> LocalBlocks:
    patch_indices = append_center_indices(neighbors) if options.constrain_all_rows else neighbors
    patch_size, d = patch_indices.shape[1], options.n_components
    bases = allocate_per_worker(d + 1, patch_size)
    spectra = allocate_spectrum_scratch(rows.get_patch_rank(patch_size))

    def fill_blocks(_: slice, patches: Floats, blocks: Floats) -> None:
        cost = estimate_spectrum_cost(patches)
        _compute_ltsa_blocks(len(patches), cost, patches, d, blocks, bases, spectra)

    return LocalBlocks(rows, patch_indices, patch_indices, fill_blocks)


def _get_min_neighbors(n_components: int) -> int:
    return n_components + 2


LTSA = LocalModel("ltsa", _fit_patches, _get_min_neighbors, harmless_noise_level=0.25)
