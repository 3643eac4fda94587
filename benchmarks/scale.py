"""Measure the accuracy of the automatic scale, and its cost on 20,000,000 memory-mapped samples.

Arguments: "shapes", "memmap", or both.
"""

import sys
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.measure import measure_time
from numballe import LocallyLinearEmbedding

SEEDS = range(100, 103)
SHAPES = {
    **{
        f"roll {n_samples:,}, noise {noise}": lambda seed, n_samples=n_samples, noise=noise: (
            data.make_roll(n_samples, noise, seed)
        )
        for n_samples, noise in [
            (2000, 0),
            (2000, 0.2),
            (20_000, 0),
            (20_000, 0.2),
            (200_000, 0),
            (200_000, 0.2),
            (200_000, 0.5),
        ]
    },
    "S-curve 20,000, noise 0.1": lambda seed: data.make_s_surface(20_000, 0.1, seed),
    "S-curve 200,000, noise 0.1": lambda seed: data.make_s_surface(200_000, 0.1, seed),
    "roll with a hole 20,000, noise 0.2": lambda seed: data.make_roll(20_000, 0.2, seed, hole=True),
    "nonuniform roll 20,000, noise 0.2": lambda seed: data.make_nonuniform_roll(20_000, 0.2, seed),
    "roll in 100 features 20,000, noise 0.2": lambda seed: data.rotate_into_dimension(
        data.make_roll(20_000, 0.2, seed), 100
    ),
}


def create_estimator(method):
    return LocallyLinearEmbedding(method=method, n_neighbors="auto", n_landmarks="auto")


def report_recovery():
    print("Seeds of 3 with R² ≥ 0.99 on both coordinates (lowest R²): hessian, ltsa, modified")
    for name, generate_data in SHAPES.items():
        columns = []
        for method in ("hessian", "ltsa", "modified"):
            min_scores = [
                data.compute_affine_r2(
                    create_estimator(method).fit_transform(X), ground_truth
                ).min()
                for X, ground_truth in map(generate_data, SEEDS)
            ]
            columns.append(
                f"{sum(score >= 0.99 for score in min_scores):2} ({min(min_scores):.3f})"
            )
        print(f"{name:40}", *columns, flush=True)


def report_memmap_cost(n_samples=20_000_000, batch_size=1_000_000):
    with tempfile.TemporaryDirectory() as directory:
        X = np.lib.format.open_memmap(Path(directory) / "X.npy", "w+", np.float64, (n_samples, 3))
        for start in range(0, n_samples, batch_size):
            X[start : start + batch_size], ground_truth = data.make_roll(batch_size, 0.2, start)
        create_estimator("ltsa").fit(X[:batch_size])  # Compile the kernels.
        tracemalloc.start()
        seconds, Z = measure_time(create_estimator("ltsa").fit_transform, X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    print(
        f"{n_samples:,} samples: {seconds:.1f} s, "
        f"{(peak_bytes - Z.nbytes) / 1e9:.2f} GB excluding the output, "
        f"R² {data.compute_affine_r2(Z[-batch_size:], ground_truth).min():.4f}"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for report_name in sys.argv[1:] or ["shapes", "memmap"]:
        {"shapes": report_recovery, "memmap": report_memmap_cost}[report_name]()
