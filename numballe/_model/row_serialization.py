"""A model's preprocessor and reference rows, as plain arrays and numbers."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from numballe._rows.base import Rows
from numballe._rows.dense import DenseRows
from numballe._rows.distance_graph import DistanceGraph
from numballe._rows.distance_preprocessors import GraphPreprocessor, MatrixPreprocessor
from numballe._rows.graph_rows import GraphRows
from numballe._rows.metric import Metric
from numballe._rows.metric_preprocessor import MetricPreprocessor
from numballe._rows.metric_rows import MetricRows
from numballe._rows.precomputed import PrecomputedRows
from numballe._rows.preprocessor import Preprocessor
from numballe._rows.sparse import SparseRows


def ensure_writable(value: Any) -> Any:
    """Copy read-only arrays, such as joblib's memory maps. Kernels would compile again for them."""
    if isinstance(value, dict):
        return {name: ensure_writable(each) for name, each in value.items()}
    is_array = isinstance(value, np.ndarray)
    return np.require(value, requirements=["C", "W", "A", "E"]) if is_array else value


def _serialize_matrix(matrix: Any) -> Any:
    if not sp.issparse(matrix):
        return matrix
    return {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}


def _deserialize_matrix(values: Any) -> Any:
    if not isinstance(values, dict):
        return values
    return sp.csr_array((values["data"], values["indices"], values["indptr"]), values["shape"])


def serialize_rows(preprocessor: Preprocessor, rows: Rows) -> dict[str, Any]:
    matrix = rows.features.matrix if isinstance(rows, MetricRows) else rows.values
    state = {
        "metric": preprocessor.metric,
        "offset": preprocessor.offset,
        "exponent": preprocessor.exponent,
        "rounds_unit_vectors": preprocessor.rounds_unit_vectors,
        "values": _serialize_matrix(matrix),
        "ids": rows.ids,
    }
    if isinstance(rows, SparseRows):
        state["values"]["levels"] = rows.constant_components
    if isinstance(rows, GraphRows):
        state |= {"radii": rows.graph.radii, "path_coordinates": rows.graph.coordinates}
    if isinstance(rows, MetricRows):
        state |= {
            "metric_params": rows.metric.params,
            "is_sparse_input": preprocessor.is_sparse,
            "default_distance": rows.default_distance,
        }
    return state


def deserialize_rows(state: dict[str, Any]) -> tuple[Preprocessor, Rows]:
    matrix, ids = _deserialize_matrix(state["values"]), state["ids"]
    is_sparse = sp.issparse(matrix)
    fields = {name: state[name] for name in ("metric", "offset", "exponent")}
    fields["is_sparse"] = state.get("is_sparse_input", is_sparse)
    if "metric_params" in state:
        preprocessor = MetricPreprocessor(
            **fields,
            bound_metric=Metric(state["metric"], state["metric_params"]),
            stores_sparse=is_sparse,
            default_distance=state["default_distance"],
        )
        return preprocessor, preprocessor.build_rows(matrix, ids)
    if "radii" in state:
        graph = DistanceGraph(matrix, state["radii"], state["path_coordinates"])
        return GraphPreprocessor(**fields, graph=graph), GraphRows(graph, ids)
    if state["metric"] == "precomputed":
        return MatrixPreprocessor(**fields, squared_distances=matrix), PrecomputedRows(matrix, ids)
    rows = (
        SparseRows(matrix, state["values"]["levels"], ids) if is_sparse else DenseRows(matrix, ids)
    )
    return Preprocessor(**fields, rounds_unit_vectors=state.get("rounds_unit_vectors", False)), rows
