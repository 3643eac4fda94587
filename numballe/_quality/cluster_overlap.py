"""Detection of clusters that are separate in X but overlap other samples in the embedding."""

import numpy as np

from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._rows.dense import DenseRows
from numballe._runtime.arrays import Floats, Ints, sample_indices

# A cluster overlaps if most of its samples have a sample of another cluster within this many
# median nearest-neighbour distances.
OVERLAP_RADIUS = 6
# The embedded neighbours that are examined. A cluster with fewer samples has less weight.
N_NEIGHBORS = 12
MAX_PROBES = 2000


def compute_overlap_fraction(coordinates: Floats, labels: Ints) -> float:
    """Return the fraction of clusters that overlap. The largest is background, and is excluded."""
    cluster_sizes = np.bincount(labels)
    if not len(probes := np.flatnonzero(labels != cluster_sizes.argmax())):
        return 0.0
    probes = probes[sample_indices(len(probes), MAX_PROBES)]
    probe_labels, n_clusters = labels[probes], len(cluster_sizes)
    embedded = DenseRows.from_points(coordinates / coordinates.std(axis=0).clip(1e-300))
    search_index = NeighborIndex(embedded, N_NEIGHBORS)
    nearest = search_index.query_indexed_rows(sample_indices(len(labels), MAX_PROBES // 8), 1)
    squared_radius = OVERLAP_RADIUS**2 * np.median(nearest.squared_distances)
    knn = search_index.query_indexed_rows(probes, min(N_NEIGHBORS, len(labels) - 1))
    is_other_cluster = labels[knn.indices] != probe_labels[:, None]
    is_mixed = ((knn.squared_distances <= squared_radius) & is_other_cluster).any(axis=1)
    probe_counts = np.bincount(probe_labels, minlength=n_clusters)
    is_overlapping = np.bincount(probe_labels, is_mixed, n_clusters) > probe_counts / 2
    weights = (cluster_sizes / N_NEIGHBORS).clip(max=1) * (probe_counts > 0)
    return float(weights @ is_overlapping / max(weights.sum(), 1.0))
