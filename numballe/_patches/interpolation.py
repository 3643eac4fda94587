"""Barycentric interpolation between samples that have been embedded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from numballe._neighbors.base import KNeighborsResult
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._patches.barycentric_weights import compute_barycentric_weights
from numballe._rows.base import Rows
from numballe._runtime.arrays import Bools, Floats, Ints
from numballe._runtime.float_bytes import FloatBytes, load_float, view_as_bytes
from numballe._runtime.parallel import parallel_kernel

# A query equals a reference point if their squared distance is under this fraction of its patch's.
COINCIDENCE_TOLERANCE = 1e-26
# The bias of reg is corrected within this many times reg of the distance to the second neighbour.
# At the default reg that is 0.5%, so other queries are interpolated as in scikit-learn.
CORRECTION_RADIUS_PER_REG = 5


@dataclass(frozen=True, eq=False)
class ReferencePoints:
    """Embedded samples, from which the coordinates of others are interpolated.

    ``component_labels`` is None if there is one connected component. ``may_have_seam`` says that
    neighbours in X may be apart in the graph that was embedded: it was cut, or precomputed.
    """

    search_index: NeighborIndex
    coordinates: Floats
    component_labels: Ints | None
    n_neighbors: int
    reg: float
    may_have_seam: bool = False


@parallel_kernel
def _accumulate_weighted_sums(
    worker: int,
    start: int,
    stop: int,
    indices: Ints,
    weights: Floats,
    values: FloatBytes,
    out: Floats,
) -> None:
    for i in range(start, stop):
        for a in range(indices.shape[1]):
            weight, row = weights[i, a], values[np.uint32(indices[i, a])]
            for column in range(len(row)):
                out[i, column] += weight * load_float(row, column)


def compute_weighted_sums(indices: Ints, weights: Floats, values: Floats) -> Floats:
    """Return the array whose row ``i`` is ``weights[i] @ values[indices[i]]``."""
    out = np.zeros((len(indices), values.shape[1]))
    cost = indices.shape[1] * (2 + values.shape[1])
    _accumulate_weighted_sums(len(indices), cost, indices, weights, view_as_bytes(values), out)
    return out


def find_coincident_queries(knn: KNeighborsResult) -> Bools:
    """Find the queries that equal their nearest neighbour."""
    return knn.squared_distances[:, 0] <= COINCIDENCE_TOLERANCE * knn.squared_distances[:, -1]


def _correct_regularization_bias(
    rows: Rows, knn: KNeighborsResult, neighbors: Ints, weights: Floats, reg: float
) -> None:
    """Change the weights in place, so that the interpolant passes through the reference points.

    ``reg`` spreads the weights even of a query that equals a reference point. That known error is
    subtracted in full at the point, and by a factor that falls to zero before the next point.
    """
    nearest, second = np.sqrt(knn.squared_distances[:, :2].T[[0, -1]])
    radii = min(CORRECTION_RADIUS_PER_REG * reg, 1.0) * second
    is_coincident = find_coincident_queries(knn)
    if len(near := np.flatnonzero((nearest < radii) & ~is_coincident)):
        centers = rows.take(neighbors[near, 0])
        errors = compute_barycentric_weights(rows, centers, neighbors[near], reg)
        errors[:, 0] -= 1.0
        weights[near] -= (1 - nearest[near] / radii[near])[:, None] * errors
    weights[is_coincident] = np.arange(neighbors.shape[1]) == 0


def compute_embedded_distances(neighbors: Ints, coordinates: Floats, centers: Floats) -> Floats:
    """Return the (m, k) distances in the embedding from each of m centres to its neighbours."""
    squared_distances = np.zeros(neighbors.shape)
    for column, center in zip(coordinates.T, centers.T, strict=True):
        squared_distances += np.square(column[neighbors] - center[:, None])
    return np.sqrt(squared_distances)


def compute_embedded_distances_to_first(coordinates: Floats, neighbors: Ints) -> Floats:
    """Return the distances in the embedding from the first of each list to all of it."""
    return compute_embedded_distances(neighbors, coordinates, coordinates[neighbors[:, 0]])


def compute_input_distances_to_first(rows: Rows, neighbors: Ints) -> Floats:
    """Return the distances between ``rows`` from the first of each list to all of it."""
    return np.sqrt(rows.compute_squared_distances(rows.take(neighbors[:, 0]), neighbors))


def compute_reference_weights(
    references: ReferencePoints,
    queries: Rows,
    measure_output: Callable[[Ints], Floats] | None = None,
) -> tuple[Ints, Floats]:
    """Return each query's reference points, nearest first, and its barycentric weights on them.

    ``measure_output`` gives distances in the space in which the weights will be applied. A point
    that is much farther from the nearest one there is across a seam, and is left out.
    """
    rows, labels = references.search_index.rows, references.component_labels
    knn = references.search_index.query(queries, references.n_neighbors)
    neighbors = knn.indices
    if labels is not None:  # A weighted sum over two components would lie in neither.
        is_same_component = labels[neighbors] == labels[neighbors[:, :1]]
        neighbors = np.where(is_same_component, neighbors, neighbors[:, :1])
    if measure_output is not None:
        distances = compute_input_distances_to_first(rows, neighbors)
        is_across = measure_output(neighbors) > distances + distances.max(axis=1, keepdims=True)
        neighbors = np.where(is_across, neighbors[:, :1], neighbors)
    weights = compute_barycentric_weights(rows, queries, neighbors, references.reg)
    _correct_regularization_bias(rows, knn, neighbors, weights, references.reg)
    return neighbors, weights


def compute_one_sided_weights(references: ReferencePoints, queries: Rows) -> tuple[Ints, Floats]:
    """Return weights that stay on one side of any seam, for coordinates in the units of X."""
    measure_output = partial(compute_embedded_distances_to_first, references.coordinates)
    return compute_reference_weights(
        references, queries, measure_output if references.may_have_seam else None
    )
