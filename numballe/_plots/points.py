"""Scatter plots that stay legible at any number of samples."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
lazy from matplotlib.patheffects import withStroke
lazy from mpl_toolkits.mplot3d.proj3d import proj_transform

from numballe._methods.registry import METHODS
from numballe._plots.colors import Palette, build_palette, draw_legend
from numballe._runtime.arrays import Floats, Ints, sample_indices

# Beyond this, markers hide each other and take long to draw, so points are binned into pixels,
# or in three dimensions subsampled.
MAX_MARKERS = 30_000
SAMPLES_PER_PIXEL, MAX_PIXELS = 4, 600
MIN_OPACITY = 0.45
# The minimum distance between two annotations, as a fraction of the axes.
ANNOTATION_SPACING = 0.04
MAX_MEDOID_CANDIDATES = 200
# This many of a seam's pairs are joined by lines. All of them would cover the plot.
MAX_SEAM_LINES = 12


def select_components(
    embedding: Floats, components: tuple[int, ...], max_components: int
) -> tuple[Floats, list[str]]:
    """Return the columns to plot, and their names. One component is plotted against the index."""
    n_components = embedding.shape[1]
    if n_components == 1:
        return np.column_stack([embedding, np.arange(len(embedding))]), ["component 0", "sample"]
    is_in_range = all(0 <= index < n_components for index in components)
    if not (2 <= len(components) <= max_components and is_in_range):
        expected = "two" if max_components == 2 else "two or three"
        raise ValueError(
            f"components must be {expected} indices from 0 to {n_components - 1}, not {components}."
        )
    return embedding[:, list(components)], [f"component {index}" for index in components]


def has_isotropic_axes(estimator: Any) -> bool:
    method = METHODS.get(getattr(estimator, "method_", getattr(estimator, "method", "")))
    return method is not None and method.has_isotropic_axes


def compute_extents(points: Floats, equal_aspect: bool) -> Floats:
    """Return the data range that spans the plot along each axis."""
    extents = np.ptp(points, axis=0).clip(1e-300)
    return np.full_like(extents, extents.max()) if equal_aspect else extents


def select_spaced_points(positions: Floats, spacing: float) -> Ints:
    """Select points greedily, in order, that are more than ``spacing`` apart."""
    is_available, selected = np.ones(len(positions), bool), []
    while is_available.any():
        selected.append(is_available.argmax())
        is_available &= np.abs(positions - positions[selected[-1]]).max(axis=1) > spacing
    return np.array(selected)


def _draw_pixels(ax: Any, points: Floats, palette: Palette, equal_aspect: bool) -> Any:
    """Give each pixel the colour of a random sample in it, and an opacity by its density."""
    low, high = points.min(axis=0), points.max(axis=0)
    shape = compute_extents(points, False) / compute_extents(points, equal_aspect)
    max_resolution = min(
        np.sqrt(len(points) / SAMPLES_PER_PIXEL / shape.prod().clip(1e-6)), MAX_PIXELS
    )
    width, height = resolution = (max_resolution * shape).astype(int).clip(1)
    relative_positions = (points - low) / compute_extents(points, False)
    cells = (relative_positions * resolution).astype(int).clip(max=resolution - 1)
    pixels = cells[:, 1] * width + cells[:, 0]
    plotted_indices = np.zeros(width * height, int)
    order = np.random.default_rng(0).permutation(len(points))
    plotted_indices[pixels[order]] = order
    image = palette.mappable.to_rgba(palette.values[plotted_indices])
    counts = np.bincount(pixels, minlength=width * height)
    density = np.log1p(counts) / np.log1p(np.percentile(counts[counts > 0], 90))
    image[:, 3] = (counts > 0) * (MIN_OPACITY + (1 - MIN_OPACITY) * density.clip(max=1))
    extent = low[0], high[0], low[1], high[1]
    artist = ax.imshow(
        image.reshape(height, width, 4), origin="lower", extent=extent, aspect="auto"
    )
    ax.use_sticky_edges = False
    ax.autoscale()
    return artist


def _annotate_labels(ax: Any, points: Floats, palette: Palette, equal_aspect: bool) -> None:
    """Annotate each label's medoid, the most frequent first, where there is no overlap."""
    projected = points
    if ax.name == "3d":
        projected = np.column_stack(proj_transform(*points.T, ax.get_proj())[:2])
    positions = projected / compute_extents(projected, equal_aspect)
    groups = [np.flatnonzero(palette.values == code) for code in range(len(palette.names))]
    codes, medoids = np.argsort([-len(group) for group in groups], kind="stable"), []
    for code in codes:
        candidates = groups[code][sample_indices(len(groups[code]), MAX_MEDOID_CANDIDATES)]
        medoids.append(
            candidates[cdist(positions[candidates], positions[candidates]).sum(axis=1).argmin()]
        )
    text_style = {
        "fontsize": "x-small",
        "ha": "center",
        "va": "center",
        "zorder": 10,
        "parse_math": False,
    }
    text_style["path_effects"] = [withStroke(linewidth=2, foreground="white")]
    for index in select_spaced_points(positions[medoids], ANNOTATION_SPACING):
        ax.text(
            *points[medoids[index]],
            palette.short_labels[codes[index]],
            in_layout=False,
            **text_style,
        )


