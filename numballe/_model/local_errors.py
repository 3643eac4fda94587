"""Per-sample errors of a fitted embedding: stress and barycentric residuals."""

import numpy as np

from numballe._methods.rigid.stress import compute_edge_errors
from numballe._model.model import FittedModel
from numballe._neighbors.base import KNeighborsResult
from numballe._patches.barycentric_weights import compute_barycentric_weights
from numballe._patches.interpolation import compute_weighted_sums
from numballe._runtime.arrays import NO_ROW, Floats, Ints


def _compute_reference_knn(model: FittedModel) -> KNeighborsResult:
    rows, indices = model.search_index.rows, model.precomputed_neighbors
    if indices is None:
        return model.search_index.build_graph(model.n_neighbors, seed=0).knn
    return KNeighborsResult(indices, rows.compute_squared_distances(rows, indices))


def compute_stress_and_seam(model: FittedModel) -> tuple[Floats, Ints]:
    """Return each sample's (or landmark's) stress, and the (m, 2) pairs across the seam."""
    knn = _compute_reference_knn(model)
    indices = np.arange(len(model.coordinates))
    if (labels := model.component_labels) is not None:
        # An edge between connected components becomes a self-loop, which adds no stress.
        is_internal = labels[knn.indices] == labels[:, None]
        targets = np.where(is_internal, knn.indices, indices[:, None])
        knn = KNeighborsResult(targets, knn.squared_distances * is_internal)
    raw_stress, normalizers, is_seam = compute_edge_errors(knn, model.coordinates, model.is_cut)
    stress = np.sqrt(raw_stress / np.where(normalizers > 0, normalizers, np.nan))
    stress = stress[model.row_reference_indices]
    stress[model.row_reference_indices == NO_ROW] = np.nan
    ids = indices if model.inverse_indices is None else model.search_index.rows.ids
    pairs = ids[np.c_[np.nonzero(is_seam)[0], knn.indices[is_seam]]]
    return stress, np.unique(np.sort(pairs, axis=1), axis=0).astype(np.intp)


def compute_barycentric_residuals(model: FittedModel) -> Floats:
    """Return each reference point's embedded distance from its barycentric reconstruction."""
    rows = model.search_index.rows
    neighbor_indices = _compute_reference_knn(model).indices
    weights = compute_barycentric_weights(rows, rows, neighbor_indices, model.reg)
    reconstruction = compute_weighted_sums(neighbor_indices, weights, model.coordinates)
    return np.linalg.norm(model.coordinates - reconstruction, axis=1)
