"""Landmarks under a metric: cells from its principal coordinates, and means of their features."""

import numpy as np

from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._rows.averaging import compute_weighted_means
from numballe._rows.dense import DenseRows
from numballe._rows.metric_rows import MetricRows
from numballe._rows.preprocessor import convert_to_dense
from numballe._runtime.arrays import Floats, build_csr

N_CELL_COORDINATES = 32


def compute_cell_coordinates(rows: MetricRows) -> DenseRows:
    """Return points for vector quantisation, whose distances approximate those of ``rows``."""
    return DenseRows.from_points(rows.compute_principal_coordinates(N_CELL_COORDINATES))


def average_cells(rows: MetricRows, coordinates: DenseRows, centroids: DenseRows) -> Floats:
    """Return the mean of the rows whose ``coordinates`` are nearest to each nonempty centroid."""
    labels = NeighborIndex(centroids, 1).query(coordinates, 1).indices
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    weights = build_csr(labels, 1 / counts[labels], len(counts)).T.tocsr()
    return convert_to_dense(compute_weighted_means(weights, rows))