def draw_seam(ax: Any, endpoints: Floats) -> list[Any]:
    """Mark both ends of the (m, 2, 2 or 3) pairs, and join some that are spread along the seam."""
    lines = endpoints[np.argsort(endpoints[:, :, 0].min(axis=1))][
        sample_indices(len(endpoints), MAX_SEAM_LINES)
    ]
    artists = ax.plot(
        *endpoints.reshape(-1, endpoints.shape[2]).T, ".", color="tab:red", markersize=2, zorder=3
    )
    for line in lines:
        artists += ax.plot(*line.T, "o-", color="tab:red", linewidth=0.5, markersize=3, alpha=0.7)
    return artists


def get_seam_endpoints(estimator: Any) -> Floats | None:
    """Return the (m, 2, n_components) coordinates of a fit's seam, or None if it has none."""
    model: Any = getattr(estimator, "_model", None)
    if not getattr(model, "is_cut", False):
        return None
    return np.ldexp(model.row_coordinates[estimator.seam_], model.exponent)


def draw_points(
    ax: Any,
    points: Floats,
    color: Any = None,
    cmap: Any = None,
    equal_aspect: bool = False,
    **style: Any,
) -> Any:
    """Draw the points with a legend or a colour bar. ``style`` goes to ``scatter``."""
    n_samples, is_2d = len(points), points.shape[1] == 2
    palette = build_palette(np.zeros(n_samples, int) if color is None else color, n_samples, cmap)
    if n_samples > MAX_MARKERS and is_2d:
        artist = _draw_pixels(ax, points, palette, equal_aspect)
    else:
        plotted_indices = sample_indices(n_samples, MAX_MARKERS)
        default_style = {
            "c": palette.mappable.to_rgba(palette.values[plotted_indices]),
            "s": np.clip(20_000 / n_samples, 2, 25),
            "linewidths": 0,
        }
        artist = ax.scatter(*points[plotted_indices].T, **default_style | style)
    if color is not None:
        draw_legend(ax, palette)
    if palette.short_labels:
        _annotate_labels(ax, points, palette, equal_aspect)
    if equal_aspect:  # The units are meaningful, so the ticks stay.
        ax.set_aspect("equal", adjustable="datalim")
    elif is_2d:
        ax.set(xticks=[], yticks=[])
    else:  # The grid stays, because it shows the depth.
        ax.set(xticklabels=[], yticklabels=[], zticklabels=[])
        ax.xaxis.labelpad = ax.yaxis.labelpad = ax.zaxis.labelpad = -10
    if not is_2d:  # Shrink the box, because matplotlib leaves no room for the third label.
        ax.set_box_aspect(None, zoom=0.88)
        ax.set_anchor("W")
    return artist
