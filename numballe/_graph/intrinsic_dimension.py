"""The intrinsic dimension, from how fast neighbours accumulate with distance."""

import numpy as np

from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._runtime.arrays import Floats, sample_indices

MAX_PROBES = 1000
N_NEIGHBORS = 20


def estimate_inverse_dimensions(squared_distances: Floats, n_skipped: int = 0) -> Floats:
    """Estimate 1/m from each row's ascending squared distances (Levina and Bickel 2004).

    The nearest ``n_skipped`` neighbours are assigned the distance of the next one.
    """
    logs = np.log(squared_distances.clip(squared_distances[:, n_skipped, None]).clip(1e-300))
    n_terms = max(squared_distances.shape[1] - n_skipped - 1, 1)
    return (logs[:, -1:] - logs).sum(axis=1) / (2 * n_terms)


def estimate_intrinsic_dimension(search_index: NeighborIndex) -> float:
    """Compute the estimate that ``diagnostics_`` reports.

    The nearest third of the neighbours is skipped, because replicates make those distances too
    small, and grids and landmarks make them too large.
    """
    n_samples = len(search_index.rows)
    n_neighbors = min(N_NEIGHBORS, n_samples - 1)
    n_skipped = max(n_neighbors // 3 - 1, 0)
    knn = search_index.query_indexed_rows(sample_indices(n_samples, MAX_PROBES), n_neighbors)
    is_distinct = knn.squared_distances[:, n_skipped] > 0
    inverses = estimate_inverse_dimensions(knn.squared_distances[is_distinct], n_skipped)
    return float(len(inverses) / inverses.sum()) if inverses.any() else np.nan
