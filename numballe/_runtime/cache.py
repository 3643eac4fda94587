"""A content-addressed disk cache with one file for each compiled kernel.

Entries are immutable and there is no index, so any number of processes and installations can use
one directory. A failed read is a cache miss, and a failed write is ignored. The directory is not
inside the package, because an uninstaller would not remove it from there.

An entry is pickled machine code, so write access to it allows code execution as its reader.
"""

import contextlib
import functools
import os
import pickle
import re
import stat
import sys
import tempfile
import uuid
import zlib
from pathlib import Path
from typing import Any

from numba import config

from numballe._runtime import numba_internals
from numballe._runtime.fingerprint import compute_fingerprint
from numballe._runtime.progress import logger

# Enough for all kernels, including pynndescent's, in several versions or for several processors.
MAX_CACHE_BYTES = 200e6
# Matches entries, and the temporary files of a process that was killed while writing.
_CACHE_FILE_PATTERN = re.compile(r"(.*-)?[0-9a-f]{32}")
# A symlink could point to any file of a trusted owner, and opening a FIFO would block.
_SAFE_OPEN_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def get_cache_directory() -> Path:
    if config.CACHE_DIR:
        return Path(config.CACHE_DIR, "numballe")
    # The XDG specification treats an empty or relative XDG_CACHE_HOME as unset.
    for parent in (
        numba_internals.get_user_cache_directory(),
        os.path.expanduser("~/.cache/numba"),
    ):
        if os.path.isabs(parent):
            return Path(parent, "numballe")
    raise FileNotFoundError(
        "numballe has no cache directory: NUMBA_CACHE_DIR is unset and the user has no home "
        "directory. Set NUMBA_CACHE_DIR."
    )


def _create_directory(path: Path) -> None:
    """Create ``path`` and its parents with mode 755; ``parents=True`` would not set their mode."""
    for directory in [*reversed(path.parents), path]:
        if not directory.is_dir():
            directory.mkdir(0o755, exist_ok=True)


def ensure_cache_directory() -> Path:
    """Create and return the cache directory. Raise OSError if it is not writable."""
    _create_directory(get_cache_directory())
    tempfile.TemporaryFile(dir=get_cache_directory()).close()
    return get_cache_directory()


def _is_trusted_file(file_status: os.stat_result) -> bool:
    """Check that only this user and root can write the file. Windows reports no owner."""
    if not hasattr(os, "geteuid"):
        return True
    is_writable_by_others = file_status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return (
        file_status.st_uid in (0, os.geteuid())
        and stat.S_ISREG(file_status.st_mode)
        and not is_writable_by_others
    )


def _open_cache_file(path: str, flags: int) -> int:
    return os.open(path, flags | _SAFE_OPEN_FLAGS)


def _read_entry(path: Path) -> bytes:
    with open(path, "rb", opener=_open_cache_file) as file:
        file_status = os.fstat(file.fileno())
        if not _is_trusted_file(file_status):
            raise PermissionError(
                f"Cache entry {path} is untrusted: uid={file_status.st_uid}, "
                f"mode={stat.filemode(file_status.st_mode)}."
            )
        # zlib's checksum prevents corrupt machine code from running.
        stored_name, _, content = zlib.decompress(file.read()).partition(b"\0")
    # Write access to the directory is enough to rename a trusted entry.
    if stored_name != path.name.encode():
        raise PermissionError(
            f"Cache entry {path} was written under the name {stored_name[:200]!r}."
        )
    return content


def _write_entry(path: Path, content: bytes) -> None:
    _create_directory(path.parent)
    temporary_path = path.with_name(uuid.uuid4().hex)
    try:
        with open(temporary_path, "xb", opener=functools.partial(os.open, mode=0o644)) as file:
            file.write(zlib.compress(path.name.encode() + b"\0" + content, 1))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@functools.cache
def _evict_entries_once(path: Path) -> None:
    """Evict the least recently used entries until the rest fit in MAX_CACHE_BYTES."""
    entries = []
    for entry in path.iterdir():
        with contextlib.suppress(OSError):  # another process may have evicted it
            if _CACHE_FILE_PATTERN.fullmatch(entry.name):
                file_status = entry.lstat()
                last_use_time = max(file_status.st_atime, file_status.st_mtime)
                entries.append((last_use_time, file_status.st_size, entry))
    total_bytes = 0
    for _, entry_bytes, entry in sorted(entries, reverse=True):
        total_bytes += entry_bytes
        if total_bytes > MAX_CACHE_BYTES:
            with contextlib.suppress(OSError):
                entry.unlink()


class DiskCache:
    """The cache entries of one function, with the interface that Numba's dispatcher expects."""

    def __init__(self, function: Any, options: Any) -> None:
        self._function, self._options = function, options

    @property
    def cache_path(self) -> str:
        return str(get_cache_directory())

    def _compute_entry_path(self, signature: Any, context: Any) -> Path:
        target = (
            numba_internals.get_target_description(context),
            config.BOUNDSCHECK,
            repr(config.OPT),
        )
        # A free-threaded build of Python has a different object layout.
        abi_flags = getattr(sys, "abiflags", "")
        argument_types = getattr(signature, "args", signature)
        function = self._function
        digest = compute_fingerprint(
            function.__module__, function, self._options, argument_types, target, abi_flags
        )
        return get_cache_directory() / f"{function.__name__.strip('<>')}-{digest}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            content = _read_entry(self._compute_entry_path(signature, context))
            return numba_internals.rebuild_compile_result(context, pickle.loads(content))
        except Exception as error:
            logger.debug("cache miss for kernel %s, compiling: %r", self._function.__name__, error)
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        if (content := numba_internals.serialize_compile_result(compile_result)) is None:
            return
        try:
            path = self._compute_entry_path(signature, compile_result.target_context)
            _write_entry(path, content)
            _evict_entries_once(get_cache_directory())
        except OSError as error:
            logger.debug("cache write failed for kernel %s: %r", self._function.__name__, error)
