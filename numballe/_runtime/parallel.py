"""Kernels whose items are partitioned into chunks, one for each thread."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numba import config

from numballe._runtime import threads
from numballe._runtime.arrays import Ints
from numballe._runtime.entry_points import KernelEntryPoints
from numballe._runtime.errors import ConvergenceError
from numballe._runtime.kernels import serial_kernel


def partition_by_cost(item_nanoseconds: Any) -> Ints:
    """Return the bounds of chunks of about equal cost, given each item's estimated run time."""
    cumulative_costs = np.cumsum(item_nanoseconds)
    total_cost = cumulative_costs[-1]
    n_items = len(cumulative_costs)
    n_chunks = min(threads.choose_worker_count(total_cost), n_items)
    split_costs = np.arange(1, n_chunks) * (total_cost / n_chunks)
    inner_bounds = np.searchsorted(cumulative_costs - item_nanoseconds / 2, split_costs)
    return np.array([0, *inner_bounds, n_items])


class parallel_kernel:
    """Compile ``function(worker, start, stop, *arguments)`` and run it in parallel over chunks.

    The function processes the items in ``range(start, stop)``. ``worker`` is the chunk's index,
    regardless of which thread runs it. A small loop calls the function directly, which avoids
    starting the threads and compiling an entry point.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    @cached_property
    def _serial_kernel(self) -> Any:
        return serial_kernel(self._function)

    @cached_property
    def _entries(self) -> KernelEntryPoints:
        return KernelEntryPoints(self._serial_kernel)

    def __call__(self, n_items: int, nanoseconds_per_item: float, *arguments: Any) -> None:
        """Process ``n_items`` items of about equal cost."""
        n_workers = threads.choose_worker_count(n_items * nanoseconds_per_item)
        n_chunks = max(min(n_workers, n_items), 1)
        if n_chunks == 1 and not threads.is_warm_up_mode():
            self._serial_kernel(0, 0, n_items, *arguments)
        else:
            bounds = np.array([chunk * n_items // n_chunks for chunk in range(n_chunks + 1)])
            self.run_chunks(bounds, *arguments)

    def run_with_costs(self, item_nanoseconds: Any, *arguments: Any) -> None:
        """Process items of unequal cost, given each item's estimated run time."""
        self.run_chunks(partition_by_cost(item_nanoseconds), *arguments)

    def run_chunks(self, bounds: Ints, *arguments: Any) -> None:
        """Process the items in ``range(bounds[w], bounds[w + 1])`` as worker ``w``."""
        if len(bounds) == 2 and not threads.is_warm_up_mode():
            self._serial_kernel(0, bounds[0], bounds[1], *arguments)
        elif not threads.dispatch_chunks(self._entries, bounds, arguments):
            # A C entry point cannot propagate its exception. Kernels raise only these two types.
            kernel = f"kernel {self._function.__name__}, on items {bounds[0]} to {bounds[-1] - 1}"
            if config.BOUNDSCHECK:
                raise IndexError(
                    f"An index was out of bounds, or an eigensolver did not converge, in {kernel}."
                )
            raise ConvergenceError(
                f"The eigendecomposition of a neighbourhood did not converge in {kernel}."
            )
