"""The inverse transform: barycentric interpolation from the embedding to feature space."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from numballe._model.model import FittedModel
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._patches.interpolation import (
    compute_input_distances_to_first,
    compute_reference_weights,
    compute_weighted_sums,
)
from numballe._patches.whitening import compute_whitening_matrix
from numballe._quality.score import MAX_PROBES
from numballe._rows.averaging import check_means_exist, compute_weighted_means
from numballe._rows.dense import DenseRows
from numballe._rows.metric_rows import MetricRows
from numballe._rows.preprocessor import MAX_SCALED_VALUE, convert_to_dense
from numballe._rows.sparse import SparseRows
from numballe._runtime.arrays import Floats, build_csr, sample_indices


def _whiten_coordinates(coordinates: Floats, whitening: Floats) -> DenseRows:
    # BLAS is avoided, because its rounding of a row depends on the batch.
    return DenseRows.from_points(np.einsum("ij,jk->ik", coordinates, whitening))


def _build_embedding_index(model: FittedModel) -> tuple[Floats, NeighborIndex]:
    """Return a whitening under which embedded neighbours are neighbours in X, and its index."""
    Z = model.coordinates
    probes = sample_indices(len(Z), MAX_PROBES)
    n_neighbors = min(model.n_neighbors, len(Z) - 1)
    neighbor_indices = model.search_index.query_indexed_rows(probes, n_neighbors).indices
    whitening = compute_whitening_matrix(Z[neighbor_indices] - Z[probes, None])
    if model.is_cut:  # The test for a seam needs distances in X's units.
        whitening = np.eye(len(whitening))
    return whitening, NeighborIndex(_whiten_coordinates(Z, whitening), model.n_neighbors)


def reconstruct_features(model: FittedModel, Z: Floats) -> Any:
    """Map points of the embedding to feature space."""
    check_means_exist(model.preprocessor.metric, "inverse_transform")
    whitening, search_index = model.compute_cached(_build_embedding_index)
    scaled = np.ldexp(Z, -model.exponent).clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)
    rows = model.search_index.rows
    neighbor_indices, weights = compute_reference_weights(
        replace(model.references, search_index=search_index),
        _whiten_coordinates(scaled, whitening),
        partial(compute_input_distances_to_first, rows) if model.is_cut else None,
    )
    if isinstance(rows, MetricRows):
        means = compute_weighted_means(build_csr(neighbor_indices, weights, len(rows)), rows)
        return sp.csr_array(means) if model.preprocessor.is_sparse else convert_to_dense(means)
    if isinstance(rows, SparseRows):
        features = rows.combine_rows(build_csr(neighbor_indices, weights, len(rows)))
        return features * 2.0**-model.preprocessor.exponent
    features = compute_weighted_sums(neighbor_indices, weights, rows.values)
    return model.preprocessor.inverse_transform(features)
