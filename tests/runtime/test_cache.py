"""The disk cache never loads stale or untrusted code, and its failures never fail a call."""

import errno
import os
import shutil
import stat
import sys
import types
from pathlib import Path

import numba
import pytest
from numba.core import event
from support import fit_without_warnings, make_s_surface

from numballe._runtime import cache

SOURCE = """
from typing import NamedTuple
from numballe._runtime.kernels import serial_kernel, subroutine
import settings

OFFSETS = (10, 20)

class Pair(NamedTuple):
    left: int
    right: int

@subroutine
def double_value(x):
    return 2 * x

@serial_kernel
def evaluate_pair(pair):
    return double_value(pair.left) + OFFSETS[0] + settings.INCREMENT
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "numballe"


@pytest.fixture
def run_kernel(cache_directory, monkeypatch):
    """Provide a function that reimports a kernel, runs it, and returns (result, was_compiled)."""

    def import_and_run(source=SOURCE, increment=100):
        settings, module = types.ModuleType("settings"), types.ModuleType("edited")
        settings.INCREMENT = increment
        monkeypatch.setitem(sys.modules, "settings", settings)
        monkeypatch.setitem(sys.modules, "edited", module)
        exec(source, vars(module))
        with event.install_recorder("numba:compile") as compilations:
            return module.evaluate_pair(module.Pair(1, 3)), bool(compilations.buffer)

    return import_and_run


def test_fingerprint_ignores_comments_and_line_numbers(run_kernel):
    assert run_kernel() == (112, True)
    assert run_kernel("# A comment.\n\n" + SOURCE) == (112, False)


def test_fingerprint_changes_with_callees_constants_and_fields(run_kernel):
    assert run_kernel() == (112, True)
    assert run_kernel(SOURCE.replace("2 * x", "5 * x")) == (115, True)
    assert run_kernel(SOURCE.replace("(10, 20)", "(30, 20)")) == (132, True)
    swapped_fields = SOURCE.replace("left: int\n    right: int", "right: int\n    left: int")
    assert run_kernel(swapped_fields) == (116, True)
    assert run_kernel(increment=200) == (212, True)
    assert run_kernel() == (112, False)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:900] + bytes(8) + content[908:],
    ],
    ids=["empty", "truncated", "overwritten"],
)
def test_corrupt_entry_is_replaced(run_kernel, cache_directory, corrupt):
    run_kernel()
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert [run_kernel(), run_kernel()] == [(112, True), (112, False)]


@pytest.mark.parametrize("error_code", [errno.ENOSPC, errno.EROFS])
def test_unwritable_cache_is_read_and_not_modified(
    run_kernel, cache_directory, monkeypatch, error_code
):
    def raise_write_error(content, level):
        raise OSError(error_code, "cannot write")

    run_kernel()
    original_entries = list(cache_directory.iterdir())
    # Permissions do not apply to root, so simulate the failure.
    monkeypatch.setattr(cache.zlib, "compress", raise_write_error)
    assert [run_kernel(), run_kernel(increment=0)] == [(112, False), (12, True)]
    assert list(cache_directory.iterdir()) == original_entries


def test_kernel_runs_if_cache_directory_cannot_be_created(run_kernel, cache_directory):
    cache_directory.touch()
    assert [run_kernel(), run_kernel()] == [(112, True), (112, True)]


requires_posix_permissions = pytest.mark.skipif(
    not hasattr(os, "geteuid"), reason="needs POSIX permissions"
)


@requires_posix_permissions
def test_permissions_do_not_depend_on_umask(run_kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "new"))
    numba.config.reload_config()
    previous_umask = os.umask(0)
    try:
        run_kernel()
    finally:
        os.umask(previous_umask)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in sorted(tmp_path.rglob("*"))]
    assert modes == [0o755, 0o755, 0o644]


@requires_posix_permissions
@pytest.mark.parametrize(("owner_uid", "is_loaded"), [(0, True), (1000, True), (1001, False)])
def test_entry_loads_only_if_owned_by_user_or_root(run_kernel, monkeypatch, owner_uid, is_loaded):
    run_kernel()
    fstat = os.fstat
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(
        os, "fstat", lambda file: os.stat_result([*fstat(file)[:4], owner_uid, *fstat(file)[5:]])
    )
    assert run_kernel() == (112, not is_loaded)


@requires_posix_permissions
@pytest.mark.parametrize(
    "modify_entry",
    [
        lambda entry: entry.chmod(0o664),
        lambda entry: entry.chmod(0o646),
        lambda entry: entry.symlink_to(entry.rename(entry.with_name("elsewhere"))),
        lambda entry: (entry.unlink(), os.mkfifo(entry)),
    ],
    ids=["group-writable", "world-writable", "symlink", "fifo"],
)
def test_untrusted_entry_is_replaced(run_kernel, cache_directory, modify_entry):
    run_kernel()
    modify_entry(*cache_directory.iterdir())
    assert [run_kernel(), run_kernel()] == [(112, True), (112, False)]


def test_renamed_entry_is_not_loaded(run_kernel, cache_directory):
    run_kernel()
    (entry,) = cache_directory.iterdir()
    run_kernel(increment=0)
    (other_entry,) = set(cache_directory.iterdir()) - {entry}
    other_entry.replace(entry)
    assert run_kernel() == (112, True)


def test_cache_key_includes_python_abi_flags(run_kernel, monkeypatch):
    run_kernel()
    monkeypatch.setattr(sys, "abiflags", "other", raising=False)
    assert run_kernel() == (112, True)


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME applies only on Linux")
@pytest.mark.parametrize("xdg_cache_home", ["", "relative"])
def test_cache_directory_is_never_the_working_directory(
    run_kernel, xdg_cache_home, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    numba.config.reload_config()
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", xdg_cache_home)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert cache.get_cache_directory() == Path.home() / ".cache/numba/numballe"
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)  # a user with no home directory
    assert run_kernel() == (112, True)
    assert not list(tmp_path.iterdir())


def test_eviction_removes_least_recently_used_entries(run_kernel, cache_directory, monkeypatch):
    cache_directory.mkdir()
    stale_entry = cache_directory / ("a-" + "0" * 32)
    recent_entry = cache_directory / ("b-" + "0" * 32)
    unrelated_file = cache_directory / "c"
    for path, times in ((stale_entry, (2, 2)), (recent_entry, (3, 1)), (unrelated_file, (1, 1))):
        path.write_bytes(bytes(10**6))
        os.utime(path, times)
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 1.5e6)
    assert [run_kernel(), run_kernel()] == [(112, True), (112, False)]
    assert not stale_entry.exists()
    assert recent_entry.exists()
    assert unrelated_file.exists()


def test_concurrent_processes_write_the_same_missing_entry(run_fit_script, tmp_path):
    fit_without_warnings(make_s_surface(300)[0]).score(make_s_surface(300, seed=1)[0])
    directory = tmp_path / "cache/numballe"
    entry_pattern = "_hash_rows-*"
    shutil.copytree(
        cache.get_cache_directory(), directory, ignore=shutil.ignore_patterns(entry_pattern)
    )
    output = run_fit_script(
        """
        from sklearn.model_selection import GridSearchCV

        grid = {"n_neighbors": [10, 12]}
        search = GridSearchCV(LocallyLinearEmbedding(), grid, cv=2, n_jobs=2, error_score="raise")
        print(search.fit(make_s_curve(600, random_state=0)[0]).best_score_)
        """,
        NUMBA_CACHE_DIR=str(tmp_path / "cache"),
    )
    assert float(output) > 0.5
    assert list(directory.glob(entry_pattern))
