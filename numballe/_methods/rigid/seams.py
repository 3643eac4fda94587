"""The search for the seam along which to cut a surface that has no flat chart.

Aggregates that are unfolded along a shortest-path tree have no strain and no fold, but many gaps.
Closing the gaps, the narrowest first, trades seam length for strain. The unfolding with the lowest
cost, over several trees, gives the seam.
"""

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from numballe._methods.rigid.alternation import AlternatingSolver
from numballe._methods.rigid.coarsening import (
    MIN_EDGE_WEIGHT,
    build_path_cost_matrix,
    coarsen_surface,
    compute_norms,
    rotate_vectors,
    unfold_along_tree,
)
from numballe._methods.rigid.frames import TangentEdges
from numballe._methods.rigid.synchronization import ConnectionGraph, synchronize_frames
from numballe._runtime.arrays import Bools, Floats, Ints, build_csr

# The benchmark of these constants is `python -m benchmarks.rigid 5000 --surfaces`.
MIN_TREES, MAX_TREES = 4, 12
# After MIN_TREES, the search ends when the best unfolding has less overlap than this.
OVERLAP_TOLERANCE = 0.003
# The widest gap that each step closes, in units of the aggregates' spacing.
GAP_THRESHOLDS = 0.35 * 1.7 ** np.arange(7)
N_RELAXATION_ITERATIONS = 10
# An unfolding with the residual r costs √r + r/2, so that a cut that makes it isometric gains most.
# These are added for a seam as long as the surface is wide, and for complete overlap.
SEAM_COST, OVERLAP_COST = 0.25, 4.0
# An uncut unfolding with less residual and overlap than these is cut only if that reduces its
# residual by the factor below. So a hemisphere stays uncut, and a cone and a deep bowl do not.
ACCEPTABLE_RESIDUAL, ACCEPTABLE_OVERLAP = 0.18, 0.01
MAX_CUT_RESIDUAL_RATIO = 0.35
# A coarse edge of low weight may keep a gap of more than this many spacings. It is a shortcut
# between two layers, and would fold the samples, whose edges all have the same weight.
MIN_SHORTCUT_GAP = 4
# An aggregate's overlap is measured on this many of its nearest neighbours in the embedding.
N_OVERLAP_NEIGHBORS = 3
# An uncut unfolding that costs less is a noisy flat surface, if the first tree does no better.
MAX_FLAT_COST = 0.35
# The log penalty grows by these on the aggregates with the most strain and the most overlap.
STRAIN_PENALTY, OVERLAP_PENALTY = 1.0, 2.0
# The next root is among the aggregates that are farther from the earlier roots than this quantile.
ROOT_QUANTILE = 0.6


class Unfolding(NamedTuple):
    """Coordinates and frames, the (n, k) mask of cut edges, and each aggregate's overlap."""

    coordinates: Floats
    frames: Floats
    is_cut: Bools
    overlaps: Floats
    residual: float
    cost: float


def _compute_gaps(tangent_edges: TangentEdges, coordinates: Floats, frames: Floats) -> Floats:
    """Compute the (n, k) residual norms |z_j - z_i - t_ij R_i|."""
    neighbor_coordinates = coordinates.take(tangent_edges.neighbors, axis=0)
    embedded_vectors = neighbor_coordinates - coordinates[:, None]
    return compute_norms(embedded_vectors - tangent_edges.vectors @ frames)


