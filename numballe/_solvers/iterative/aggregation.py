"""Aggregation of a matrix's rows, and the tentative prolongator of smoothed aggregation."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from numballe._runtime.arrays import NO_ROW, Floats, Ints, build_csr, compute_offsets
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker
from numballe._solvers.iterative.gauss_seidel import compute_chunk_bounds
from numballe._solvers.sparse_products import CsrArrays, view_csr_arrays

# A candidate is dropped from an aggregate if orthogonalization leaves less of its norm than this.
MIN_RELATIVE_NORM = 1e-8


class AggregationRule(NamedTuple):
    """Aggregation parameters. The strength of a connection is the magnitude of its entry.

    With ``max_overlap`` and ``min_relative_strength`` zero, this is Vaněk's standard aggregation.
    """

    # A row seeds no aggregate if a larger fraction of its strength is to rows already assigned.
    max_overlap: float
    # A seed takes the neighbors whose strength is at least this multiple of its mean strength.
    min_relative_strength: float
    # Passes that move every row to the aggregate to which it is most strongly connected.
    n_reassignments: int


@parallel_kernel
def _seed_aggregates(
    worker: int,
    start: int,
    stop: int,
    graph: CsrArrays,
    chunk_bounds: Ints,
    rule: AggregationRule,
    labels: Ints,
) -> None:
    """Seed aggregates greedily, each from an unassigned row and its neighbors in the chunk."""
    indptr, indices, data = graph
    for chunk in range(start, stop):
        low, high = chunk_bounds[chunk], chunk_bounds[chunk + 1]
        for row in range(low, high):
            if labels[row] != NO_ROW:
                continue
            assigned_strength = total_strength = 0.0
            for entry in range(indptr[row], indptr[row + 1]):
                neighbor = indices[entry]
                if neighbor != row:
                    total_strength += abs(data[entry])
                    if low <= neighbor < high and labels[neighbor] != NO_ROW:
                        assigned_strength += abs(data[entry])
            if assigned_strength <= rule.max_overlap * total_strength:
                labels[row] = row
                min_strength = (
                    rule.min_relative_strength * total_strength / (indptr[row + 1] - indptr[row])
                )
                for entry in range(indptr[row], indptr[row + 1]):
                    neighbor = indices[entry]
                    is_in_chunk = low <= indices[entry] < high
                    if (
                        is_in_chunk
                        and labels[neighbor] == NO_ROW
                        and abs(data[entry]) >= min_strength
                    ):
                        labels[neighbor] = row


@parallel_kernel
def _reassign_rows(
    worker: int,
    start: int,
    stop: int,
    graph: CsrArrays,
    labels: Ints,
    out: Ints,
    strengths_per_worker: Floats,
) -> None:
    """Assign each row to its most strongly connected aggregate. Label 0 means unassigned."""
    indptr, indices, data = graph
    strengths = strengths_per_worker[worker]
    for row in range(start, stop):
        best_label, max_strength = labels[row], 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            neighbor = np.uint32(indices[entry])
            strengths[np.uint32(labels[neighbor])] += abs(data[entry]) * (neighbor != row)
        strengths[0] = 0.0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            label = labels[np.uint32(indices[entry])]
            strength = strengths[np.uint32(label)]
            strengths[np.uint32(label)] = 0.0
            best_label = label if strength > max_strength else best_label
            max_strength = max(strength, max_strength)
        out[row] = best_label


def _renumber_labels(labels: Ints) -> Ints:
    """Map ``labels`` to consecutive integers from 0, preserving their order."""
    return (np.cumsum(np.bincount(labels) > 0, dtype=np.int32) - np.int32(1))[labels]


def aggregate_rows(graph: Any, rule: AggregationRule) -> Ints:
    """Return the aggregate label of each row."""
    n_rows = graph.shape[0]
    chunk_bounds = compute_chunk_bounds(graph)
    labels = np.full(n_rows, NO_ROW, np.int32)
    n_chunks = len(chunk_bounds) - 1
    _seed_aggregates(
        n_chunks, graph.nnz / n_chunks, view_csr_arrays(graph), chunk_bounds, rule, labels
    )
    labels = _renumber_labels(np.append(0, labels + 1))[1:]
    strengths = allocate_per_worker(labels.max() + 1)
    for _ in range(rule.n_reassignments):
        labels, previous_labels = np.empty_like(labels), labels
        _reassign_rows(
            n_rows,
            3 * graph.nnz / n_rows,
            view_csr_arrays(graph),
            previous_labels,
            labels,
            strengths,
        )
    return _renumber_labels(labels)


def build_indicator_matrix(labels: Ints) -> Any:
    """Return the (n_rows, n_aggregates) membership matrix."""
    return build_csr(labels[:, None], np.ones(len(labels)), labels.max() + 1)


def build_tentative_prolongator(labels: Ints, candidates: Floats) -> tuple[Any, Floats, Ints]:
    """Orthonormalize the near-null-space ``candidates`` on every aggregate, by Gram-Schmidt.

    Returns the sparse orthonormal prolongator, the coarse candidates and the aggregate of each
    prolongator column, with ``candidates = prolongator @ coarse_candidates``.
    """
    n_aggregates = labels.max() + 1
    n_candidates = candidates.shape[1]
    columns = candidates.T.copy()
    coarse_candidates = np.zeros((n_aggregates, n_candidates, n_candidates))
    for j, column in enumerate(columns):
        initial_squared_norms = np.bincount(labels, column * column, n_aggregates)
        for i in [*range(j)] * 2:
            projections = np.bincount(labels, columns[i] * column, n_aggregates)
            coarse_candidates[:, i, j] += projections
            column -= projections[labels] * columns[i]
        squared_norms = np.bincount(labels, column * column, n_aggregates)
        norms = np.sqrt(
            np.where(
                squared_norms > MIN_RELATIVE_NORM**2 * initial_squared_norms, squared_norms, 0.0
            )
        )
        column *= np.divide(1, norms, out=np.zeros(n_aggregates), where=norms > 0)[labels]
        coarse_candidates[:, j, j] = norms
    is_independent = np.einsum("ijj->ij", coarse_candidates) > 0
    is_stored = is_independent[labels]
    column_indices = compute_offsets(is_independent.ravel())[:-1].reshape(is_independent.shape)
    indices = column_indices[labels][is_stored].astype(np.int32)
    indptr = compute_offsets(is_stored.sum(axis=1)).astype(np.int32)
    prolongator = sp.csr_array(
        (columns.T[is_stored], indices, indptr), (len(labels), is_independent.sum())
    )
    return (
        prolongator,
        coarse_candidates[is_independent],
        np.nonzero(is_independent)[0].astype(np.int32),
    )
