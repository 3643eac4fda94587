"""Candidates from an impact-ordered inverted index (Anh, de Kretser & Moffat 2001)."""

import numpy as np
import scipy.sparse as sp

from numballe._neighbors.base import insert_neighbor
from numballe._neighbors.graph_search import NormalizedRows
from numballe._neighbors.sparse import InvertedIndex
from numballe._rows.sparse import get_csr_arrays
from numballe._runtime.arrays import NO_ROW, Floats, Ints
from numballe._runtime.kernels import subroutine
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker

# A query reads at most this many postings, and keeps this many candidates.
MAX_POSTINGS, N_CANDIDATES = 8000, 40
N_ALLOCATION_ITERATIONS = 4


def build_postings(rows: NormalizedRows, n_features: int) -> InvertedIndex:
    """Sort each feature's postings by descending value."""
    n_rows = len(rows.arrays.squared_norms)
    csr_arrays = rows.unit_values, rows.arrays.indices, rows.arrays.indptr
    matrix = sp.csr_array(csr_arrays, shape=(n_rows, n_features))
    # Equal values keep one random order in all features, so that sorted input causes no bias.
    order = np.random.default_rng(0).permutation(n_rows).astype(np.int32)
    indptr, ranks, values = get_csr_arrays(matrix[order].tocsc())
    keys = np.repeat(np.arange(n_features, dtype=np.int64) << 16, np.diff(indptr))
    keys += ((1 - values) * 32767).astype(np.uint16)
    slots = np.argsort(keys, kind="stable")
    return InvertedIndex(indptr, order[ranks[slots]], values[slots])


@subroutine
def _allocate_postings(indptr: Ints, columns: Ints, values: Floats, budget: int) -> float:
    """Find by water filling a λ for which the lengths min(list length, λ value²) fit ``budget``."""
    factor = 0.0
    for _ in range(N_ALLOCATION_ITERATIONS):
        remaining, truncated_weight = budget, 1e-30
        for a, column in enumerate(columns):
            length, weight = indptr[column + 1] - indptr[column], np.float64(values[a]) ** 2
            if length <= factor * weight:
                remaining -= length
            else:
                truncated_weight += weight
        factor = max(factor, remaining / truncated_weight)
    return factor


@parallel_kernel
def _scan_postings(
    worker: int,
    start: int,
    stop: int,
    queries: NormalizedRows,
    postings: InvertedIndex,
    ids: Ints,
    candidates: Ints,
    worker_products: Floats,
    worker_touched: Ints,
    worker_scores: Floats,
) -> None:
    """Select the rows with the largest partial inner products. A missing one remains NO_ROW."""
    indptr, row_indices, posting_values = postings
    products, touched = worker_products[worker], worker_touched[worker]
    scores = worker_scores[worker, : candidates.shape[1]]
    for i in range(start, stop):
        entries = slice(queries.arrays.indptr[i], queries.arrays.indptr[i + 1])
        columns, values = queries.arrays.indices[entries], queries.unit_values[entries]
        factor, n_touched = _allocate_postings(indptr, columns, values, len(touched)), 0
        for a, column in enumerate(columns):
            value, first, last = values[a], indptr[column], indptr[column + 1]
            length = int(min(last - first, factor * np.float64(value) ** 2))
            first = first if value > 0 else last - length
            for slot in range(np.uint64(first), np.uint64(first + length)):
                touched[np.uint64(n_touched)] = j = np.uint32(row_indices[slot])
                products[j] += value * posting_values[slot]
                n_touched += 1
        for a in range(len(scores)):
            scores[a] = 0
        for j in touched[:n_touched]:
            score, products[j] = -products[j], 0
            if score < scores[-1]:
                insert_neighbor(candidates[i], scores, ids, np.int64(j), np.float64(score))


def find_candidates(postings: InvertedIndex, ids: Ints, queries: NormalizedRows) -> Ints:
    candidates = np.full((len(queries.arrays.squared_norms), N_CANDIDATES), NO_ROW, np.int32)
    scratch = (
        allocate_per_worker(len(ids), dtype=np.float32),
        allocate_per_worker(MAX_POSTINGS, dtype=np.uint32),
        allocate_per_worker(N_CANDIDATES),
    )
    arguments = queries, postings, ids, candidates, *scratch
    _scan_postings(len(candidates), 10 * MAX_POSTINGS, *arguments)
    return candidates