class _SeamSearch:
    """The search for the best unfolding of a coarse connection graph."""

    def __init__(self, connections: ConnectionGraph) -> None:
        self._connections = connections
        neighbors, vectors = connections.tangent_edges
        adjacency = build_csr(neighbors, np.ones(neighbors.shape), len(neighbors))
        self._is_within_two_hops = (adjacency @ adjacency + adjacency).toarray() > 0
        spacing = np.average(compute_norms(vectors), axis=1, weights=connections.weights)
        self._spacing = (spacing[neighbors] + spacing[:, None]) / 2

    def _relax_unfolding(self, frames: Floats, is_cut: Bools) -> Unfolding:
        """Minimise the residual of the uncut edges, and compute the cost of the result."""
        tangent_edges, _, weights = self._connections
        solver = AlternatingSolver(tangent_edges, weights * ~is_cut)
        coordinates, frames, residual = solver.minimize_residual(
            frames, N_RELAXATION_ITERATIONS, allow_reflection=False
        )
        n_aggregates, d = coordinates.shape
        n_nearest = min(N_OVERLAP_NEIGHBORS + 1, n_aggregates)
        nearest = KDTree(coordinates).query(coordinates, n_nearest)[1][:, 1:]
        overlaps = 1 - np.take_along_axis(self._is_within_two_hops, nearest, axis=1).mean(axis=1)
        # The cut fraction times the surface's width in edges. A planar aggregate has six edges.
        n_edges = np.count_nonzero(weights)
        cut_fraction = np.sum(weights[is_cut] > MIN_EDGE_WEIGHT) / n_edges
        seam_length = cut_fraction * (6 * n_aggregates**2 / n_edges) ** (1 / d)
        cost = residual**0.5 + residual / 2 + SEAM_COST * seam_length
        cost += OVERLAP_COST * overlaps.mean()
        return Unfolding(coordinates, frames, is_cut, overlaps, residual, cost)

    def _close_gaps(self, parents: Ints) -> Iterator[Unfolding]:
        """Unfold along a tree, and yield an unfolding for each threshold that closes a gap."""
        coordinates, frames = unfold_along_tree(self._connections, parents)
        is_cut = self._connections.weights > 0
        for threshold in GAP_THRESHOLDS:
            gaps = _compute_gaps(self._connections.tangent_edges, coordinates, frames)
            is_wide = gaps > threshold * self._spacing
            if (is_cut & ~is_wide).any():
                unfolding = self._relax_unfolding(frames, is_cut & is_wide)
                coordinates, frames, is_cut = unfolding[:3]
                yield unfolding

    def _smooth_values(self, values: Floats) -> Floats:
        """Average over two hops, scale the 95th percentile to one, and clip there."""
        means = self._is_within_two_hops @ values / self._is_within_two_hops.sum(axis=1)
        return (means / (np.quantile(means, 0.95) + 1e-3)).clip(max=1)

    def cut_shortcuts(self, unfolding: Unfolding) -> Unfolding:
        """Cut the edges whose gaps exceed MIN_SHORTCUT_GAP, unless that disconnects the graph."""
        tangent_edges = self._connections.tangent_edges
        gaps = _compute_gaps(tangent_edges, unfolding.coordinates, unfolding.frames)
        is_cut = unfolding.is_cut | (gaps > MIN_SHORTCUT_GAP * self._spacing)
        adjacency = build_csr(tangent_edges.neighbors.copy(), 1.0 - is_cut, len(is_cut))
        adjacency.eliminate_zeros()
        is_connected = connected_components(adjacency, directed=False)[0] == 1
        return unfolding._replace(is_cut=is_cut) if is_connected else unfolding

    def find_best_unfolding(self) -> Unfolding:
        """Return the unfolding with the lowest cost over several shortest-path trees.

        Paths are penalised where earlier unfoldings had strain or overlap. So the next tree's
        branches reach those aggregates last, and its seam runs through them.
        """
        tangent_edges, _, weights = connections = self._connections
        frames = synchronize_frames(connections)
        best = uncut = self._relax_unfolding(frames, np.zeros(weights.shape, bool))
        log_penalties, root_distances, root = np.zeros(len(weights)), np.inf, len(weights) // 2
        for n_trees in range(1, MAX_TREES + 1):
            path_costs = build_path_cost_matrix(connections, np.exp(log_penalties))
            parents = dijkstra(path_costs, False, root, return_predecessors=True)[1]
            candidate = min(self._close_gaps(parents), key=attrgetter("cost"))
            best = min(best, candidate, key=attrgetter("cost"))
            if best.cost < MAX_FLAT_COST and not best.is_cut.any():
                break
            if n_trees >= MIN_TREES and best.overlaps.mean() < OVERLAP_TOLERANCE:
                break
            gaps = _compute_gaps(tangent_edges, candidate.coordinates, candidate.frames)
            strains = gaps / self._spacing * ~candidate.is_cut
            mean_squared_strains = np.average(strains**2, axis=1, weights=weights)
            log_penalties += STRAIN_PENALTY * self._smooth_values(mean_squared_strains)
            log_penalties += OVERLAP_PENALTY * self._smooth_values(candidate.overlaps)
            distances = dijkstra(build_path_cost_matrix(connections), False, root)
            root_distances = np.minimum(root_distances, distances)
            distant = np.flatnonzero(root_distances >= np.quantile(root_distances, ROOT_QUANTILE))
            root = distant[self._smooth_values(log_penalties)[distant].argmin()]
        is_acceptable = (
            uncut.residual < ACCEPTABLE_RESIDUAL and uncut.overlaps.mean() < ACCEPTABLE_OVERLAP
        )
        if is_acceptable and best.residual > MAX_CUT_RESIDUAL_RATIO * uncut.residual:
            return uncut
        return best


def unfold_surface(
    tangent_edges: TangentEdges, connections: ConnectionGraph, order: Ints
) -> Unfolding | None:
    """Return an approximate unfolding of the samples, or None if their graph is disconnected.

    ``order`` is a permutation of the samples that depends on the data alone.
    """
    if not (surface := coarsen_surface(connections, order)):
        return None
    search = _SeamSearch(surface.connections)
    best = search.cut_shortcuts(search.find_best_unfolding())
    labels, coarse_neighbors = surface.labels, surface.connections.tangent_edges.neighbors
    frames = surface.frames @ best.frames[labels]
    offsets = rotate_vectors(surface.local_coordinates, best.frames[labels])
    coordinates = best.coordinates[labels] + offsets
    is_adjacent = np.eye(len(coarse_neighbors), dtype=bool)
    np.put_along_axis(is_adjacent, coarse_neighbors, ~best.is_cut, axis=1)
    is_cut = ~(is_adjacent | is_adjacent.T)[labels[:, None], labels[tangent_edges.neighbors]]
    # Near a seam's tip the gap may be narrower than a patch. Those edges are not cut.
    patch_radii = compute_norms(tangent_edges.vectors[:, -1:])
    is_cut &= _compute_gaps(tangent_edges, coordinates, frames) > patch_radii
    return best._replace(coordinates=coordinates, frames=frames, is_cut=is_cut)
