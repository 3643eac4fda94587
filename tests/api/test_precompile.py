"""precompile reaches every kernel. CI also runs this with bounds checks."""

import sys

import numba
import pytest

import numballe
from numballe._runtime.cache import DiskCache
from numballe._runtime.parallel import parallel_kernel


def test_precompile_reaches_every_kernel(monkeypatch):
    values = {
        id(value): value
        for name, module in list(sys.modules.items())
        if name.startswith("numballe.")
        for value in vars(module).values()
    }.values()
    parallel_kernels = [value for value in values if isinstance(value, parallel_kernel)]
    serial_kernels = [
        value for value in values if isinstance(getattr(value, "_cache", None), DiskCache)
    ]
    for kernel in parallel_kernels:
        monkeypatch.delitem(vars(kernel), "_entries", raising=False)
    assert any(numballe.precompile(nndescent=False).iterdir())
    assert len(parallel_kernels) > 20
    assert [kernel._function for kernel in parallel_kernels if "_entries" not in vars(kernel)] == []
    assert serial_kernels and [kernel for kernel in serial_kernels if not kernel.signatures] == []


def test_precompile_raises_for_unwritable_directory(tmp_path, monkeypatch):
    (tmp_path / "numballe").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    with pytest.raises(OSError, match="numballe"):
        numballe.precompile()
