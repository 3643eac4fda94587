"""A fitted model as plain arrays and numbers, so that pickles outlive the private classes.

The search index is not saved. The one that is rebuilt on first use gives equal results.
A change to what is saved needs a new FORMAT_VERSION, a migration here, and a saved model in
tests/models.
"""

from typing import Any

import numpy as np

from numballe._graph.supervision import ClassLabels
from numballe._methods.registry import METHODS
from numballe._model.model import FittedModel
from numballe._model.row_serialization import deserialize_rows, ensure_writable, serialize_rows
from numballe._neighbors.neighbor_graph import NeighborIndex

FORMAT_VERSION = 4


def add_format_version(state: dict[str, Any]) -> dict[str, Any]:
    return {**state, "_format": FORMAT_VERSION}


def migrate_state(state: dict[str, Any]) -> dict[str, Any]:
    state = dict(state)
    if (version := state.pop("_format")) > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, but the latest supported format is "
            f"{FORMAT_VERSION}. Upgrade numballe."
        )
    for migrate in (_migrate_format_1, _migrate_format_2, _migrate_format_3)[version - 1 :]:
        state = migrate(state)
    return state


def _migrate_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Add ``repair``, the trials, and landmarks, which format 1 had only as reference points."""
    state["repair"] = True
    if model := state.get("_model"):
        landmarks = model["values"] if model["places"] is None else None
        state["_model"] = {**model, "landmarks": landmarks, "coordinate_exponent": 0}
        state["_asked_reg"] = model["reg"]
        state["diagnostics_"] = {**state["diagnostics_"], "_trials": []}
    return state


def _migrate_format_2(state: dict[str, Any]) -> dict[str, Any]:
    """Add the model's method, seam flag and precomputed neighbours, which format 2 lacked."""
    if model := state.get("_model"):
        state["_model"] = {**model, "method": state["method"], "is_cut": False, "supplied": None}
    return state


def _migrate_format_3(state: dict[str, Any]) -> dict[str, Any]:
    """Add two parameters, and the labels, searched neighbours, rounding flag and recall."""
    if "n_landmarks" in state:  # LinearLocalEmbedding has neither parameter.
        state["supervision"] = 0.0
        state["metric_params"] = None
    if model := state.get("_model"):
        state["_model"] = {
            "rounds_unit_vectors": False,
            **model,
            # Queries were exact, whichever search had built the graph.
            "algorithm": "auto" if model["algorithm"] == "nndescent" else model["algorithm"],
            "neighbor_indices": None,
            "labels": None,
        }
        is_exact = state["diagnostics_"]["neighbor_route"] not in ("nndescent", "supplied")
        recall = 1.0 if is_exact else np.nan
        state["diagnostics_"] = {"neighbor_recall": recall, **state["diagnostics_"]}
    return state


def serialize_model(model: FittedModel) -> dict[str, Any]:
    return {
        **serialize_rows(model.preprocessor, model.search_index.rows),
        "algorithm": model.search_index.algorithm,
        "coordinates": model.coordinates,
        "pieces": model.component_labels,
        "places": model.inverse_indices,
        "n_neighbors": model.n_neighbors,
        "reg": model.reg,
        "method": model.method.name,
        "landmarks": model.landmarks,
        "coordinate_exponent": model.exponent,
        "is_cut": model.is_cut,
        "supplied": model.precomputed_neighbors,
        "neighbor_indices": model.neighbor_indices,
        "labels": model.labels and vars(model.labels),
    }


def deserialize_model(state: dict[str, Any]) -> FittedModel:
    state = ensure_writable(state)
    preprocessor, rows = deserialize_rows(state)
    return FittedModel(
        preprocessor,
        NeighborIndex(rows, state["n_neighbors"], state["algorithm"]),
        state["coordinates"],
        state["pieces"],
        state["places"],
        state["n_neighbors"],
        state["reg"],
        METHODS[state["method"]],
        state["landmarks"],
        state["coordinate_exponent"],
        state["is_cut"],
        state["supplied"],
        neighbor_indices=state["neighbor_indices"],
        labels=state["labels"] and ClassLabels(**state["labels"]),
    )
