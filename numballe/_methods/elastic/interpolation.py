"""Out-of-sample extension of an elastic embedding, in which neighbours may be far apart."""

import numpy as np

from numballe._methods.elastic.affinities import compute_rank_weights
from numballe._neighbors.base import KNeighborsResult
from numballe._patches.barycentric_weights import solve_positive_definite
from numballe._patches.batches import MIN_SQUARED_PATCH_NORM, iterate_patch_batches
from numballe._rows.base import Rows
from numballe._rows.dense import compute_squared_distance
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker

# A query is interpolated from at most this many. The cost is quadratic, and more gain nothing.
MAX_REFERENCE_POINTS = 16
# The lower bound of a cluster's width, in embedding units. Without it, the samples around a
# landmark would collapse to one point.
MIN_CLUSTER_WIDTH = 1.0
# This ridge gives new samples the training samples' spacing: the ratio in benchmarks.quality. More
# contracts them, and less lowers the held-out accuracy.
INTERPOLATION_REG = 0.01
# Barycentric weights can extrapolate out of a cluster. They may move a query from the priors' mean
# by at most this multiple of its neighbours' mean distance from there.
MAX_DISPLACEMENT = 1.0
# Keeps a quotient finite where a distance is zero.
DISTANCE_EPSILON = 1e-300


@parallel_kernel
def _concentrate_weights(
    worker: int, start: int, stop: int, neighbor_indices: Ints, coordinates: Floats, weights: Floats
) -> None:
    """Concentrate each query's weights on the neighbours that are embedded near their medoid.

    The medoid minimises the weighted mean of the square roots of the distances to the others. With
    the root, a tight cluster needs no majority, and that mean gives the cluster's width.
    """
    for i in range(start, stop):
        neighbors, query_weights = neighbor_indices[i], weights[i]
        medoid, min_mean = neighbors[0], np.inf
        for candidate in neighbors:
            mean = 0.0
            for a in range(len(neighbors)):
                source, target = coordinates[candidate], coordinates[neighbors[a]]
                squared_distance = compute_squared_distance(source, target)
                mean += query_weights[a] * np.sqrt(np.sqrt(squared_distance))
            if mean < min_mean:
                medoid, min_mean = candidate, mean
        squared_width = min_mean**4 + MIN_CLUSTER_WIDTH**2
        for a in range(len(neighbors)):
            source, target = coordinates[medoid], coordinates[neighbors[a]]
            squared_distance = compute_squared_distance(source, target)
            query_weights[a] *= (squared_width / (squared_width + squared_distance)) ** 2


def compute_cluster_weights(knn: KNeighborsResult, coordinates: Floats) -> Floats:
    """Compute weights that interpolate each query inside one cluster, and not between two."""
    n_queries, k = knn.indices.shape
    # The nearest neighbour's weight tends to one as the query approaches it.
    squared_distances = knn.squared_distances + DISTANCE_EPSILON
    weights = compute_rank_weights(k) * (squared_distances[:, :1] / squared_distances)
    weights /= weights.sum(axis=1, keepdims=True)
    _concentrate_weights(n_queries, 5 * k * k, knn.indices, coordinates, weights)
    return weights / weights.sum(axis=1, keepdims=True)


@parallel_kernel
def _fit_barycentric_weights(
    worker: int, start: int, stop: int, patches: Floats, weights: Floats, scratch: Floats
) -> None:
    """Replace the priors p in ``weights`` by the w that minimise |Pw|² + ε Σ w²/p, with Σ w = 1.

    With S = diag(√p), w ∝ S (SPᵀPS + εI)⁻¹ √p, and ε is INTERPOLATION_REG times that trace.
    """
    _, rank, k = patches.shape
    gram, sqrt_priors = scratch[worker], scratch[worker, k]
    for i in range(start, stop):
        patch, row, trace = patches[i], weights[i], 0.0
        for a in range(k):
            sqrt_priors[a] = row[a] = np.sqrt(row[a])
            for b in range(a + 1):
                product = 0.0
                for axis in range(rank):
                    product += patch[axis, a] * patch[axis, b]
                gram[a, b] = product * sqrt_priors[a] * sqrt_priors[b]
            trace += gram[a, a]
        if trace > MIN_SQUARED_PATCH_NORM:
            solve_positive_definite(gram, row, INTERPOLATION_REG * trace)
        total = 0.0
        for a in range(k):
            row[a] *= sqrt_priors[a]
            total += row[a]
        for a in range(k):
            row[a] /= total


@parallel_kernel
def _limit_displacement(
    worker: int,
    start: int,
    stop: int,
    neighbors: Ints,
    coordinates: Floats,
    priors: Floats,
    weights: Floats,
    means: Floats,
) -> None:
    """Shrink ``weights`` towards ``priors`` until MAX_DISPLACEMENT holds."""
    mean, k = means[worker], neighbors.shape[1]
    for i in range(start, stop):
        squared_displacement = limit = 0.0
        for axis in range(coordinates.shape[1]):
            mean[axis] = displacement = 0.0
            for a in range(k):
                value = coordinates[neighbors[i, a], axis]
                mean[axis] += priors[i, a] * value
                displacement += (weights[i, a] - priors[i, a]) * value
            squared_displacement += displacement * displacement
        for a in range(k):
            point = coordinates[neighbors[i, a]]
            distance = np.sqrt(compute_squared_distance(point, mean[: coordinates.shape[1]]))
            limit += MAX_DISPLACEMENT * priors[i, a] * distance
        factor = min(limit / np.sqrt(squared_displacement + DISTANCE_EPSILON), 1.0)
        for a in range(k):
            weights[i, a] = priors[i, a] + factor * (weights[i, a] - priors[i, a])


def compute_interpolation_weights(
    rows: Rows, queries: Rows, knn: KNeighborsResult, coordinates: Floats
) -> Floats:
    """Return barycentric weights on each query's neighbours, with the cluster weights as priors.

    The priors alone give a mean, which contracts the queries towards local centres of density.
    """
    priors, k = compute_cluster_weights(knn, coordinates), knn.n_neighbors
    weights, scratch = priors.copy(), allocate_per_worker(k + 1, k)
    for batch, patches in iterate_patch_batches(rows, queries, knn.indices):
        nanoseconds = k * k * (patches.shape[1] + k) / 3
        _fit_barycentric_weights(len(patches), nanoseconds, patches, weights[batch], scratch)
    cost = 5 * k * coordinates.shape[1]
    means = allocate_per_worker(coordinates.shape[1])
    _limit_displacement(len(weights), cost, knn.indices, coordinates, priors, weights, means)
    return weights
