"""A surface coarsened to small, flat aggregates, on which many seams can be evaluated cheaply.

Aggregates have edge vectors and relative rotations as samples do, so the same code aligns both.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, dijkstra

from numballe._methods.rigid.frames import TangentEdges
from numballe._methods.rigid.synchronization import (
    ConnectionGraph,
    orthogonalize_blocks,
    synchronize_frames,
)
from numballe._runtime.arrays import Floats, Ints, build_csr, invert_indices

# A fixed number makes the seams the same however densely the surface is sampled.
N_AGGREGATES = 1000
# Patch radii are clipped at this quantile, so that outliers do not take all the aggregates.
MAX_RADIUS_QUANTILE = 0.95
# Even an edge of zero weight may be the only path to a sample.
MIN_EDGE_WEIGHT = 1e-4
# A coarse edge's weight is multiplied by this power of the agreement of its edges' rotations.
AGREEMENT_EXPONENT = 4
# The weight of a coarse edge that is probably reflected is multiplied by this.
REFLECTED_WEIGHT_FACTOR = 0.01


def rotate_vectors(vectors: Floats, frames: Floats) -> Floats:
    return np.einsum("ia,iab->ib", vectors, frames)


def compute_norms(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("...a,...a", vectors, vectors))


def build_path_cost_matrix(connections: ConnectionGraph, penalties: Floats | None = None) -> Any:
    """Build the CSR matrix in which shortest paths avoid low weights and penalised vertices."""
    weights = connections.weights
    neighbors, vectors = connections.tangent_edges
    lengths = compute_norms(vectors)
    # An edge without a rotation may have a projected length of zero, but must have a cost.
    lengths = lengths + lengths.mean() * (weights <= MIN_EDGE_WEIGHT)
    costs = lengths / weights.clip(MIN_EDGE_WEIGHT)
    if penalties is not None:
        costs *= penalties[:, None] + penalties[neighbors]
    return build_csr(neighbors.copy(), costs, len(costs))  # SciPy may sort the lists in place.


def unfold_along_tree(connections: ConnectionGraph, parents: Ints) -> tuple[Floats, Floats]:
    """Return each vertex's coordinates and frame in its root's plane. Roots have parents < 0."""
    (neighbors, vectors), rotations, _ = connections
    vertices, is_root = np.arange(len(parents)), parents < 0
    parents = np.where(is_root, vertices, parents)
    # Start in the parent's plane. The edge may be in the parent's list or in the child's.
    ranks = (neighbors[parents] == vertices[:, None]).argmax(axis=1)
    frames = rotations[parents, ranks].swapaxes(1, 2).copy()
    coordinates = vectors[parents, ranks]
    children, ranks = np.nonzero(neighbors == parents[:, None])
    frames[children] = rotations[children, ranks]
    coordinates[children] = -rotate_vectors(vectors[children, ranks], frames[children])
    frames[is_root], coordinates[is_root] = np.eye(vectors.shape[2]), 0.0
    while not is_root[parents].all():  # Pointer jumping: each pass halves every path to a root.
        parent_frames = frames[parents]
        coordinates = rotate_vectors(coordinates, parent_frames) + coordinates[parents]
        frames = frames @ parent_frames
        parents = parents[parents]
    return coordinates, frames


class CoarseSurface(NamedTuple):
    """Each sample's aggregate, its coordinates and frame in that plane, and the coarse graph."""

    labels: Ints
    local_coordinates: Floats
    frames: Floats
    connections: ConnectionGraph


