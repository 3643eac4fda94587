"""Neighbourhoods in local coordinates, in batches of bounded memory.

A patch is an (r, k) array: one row for each coordinate, one column for each neighbour.
"""

from collections.abc import Iterator

import numpy as np

from numballe._rows.base import Rows
from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.memory import compute_batch_size, split_into_batches
from numballe._runtime.progress import track_progress

# In float64, a patch with a smaller squared norm is indistinguishable from a single point.
MIN_SQUARED_PATCH_NORM = 1e-280


def iterate_patch_batches(
    rows: Rows, queries: Rows, neighbor_indices: Ints, extra_bytes: int = 0
) -> Iterator[tuple[slice, Floats]]:
    """Yield a range of the queries and their patches, in a buffer that the next batch reuses."""
    n_queries, patch_size = neighbor_indices.shape
    rank = rows.get_patch_rank(patch_size)
    batch_size = min(compute_batch_size(8 * rank * patch_size + extra_bytes), n_queries)
    buffer = np.empty((batch_size, rank, patch_size))
    for batch in track_progress(split_into_batches(n_queries, batch_size), "batch"):
        patches = buffer[: batch.stop - batch.start]
        rows.fill_patches(queries, batch.start, neighbor_indices[batch], patches)
        yield batch, patches
