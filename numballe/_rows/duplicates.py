"""Detection of duplicate rows by hashing, in time linear in the data size."""

import numpy as np

from numballe._runtime.arrays import Ints
from numballe._runtime.parallel import parallel_kernel

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 / golden ratio: odd, with irregular bits


@parallel_kernel
def _hash_rows(worker: int, start: int, stop: int, words: Ints, offsets: Ints, out: Ints) -> None:
    """Sum a hash of each pair of words and its position. The CPU pipelines independent terms."""
    for i in range(start, stop):
        row = words[offsets[i] : offsets[i + 1]]
        row_hash = np.uint64(row[-1] if len(row) % 2 else 0)
        for position in range(len(row) // 2):
            word = np.uint64(row[2 * position]) | np.uint64(row[2 * position + 1]) << np.uint64(32)
            word ^= word >> np.uint64(32)
            word = (word + np.uint64(position) * _MULTIPLIER) * _MULTIPLIER
            row_hash += (word ^ (word >> np.uint64(29))) * _MULTIPLIER
        out[i] = row_hash


def find_duplicate_indices(words: Ints, offsets: Ints) -> Ints:
    """Return the index of the first occurrence of each row ``words[offsets[i]:offsets[i + 1]]``.

    ``words`` is uint32, the largest type that a row of either float dtype can be viewed as.
    """
    n_rows = len(offsets) - 1
    hashes = np.empty(n_rows, np.uint64)
    first_indices = np.arange(n_rows, dtype=np.int32)
    _hash_rows(n_rows, 5 + len(words) / n_rows / 2, words, offsets, hashes)
    sorted_hashes = np.sort(hashes)
    if len(repeated_hashes := sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]):
        # Hashes can collide, so compare the contents of the candidate rows.
        candidates = np.flatnonzero(np.isin(hashes, repeated_hashes))
        spans = zip(
            candidates.tolist(),
            offsets[candidates].tolist(),
            offsets[candidates + 1].tolist(),
            strict=True,
        )
        first_index_by_content: dict[bytes, int] = {}
        first_indices[candidates] = [
            first_index_by_content.setdefault(words[start:stop].tobytes(), row)
            for row, start, stop in spans
        ]
    return first_indices
