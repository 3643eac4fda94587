"""The sketches of an index's rows, in a layout for SIMD loads of many rows at once."""

from typing import NamedTuple

import numpy as np

from numballe._runtime.arrays import Floats, Ints
from numballe._runtime.simd_float32 import PANEL_WIDTH


class SketchTiles(NamedTuple):
    """Ranges of nearby rows. Tile t has the rows ``bounds[t]:bounds[t + 1]``."""

    bounds: Ints
    panels: Floats  # (tiles, panels in a tile, entries, PANEL_WIDTH)
    boxes: Floats  # (tiles, 2, box axes): the minimum and maximum coordinates
    centers: Floats  # (tiles, box axes)


def allocate_aligned(shape: tuple[int, ...]) -> Floats:
    """Allocate a float32 array aligned to a cache line. A load that straddles two costs double."""
    buffer = np.empty(int(np.prod(shape)) + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][: len(buffer) - 16].reshape(shape)


def build_sketch_tiles(sketches: Floats, n_box_axes: int, bounds: Ints) -> SketchTiles:
    n_tiles, tile_sizes = len(bounds) - 1, np.diff(bounds)
    n_panels = -(-tile_sizes.max() // PANEL_WIDTH)
    panels = allocate_aligned((n_tiles, n_panels, sketches.shape[1], PANEL_WIDTH))
    for tile, tile_size in enumerate(tile_sizes):
        rows = sketches[bounds[tile] : bounds[tile + 1]]
        n_full, n_remaining = divmod(tile_size, PANEL_WIDTH)
        full_rows, remaining_rows = rows[: tile_size - n_remaining], rows[tile_size - n_remaining :]
        panels[tile, :n_full] = full_rows.reshape(n_full, PANEL_WIDTH, sketches.shape[1]).mT
        # NaN pads the last panel, because it fails every comparison.
        panels[tile, n_full:] = np.nan
        panels[tile, n_full : n_full + 1, :, :n_remaining] = remaining_rows.T
    box_coordinates, starts = sketches[:, 1 : 1 + n_box_axes].copy(), bounds[:-1]
    boxes = np.stack(
        [ufunc.reduceat(box_coordinates, starts) for ufunc in (np.minimum, np.maximum)], axis=1
    )
    centers = np.add.reduceat(box_coordinates, starts) / tile_sizes[:, None]
    return SketchTiles(bounds, panels, boxes, centers.astype(np.float32))
