"""Plot fit time against n_samples from the JSON files of ``python -m benchmarks.real --save``.

Each data set gets one log-log panel. Of repeated measurements, the fastest is plotted.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

DEFAULT_OUTPUT_PATH = Path(__file__).parent.parent / "docs" / "images" / "real_data.png"
LINE_STYLES = {
    "umap-learn": {"label": "umap-learn", "color": "tab:gray", "marker": "s", "linestyle": "--"},
    "standard": {"label": "numballe, standard", "color": "tab:blue", "marker": "o"},
    "elastic": {"label": "numballe, elastic", "color": "tab:orange", "marker": "o"},
}


def load_timings(paths):
    """Return the minimum seconds, indexed by panel title, estimator name and n_samples."""
    timings = defaultdict(lambda: defaultdict(dict))
    for path in paths:
        for dataset in json.loads(path.read_text())["datasets"]:
            title = f"{dataset['name']}, {dataset['n_features']} features"
            n_samples = dataset["n_samples"]
            for name in LINE_STYLES.keys() & dataset["fits"].keys():
                series = timings[title][name]
                seconds = dataset["fits"][name]["seconds"]
                series[n_samples] = min(seconds, series.get(n_samples, seconds))
    return timings


def plot_timings(timings):
    """Return a figure with one panel for each data set in ``timings``."""
    figure_size = (max(6, 2.8 * len(timings)), 3.6)
    figure, (axes,) = plt.subplots(
        1, len(timings), figsize=figure_size, sharey=True, squeeze=False, layout="constrained"
    )
    lines = {}
    for ax, (title, series) in zip(axes, timings.items(), strict=True):
        for name, style in LINE_STYLES.items():
            if name in series:
                n_samples, seconds = zip(*sorted(series[name].items()), strict=True)
                (lines[name],) = ax.loglog(n_samples, seconds, **style)
        ax.set(title=title, xlabel="samples")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.grid(alpha=0.3)
    axes[0].set_ylabel("seconds per fit")
    figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=3, frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=DEFAULT_OUTPUT_PATH, help="the image's path")
    arguments = parser.parse_args()
    if not (timings := load_timings(arguments.files)):
        parser.error(f"the files contain no fit named any of {', '.join(LINE_STYLES)}")
    plot_timings(timings).savefig(arguments.output, dpi=100)
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()
