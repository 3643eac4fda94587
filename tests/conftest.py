import os
import subprocess
import sys
import textwrap

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

from numballe._runtime import system, threads

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

FIT_SCRIPT_PREAMBLE = """
import numpy as np
from sklearn.datasets import make_s_curve
from numballe import LocallyLinearEmbedding

def embed_s_curve(n_samples, **parameters):
    X = make_s_curve(n_samples, random_state=0)[0]
    return LocallyLinearEmbedding(n_neighbors=12, **parameters).fit_transform(X)
"""


@pytest.fixture
def force_parallel(monkeypatch):
    """Dispatch even the smallest loop to the thread pool."""
    monkeypatch.setattr(threads, "MIN_PARALLEL_NANOSECONDS", 0)
    monkeypatch.setattr(threads, "MIN_ACTIVE_POOL_NANOSECONDS", 0)


@pytest.fixture(params=[3, 8], ids="{} threads".format)
def mock_thread_count(request, monkeypatch, force_parallel):
    """Run every loop on this many threads, regardless of the machine's core count."""
    for name in ("get_max_threads", "count_available_cores", "get_default_thread_count"):
        monkeypatch.setattr(system, name, lambda: request.param)
    return request.param


@pytest.fixture
def run_script(tmp_path):
    """Provide a function that runs a script with extra environment variables and returns stdout."""

    def run_in_subprocess(source, **environment):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        process = subprocess.run(
            [sys.executable, path],
            env={**os.environ, **environment},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    return run_in_subprocess


@pytest.fixture
def run_fit_script(run_script):
    """Provide ``run_script`` for scripts that use the names in FIT_SCRIPT_PREAMBLE."""

    def run_with_preamble(source, **environment):
        return run_script(FIT_SCRIPT_PREAMBLE + textwrap.dedent(source), **environment)

    return run_with_preamble
