"""Importing and running pynndescent, which has its own Numba caching and threading behaviour."""

import importlib
import importlib.metadata
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numba

from numballe._runtime import numba_internals, threads
from numballe._runtime.cache import DiskCache
from numballe._runtime.kernels import enable_compiler


def import_pynndescent() -> Any:
    """Import pynndescent with numballe's cache, and revert its change of THREADING_LAYER."""
    threading_layer = numba.config.THREADING_LAYER
    version = importlib.metadata.version("pynndescent")
    try:
        with (
            enable_compiler(),
            numba_internals.override_cache_factory(lambda function: DiskCache(function, version)),
        ):
            return importlib.import_module("pynndescent")
    finally:
        numba.config.THREADING_LAYER = threading_layer


_SUBPROCESS_SCRIPT = (
    "import pickle, sys; sys.path[:] = sys.argv[1:]; call = pickle.load(sys.stdin.buffer); "
    "pickle.dump(call(), sys.stdout.buffer)"
)


def call_third_party_parallel[Result](function: Callable[[], Result]) -> Result:
    """Run third-party parallel Numba code, in a subprocess if it is unsafe in this process."""
    if threads.can_use_numba_threads():
        with enable_compiler(), threads.limit_numba_threads(threads.get_thread_count()):
            return function()
    process = subprocess.run(
        [sys.executable, "-c", _SUBPROCESS_SCRIPT, *sys.path],
        input=pickle.dumps(function),
        stdout=subprocess.PIPE,
        env={
            **os.environ,
            "NUMBA_NUM_THREADS": str(threads.get_thread_count()),
            "NUMBA_DISABLE_JIT": "0",
        },
        check=True,
    )
    return pickle.loads(process.stdout)
