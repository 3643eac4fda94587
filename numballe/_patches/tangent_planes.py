"""The tangent plane of each query's neighbours, and the gradients of linear functions on it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from numballe._patches.batches import iterate_patch_batches
from numballe._rows.base import Rows
from numballe._rows.gram import compute_gram_matrix
from numballe._rows.local_eigh import allocate_eigh_scratch, compute_top_eigenpairs
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker

# An axis with under this fraction of a patch's largest variance is degenerate.
MIN_VARIANCE_FRACTION = 1e-12


class TangentPlanes(NamedTuple):
    """The d-dimensional principal planes through the centroids of m patches of k neighbours.

    Attributes
    ----------
    tangent_coordinates : (m, d), the query's projection onto its plane
    normal_distances : (m,), the query's distance from its plane
    radii : (m,), the distance from the centroid to the farthest neighbour
    gradient_operators : (m, d, k), maps values at the neighbours to their least-squares gradient
    """

    tangent_coordinates: Floats
    normal_distances: Floats
    radii: Floats
    gradient_operators: Floats


@parallel_kernel
def _fill_principal_axes(
    worker: int,
    start: int,
    stop: int,
    patches: Floats,
    variances: Floats,
    axes: Floats,
    scratch: Floats,
    work: Floats,
    integer_work: Ints,
) -> None:
    """Write the leading eigenpairs of each (r, k) patch's scatter matrix, with vectors as rows."""
    _, n_axes, rank = axes.shape
    scatter, vectors, values = scratch[worker], scratch[worker][rank:], scratch[worker, 2 * rank]
    for i in range(start, stop):
        compute_gram_matrix(patches[i], scatter)
        compute_top_eigenpairs(scatter, n_axes, values, vectors, work[worker], integer_work[worker])
        for axis in range(n_axes):
            variances[i, axis] = values[axis]
            for coordinate in range(rank):
                axes[i, axis, coordinate] = vectors[axis, coordinate]


def _compute_principal_axes(
    patches: Floats, dimension: int, use_kernel: bool
) -> tuple[Floats, Floats]:
    """Return the (m, d) leading sums of squares of centred patches, and their (m, d, r) axes."""
    if not use_kernel:
        variances, axes = np.linalg.eigh(patches @ patches.mT)
        return variances[:, ::-1][:, :dimension], axes.mT[:, ::-1][:, :dimension]
    n_patches, rank, _ = patches.shape
    variances = np.empty((n_patches, min(dimension, rank)))
    axes = np.empty((*variances.shape, rank))
    scratch = allocate_per_worker(2 * rank + 1, rank), *allocate_eigh_scratch(rank)
    _fill_principal_axes(n_patches, 60 * rank * rank, patches, variances, axes, *scratch)
    return variances, axes


def iterate_tangent_planes(
    rows: Rows,
    queries: Rows,
    neighbor_indices: Ints,
    dimension: int,
    min_variance_ratios: Floats | None = None,
    use_kernel: bool = False,
) -> Iterator[tuple[slice, TangentPlanes]]:
    """Yield a range of the queries, and the principal planes of their ``rows[neighbor_indices]``.

    Axis ``a + 1`` and all later ones are set to zero if its variance is below
    ``min_variance_ratios[a]`` times that of axis ``a``. The array has shape (dimension - 1,).
    ``use_kernel`` decomposes the patches in parallel, which a few patches do not justify compiling.
    """
    for batch, patches in iterate_patch_batches(rows, queries, neighbor_indices):
        centers = patches.mean(axis=2)
        patches -= centers[:, :, None]
        variances, axes = _compute_principal_axes(patches, dimension, use_kernel)
        is_significant = variances > MIN_VARIANCE_FRACTION * variances[:, :1]
        if min_variance_ratios is not None:
            min_variances = min_variance_ratios[: variances.shape[1] - 1] * variances[:, :-1]
            is_significant[:, 1:] &= np.logical_and.accumulate(
                variances[:, 1:] >= min_variances, axis=1
            )
        axes = axes * is_significant[:, :, None]
        tangent_coordinates = -np.einsum("iar,ir->ia", axes, centers)
        normal_offsets = centers + np.einsum("ia,iar->ir", tangent_coordinates, axes)
        normal_distances = np.linalg.norm(normal_offsets, axis=1)
        radii = np.sqrt(np.einsum("irk,irk->ik", patches, patches).max(axis=1))
        gradient_operators = axes @ patches / np.where(is_significant, variances, 1.0)[:, :, None]
        yield batch, TangentPlanes(tangent_coordinates, normal_distances, radii, gradient_operators)
