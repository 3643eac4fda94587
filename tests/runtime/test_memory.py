"""Memory limits under the cgroups of containers and clusters, and batching."""

import psutil
import pytest
from support import fit_lle, make_roll

from numballe._runtime import memory, system


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    def write_cgroup_files(membership, limits):
        (tmp_path / "cgroup").write_text(membership)
        for name, limit in limits.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{limit}\n")

    monkeypatch.setattr(system, "PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(system, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(memory, "get_memory_limit", memory.get_memory_limit.__wrapped__)
    return write_cgroup_files


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/\n", {"memory.max": 10**9}),
        ("0::/job/step\n", {"job/step/memory.max": "max", "job/memory.max": 10**9}),
        ("5:cpu,cpuacct:/a\n4:memory:/docker/a\n", {"memory/memory.limit_in_bytes": 10**9}),
        (
            "4:memory:/job\n0::/\n",
            {"memory/job/memory.limit_in_bytes": 10**9, "memory/memory.limit_in_bytes": 2**63},
        ),
    ],
    ids=["container-v2", "slurm-v2", "container-v1", "slurm-v1"],
)
def test_total_memory_respects_cgroup_limit(mock_cgroups, membership, limits):
    assert system.get_total_memory() == psutil.virtual_memory().total
    mock_cgroups(membership, limits)
    assert system.get_total_memory() == 10**9


def test_fit_above_cgroup_limit_raises_memory_error(mock_cgroups):
    mock_cgroups("0::/\n", {"memory.max": 10**9})
    with pytest.raises(MemoryError, match=r"container allows 0\.6 GB"):
        fit_lle(make_roll(12_000)[0], eigen_solver="dense")


@pytest.mark.parametrize(
    ("n_items", "expected"), [(0, []), (3, [slice(0, 3)]), (4, [slice(0, 3), slice(3, 4)])]
)
def test_batches_cover_every_item_once(n_items, expected):
    assert memory.split_into_batches(n_items, 3) == expected
