"""Read windows of an array, by memory-mapping a local file or by indexing through a library."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.image import row_bands
from flowtex.io.memory import decoded, keep_decoded
from flowtex.io.sources.axes import Axes
from flowtex.io.sources.location import damaged
from flowtex.io.sources.raster import BATCH, Raster, band_names, check_size, chunked, select_bands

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
            for part in row_bands(box, rows):
                array = np.memmap(file, dtype, "r", offset, axes.shape, order)
                window[:, *part.within(box)] = select_bands(
                    axes.arranged(array[axes.index(part)]), bands
                )
        return window

    names, memory = band_names(axes.count), min(rows, axes.height) * row_bytes
    return Raster(axes.height, axes.width, names, dtype, fetch, chunk_bytes=memory)


def indexed_raster(
    name: str,
    read: Callable[[tuple[Any, ...]], np.ndarray],
    dtype: np.dtype,
    chunks: Sequence[int] | None,
    axes: Axes,
    at_once: int = 1,
    token: Hashable = None,
) -> Raster:
    """Describe an array that is read by indexing, as in zarr or HDF5.

    `read` takes numbers and slices, and decodes `at_once` of the `chunks` at a time.

    The `token` tells the array from others of the same name and shape.
    """
    chunks = [min(*each) for each in zip(chunks or [1] * len(axes.shape), axes.shape, strict=True)]
    check_size(name, axes.height, axes.width, axes.count, chunks)
    deep = {axis: at for axis, at in axes.plane.items() if axes.shared and chunks[axis] > 1}
    slab = {axis: at - at % chunks[axis] for axis, at in axes.plane.items() if deep}

    def read_plane(index: Sequence[Any]) -> np.ndarray:
        """Decode a window on all the planes of its chunks, as the others will soon ask for it."""
        if not (deep and axes.shared):
            return read(tuple(index))
        spans = {axis: slice(first, first + chunks[axis]) for axis, first in slab.items()}
        wide = tuple(spans.get(axis, at) for axis, at in enumerate(index))
        key = axes.shared.token, name, token, axes.shape, repr(wide)
        if (planes := decoded.get(key)) is None:
            keep_decoded(key, planes := read(wide), copies=4)
        own = (at - slab[axis] if axis in slab else slice(None) for axis, at in enumerate(index))
        return planes[tuple(own)].copy()

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        index = list(axes.index(box))
        if len(axes.channels) != 1:
            return select_bands(axes.arranged(read_plane(index)), bands)
        # Bands that share a chunk, or are all wanted, are read in one call. Others are read apart.
        apart = chunks[axes.channels[0]] == 1 and len(bands) < axes.count
        parts = []
        for run in [[band] for band in bands] if apart else [bands]:
            index[axes.channels[0]] = slice(min(run), max(run) + 1)
            parts.append(
                select_bands(axes.arranged(read_plane(index)), [n - min(run) for n in run])
            )
        return np.concat(parts) if apart else parts[0]

    chunk = chunks[axes.y], chunks[axes.x]
    # A call costs a millisecond, which counts only for small chunks.
    batch = BATCH if math.prod(chunk) < 512**2 or "://" in name else 0
    raster = chunked(name, axes.bands_shape, dtype, fetch, chunk, batch=batch)
    memory = 2 * at_once * math.prod(chunks) * dtype.itemsize  # Each is held encoded and decoded.
    return replace(raster, chunk_bytes=raster.chunk_bytes + memory, slab=tuple(slab.values()))
