"""Plot fit time against n_samples on a Swiss roll. Saves docs/images/growth.png."""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn import manifold

import numballe
from benchmarks.data import make_roll
from benchmarks.measure import measure_min_time

SAMPLE_COUNTS = (300, 1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000)
MAX_SKLEARN_SAMPLES = 30_000


def measure_fit_time(library, method, n_samples):
    X = make_roll(n_samples)[0]
    estimator = library.LocallyLinearEmbedding(n_neighbors=12, method=method, n_jobs=-1)
    return measure_min_time(lambda: estimator.fit(X), may_compile=library is numballe)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    figure, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
    for method, color in [("standard", "tab:blue"), ("ltsa", "tab:orange")]:
        for library, name, style in [
            (numballe, "numballe", "o-"),
            (manifold, "scikit-learn", "s--"),
        ]:
            sample_counts = [
                n_samples
                for n_samples in SAMPLE_COUNTS
                if library is numballe or n_samples <= MAX_SKLEARN_SAMPLES
            ]
            seconds = [measure_fit_time(library, method, n_samples) for n_samples in sample_counts]
            ax.loglog(sample_counts, seconds, style, color=color, label=f"{name}, {method}")
    ax.set(xlabel="samples", ylabel="seconds", title="Fitting a Swiss roll with 12 neighbours")
    ax.grid(alpha=0.3)
    ax.legend()
    figure.savefig(Path(__file__).parent.parent / "docs" / "images" / "growth.png")
