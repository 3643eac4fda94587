"""Selection of the search under a named or callable metric."""

from numballe._neighbors.base import Index
from numballe._neighbors.metric_nndescent import MetricDescentIndex, can_pack_bits, supports_float32
from numballe._neighbors.metric_scan import MetricScanIndex
from numballe._neighbors.metric_tree import MetricTreeIndex
from numballe._rows.metric_rows import MetricRows

# A tree is faster than the scan up to this many features, and from this many rows.
MAX_TREE_FEATURES, MIN_TREE_ROWS = 10, 1000
# An exact search that takes less than this on one thread ends before pynndescent has compiled.
MAX_EXACT_SECONDS = 30
# pynndescent computes about this many distances for each row, at 12 neighbours.
NNDESCENT_DISTANCES_PER_ROW = 3000


def _is_scan_slow(scan: MetricScanIndex, n_neighbors: int) -> bool:
    rows, exact_cost = scan.rows, scan.estimate_query_cost()
    if len(rows) * exact_cost < MAX_EXACT_SECONDS * 1e9:
        return False
    distance_cost = 20 + rows.n_features / 100 if can_pack_bits(rows) else rows.distance_cost
    return exact_cost > NNDESCENT_DISTANCES_PER_ROW * max(n_neighbors / 12, 1) ** 2 * distance_cost


def build_metric_index(
    rows: MetricRows, n_neighbors: int, algorithm: str, may_approximate: bool
) -> Index:
    # Below p=1, the Minkowski distance violates the triangle inequality, on which trees rely.
    is_metric = rows.metric.params.get("p", 1) >= 1 if rows.metric.definition.tree else False
    prefers_tree = rows.n_features <= MAX_TREE_FEATURES and len(rows) >= MIN_TREE_ROWS
    selects_tree = algorithm in ("kd_tree", "ball_tree") or (algorithm == "auto" and prefers_tree)
    if is_metric and selects_tree and not rows.is_sparse:
        return MetricTreeIndex(rows)
    scan = MetricScanIndex(rows)
    is_selected = algorithm == "nndescent" or (may_approximate and _is_scan_slow(scan, n_neighbors))
    if is_selected and supports_float32(rows):
        return MetricDescentIndex(scan)
    return scan
