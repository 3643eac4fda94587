"""Rigid alignment: LTSA's tangent coordinates, aligned by rotations and reflections alone.

With t_ij the edge vector from sample i to its neighbour j in i's tangent coordinates, it minimises
Σ |z_j - z_i - t_ij R_i|² over the coordinates z and orthogonal frames R. That has local minima, so
it is initialised with synchronised frames and, until one fits, with embeddings such as LTSA's.
A surface that the first initialisation does not fit is unfolded instead, and cut if necessary.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import connected_components

from numballe._methods.rigid.alternation import AlternatingSolver
from numballe._methods.rigid.frames import TangentEdges, compute_tangent_edges, fit_frames
from numballe._methods.rigid.patch_width import MAX_THICKNESS, compute_normal_variance_ratios
from numballe._methods.rigid.seams import Unfolding, unfold_surface
from numballe._methods.rigid.synchronization import (
    MAX_CONNECTIONS,
    ConnectionGraph,
    build_connection_graph,
    select_connection_ranks,
    synchronize_frames,
)
from numballe._neighbors.neighbor_graph import NeighborGraph
from numballe._patches.whitening import compute_whitening_matrix
from numballe._runtime.arrays import Floats, build_csr, sample_indices

# No other initialisation improves on a relative residual this small.
TARGET_RESIDUAL = 0.02
# A flat chart has a lower residual after one iteration. Iterating on a worse fit would fold it.
MAX_INITIAL_RESIDUAL = 0.1
N_PROBES = 2000
# Above this many samples, the seam search costs much less than the first initialisation.
MIN_ROWS_FOR_EARLY_SEAM_SEARCH = 150_000
# The median patch of a surface has a higher ratio of width to length, and that of a curve a lower.
MIN_SURFACE_ASPECT_RATIO = 0.4
# An edge that leaves the tangent plane may be a shortcut to another layer. Its weight is
# multiplied by this power of the tangential fraction of its squared length.
TANGENTIAL_EXPONENT = 6
# If the best seam leaves a larger fraction of the samples overlapping, no cut gives a chart.
MAX_OVERLAP = 0.15
# These smooth the aggregates' boundaries. Many more let the parts of a cut surface drift together.
N_CUT_ITERATIONS = 5
# Two initialisations with opposite orientations on a smaller fraction of samples differ by noise.
MIN_FOLDED_FRACTION = 0.005


def _fit_initial_frames(tangent_edges: TangentEdges, initial: Floats) -> Floats:
    """Fit frames to an initial embedding, which may be scaled along any axis."""
    probes = sample_indices(len(initial), N_PROBES)
    edge_vectors = initial[tangent_edges.neighbors[probes]] - initial[probes, None]
    return fit_frames(tangent_edges, initial @ compute_whitening_matrix(edge_vectors))


def _is_surface(graph: NeighborGraph, tangent_edges: TangentEdges) -> bool:
    """Test whether most patches extend in all d tangent directions, and in no other."""
    n_samples, k, d = tangent_edges.vectors.shape
    probes = sample_indices(n_samples, N_PROBES)
    vectors = tangent_edges.vectors[probes]
    variances = np.linalg.eigvalsh(vectors.swapaxes(1, 2) @ vectors)
    normal_variances = graph.knn.squared_distances[probes].sum(axis=1) - variances.sum(axis=1)
    is_thin = (
        compute_normal_variance_ratios(normal_variances, variances[:, 0], k, d) < MAX_THICKNESS
    )
    is_wide = variances[:, 0] > MIN_SURFACE_ASPECT_RATIO**2 * variances[:, -1]
    return bool(min(is_thin.mean(), is_wide.mean()) > 0.5)


def _has_ambiguous_orientation(connections: ConnectionGraph) -> bool:
    """Test whether no weighted edge links two large parts, so that one can reflect freely."""
    neighbors = connections.tangent_edges.neighbors
    n_samples, k = neighbors.shape
    targets = np.where(connections.weights > 0, neighbors, np.arange(n_samples)[:, None])
    adjacency = build_csr(targets, np.ones(targets.size), n_samples)
    component_sizes = np.bincount(connected_components(adjacency, directed=False)[1])
    return bool(np.count_nonzero(component_sizes > k) > 1)


def _prepare_patches(
    graph: NeighborGraph, d: int, allow_cuts: bool
) -> tuple[NeighborGraph, TangentEdges, ConnectionGraph | None, bool]:
    """Double the neighbours of a surface until they determine its orientation.

    Return the graph, its tangent edges, their connection graph if the test needed it, and whether
    the samples are a surface that may be unfolded.
    """
    while True:
        tangent_edges = compute_tangent_edges(graph.rows, graph.knn.indices, d)
        may_unfold = allow_cuts and _is_surface(graph, tangent_edges)
        k = graph.n_neighbors
        if not may_unfold or k > MAX_CONNECTIONS or 2 * k >= len(graph):
            return graph, tangent_edges, None, may_unfold
        connections = build_connection_graph(tangent_edges)
        if not _has_ambiguous_orientation(connections):
            return graph, tangent_edges, connections, may_unfold
        graph = graph.extend_along_edges(2 * k)


def _find_unfolding(
    graph: NeighborGraph, tangent_edges: TangentEdges, connections: ConnectionGraph
) -> Unfolding | None:
    """Unfold the surface, with a seam if that lowers the cost. Return None if it still overlaps."""
    vectors = connections.tangent_edges.vectors
    squared_distances = graph.knn.squared_distances[:, select_connection_ranks(graph.n_neighbors)]
    tangential_fractions = np.einsum("ika,ika->ik", vectors, vectors)
    tangential_fractions /= squared_distances.clip(1e-300)
    weights = connections.weights * tangential_fractions**TANGENTIAL_EXPONENT
    order = np.argsort(graph.rows.compute_squared_distance_to_centroid())
    unfolding = unfold_surface(tangent_edges, connections._replace(weights=weights), order)
    return unfolding if unfolding and unfolding.overlaps.mean() <= MAX_OVERLAP else None


def _align_with_seam(tangent_edges: TangentEdges, unfolding: Unfolding) -> Floats:
    solver = AlternatingSolver(tangent_edges, 1.0 - unfolding.is_cut)
    result = solver.minimize_residual(unfolding.frames, N_CUT_ITERATIONS, allow_reflection=False)
    return result.coordinates


def _select_unfolded_frames(initial_frames: Floats, unfolding: Unfolding) -> Floats:
    """Prefer ``initial_frames``, which keep a long strip straighter, unless they are folded."""
    reflected_fraction = np.mean(np.linalg.det(initial_frames @ unfolding.frames) < 0)
    is_folded = MIN_FOLDED_FRACTION < reflected_fraction < 1 - MIN_FOLDED_FRACTION
    return unfolding.frames if is_folded else initial_frames


def align_patches(
    graph: NeighborGraph, d: int, initial_embeddings: Iterator[Floats], allow_cuts: bool
) -> list[tuple[Floats, bool]]:
    """Return the candidate embeddings, each with whether it has a seam.

    ``initial_embeddings`` are expensive, and are consumed only until one fits.
    """
    graph, tangent_edges, connections, may_unfold = _prepare_patches(graph, d, allow_cuts)

    unfolding = None
    searches_early = may_unfold and len(graph) > MIN_ROWS_FOR_EARLY_SEAM_SEARCH
    if searches_early:
        connections = connections or build_connection_graph(tangent_edges)
        unfolding = _find_unfolding(graph, tangent_edges, connections)
        if unfolding and unfolding.is_cut.any():
            return [(_align_with_seam(tangent_edges, unfolding), True)]

    solver = AlternatingSolver(tangent_edges)
    # Synchronisation is needed for long strips. A graph too dense to factorise is not a strip.
    if solver.system.can_factorize_blocks(d):
        connections = connections or build_connection_graph(tangent_edges)
        frames = synchronize_frames(connections)
    else:
        frames = _fit_initial_frames(tangent_edges, next(initial_embeddings))
    max_residual = MAX_INITIAL_RESIDUAL if may_unfold else 1.0
    result = solver.minimize_residual(frames, max_residual=max_residual)

    if may_unfold and result.residual >= TARGET_RESIDUAL:
        if not searches_early:
            connections = connections or build_connection_graph(tangent_edges)
            unfolding = _find_unfolding(graph, tangent_edges, connections)
        if unfolding and unfolding.is_cut.any():
            return [(_align_with_seam(tangent_edges, unfolding), True)]
        if unfolding:
            frames = _select_unfolded_frames(frames, unfolding)
            return [(solver.minimize_residual(frames, allow_reflection=False).coordinates, False)]
        result = solver.minimize_residual(frames)

    candidates = [(result.coordinates, False)]
    while result.residual >= TARGET_RESIDUAL:
        if (initial := next(initial_embeddings, None)) is None:
            break
        result = solver.minimize_residual(_fit_initial_frames(tangent_edges, initial))
        candidates.append((result.coordinates, False))
    return candidates
