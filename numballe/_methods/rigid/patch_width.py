"""The number of neighbours at which the tangent planes of rigid alignment are determined."""

import numpy as np

from numballe._graph.geometry import compute_patch_variances
from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS, NeighborGraph
from numballe._neighbors.padding import extend_neighbor_lists
from numballe._patches.batches import MIN_SQUARED_PATCH_NORM
from numballe._runtime.arrays import Floats, sample_indices

# Patches with a lower ratio of width to length are widened.
MIN_ASPECT_RATIO = 0.1
# Searched patches must then exceed this, which curvature alone does not give to a grid's lines.
TARGET_ASPECT_RATIO = 0.3
# A few of the probed patches are narrow by chance, so this quantile represents them.
ASPECT_QUANTILE = 0.04
N_PROBES = 200
# A surface's median thickness is lower: a crumpled scan has 0.3 to 0.5, a solid 0.6 and more.
MAX_THICKNESS = 0.55
# Above this median thickness, noise reflects enough tangent planes to fold the embedding.
TARGET_THICKNESS = 0.2
# If patches are ill-conditioned with this many neighbours, or this fraction of the samples, the
# data is a curve or a solid. A precomputed graph cannot reach another layer, so it may grow more.
MAX_NEIGHBORS, MAX_SEARCHED_FRACTION, MAX_PRECOMPUTED_FRACTION = 200, 0.05, 0.2


def compute_normal_variance_ratios(
    normal_variances: Floats, min_tangent_variances: Floats, n_neighbors: int, d: int
) -> Floats:
    """Return each patch's variance normal to its tangent plane over the least variance in it."""
    # Fitting the plane removes d of the neighbours' degrees of freedom.
    unbiased_variances = normal_variances * n_neighbors / (n_neighbors - d)
    return unbiased_variances / min_tangent_variances.clip(MIN_SQUARED_PATCH_NORM)


def _measure_patches(graph: NeighborGraph, n_neighbors: int, d: int) -> tuple[float, float]:
    """Return a low quantile of the patches' aspect ratios, and their median thickness.

    The thickness is zero unless the graph is precomputed, because landmarks denoise other input.
    """
    rows, probes = graph.rows, sample_indices(len(graph), N_PROBES)
    if n_neighbors == graph.n_neighbors:
        neighbor_indices = graph.knn.indices[probes]
    elif graph.algorithm == PRECOMPUTED_NEIGHBORS:
        neighbor_indices = extend_neighbor_lists(graph.knn.indices, probes, n_neighbors, rows)
    else:
        neighbor_indices = graph.search_index.query_indexed_rows(probes, n_neighbors).indices
    variances = compute_patch_variances(rows, probes, neighbor_indices)
    variances = variances.clip(MIN_SQUARED_PATCH_NORM)
    aspect_ratio = np.quantile(np.sqrt(variances[:, d - 1] / variances[:, 0]), ASPECT_QUANTILE)
    if graph.algorithm != PRECOMPUTED_NEIGHBORS:
        return float(aspect_ratio), 0.0
    thickness = compute_normal_variance_ratios(
        variances[:, d:].sum(axis=1), variances[:, d - 1], n_neighbors, d
    )
    return float(aspect_ratio), float(np.median(thickness))


def widen_patches(graph: NeighborGraph, d: int, seed: int) -> NeighborGraph:
    """Return the graph, with more neighbours if that determines its tangent planes.

    The embedding can bend or fold with no stress at a patch that is nearly collinear, or whose
    plane is set by noise. Curvature thickens a patch too, but more neighbours do not reduce that.
    """
    k = graph.n_neighbors
    is_precomputed = graph.algorithm == PRECOMPUTED_NEIGHBORS
    target_ratio = MIN_ASPECT_RATIO if is_precomputed else TARGET_ASPECT_RATIO
    max_fraction = MAX_PRECOMPUTED_FRACTION if is_precomputed else MAX_SEARCHED_FRACTION
    max_neighbors = min(MAX_NEIGHBORS, max_fraction * len(graph))
    aspect_ratio, thickness = _measure_patches(graph, k, d)
    best_k, best_thickness = k, thickness if aspect_ratio >= MIN_ASPECT_RATIO else np.inf
    while best_thickness > TARGET_THICKNESS and (k := 2 * k) <= max_neighbors:
        aspect_ratio, thickness = _measure_patches(graph, k, d)
        if aspect_ratio > target_ratio and thickness < min(best_thickness, MAX_THICKNESS):
            best_k, best_thickness = k, thickness
    return graph if best_k == graph.n_neighbors else graph.extend_neighbors(best_k, seed)
