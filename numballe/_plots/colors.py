"""The mapping of labels or numbers to colours, and to a legend or a colour bar."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.constants import golden
lazy from matplotlib.colors import ListedColormap, hsv_to_rgb

from numballe._runtime.arrays import Floats

# More colours are indistinguishable: integers then get a colour bar, and labels get annotations.
MAX_DISTINCT_COLORS = 20
# Only the most frequent labels get a legend entry each. The others have one in common.
MAX_LEGEND_ENTRIES = 100
LEGEND_ROWS = 26
# Names this short, such as cluster numbers, are used as annotations directly.
MAX_SHORT_LABEL_LENGTH = 3


def import_pyplot() -> Any:
    try:
        import matplotlib.pyplot
    except ImportError as error:
        raise ImportError("Plotting needs matplotlib: install numballe's 'plot' extra.") from error
    return matplotlib.pyplot


@dataclass(frozen=True, eq=False)
class Palette:
    """``mappable`` colours each sample's value. For labels, a value is an index into ``names``."""

    values: Floats
    mappable: Any
    names: list[str]
    n_unnamed: int = 0

    @property
    def short_labels(self) -> list[str]:
        """The annotation of each label, if there are too many labels for distinct colours."""
        if len(self.names) <= MAX_DISTINCT_COLORS:
            return []
        if max(map(len, self.names)) <= MAX_SHORT_LABEL_LENGTH:
            return self.names
        return [str(index + 1) for index in range(len(self.names))]


def _choose_label_colormap(n_values: int) -> Any:
    if n_values <= MAX_DISTINCT_COLORS:
        return "tab10" if n_values <= 10 else "tab20"
    # Steps of the golden angle keep consecutive hues far apart.
    indices = np.arange(n_values)
    saturation_value = np.array([[0.85, 0.9], [0.9, 0.6], [0.45, 0.85], [0.55, 0.65]])[indices % 4]
    return ListedColormap(hsv_to_rgb(np.column_stack([indices * golden % 1, saturation_value])))


def _build_label_palette(labels: Any, cmap: Any) -> Palette:
    plt = import_pyplot()
    names, codes, frequencies = np.unique(labels, return_inverse=True, return_counts=True)
    frequent = np.sort(np.argsort(-frequencies, kind="stable")[:MAX_LEGEND_ENTRIES])
    legend_indices = np.full(len(names), np.nan)
    legend_indices[frequent] = np.arange(len(frequent))
    colors = plt.get_cmap(cmap or _choose_label_colormap(len(frequent))).with_extremes(
        bad="lightgrey"
    )
    n_colors = colors.N if len(frequent) <= colors.N <= MAX_DISTINCT_COLORS else len(frequent)
    mappable = plt.cm.ScalarMappable(plt.Normalize(-0.5, n_colors - 0.5), colors)
    return Palette(
        legend_indices[codes], mappable, list(map(str, names[frequent])), len(names) - len(frequent)
    )


def convert_to_text(values: Any) -> Any:
    """Return a fixed-width string array. NumPy has no direct cast to one from ``StringDType``."""
    values = np.asarray(values)
    return (values.astype(object) if values.dtype.kind == "T" else values).astype(str)


def build_palette(color: Any, n_values: int, cmap: Any) -> Palette:
    plt, color = import_pyplot(), np.asarray(color)
    if color.shape != (n_values,):
        raise ValueError(
            f"color must hold one value for each of {n_values} samples, not shape {color.shape}."
        )
    if color.dtype.kind not in "fiumM":
        return _build_label_palette(convert_to_text(color), cmap)
    if color.dtype.kind != "f":
        distinct, ranks = np.unique(color, return_inverse=True)
        if len(distinct) <= MAX_DISTINCT_COLORS:
            return _build_label_palette(color, cmap)
        color = color if color.dtype.kind in "iu" else ranks
    values = np.ma.masked_invalid(color.astype(float))
    colors = plt.get_cmap(cmap or "viridis").with_extremes(bad="lightgrey")
    norm = plt.Normalize(*np.nanpercentile(values.filled(np.nan), [0.5, 99.5]))
    return Palette(values, plt.cm.ScalarMappable(norm, colors), [])


def draw_legend(ax: Any, palette: Palette) -> None:
    if not palette.names:
        ax.figure.colorbar(palette.mappable, ax=ax)
        return
    names, layout = palette.names, {}
    colors = list(palette.mappable.to_rgba(np.arange(len(names))))
    if palette.short_labels:
        pairs = zip(palette.short_labels, names, strict=True)
        names = [
            name if short_label == name else f"{short_label}  {name}" for short_label, name in pairs
        ]
        layout = {"fontsize": "x-small", "handletextpad": 0.1, "columnspacing": 0.6}
    if palette.n_unnamed:
        names, colors = [*names, f"{palette.n_unnamed:,} rarer labels"], [*colors, "lightgrey"]
    legend = ax.legend(
        [import_pyplot().Line2D([], [], ls="", marker="o", color=color) for color in colors],
        ["-"] * len(names),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        frameon=False,
        ncols=-(-len(names) // LEGEND_ROWS),
        **layout,
    )
    # Set afterwards, so that matplotlib does not interpret "_" and "$".
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)
