"""The cores and memory that this process may use, and whether it is a forked child."""

import contextlib
import functools
import os
import sys
import time
from pathlib import Path, PurePosixPath

import joblib
import numba
import psutil

PROCESS_DIRECTORY, CGROUP_DIRECTORY = Path("/proc/self"), Path("/sys/fs/cgroup")
# SciPy's OpenBLAS has work space for this many callers at once.
MAX_THREADS = 64
# The flag in Linux's /proc/<pid>/stat of a process that was forked and has not called exec.
FORKED_WITHOUT_EXEC = 0x40
# The system counts CPU time in ticks of 10 ms.
MIN_LOAD_INTERVAL_SECONDS = 0.05

# joblib takes account of affinity and CPU quotas.
_count_allowed_cores = functools.cache(joblib.cpu_count)


def get_max_threads() -> int:
    """Return the upper bound on the thread count, for any ``n_jobs``."""
    return min(numba.config.NUMBA_NUM_THREADS, MAX_THREADS)


def count_available_cores() -> int:
    """Count the cores that this process may use, limited in a Dask worker by its thread count."""
    limits = [get_max_threads(), _count_allowed_cores()]
    with contextlib.suppress(KeyError, AttributeError, ValueError):  # not in a worker
        limits.append(sys.modules["distributed"].get_worker().state.nthreads)
    return min(limits)


def get_default_thread_count() -> int:
    """Return the number of available cores, or the ``numba.set_num_threads`` limit if lower."""
    try:
        numba.threading_layer()
    except ValueError:  # No limit was set, and reading it would start Numba's threads.
        return count_available_cores()
    return min(count_available_cores(), numba.get_num_threads())


class CpuLoadMonitor:
    """Measures the load that other processes put on the cores in this process's affinity mask."""

    def __init__(self) -> None:
        self._free_cores = float(MAX_THREADS)
        self._sample_time = -float("inf")
        self._other_cpu_seconds = 0.0

    def measure_free_cores(self) -> float:
        """Return the mean number of cores unused by other processes since the previous sample.

        Within MIN_LOAD_INTERVAL_SECONDS of that sample, return the previous result.
        """
        now = time.monotonic()
        if now - self._sample_time >= MIN_LOAD_INTERVAL_SECONDS:
            with contextlib.suppress(OSError):
                times_by_core = dict(enumerate(psutil.cpu_times(percpu=True)))
                if hasattr(os, "sched_getaffinity"):
                    allowed_cores = os.sched_getaffinity(0)
                else:
                    allowed_cores = set(times_by_core)
                allowed_times = [times_by_core[core] for core in allowed_cores & set(times_by_core)]
                other_cpu_seconds = sum(
                    core_times.user + core_times.system + getattr(core_times, "nice", 0)
                    for core_times in allowed_times
                )
                other_cpu_seconds -= time.process_time()
                interval = now - self._sample_time
                busy_cores = (other_cpu_seconds - self._other_cpu_seconds) / interval
                self._free_cores = len(allowed_cores) - busy_cores
                self._sample_time = now
                self._other_cpu_seconds = other_cpu_seconds
        return self._free_cores


def is_forked_child() -> bool:
    """Check for a forked child process on Linux, in which GNU OpenMP deadlocks or aborts.

    The child cannot detect whether its parent used OpenMP, through Numba or another library.
    """
    try:
        flags = (PROCESS_DIRECTORY / "stat").read_bytes().rpartition(b")")[2].split()[6]
    except OSError:
        return False
    return bool(int(flags) & FORKED_WITHOUT_EXEC)


def get_total_memory() -> int:
    """Return the physical memory in bytes, or the lowest limit of any enclosing cgroup.

    A container sees its own cgroup at the root, and a Slurm job's limit is set on an ancestor.
    """
    limits = [psutil.virtual_memory().total]
    with contextlib.suppress(OSError):
        for line in (PROCESS_DIRECTORY / "cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            # Only cgroup v1 lists controllers.
            limit_filename = "memory.limit_in_bytes" if controllers else "memory.max"
            path = PurePosixPath(group.lstrip("/"))
            for directory in (path, *path.parents):
                limit_path = CGROUP_DIRECTORY / controllers / directory / limit_filename
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    limits.append(int(limit_path.read_text()))
    return min(limits)