def _build_coarse_connections(
    connections: ConnectionGraph, labels: Ints, coordinates: Floats, frames: Floats
) -> ConnectionGraph:
    """Fit a rigid motion to the edges between each two adjacent aggregates."""
    (neighbors, vectors), rotations, weights = connections
    n_aggregates, d = int(labels.max()) + 1, vectors.shape[2]
    edges = np.nonzero(labels[neighbors] != labels[:, None])
    sources, targets = edges[0], neighbors[edges]
    edge_rotations = frames[sources].swapaxes(1, 2) @ rotations[edges] @ frames[targets]
    # Each edge's target, in the planes of both aggregates.
    in_source_plane = coordinates[sources] + rotate_vectors(vectors[edges], frames[sources])
    in_target_plane = coordinates[targets]

    # Every edge contributes to both directions of its coarse edge.
    forward_keys = labels[sources] * n_aggregates + labels[targets]
    backward_keys = labels[targets] * n_aggregates + labels[sources]
    keys, coarse_indices = np.unique(np.r_[forward_keys, backward_keys], return_inverse=True)
    edge_weights = np.tile(weights[edges].clip(MIN_EDGE_WEIGHT), 2)
    total_weights = np.bincount(coarse_indices, edge_weights)
    fractions = edge_weights / total_weights[coarse_indices]
    averaging = sp.csc_array((fractions, coarse_indices, np.arange(len(fractions) + 1)))
    edge_rotations = np.r_[edge_rotations, edge_rotations.swapaxes(1, 2)]
    mean_rotations = (averaging @ edge_rotations.reshape(-1, d * d)).reshape(-1, d, d)
    coarse_rotations = orthogonalize_blocks(mean_rotations.copy())
    agreement = np.einsum("iab,iab->i", mean_rotations, coarse_rotations) / d
    source_means = averaging @ np.r_[in_source_plane, in_target_plane]
    target_means = averaging @ np.r_[in_target_plane, in_source_plane]
    coarse_vectors = source_means - rotate_vectors(target_means, coarse_rotations.swapaxes(1, 2))
    coarse_weights = (total_weights / np.median(total_weights)).clip(max=1)
    coarse_weights *= agreement**AGREEMENT_EXPONENT

    # Short adjacency lists are padded with self-loops of zero weight.
    coarse_sources, coarse_targets = np.divmod(keys, n_aggregates)
    ranks = np.arange(len(keys)) - np.searchsorted(coarse_sources, coarse_sources)
    shape = n_aggregates, ranks.max() + 1
    padded_edges = TangentEdges(np.indices(shape, np.int32)[0], np.zeros((*shape, d)))
    padded = ConnectionGraph(padded_edges, np.zeros((*shape, d, d)), np.zeros(shape))
    padded_edges.neighbors[coarse_sources, ranks] = coarse_targets
    padded_edges.vectors[coarse_sources, ranks] = coarse_vectors
    padded.rotations[coarse_sources, ranks] = coarse_rotations
    padded.weights[coarse_sources, ranks] = coarse_weights.clip(MIN_EDGE_WEIGHT)
    return padded


def _downweight_reflections(connections: ConnectionGraph) -> None:
    """Lower the weights of rotations whose determinant contradicts the other paths.

    Such spurious reflections occur at sharp creases.
    """
    (neighbors, vectors), rotations, weights = connections
    signs = np.linalg.det(rotations).round()
    scalar_edges = TangentEdges(neighbors, vectors[..., :1])
    sign_graph = ConnectionGraph(scalar_edges, signs[..., None, None], weights)
    orientations = synchronize_frames(sign_graph).ravel()
    is_inconsistent = signs * orientations[:, None] * orientations[neighbors] < 0
    # A non-orientable surface must have such edges, but they agree with all of their triangles.
    signed = build_csr(neighbors.copy(), signs, len(signs))
    unsigned = abs(signed)
    edges = np.indices(signs.shape)[0], neighbors
    n_triangles = (unsigned @ unsigned).toarray()[edges]
    sign_sums = (signed @ signed).toarray()[edges]
    is_unconfirmed = (n_triangles == 0) | (sign_sums * signs < n_triangles)
    weights[is_inconsistent & is_unconfirmed] *= REFLECTED_WEIGHT_FACTOR


def coarsen_surface(connections: ConnectionGraph, order: Ints) -> CoarseSurface | None:
    """Grow aggregates of about equal area from seeds in ``order``. Return None if disconnected."""
    vectors = connections.tangent_edges.vectors
    radii = compute_norms(vectors[order, -1])
    relative_radii = (radii / np.quantile(radii, MAX_RADIUS_QUANTILE)).clip(max=1)
    areas = np.cumsum(relative_radii ** vectors.shape[2])
    seeds = order[np.unique(np.searchsorted(areas, np.linspace(0, areas[-1], N_AGGREGATES)))]
    costs = build_path_cost_matrix(connections)
    if connected_components(costs, directed=False)[0] > 1:
        return None
    _, parents, sources = dijkstra(costs, False, seeds, True, min_only=True)
    labels = invert_indices(seeds, len(order))[sources]
    coordinates, frames = unfold_along_tree(connections, parents)
    aggregate_sizes = np.bincount(labels)
    centroids = np.transpose(
        [np.bincount(labels, column) / aggregate_sizes for column in coordinates.T]
    )
    coordinates -= centroids[labels]
    coarse_connections = _build_coarse_connections(connections, labels, coordinates, frames)
    _downweight_reflections(coarse_connections)
    return CoarseSurface(labels, coordinates, frames, coarse_connections)
