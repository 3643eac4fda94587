"""Stage timing, logging, and the progress bars of ``verbose=True``."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from numba.core import event
lazy from tqdm.auto import tqdm

logger = logging.getLogger("numballe")


class _CallMonitor(event.Listener):
    """Attributes a call's elapsed time to its innermost stage, and listens for compilations."""

    def __init__(self) -> None:
        self.progress_bar: Any = None
        self.stage_seconds: dict[str, float] = {}
        self.stage_stack = ["other"]
        self.interval_start = time.perf_counter()
        self.compilation_depth = 0

    def record_elapsed_time(self) -> None:
        now = time.perf_counter()
        stage = self.stage_stack[-1]
        self.stage_seconds[stage] = self.stage_seconds.get(stage, 0.0) + now - self.interval_start
        self.interval_start = now

    def update_description(self) -> None:
        if self.progress_bar is not None:
            suffix = " (compiling a kernel on its first use)" if self.compilation_depth else ""
            self.progress_bar.set_description_str(self.stage_stack[-1] + suffix)

    def on_start(self, _: Any) -> None:
        self.compilation_depth += 1
        self.update_description()

    def on_end(self, _: Any) -> None:
        self.compilation_depth -= 1
        self.update_description()


_current_monitor: ContextVar[_CallMonitor | None] = ContextVar("numballe_monitor", default=None)


@contextlib.contextmanager
def monitor_call(verbose: bool) -> Iterator[dict[str, float]]:
    """Time one call. Yield a dictionary of seconds by stage, which is complete on exit."""
    with contextlib.ExitStack() as stack:
        monitor = _CallMonitor()
        if verbose:
            progress_bar = tqdm(bar_format="numballe [{elapsed}] {desc}")
            monitor.progress_bar = stack.enter_context(progress_bar)
            stack.enter_context(event.install_listener("numba:compile", monitor))
        stack.callback(_current_monitor.reset, _current_monitor.set(monitor))
        yield monitor.stage_seconds
        monitor.record_elapsed_time()
        if verbose:
            timings = [f"{name} {seconds:.2f} s" for name, seconds in monitor.stage_seconds.items()]
            monitor.progress_bar.set_description_str(", ".join(timings))


@contextlib.contextmanager
def time_stage(name: str) -> Iterator[None]:
    """Attribute the enclosed work to the stage ``name``, in the timings and the progress bar."""
    monitor = _current_monitor.get() or _CallMonitor()
    monitor.record_elapsed_time()
    monitor.stage_stack.append(name)
    monitor.update_description()
    try:
        yield
    finally:
        monitor.record_elapsed_time()
        monitor.stage_stack.pop()


def track_progress[Item](items: Iterable[Item], unit: str) -> Iterable[Item]:
    """Wrap ``items`` in a progress bar that appears if the call is verbose and the loop is slow."""
    monitor = _current_monitor.get()
    if monitor is None or monitor.progress_bar is None:
        return items
    return tqdm(items, desc=monitor.stage_stack[-1], unit=unit, leave=False, delay=0.2)


def log_progress(message: str) -> None:
    """Log ``message``, and also write it to stderr if the call is verbose."""
    logger.info("%s", message)
    if (monitor := _current_monitor.get()) and monitor.progress_bar is not None:
        monitor.progress_bar.write(message, file=sys.stderr)
