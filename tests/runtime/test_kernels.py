"""Kernel compilation in a new interpreter."""

import shutil
from pathlib import Path

import numballe


def test_kernels_compile_from_zip_archive_with_jit_disabled(run_fit_script, tmp_path):
    package = Path(numballe.__file__).parent
    archive = shutil.make_archive(tmp_path / "archive", "zip", package.parent, package.name)
    output = run_fit_script(
        """
        import numba, numballe
        from numballe._runtime.kernels import serial_kernel

        print(numballe.__file__, embed_s_curve(8000).shape)
        assert serial_kernel(lambda x: np.isfinite(max(x, 1.0)))(2.0)
        assert numba.njit(embed_s_curve) is embed_s_curve
        """,
        PYTHONPATH=archive,
        NUMBA_DISABLE_JIT="1",
    )
    assert output.startswith(archive) and output.strip().endswith("(8000, 2)")


def test_fit_with_warm_cache_compiles_nothing_and_imports_no_extras(run_fit_script):
    source = """
        import sys
        from numba.core import event

        with event.install_recorder("numba:compile") as compilations:
            embed_s_curve(8000, method="modified")
        extras = {"pynndescent", "matplotlib", "dask", "tqdm"}
        print(len(compilations.buffer), sorted(extras & set(sys.modules)))
        """
    output = run_fit_script(source)
    if not output.startswith("0 "):  # The cache was cold.
        output = run_fit_script(source)
    assert output.strip() == "0 []"
