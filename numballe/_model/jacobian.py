"""The local linear map from a sample's features to its coordinates in the embedding."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from numballe._input.out_of_core import get_row_count, take_rows
from numballe._model.model import FittedModel, estimate_model_dimension
from numballe._neighbors.neighbor_graph import NeighborIndex
from numballe._patches.interpolation import compute_weighted_sums
from numballe._patches.tangent_planes import iterate_tangent_planes
from numballe._rows.base import Rows
from numballe._rows.dense import DenseRows
from numballe._rows.metric_rows import MetricRows, convert_to_euclidean_rows
from numballe._rows.preprocessor import ANGULAR_METRICS, Preprocessor, convert_to_dense
from numballe._runtime.arrays import Floats, Ints, build_csr
from numballe._runtime.memory import compute_batch_size, require_memory, split_into_batches
from numballe._runtime.threads import acquire_global_lock

# The dimension estimate is biased low, so it is rounded up once it exceeds an integer by this.
DIMENSION_ROUNDING_MARGIN = 0.25
# A tangent plane is fitted to this many reference points per dimension, to average out noise.
NEIGHBORS_PER_DIMENSION = 3
MAX_DIMENSION = 20
# A patch's principal direction holds only curvature or noise if its variance is below this ratio to
# the previous one's. A gradient along it would divide the curvature by a vanishing extent.
# The first ratio applies within the intrinsic dimension, an average that one patch may not reach.
MIN_TANGENT_VARIANCE_RATIO, MIN_EXTRA_VARIANCE_RATIO = 0.005, 0.1


def _use_landmark_references(model: FittedModel) -> FittedModel:
    """Make a repair's landmarks the reference points: the samples are too noisy for a plane."""
    if model.landmarks is None or model.inverse_indices is None:
        return model
    rows = model.preprocessor.transform(model.preprocessor.inverse_transform(model.landmarks))
    nearest = model.search_index.query(rows, 1).indices[:, 0]
    component_labels = None if model.component_labels is None else model.component_labels[nearest]
    search_index = NeighborIndex(rows, model.n_neighbors)
    return replace(
        model,
        search_index=search_index,
        coordinates=model.interpolate_rows(rows),
        component_labels=component_labels,
        inverse_indices=None,
    )


def _combine_rows(rows: Rows, indices: Ints, weights: Floats) -> Floats:
    """Return the dense array whose row ``i`` is ``weights[i] @ rows.values[indices[i]]``."""
    if isinstance(rows, DenseRows):
        return compute_weighted_sums(indices, np.ascontiguousarray(weights), rows.points)
    return convert_to_dense(build_csr(indices, weights, len(rows)) @ rows.values)


def _compute_gradients(model: FittedModel, X: Any) -> Floats:
    """Return the (m, d, D) least-squares gradients of the embedding on each tangent plane."""
    rows, Z = model.search_index.rows, model.coordinates
    queries = model.preprocessor.transform(X)
    # X may have more dimensions than its embedding, and a gradient can point along any of them.
    estimate = model.compute_cached(estimate_model_dimension)
    intrinsic_dimension = min(np.ceil(estimate - DIMENSION_ROUNDING_MARGIN), MAX_DIMENSION)
    dimension = int(np.fmax(intrinsic_dimension, Z.shape[1]))
    # The estimate can be too low, so up to n_components directions are kept if a patch spans them.
    min_ratios = np.where(
        np.arange(1, dimension) >= intrinsic_dimension,
        MIN_EXTRA_VARIANCE_RATIO,
        MIN_TANGENT_VARIANCE_RATIO,
    )
    n_neighbors = max(model.n_neighbors, NEIGHBORS_PER_DIMENSION * dimension)
    references = replace(model.references, n_neighbors=n_neighbors)
    neighbor_indices = model.method.select_jacobian_neighbors(references, queries)
    input_exponent = model.preprocessor.exponent
    if isinstance(rows, MetricRows):  # The metric selects the neighbours; a step is in features.
        rows, input_exponent = convert_to_euclidean_rows(rows.values), 0
    out = np.empty((len(queries), Z.shape[1], rows.n_features))
    nearest = rows.take(neighbor_indices[:, 0])
    for batch, planes in iterate_tangent_planes(
        rows, nearest, neighbor_indices, dimension, min_ratios, use_kernel=True
    ):
        # The operators, applied to the neighbours' features, give the plane's basis.
        operators = planes.gradient_operators
        weights = (operators @ Z[neighbor_indices[batch]]).mT @ operators
        weights -= weights.mean(axis=2, keepdims=True)  # Rounding would leak X's offset.
        for component in range(Z.shape[1]):
            out[batch, component] = _combine_rows(
                rows, neighbor_indices[batch], weights[:, component]
            )
    return np.ldexp(out, model.exponent + input_exponent)


def _differentiate_normalization(gradients: Floats, X: Any, metric: str) -> Floats:
    """Apply the chain rule for u = x / |x|, where x is first centred under "correlation"."""
    X = convert_to_dense(X)
    unit_rows = Preprocessor.from_data(X, metric).transform(X).values[:, None]
    if metric == "correlation":
        gradients = gradients - gradients.mean(axis=2, keepdims=True)
    norms = unit_rows @ X[:, :, None]
    return (gradients - gradients @ unit_rows.mT * unit_rows) / np.where(norms > 0, norms, np.inf)


def compute_jacobians(
    compute_gradients: Callable[[Any], Floats],
    X: Any,
    n_components: int,
    metric: str,
    n_jobs: int | None,
) -> Floats:
    """Call ``compute_gradients`` on batches of X.

    Under an angular metric, it must differentiate with respect to the normalised samples.
    """
    shape = get_row_count(X), n_components, X.shape[1]
    batch_size = min(compute_batch_size(8 * shape[1] * shape[2], min_size=64), shape[0])
    require_memory(
        8 * (shape[0] + 4 * batch_size) * shape[1] * shape[2],
        f"a Jacobian of shape {shape}",
        "Pass fewer samples at a time.",
    )
    out = np.empty(shape)
    for batch in split_into_batches(shape[0], batch_size):
        rows = take_rows(X, np.arange(batch.start, batch.stop))
        with acquire_global_lock(n_jobs):
            gradients = compute_gradients(rows)
            if metric in ANGULAR_METRICS:
                gradients = _differentiate_normalization(gradients, rows, metric)
            out[batch] = gradients
    return out


def compute_model_jacobians(model: FittedModel, X: Any, n_jobs: int | None) -> Floats:
    with acquire_global_lock(n_jobs):
        model = _use_landmark_references(model)
    n_components, metric = model.coordinates.shape[1], model.preprocessor.metric
    return compute_jacobians(
        lambda rows: _compute_gradients(model, rows), X, n_components, metric, n_jobs
    )
