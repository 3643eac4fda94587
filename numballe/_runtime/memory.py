"""Memory limits and batch sizes."""

import functools

from numballe._runtime import system

# Memory of the interpreter, the libraries and the compiler: significant in a small container.
RUNTIME_BYTES = 300e6
# The remainder is reserved for the caller's data and the system.
USABLE_FRACTION = 0.8
# Work buffers of this size stay in the last-level CPU cache.
BATCH_BYTES = 8 << 20
# Allocations up to this size are allowed without querying the system's limits, which is slow.
MIN_CHECKED_BYTES = 64 << 20


class TooLargeError(MemoryError, ValueError):
    """An operation needs more memory than the machine or container allows."""


@functools.cache
def get_memory_limit() -> float:
    """Return the bytes that a call may use, from total (not free) memory for reproducibility."""
    return max(USABLE_FRACTION * (system.get_total_memory() - RUNTIME_BYTES), MIN_CHECKED_BYTES)


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes <= MIN_CHECKED_BYTES or n_bytes <= get_memory_limit()


def create_too_large_error(n_bytes: float, purpose: str, advice: str) -> TooLargeError:
    return TooLargeError(
        f"At least {n_bytes / 1e9:,.1f} GB are needed for {purpose}, and this machine or "
        f"container allows {get_memory_limit() / 1e9:,.1f} GB. {advice}"
    )


def require_memory(n_bytes: float, purpose: str, advice: str) -> None:
    """Raise TooLargeError if ``n_bytes`` exceeds the memory limit. Call it before allocating."""
    if not fits_in_memory(n_bytes):
        raise create_too_large_error(n_bytes, purpose, advice)


def compute_batch_size(bytes_per_item: float, min_size: int = 16) -> int:
    """Return the number of items that fit in BATCH_BYTES, and at least ``min_size``."""
    return max(int(BATCH_BYTES // bytes_per_item), min_size)


def split_into_batches(n_items: int, batch_size: int) -> list[slice]:
    """Split ``range(n_items)`` into slices of at most ``batch_size`` items.

    scikit-learn's ``gen_batches`` rejects ``n_items=0``, and its parameter validation takes about
    30 µs per call, which is significant in a one-sample ``transform``.
    """
    return [
        slice(start, min(start + batch_size, n_items)) for start in range(0, n_items, batch_size)
    ]
