"""Windows of an uncompressed array in a local file: `.npy`, raw TIFF and binary PPM."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.sources.axes import Axes
from flowtex.io.sources.location import damaged
from flowtex.io.sources.raster import Raster, band_names, check_size, picked

MAPPED_AT_ONCE = 8_000_000


def mapped_raster(
    name: str, path: Path, offset: int, dtype: np.dtype, axes: Axes, order: Literal["C", "F"] = "C"
) -> Raster:
    check_size(name, axes.height, axes.width, axes.count)
    needed, size = offset + math.prod(axes.shape) * dtype.itemsize, path.stat().st_size
    if size < needed:
        raise damaged(name, f"it has {size:,} bytes of {needed:,}")
    row_bytes = axes.width * axes.count * dtype.itemsize
    rows = max(1, MAPPED_AT_ONCE // row_bytes)

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        window = np.empty((len(bands), *box.shape), dtype.newbyteorder("="))
        with path.open("rb") as file:
            # Mapped pages count as the process's memory until unmapped, so each map is brief.
            for top in range(box.top, box.bottom, rows):
                part = Box(top, box.left, min(top + rows, box.bottom), box.right)
                array = np.memmap(file, dtype, "r", offset, axes.shape, order)
                window[:, *part.within(box)] = picked(axes.arranged(array[axes.index(part)]), bands)
        return window

    names, memory = band_names(axes.count), min(rows, axes.height) * row_bytes
    return Raster(axes.height, axes.width, names, dtype, fetch, chunk_bytes=memory)
