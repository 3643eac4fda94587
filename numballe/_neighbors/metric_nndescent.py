"""An approximate training graph under any metric, from pynndescent."""

import functools
import inspect
from typing import Any

import numpy as np
import scipy.sparse as sp

from numballe._neighbors.base import Index, KNeighborsResult
from numballe._neighbors.nndescent import build_descent_graph
from numballe._neighbors.reranking import (
    RECALL_SAMPLE_SIZE,
    compute_recall,
    replace_if_nearer,
    rerank_candidates,
)
from numballe._rows.metric_rows import MetricRows
from numballe._runtime.arrays import Ints, sample_indices
from numballe._runtime.memory import compute_batch_size, split_into_batches
from numballe._runtime.progress import logger
from numballe._runtime.third_party import call_third_party_parallel

# Extra candidates raise the recall. A few are reranked, to absorb the rounding of float32.
N_EXTRA_CANDIDATES, N_EXTRA_RERANKED = 3, 2
# On 100,000 fingerprints, these take two thirds of the time of pynndescent's defaults, at a recall
# of .98. The descent stops once an iteration changes under this fraction of the edges.
N_TREES, MIN_UPDATE_FRACTION = 6, 0.01
# Packed bits are faster than sparse rows while a row has at most this many features per nonzero.
MAX_BITS_PER_NONZERO = 512
# The square of a larger value overflows float32.
MAX_FLOAT32_VALUE = 1e18
# Below this recall on a sample, the graph is discarded for that of the exact search.
MIN_RECALL = 0.8


def _pack_bits(values: Any) -> Any:
    out = np.empty((values.shape[0], -(-values.shape[1] // 8)), np.uint8)
    for batch in split_into_batches(len(out), compute_batch_size(values.shape[1])):
        bits = values[batch].astype(bool)
        out[batch] = np.packbits(bits.toarray() if sp.issparse(bits) else bits, axis=1)
    return out


def can_pack_bits(rows: MetricRows) -> bool:
    values = rows.features.arrays.data
    n_bits = rows.features.matrix.shape[0] * rows.n_features
    is_compact = n_bits <= MAX_BITS_PER_NONZERO * len(values)
    has_bit_metric = rows.metric.definition.bit_metric is not None
    return has_bit_metric and is_compact and bool(((values == 0) | (values == 1)).all())


def supports_float32(rows: MetricRows) -> bool:
    """Test whether pynndescent, which computes in float32, can take the values and the metric."""
    # Numba compiles a function that was declared with signatures for no other types.
    accepts_any_dtype = getattr(rows.metric.name, "_can_compile", True)
    return accepts_any_dtype and not (abs(rows.features.arrays.data) > MAX_FLOAT32_VALUE).any()


def _prepare_input(rows: MetricRows) -> tuple[Any, Any, dict[str, Any]]:
    """Return the data, the metric and the metric's keywords, as pynndescent takes them."""
    metric = rows.metric
    if can_pack_bits(rows):
        return _pack_bits(rows.values), metric.definition.bit_metric, {}
    names = list(inspect.signature(metric.function).parameters)[2:]
    keywords = dict(zip(names, metric.arguments, strict=False))
    return rows.values.astype(np.float32), metric.name, keywords


def _run_nndescent(
    data: Any, metric: Any, keywords: dict[str, Any], n_candidates: int, seed: int
) -> Ints:
    return build_descent_graph(
        data,
        metric=metric,
        metric_kwds=keywords,
        n_neighbors=n_candidates,
        n_trees=N_TREES,
        delta=MIN_UPDATE_FRACTION,
        random_state=seed,
        progressive_build=False,
    )


class MetricDescentIndex(Index):
    """Only ``query_all_rows`` is approximate. Other queries go to the exact index."""

    name = "nndescent"
    rows: MetricRows

    def __init__(self, exact_index: Index) -> None:
        self.rows, self._exact_index = exact_index.rows, exact_index

    def _search(self, queries: MetricRows, n_neighbors: int, excluded: Ints) -> KNeighborsResult:
        return self._exact_index._search(queries, n_neighbors, excluded)

    def query_all_rows(self, n_neighbors: int, seed: int = 0) -> KNeighborsResult:
        if self.name == self._exact_index.name:  # An earlier graph had too low a recall.
            return self._exact_index.query_all_rows(n_neighbors)
        rows = self.rows
        n_candidates = min(n_neighbors + 1 + N_EXTRA_CANDIDATES, len(rows))
        candidates = call_third_party_parallel(
            functools.partial(_run_nndescent, *_prepare_input(rows), n_candidates, seed)
        )
        all_rows = np.arange(len(rows))
        candidates = np.ascontiguousarray(candidates[:, : n_neighbors + 1 + N_EXTRA_RERANKED])
        knn = rerank_candidates(rows, rows, candidates, n_neighbors, all_rows)
        sample = sample_indices(len(rows), RECALL_SAMPLE_SIZE)
        squared_radii = self.query_indexed_rows(sample, n_neighbors).squared_distances[:, -1]
        self.recall = compute_recall(knn.squared_distances[sample], squared_radii)
        logger.debug("pynndescent under %s: recall %.3f", rows.metric, self.recall)
        if self.recall < MIN_RECALL:
            self.name, self.recall = self._exact_index.name, 1.0
            return self.query_all_rows(n_neighbors)
        if len(incomplete := np.flatnonzero(np.isinf(knn.squared_distances[:, -1]))):
            replace_if_nearer(knn, incomplete, self.query_indexed_rows(incomplete, n_neighbors))
        return knn
