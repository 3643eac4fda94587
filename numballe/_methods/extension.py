"""The out-of-sample extension of an embedding to samples that were not solved for."""

from collections import Counter
from dataclasses import replace

import numpy as np

from numballe._config import Repair
from numballe._graph.exclusion import Exclusion
from numballe._methods.protocol import Method
from numballe._methods.result import EmbeddingResult
from numballe._neighbors.neighbor_graph import PRECOMPUTED_NEIGHBORS, NeighborGraph
from numballe._patches.interpolation import ReferencePoints, compute_weighted_sums
from numballe._patches.tangent_planes import iterate_tangent_planes
from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.progress import time_stage

# An outlier is extrapolated by at most this many times the embedding's extent.
MAX_EXTRAPOLATION = 10


def interpolate_queries(
    method: Method, references: ReferencePoints, queries: Rows
) -> tuple[Floats, Ints]:
    """Return the queries' coordinates, and the reference points that they were computed from."""
    neighbors, weights = method.compute_interpolation_weights(references, queries)
    return compute_weighted_sums(neighbors, weights, references.coordinates), neighbors


def _get_reference_points(result: EmbeddingResult, graph: NeighborGraph) -> ReferencePoints:
    return ReferencePoints(
        graph.search_index,
        result.coordinates,
        result.component_labels if len(result.component_params) > 1 else None,
        result.params.n_neighbors,
        result.params.reg,
        result.is_cut or graph.algorithm == PRECOMPUTED_NEIGHBORS,
    )


@time_stage("placement")
def extend_embedding(
    method: Method, result: EmbeddingResult, graph: NeighborGraph, queries: Rows
) -> EmbeddingResult:
    """Return the embedding of ``queries``, interpolated from ``result``, which embeds ``graph``."""
    references = _get_reference_points(result, graph)
    coordinates, neighbors = interpolate_queries(method, references, queries)
    return replace(
        result,
        coordinates=coordinates,
        component_labels=result.component_labels[neighbors[:, 0]],
        is_interpolated=np.ones(len(queries), bool),
    )


def _extrapolate_outliers(
    method: Method, references: ReferencePoints, outliers: Rows, neighbors: Ints
) -> Floats:
    """Project each outlier on its neighbours' tangent plane, without the bias of ``reg``.

    The smaller its angle to that plane, the farther it may lie from those neighbours.
    """
    rows, coordinates = references.search_index.rows, references.coordinates
    weights, sines = np.empty(neighbors.shape), np.empty((len(neighbors), 1))
    for batch, planes in iterate_tangent_planes(rows, outliers, neighbors, coordinates.shape[1]):
        tangent_distances = np.linalg.norm(planes.tangent_coordinates, axis=1)
        distances = np.hypot(planes.normal_distances, tangent_distances)
        sines[batch, 0] = planes.normal_distances / distances.clip(1e-300)
        weights[batch] = np.einsum(
            "ia,iak->ik", planes.tangent_coordinates, planes.gradient_operators
        )
    patches = coordinates[neighbors]
    centers, limits = patches.mean(axis=1), np.ptp(patches, axis=1) / sines.clip(1e-9)
    offsets = np.einsum("ik,ikd->id", weights, patches - centers[:, None]).clip(-limits, limits)
    if not method.has_isotropic_axes:  # Unit-norm axes would shrink all other samples to a point.
        excess = np.abs(offsets) / np.ptp(coordinates, axis=0).clip(1e-300) / MAX_EXTRAPOLATION
        offsets /= excess.max(axis=1, keepdims=True).clip(1)
    return centers + offsets


@time_stage("repairs")
def restore_excluded_samples(
    method: Method, result: EmbeddingResult, exclusions: list[Exclusion]
) -> EmbeddingResult:
    """Undo the exclusions, from the last to the first, by interpolation."""
    for exclusion in reversed(exclusions):
        is_excluded = exclusion.is_excluded
        queries = exclusion.graph.rows.take(np.flatnonzero(is_excluded))
        references = _get_reference_points(result, exclusion.core)
        coordinates, neighbors = interpolate_queries(method, references, queries)
        if exclusion.repair == Repair.OUTLIERS:
            coordinates = _extrapolate_outliers(method, references, queries, neighbors)
        labels = result.component_labels
        # This maps the core's samples, followed by the queries, back to the graph's order.
        order = np.argsort(np.argsort(is_excluded, kind="stable"))
        result = replace(
            result,
            coordinates=np.vstack([result.coordinates, coordinates])[order],
            component_labels=np.append(labels, labels[neighbors[:, 0]])[order],
            is_interpolated=np.append(result.is_interpolated, np.ones(len(queries), bool))[order],
            repairs=result.repairs + Counter({exclusion.repair: len(queries)}),
        )
    return result
