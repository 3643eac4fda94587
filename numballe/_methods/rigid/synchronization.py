"""Frame synchronisation, which needs no initial embedding (Cucuringu et al. 2012).

Two overlapping patches give the relative rotation of their frames: R_i ≈ O_ij R_j. The connection
Laplacian sums the squared errors of these equations. A solve propagates one sample's frame over all
paths at once, along a strip of any length. The eigenvectors would be localised on a long strip.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from numballe._methods.rigid.frames import (
    TangentEdges,
    allocate_polar_scratch,
    compute_polar_factor,
)
from numballe._patches.tangent import PatchSpectrum, allocate_spectrum_scratch, get_worker_spectrum
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker
from numballe._solvers.linear_system import LinearSystem

N_SOLVES = 4
# This many relative rotations determine a sample's frame. More only cost time.
MAX_CONNECTIONS = 14
# A rotation's rounding error grows as its weight falls, so smaller weights count as zero. The
# ridge keeps the matrix definite despite that error, and where all of a sample's weights are zero.
MIN_WEIGHT, RIDGE = 1e-4, 1e-8


@parallel_kernel
def _compute_relative_rotations(
    worker: int,
    start: int,
    stop: int,
    tangent_edges: TangentEdges,
    targets: Ints,
    out: Floats,
    weights: Floats,
    position_scratch: Ints,
    overlap_scratch: Floats,
    products: Floats,
    spectra: PatchSpectrum,
) -> None:
    """Set ``out[i, a]`` to the rotation O from i's tangent axes to those of ``targets[i, a]``.

    O is the polar factor of Tᵢᵀ Tⱼ on the centred samples that both patches contain. Its weight is
    that product's reciprocal condition number, which is small if they are nearly collinear.
    ``position_scratch`` maps the samples of i's patch to their one-based positions in it.
    """
    neighbors, vectors = tangent_edges
    _, k, d = vectors.shape
    overlap, product, positions = (
        overlap_scratch[worker],
        products[worker][:d],
        position_scratch[worker],
    )
    spectrum = get_worker_spectrum(spectra, worker)
    for i in range(start, stop):
        for position_i in range(k + 1):
            positions[neighbors[i, position_i] if position_i < k else i] = position_i + 1
        for edge in range(targets.shape[1]):
            j, n_common = targets[i, edge], 0
            for position_j in range(k + 1):
                position_i = (
                    positions[np.uint32(neighbors[j, position_j] if position_j < k else j)] - 1
                )
                if position_i >= 0:
                    for a in range(d):
                        overlap[n_common, a] = vectors[i, position_i, a] if position_i < k else 0.0
                        overlap[n_common, d + a] = (
                            vectors[j, position_j, a] if position_j < k else 0.0
                        )
                    n_common += 1
            for a in range(d):
                for b in range(d):
                    cross_sum = sum_i = sum_j = 0.0
                    for s in range(n_common):
                        cross_sum += overlap[s, a] * overlap[s, d + b]
                        sum_i, sum_j = sum_i + overlap[s, a], sum_j + overlap[s, d + b]
                    product[a, b] = cross_sum - sum_i * sum_j / n_common
            weight = compute_polar_factor(product, spectrum, out[i, edge])
            weights[i, edge] = weight if n_common > d and weight > MIN_WEIGHT else 0.0
            if weights[i, edge] == 0.0:  # Rounding alone would decide the sign of the determinant.
                for a in range(d):
                    for b in range(d):
                        out[i, edge, a, b] = 0.0
        for position_i in range(k + 1):
            positions[neighbors[i, position_i] if position_i < k else i] = 0


@parallel_kernel
def _compute_polar_factors(
    worker: int, start: int, stop: int, blocks: Floats, out: Floats, spectra: PatchSpectrum
) -> None:
    spectrum = get_worker_spectrum(spectra, worker)
    for i in range(start, stop):
        compute_polar_factor(blocks[i], spectrum, out[i])


def orthogonalize_blocks(blocks: Floats) -> Floats:
    """Return the orthogonal matrix nearest to each (d, d) block. The blocks are overwritten."""
    out, d = np.empty_like(blocks), blocks.shape[1]
    _compute_polar_factors(len(blocks), 60 * d * d, blocks, out, allocate_spectrum_scratch(d))
    return out


class ConnectionGraph(NamedTuple):
    """A subset of each sample's edges, their (n, k, d, d) rotations O, and weights in [0, 1]."""

    tangent_edges: TangentEdges
    rotations: Floats
    weights: Floats


def select_connection_ranks(k: int) -> Ints:
    """Select the ranks of the connected neighbours: near and far alike, so as to cross gaps."""
    return np.linspace(0, k - 1, min(k, MAX_CONNECTIONS)).round().astype(int)


def build_connection_graph(tangent_edges: TangentEdges) -> ConnectionGraph:
    n_samples, k, d = tangent_edges.vectors.shape
    ranks = select_connection_ranks(k)
    edges = tangent_edges
    if k > MAX_CONNECTIONS:
        edges = TangentEdges(edges.neighbors.take(ranks, 1), edges.vectors.take(ranks, 1))
    rotations = np.empty((n_samples, len(ranks), d, d))
    weights = np.empty((n_samples, len(ranks)))
    scratch = (
        allocate_per_worker(n_samples, dtype=np.int32),
        allocate_per_worker(k + 1, 2 * d),
        *allocate_polar_scratch(d),
    )
    cost = len(ranks) * d * d * (2 * k + 40)
    _compute_relative_rotations(
        n_samples, cost, tangent_edges, edges.neighbors, rotations, weights, *scratch
    )
    return ConnectionGraph(edges, rotations, weights)


def synchronize_frames(connections: ConnectionGraph) -> Floats:
    """Return the (n, d, d) frames that best agree with the relative rotations."""
    tangent_edges, rotations, weights = connections
    n_samples, k, d = tangent_edges.vectors.shape
    blocks = rotations * weights[..., None, None]
    columns, shape = tangent_edges.neighbors.ravel(), (n_samples * d, n_samples * d)
    indptr = np.arange(n_samples + 1, dtype=np.int32) * k
    adjacency = sp.bsr_array((blocks.reshape(-1, d, d), columns, indptr), shape).tocsr()
    degrees = weights.sum(axis=1) + np.bincount(columns, weights.ravel(), n_samples) + RIDGE
    root = degrees.argmax()
    frames: Floats = np.zeros((n_samples, d, d))
    degrees[root] += 1.0
    frames[root] = np.eye(d)
    laplacian = sp.diags_array(degrees.repeat(d)) - (adjacency + adjacency.T)
    system = LinearSystem(sp.csr_array(laplacian))
    for _ in range(N_SOLVES):
        frames = orthogonalize_blocks(system.solve(frames.reshape(-1, d)).reshape(frames.shape))
    return frames
