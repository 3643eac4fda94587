"""Rows whose geometry is derived from distances that are computed, or looked up, pair by pair."""

from abc import abstractmethod
from functools import cached_property
from typing import Self

import numpy as np

from numballe._rows.base import Rows
from numballe._rows.patch_completion import complete_patch_distances
from numballe._rows.precomputed import convert_to_mds_patches
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.memory import compute_batch_size, split_into_batches

# Up to this many rows, global quantities use all pairwise distances, as for a distance matrix.
MAX_EXACT_ROWS = 1000
# Beyond that, the Gram matrix is approximated by this many principal coordinates.
GRAM_RANK = 32


class DistanceRows(Rows):
    """``ids`` also indexes the underlying data, which all selections of the rows share."""

    @abstractmethod
    def compute_known_distances(self, queries: Self, query_ids: Ints, ids: Ints) -> Floats:
        """Return the squared distance of each pair ``query_ids[e], ids[e]``, or inf if unknown."""

    @abstractmethod
    def estimate_unknown_distances(self, queries: Self, query_ids: Ints, ids: Ints) -> Floats:
        """Return a finite squared distance for each of these pairs, whose distance is unknown."""

    def _replace_unknown_distances(
        self, queries: Self, query_ids: Ints, ids: Ints, out: Floats
    ) -> bool:
        """Replace each inf in ``out`` by an estimate, and return whether there was any."""
        if len(unknown := np.flatnonzero(np.isinf(out))):
            out[unknown] = self.estimate_unknown_distances(
                queries, query_ids[unknown], ids[unknown]
            )
        return len(unknown) > 0

    def compute_pair_distances(self, queries: Self, query_ids: Ints, ids: Ints) -> Floats:
        """Return the known or estimated squared distances between broadcastable arrays of ids."""
        shape = np.broadcast_shapes(query_ids.shape, ids.shape)
        query_ids, ids = (np.full(shape, each, np.int32).ravel() for each in (query_ids, ids))
        squared_distances = self.compute_known_distances(queries, query_ids, ids)
        self._replace_unknown_distances(queries, query_ids, ids, squared_distances)
        return squared_distances.reshape(shape)

    def compute_squared_distances(self, queries: Self, neighbor_indices: Ints) -> Floats:
        return self.compute_pair_distances(
            queries, queries.ids[:, None], self.ids[neighbor_indices]
        )

    def compute_pairwise_squared_distances(self, queries: Self) -> Floats:
        out = np.empty((len(queries), len(self)))
        for batch in split_into_batches(len(out), compute_batch_size(16 * len(self), min_size=1)):
            out[batch] = self.compute_pair_distances(queries, queries.ids[batch, None], self.ids)
        return out

    @cached_property
    def _exact_squared_distances(self) -> Floats:
        return self.compute_pairwise_squared_distances(self)

    @cached_property
    def _gram_factor(self) -> Floats:
        return self.compute_principal_coordinates(GRAM_RANK)

    def apply_gram_matrix(self, block: Floats) -> Floats:
        if len(self) <= MAX_EXACT_ROWS:
            return -0.5 * (self._exact_squared_distances @ block)
        return self._gram_factor @ (self._gram_factor.T @ block)

    def get_patch_rank(self, n_neighbors: int) -> int:
        return n_neighbors

    def fill_patches(
        self, queries: Self, first_query: int, neighbor_indices: Ints, out: Floats
    ) -> None:
        ids = self.ids[neighbor_indices]
        query_ids = queries.ids[first_query : first_query + len(ids), None]
        query_distances = self.compute_pair_distances(queries, query_ids, ids)
        first, second = np.tril_indices(ids.shape[1], -1)
        left, right = ids[:, first].ravel(), ids[:, second].ravel()
        pair_distances = self.compute_known_distances(self, left, right)
        out[:] = 0.0
        out[:, second, first] = pair_distances.reshape(len(ids), -1)
        has_unknown = self._replace_unknown_distances(self, left, right, pair_distances)
        out[:, first, second] = pair_distances.reshape(len(ids), -1)
        if has_unknown:
            complete_patch_distances(query_distances, out)
        convert_to_mds_patches(query_distances, out)
