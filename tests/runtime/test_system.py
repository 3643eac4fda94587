"""The measurement of CPU load."""

import types

import psutil

from numballe._runtime import system


def test_load_counts_only_other_processes_on_allowed_cores(monkeypatch):
    clock = types.SimpleNamespace(monotonic=lambda: now, process_time=lambda: 1.5 * now)
    monkeypatch.setattr(system, "time", clock)
    monkeypatch.setattr(system.os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    monkeypatch.setattr(
        psutil, "cpu_times", lambda percpu: [types.SimpleNamespace(user=now, system=0)] * 8
    )
    monitor = system.CpuLoadMonitor()
    free_cores = []
    for now in (10, 11):  # noqa: B007
        free_cores.append(monitor.measure_free_cores())
    assert free_cores == [3, 1.5]
