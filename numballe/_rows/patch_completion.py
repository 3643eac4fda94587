"""Trilateration of a patch's unknown distances from its known ones.

A path overestimates a distance by a few percent, and one such error in a hundred makes the spectral
methods fold a manifold. Trilateration is exact once the common neighbours of a pair span the patch.
"""

import numpy as np

from numballe._runtime.arrays import Floats
from numballe._runtime.kernels import subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker

# A residual below this fraction of the pair's squared norms is a rounding error, even of float32.
RESIDUAL_TOLERANCE = 1e-6
# A squared distance with a smaller relative error counts as known.
MAX_RELATIVE_ERROR = 1e-3


@subroutine
def _trilaterate_pair(
    squared_norms: Floats, patch: Floats, a: int, b: int, scratch: Floats
) -> tuple[float, float]:
    """Return the squared distance between neighbours ``a`` and ``b``, and a bound on its error.

    Both are projected on the span of a clique of neighbours whose distances to them are known, and
    their residuals are taken to be orthogonal. The clique grows by Cholesky with diagonal pivoting,
    on the Gram matrix about the query. ``scratch`` (k + 1, k) holds the factor and the residuals.
    """
    k, product = len(squared_norms), 0.0
    residuals, tolerance = scratch[k], RESIDUAL_TOLERANCE * (squared_norms[a] + squared_norms[b])
    for c in range(k):
        is_common = max(patch[min(a, c), max(a, c)], patch[min(b, c), max(b, c)]) < np.inf
        residuals[c] = squared_norms[c] if is_common else -np.inf
    residuals[a], residuals[b] = squared_norms[a], squared_norms[b]
    error = 2 * np.sqrt(residuals[a] * residuals[b])
    for axis in range(k):
        pivot, largest = -1, tolerance
        for c in range(k):
            if residuals[c] > largest and c != a and c != b:
                pivot, largest = c, residuals[c]
        if pivot < 0:
            break
        row, residuals[pivot] = scratch[axis], -np.inf
        for c in range(k):
            squared_distance = patch[min(pivot, c), max(pivot, c)]
            if squared_distance == np.inf or residuals[c] == -np.inf:
                residuals[c] = -np.inf
                continue
            value = 0.5 * (squared_norms[pivot] + squared_norms[c] - squared_distance)
            for previous_axis in range(axis):
                value -= scratch[previous_axis, pivot] * scratch[previous_axis, c]
            row[c] = value / np.sqrt(largest)
            residuals[c] -= row[c] * row[c]
        # Distances that are not Euclidean would give further axes arbitrarily large coordinates.
        if axis and min(residuals[a], residuals[b]) < -tolerance:
            break
        product += row[a] * row[b]
        error = 2 * np.sqrt(abs(residuals[a] * residuals[b]))
    return max(squared_norms[a] + squared_norms[b] - 2 * product, 0.0), error


@parallel_kernel
def _complete_patches(
    worker: int, start: int, stop: int, query_distances: Floats, patches: Floats, scratch: Floats
) -> None:
    for i in range(start, stop):
        squared_norms, patch = query_distances[i], patches[i]
        # A distance that has been determined may determine others, so this repeats.
        n_determined = 1
        is_final_pass = False
        while not is_final_pass:
            is_final_pass, n_determined = n_determined == 0, 0
            for a in range(len(squared_norms)):
                for b in range(a):
                    if patch[b, a] < np.inf:
                        continue
                    value, error = _trilaterate_pair(squared_norms, patch, a, b, scratch[worker])
                    if error <= MAX_RELATIVE_ERROR * value:
                        patch[a, b] = patch[b, a] = value
                        n_determined += 1
                    elif is_final_pass:
                        patch[a, b] = min(patch[a, b], value)


def complete_patch_distances(query_distances: Floats, patches: Floats) -> None:
    """Lower the estimates in the lower triangles of ``patches`` (m, k, k) by trilateration.

    The upper triangles hold the known squared distances and the diagonals zero; inf means unknown.
    ``query_distances`` (m, k) holds the squared distances from each query to its neighbours.
    """
    n_patches, k = query_distances.shape
    _complete_patches(n_patches, 10 * k**3, query_distances, patches, allocate_per_worker(k + 1, k))
