"""Conversion of precomputed distances, of which some may be unknown, to rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from numballe._rows.base import Rows
from numballe._rows.distance_graph import (
    MAX_TRUSTED_NEIGHBORS,
    ZERO_DISTANCE,
    DistanceGraph,
    check_rows_nonempty,
    extract_known_distances,
    select_smallest_entries,
)
from numballe._rows.distance_validation import check_square
from numballe._rows.graph_rows import GraphRows
from numballe._rows.precomputed import PrecomputedRows
from numballe._rows.preprocessor import Preprocessor
from numballe._runtime.arrays import Floats


def has_unknown_distances(X: Any) -> bool:
    return sp.issparse(X) or X.max() == np.inf


def _scale_known_distances(preprocessor: Preprocessor, matrix: Any) -> Any:
    """Validate and scale the entries of ``matrix`` in place."""
    if matrix.nnz:
        matrix.data = preprocessor.scale_distances(matrix.data, False).clip(ZERO_DISTANCE)
    return matrix


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixPreprocessor(Preprocessor):
    """For a complete matrix of training distances, which completes the distances of queries."""

    squared_distances: Floats

    @classmethod
    def from_distances(cls, X: Any) -> Self:
        base = Preprocessor.from_data(X, "precomputed")
        return cls(**vars(base), squared_distances=base.transform(X, training=True).values)

    def transform(self, X: Any, training: bool = False) -> Rows:
        ids = np.arange(X.shape[0], dtype=np.int32)
        if training:
            return PrecomputedRows(self.squared_distances, ids)
        if not has_unknown_distances(X):
            return super().transform(X)
        return PrecomputedRows(self._complete_distances(X) ** 2, ids)

    def _complete_distances(self, X: Any) -> Floats:
        """Replace each unknown distance by the shortest path through a near known neighbour."""
        known = _scale_known_distances(self, extract_known_distances(X))
        check_rows_nonempty(known)
        paths = np.full(X.shape, np.inf)
        neighbors, distances = select_smallest_entries(known, MAX_TRUSTED_NEIGHBORS)
        for column, lengths in zip(neighbors.T, distances.T, strict=True):
            np.minimum(paths, np.sqrt(self.squared_distances[column]) + lengths[:, None], out=paths)
        paths[known.tocoo().coords] = known.data
        return paths


@dataclass(frozen=True, eq=False, kw_only=True)
class GraphPreprocessor(Preprocessor):
    """For a sparse graph of training distances, or a matrix in which inf means unknown."""

    graph: DistanceGraph

    @classmethod
    def from_distances(cls, X: Any) -> Self:
        check_square(X)
        matrix = extract_known_distances(X)
        if sp.issparse(X) and matrix.nnz and (matrix.data == 1).all():
            raise ValueError(
                "metric='precomputed' needs distances, but every entry of X is 1. Build the graph "
                "with mode='distance', or pass it with the features as fit(X, neighbors=graph)."
            )
        base = Preprocessor.from_data(matrix, "precomputed")
        graph = DistanceGraph.from_training_distances(_scale_known_distances(base, matrix))
        return cls(**vars(base), graph=graph)

    def transform(self, X: Any, training: bool = False) -> GraphRows:
        graph = self.graph
        if not training:
            graph = graph.attach_queries(_scale_known_distances(self, extract_known_distances(X)))
        return GraphRows(graph, np.arange(X.shape[0], dtype=np.int32))

    def restore_input(self, rows: Rows) -> Any:
        matrix = self.graph.matrix[rows.ids][:, rows.ids]
        matrix.data = self.restore_distances(matrix.data**2)
        return matrix
