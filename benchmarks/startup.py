"""Time whole processes with a warm and an empty Numba cache, against scikit-learn.

The argument "fashion" adds 20,000 images. "umap" adds first fits of 100,000 token embeddings.
"""

import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks.measure import measure_time

README_EXAMPLE = """
from sklearn.datasets import make_swiss_roll
from {library} import LocallyLinearEmbedding
X, _ = make_swiss_roll(n_samples=1000, noise=0.2, random_state=42)
Z = LocallyLinearEmbedding(n_components=2, n_neighbors=10, random_state=42).fit_transform(X)
"""
FASHION_EXAMPLE = """
from benchmarks.data import load_fashion_mnist
from {library} import LocallyLinearEmbedding
LocallyLinearEmbedding(n_neighbors=12, n_jobs=-1).fit(load_fashion_mnist(20_000)[0])
"""
TOKEN_EXAMPLE = """
from benchmarks.data import load_token_embeddings
import {library}
{estimator}.fit(load_token_embeddings(100_000)[0])
"""
TOKEN_ESTIMATORS = {
    "numballe": "numballe.LocallyLinearEmbedding(method='elastic')",
    "umap": "umap.UMAP(compatibility_layout=False)",
}


def measure_script_time(source, library, cache_directory, **fields):
    """Return the wall-clock seconds of a new Python process that runs ``source``."""
    command = [sys.executable, "-c", source.format(library=library, **fields)]
    # Allow bytecode caching, because an installed package has compiled bytecode.
    environment = {**os.environ, "NUMBA_CACHE_DIR": cache_directory, "PYTHONDONTWRITEBYTECODE": ""}
    return measure_time(lambda: subprocess.run(command, env=environment, check=True))[0]


def report_startup(name, source, n_repeats):
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_seconds = measure_script_time(source, "numballe", cache_directory)
        pairs = [
            (
                measure_script_time(source, "numballe", cache_directory),
                measure_script_time(source, "sklearn.manifold", cache_directory),
            )
            for _ in range(n_repeats)
        ]
    warm_seconds, sklearn_seconds = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{name}: scikit-learn {sklearn_seconds:.2f} s; "
        f"warm cache {warm_seconds:.2f} s (ratio {warm_seconds / sklearn_seconds:.2f}); "
        f"empty cache {cold_seconds:.1f} s ({cold_seconds - sklearn_seconds:+.1f} s)",
        flush=True,
    )


if __name__ == "__main__":
    report_startup("README example", README_EXAMPLE, n_repeats=9)
    if "fashion" in sys.argv:
        report_startup("fashion 20,000", FASHION_EXAMPLE, n_repeats=1)
    for library, estimator in TOKEN_ESTIMATORS.items() if "umap" in sys.argv else ():
        with tempfile.TemporaryDirectory() as directory:
            seconds = measure_script_time(TOKEN_EXAMPLE, library, directory, estimator=estimator)
        print(f"tokens 100,000, {library}: empty cache {seconds:.1f} s", flush=True)
