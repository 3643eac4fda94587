"""Parallel assembly of local blocks into a CSR alignment matrix.

Each row of the result gathers from the blocks that contain it, in a fixed order. So no two threads
write to the same entry, and the sum rounds identically at every thread count.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from numballe._patches.batches import iterate_patch_batches
from numballe._rows.base import Rows
from numballe._runtime import memory
from numballe._runtime.arrays import Floats, Ints, build_csr, sample_indices
from numballe._runtime.parallel import parallel_kernel
from numballe._runtime.threads import allocate_per_worker
from numballe._solvers.sparse_products import CsrArrays

# Called with a batch of patches, which it may overwrite, and the blocks to fill.
BlockFiller = Callable[[slice, Floats, Floats], None]

# This covers the matrix, and the one copy that repairs and solvers may make of it.
BYTES_PER_ENTRY = 24
NNZ_SAMPLE_SIZE = 64


class _Incidence(NamedTuple):
    """The blocks that contain each row.

    ``patch_indices`` is (n, m), and a slot is a flat index into it. Row ``i`` occurs in the
    ascending slots ``slots[slot_starts[i]:slot_starts[i + 1]]``.
    """

    patch_indices: Ints
    slot_starts: Ints
    slots: Ints


@parallel_kernel
def _compute_row_patterns(
    worker: int,
    start: int,
    stop: int,
    incidence: _Incidence,
    indptr: Ints,
    columns: Ints,
    scratch: tuple[Ints, Ints],
) -> None:
    """List each row's columns: the union of the patches that contain it.

    If ``columns`` is empty, only count them into ``indptr``.
    """
    patch_indices, slot_starts, slots = incidence
    patch_size = np.uint32(patch_indices.shape[1])
    markers, row_columns = scratch[0][worker], scratch[1][worker]
    for row in range(start, stop):
        n_columns = np.uint64(0)
        marker = -row - 1 if len(columns) else row + 1  # Distinct in the two passes.
        for slot in slots[slot_starts[row] : slot_starts[row + 1]]:
            for column in patch_indices[np.uint32(slot) // patch_size]:
                row_columns[n_columns] = column
                n_columns += np.uint64(markers[np.uint32(column)] != marker)
                markers[np.uint32(column)] = marker
        if len(columns):
            out = columns[indptr[row] :]
            for entry in range(n_columns):
                out[entry] = row_columns[entry]
        else:
            indptr[row + 1] = n_columns


def _allocate_matrix(incidence: _Incidence) -> CsrArrays:
    """Allocate a zero matrix with an entry for each pair of rows that occur in one block."""
    n_samples, patch_size = incidence.patch_indices.shape
    indptr, cost = np.zeros(n_samples + 1, np.int64), 2 * patch_size * patch_size
    markers = allocate_per_worker(n_samples, dtype=np.int32)
    scratch = markers, allocate_per_worker(n_samples, dtype=np.int32)
    _compute_row_patterns(n_samples, cost, incidence, indptr, np.empty(0, np.int32), scratch)
    columns = np.empty(np.cumsum(indptr, out=indptr)[-1], np.int32)
    _compute_row_patterns(n_samples, cost, incidence, indptr, columns, scratch)
    indptr = indptr.astype(np.int32) if len(columns) < 2**31 else indptr
    return CsrArrays(indptr, columns, np.zeros(len(columns)))


@parallel_kernel
def _accumulate_blocks(
    worker: int,
    start: int,
    stop: int,
    affected_rows: Ints,
    first_patch: int,
    blocks: Floats,
    incidence: _Incidence,
    cursors: Ints,
    matrix: CsrArrays,
    worker_sums: Floats,
) -> None:
    """Add the (b, m, m) ``blocks``, from ``first_patch`` onwards, to the ``affected_rows`` of M.

    ``cursors`` holds each row's next unprocessed slot, and ``worker_sums`` a dense row per worker.
    """
    patch_indices, slot_starts, slots = incidence
    indptr, columns, values = matrix
    sums, patch_size = worker_sums[worker], patch_indices.shape[1]
    end_slot = (first_patch + len(blocks)) * patch_size
    for row in affected_rows[start:stop]:
        cursor = cursors[row]
        while cursor < slot_starts[row + 1] and slots[cursor] < end_slot:
            patch = np.int64(np.uint32(slots[cursor]) // np.uint32(patch_size))
            block_row = blocks[patch - first_patch, slots[cursor] - patch * patch_size]
            block_columns = patch_indices[patch]
            for a in range(patch_size):
                sums[np.uint32(block_columns[a])] += block_row[a]
            cursor += 1
        cursors[row] = cursor
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = np.uint32(columns[entry])
            values[entry] += sums[column]
            sums[column] = 0.0


def _require_matrix_memory(patch_indices: Ints, slot_starts: Ints, slots: Ints) -> None:
    """Check that M fits in memory. Sample the rows: a full count takes minutes at large k."""
    n_samples, patch_size = patch_indices.shape
    if memory.fits_in_memory(BYTES_PER_ENTRY * n_samples * min(patch_size * patch_size, n_samples)):
        return
    row_lengths = []
    for row in sample_indices(n_samples, NNZ_SAMPLE_SIZE):
        patches = slots[slot_starts[row] : slot_starts[row + 1]] // patch_size
        row_lengths.append(len(np.unique(patch_indices[patches])))
    memory.require_memory(
        BYTES_PER_ENTRY * n_samples * float(np.mean(row_lengths)),
        "the alignment matrix",
        f"Lower n_neighbors (each of the {n_samples} patches has {patch_size} samples), "
        "set n_landmarks, or use method='standard'.",
    )


@dataclass(frozen=True, eq=False)
class LocalBlocks:
    """One block per row, computed from ``neighbors[i]`` and added to M at ``patch_indices[i]``.

    All blocks together would take more memory than M, so ``fill_blocks`` computes them in batches.
    """

    rows: Rows
    neighbors: Ints
    patch_indices: Ints
    fill_blocks: BlockFiller

    def assemble_matrix(self) -> Any:
        """Sum the blocks into M. The column indices within a row are not sorted."""
        rows, patch_indices = self.rows, self.patch_indices
        n_samples, patch_size = patch_indices.shape
        slots = np.arange(patch_indices.size, dtype=np.int32)
        slots_by_row = build_csr(patch_indices, slots, n_samples).tocsc()
        incidence = _Incidence(patch_indices, slots_by_row.indptr, slots_by_row.data)
        _require_matrix_memory(*incidence)
        matrix, cost = _allocate_matrix(incidence), 2 * patch_size * patch_size
        cursors, sums = incidence.slot_starts.copy(), allocate_per_worker(n_samples)
        buffer = None
        for batch, patches in iterate_patch_batches(rows, rows, self.neighbors, cost):
            buffer = np.empty((len(patches), patch_size, patch_size)) if buffer is None else buffer
            blocks = buffer[: len(patches)]
            self.fill_blocks(batch, patches, blocks)
            block_counts = np.bincount(patch_indices[batch].ravel(), minlength=n_samples)
            affected_rows = np.flatnonzero(block_counts > 0)
            row_cost = cost * len(blocks) / len(affected_rows)
            arguments = affected_rows, batch.start, blocks, incidence, cursors, matrix, sums
            _accumulate_blocks(len(affected_rows), row_cost, *arguments)
        return sp.csr_array(
            (matrix.data, matrix.indices, matrix.indptr), shape=(n_samples, n_samples)
        )


def append_center_indices(neighbors: Ints) -> Ints:
    """Return each row's neighbour indices, followed by its own index."""
    patch_indices = np.empty((len(neighbors), neighbors.shape[1] + 1), np.int32)
    patch_indices[:, :-1], patch_indices[:, -1] = neighbors, np.arange(len(neighbors))
    return patch_indices
