"""Selection of the search backend, which depends only on the data and the parameters."""

import numpy as np

from numballe._neighbors.approximate import ApproximateIndex, estimate_approximate_cost
from numballe._neighbors.base import Index, KNeighborsResult
from numballe._neighbors.brute import (
    PRODUCT_NANOSECONDS,
    BruteIndex,
    build_brute_index,
    estimate_min_query_cost,
)
from numballe._neighbors.densified import DensifiedIndex, should_densify
from numballe._neighbors.distance_graph import GraphIndex
from numballe._neighbors.kd_tree import MAX_UNPROJECTED_FEATURES, build_tree_index
from numballe._neighbors.metric_selection import build_metric_index
from numballe._neighbors.precomputed_distances import PrecomputedDistanceIndex
from numballe._neighbors.sparse import SparseIndex, estimate_sparse_exact_cost
from numballe._neighbors.sparse_approximate import (
    SparseApproximateIndex,
    estimate_sparse_approximate_cost,
)
from numballe._rows.base import Rows
from numballe._rows.dense import DenseRows
from numballe._rows.graph_rows import GraphRows
from numballe._rows.metric_rows import MetricRows
from numballe._rows.sparse import SparseRows
from numballe._runtime import memory
from numballe._runtime.arrays import sample_indices
from numballe._runtime.progress import time_stage

NEIGHBORS_ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree", "nndescent")
# Up to a cutoff in rows, brute force finishes before a tree could be built and profiled. The cutoff
# is where rows² × features reaches BRUTE_CUTOFF_PRODUCTS, clipped to the other two constants.
MAX_BRUTE_CUTOFF, MIN_BRUTE_CUTOFF, BRUTE_CUTOFF_PRODUCTS = 2000, 600, 2.5e9
# Row indices and edge offsets are 32-bit.
MAX_EDGES = 10**9
# "auto" is exact up to this many rows, and beyond them unless it would be this many times slower.
MAX_EXACT_ROWS, MAX_EXACT_SLOWDOWN = 30_000, 1.5
# Brute force prunes larger boxes than the tree does, and so scans this many times the rows.
TILE_SCAN_FACTOR = 2
PILOT_ROWS = 8000


def _is_exact_search_slow(rows: DenseRows, n_neighbors: int) -> bool:
    """Estimate both exact searches from a tree on a subsample, so that neither is paid for."""
    tree = build_tree_index(rows.take(sample_indices(len(rows), PILOT_ROWS)), n_neighbors)
    # A count of m^γ among m rows is extrapolated to n^γ. Without any pruning, γ is 1.
    counts = tree.count_operations(n_neighbors) ** (np.log(len(rows)) / np.log(PILOT_ROWS))
    n_scanned = min(TILE_SCAN_FACTOR * counts[0], len(rows))
    brute_cost = n_scanned * rows.n_features * PRODUCT_NANOSECONDS
    brute_cost += estimate_min_query_cost(rows, n_neighbors)
    exact_cost = min(brute_cost, tree.estimate_operation_cost(*counts))
    return exact_cost > MAX_EXACT_SLOWDOWN * estimate_approximate_cost(rows, n_neighbors)


def build_index(
    rows: Rows,
    n_neighbors: int,
    algorithm: str = "auto",
    overwrite_input: bool = False,
    may_approximate: bool = False,
) -> Index:
    """Build the fastest index. Under "auto" it is exact, unless ``may_approximate`` is set.

    ``overwrite_input`` lets it permute the rows in place.
    """
    may_approximate &= algorithm == "auto" and len(rows) > MAX_EXACT_ROWS
    if isinstance(rows, SparseRows):
        if should_densify(rows.matrix):
            options = n_neighbors, algorithm, True, may_approximate
            return DensifiedIndex(rows, lambda dense: build_index(dense, *options))
        max_exact_cost = MAX_EXACT_SLOWDOWN * estimate_sparse_approximate_cost(rows, n_neighbors)
        is_exact_slow = may_approximate and estimate_sparse_exact_cost(rows) > max_exact_cost
        if (algorithm == "nndescent" and len(rows) > 1) or is_exact_slow:
            return SparseApproximateIndex(rows)
        return SparseIndex(rows)
    if isinstance(rows, MetricRows):
        return build_metric_index(rows, n_neighbors, algorithm, may_approximate)
    if isinstance(rows, GraphRows):
        return GraphIndex(rows, lambda dense: build_index(dense, n_neighbors))
    if not isinstance(rows, DenseRows):
        return PrecomputedDistanceIndex(rows)
    has_few_features = rows.n_features <= MAX_UNPROJECTED_FEATURES
    may_approximate &= not has_few_features
    if algorithm == "nndescent" or (may_approximate and _is_exact_search_slow(rows, n_neighbors)):
        return ApproximateIndex(rows, n_neighbors, overwrite_input)
    if algorithm in ("kd_tree", "ball_tree") or (has_few_features and algorithm != "brute"):
        return build_tree_index(rows, n_neighbors, overwrite_input)
    brute_cutoff = np.sqrt(BRUTE_CUTOFF_PRODUCTS / rows.n_features)
    if len(rows) <= np.clip(brute_cutoff, MIN_BRUTE_CUTOFF, MAX_BRUTE_CUTOFF):
        return BruteIndex(rows)
    tree = build_tree_index(rows, n_neighbors, overwrite_input)
    rows = tree.rows
    tree_cost = np.inf if algorithm == "brute" else tree.estimate_query_cost(n_neighbors)
    if tree_cost <= estimate_min_query_cost(rows, n_neighbors):
        return tree
    brute = build_brute_index(rows, n_neighbors)
    brute.order = tree.order
    return tree if tree_cost <= brute.estimate_query_cost(n_neighbors) else brute


def compute_training_knn(index: Index, n_neighbors: int, seed: int) -> KNeighborsResult:
    """Return every row's neighbours, after checking the size limits."""
    n_samples = len(index.rows)
    memory.require_memory(
        36 * n_samples * n_neighbors,
        "the neighbour graph",
        f"Lower n_neighbors={n_neighbors}, or set n_landmarks below n_samples={n_samples}.",
    )
    if (n_edges := n_samples * (n_neighbors + 1)) > MAX_EDGES:
        raise ValueError(
            f"n_samples * (n_neighbors + 1) may be at most {MAX_EDGES:,}, but is {n_edges:,} with "
            f"n_samples={n_samples} and n_neighbors={n_neighbors}. Set n_landmarks."
        )
    with time_stage("neighbors"):
        return index.query_all_rows(n_neighbors, seed)
