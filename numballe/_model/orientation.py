"""The orientation of an embedding: that of ``init`` or, without it, stable signs of the axes."""

import numpy as np
from scipy.linalg import orthogonal_procrustes

from numballe._model.model import FittedModel
from numballe._rows.dense import DenseRows
from numballe._rows.sparse import SparseRows
from numballe._runtime.arrays import Floats

# The signs ignore this fraction of the samples, which are the farthest from the centroid of X.
TRIMMED_FRACTION = 0.02


def select_axis_signs(model: FittedModel) -> Floats:
    """Return the signs that make each axis increase with the features that covary most with it.

    A statistic of the embedding alone is near zero for any symmetric shape, so its skewness is
    used only if the embedding does not derive from features.
    """
    rows, Z = model.search_index.rows, model.coordinates
    bounded = Z.clip(*np.quantile(Z, [TRIMMED_FRACTION, 1 - TRIMMED_FRACTION], axis=0))
    if not isinstance(rows, DenseRows | SparseRows) or model.precomputed_neighbors is not None:
        terms = bounded - bounded.mean(axis=0)
    else:
        distances = rows.compute_squared_distance_to_centroid()
        is_kept = distances <= np.quantile(distances, 1 - TRIMMED_FRACTION)
        weights = (bounded - bounded[is_kept].mean(axis=0)) * is_kept[:, None]
        if isinstance(rows, SparseRows):
            terms = rows.compacted.values.T @ weights
            terms -= rows.constant_components @ weights / np.sqrt(rows.n_features)
        else:
            terms = rows.values.T @ weights.astype(rows.values.dtype)
    terms = terms / np.abs(terms).max(axis=0).clip(np.finfo(terms.dtype).tiny)
    return np.where((terms**3).sum(axis=0) < 0, -1.0, 1.0)


def align_to_init(model: FittedModel, embedding: Floats, exponent: int, init: Floats) -> int:
    """Align ``embedding`` with the rows of ``init`` that are not NaN, and the model alike.

    Both change in place. ``exponent`` is that of the output, and its new value is returned.
    """
    method, is_known = model.method, ~np.isnan(init[:, 0])
    init_exponent = int(np.frexp(np.abs(init[is_known]).max())[1])  # Squares could overflow.
    source, target = embedding[is_known], np.ldexp(init[is_known], -init_exponent)
    source_mean, target_mean = source.mean(axis=0), target.mean(axis=0)
    source, target = source - source_mean, target - target_mean
    matrix, offset = orthogonal_procrustes(source, target)[0], np.zeros_like(source_mean)
    if method.has_warm_start:
        # The exponent takes the power of two, so the model's coordinates keep the method's unit.
        scale = np.linalg.norm(target) / (np.linalg.norm(source) or 1.0) or 1.0
        scale_exponent = round(np.log2(scale))
        matrix, exponent = matrix * np.ldexp(scale, -scale_exponent), init_exponent + scale_exponent
    if method.has_isotropic_axes:
        offset = np.ldexp(target_mean, init_exponent - exponent) - source_mean @ matrix
    else:  # The columns stay centred, with unit norm.
        matrix /= np.linalg.norm(embedding @ matrix, axis=0).clip(1e-300)
    for coordinates in (embedding, model.coordinates):  # BLAS could round equal rows differently.
        coordinates[:] = np.einsum("ij,jk->ik", coordinates, matrix) + offset
    return exponent
