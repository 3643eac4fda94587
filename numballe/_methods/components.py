"""The combination of separately embedded connected components into one embedding."""

from collections import Counter
from dataclasses import replace

import numpy as np

from numballe._config import Repair
from numballe._graph.arrangement import (
    align_rigidly,
    align_to_cubes,
    preserves_gaps,
    scale_to_components,
    separate_components,
)
from numballe._graph.imputation import impute_coordinates
from numballe._graph.partition import Component, ComponentPartition
from numballe._methods.extension import extend_embedding
from numballe._methods.protocol import Method
from numballe._methods.result import EmbeddingResult
from numballe._rows.base import Rows
from numballe._rows.principal_coordinates import compute_exact_principal_coordinates
from numballe._runtime.arrays import Floats, invert_indices
from numballe._runtime.progress import time_stage


def project_component(
    partition: ComponentPartition, component: Component, n_components: int
) -> EmbeddingResult:
    """Embed a component that is too small for a graph by its principal coordinates."""
    rows = partition.graph.rows.take(component.indices)
    coordinates = compute_exact_principal_coordinates(rows, n_components)
    return EmbeddingResult.from_component(coordinates, partition.params, "principal")


def _concatenate_results(
    results: list[EmbeddingResult], partition: ComponentPartition
) -> EmbeddingResult:
    indices = np.concatenate([component.indices for component in partition.components])
    order = invert_indices(indices, len(indices))
    sizes = [len(result.coordinates) for result in results]
    repairs = Counter({Repair.COMPONENTS: len(indices)})
    for result in results:
        repairs.update(result.repairs)
    return replace(
        results[0],
        coordinates=np.vstack([result.coordinates for result in results])[order],
        component_labels=np.arange(len(results), dtype=np.int32).repeat(sizes)[order],
        is_interpolated=np.concatenate([result.is_interpolated for result in results])[order],
        component_params=tuple(result.params for result in results),
        loss=sum(result.loss for result in results),
        squared_length=sum(result.squared_length for result in results),
        is_cut=any(result.is_cut for result in results),
        repairs=repairs,
    )


@time_stage("repairs")
def arrange_components(
    method: Method,
    results: list[EmbeddingResult],
    partition: ComponentPartition,
    samples: Rows | None,
    init: Floats | None,
) -> EmbeddingResult:
    """Position the components as in ``init`` or else a PCA, and separate them if they overlap.

    If the graph is of landmarks, ``samples`` is a subsample of the data that they represent.
    """
    result = results[0] if len(results) == 1 else _concatenate_results(results, partition)
    result = replace(
        result, repairs=result.repairs + Counter({Repair.BRIDGES: partition.n_bridged})
    )
    if len(results) == 1:
        return result
    graph, labels = partition.graph, result.component_labels
    if init is None:
        projection = compute_exact_principal_coordinates(graph.rows, result.coordinates.shape[1])
    else:
        projection = scale_to_components(
            impute_coordinates(graph, init)[0], result.coordinates, labels
        )
    align = align_rigidly if method.has_isotropic_axes else align_to_cubes
    result = replace(result, coordinates=align(result.coordinates, labels, projection))
    coordinates = result.coordinates
    if method.has_isotropic_axes and preserves_gaps(coordinates, labels, graph.rows):
        return result
    if samples is not None:  # They extend beyond their landmarks, and must not overlap either.
        extended = extend_embedding(method, result, graph, samples)
        coordinates = np.vstack([coordinates, extended.coordinates])
        labels = np.append(labels, extended.component_labels)
    return replace(result, coordinates=separate_components(coordinates, labels)[: len(graph)])
