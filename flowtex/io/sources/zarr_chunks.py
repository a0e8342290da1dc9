"""Windows of a zarr array."""

import math
from collections.abc import Sequence

import numpy as np
import zarr

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.sources import recent
from flowtex.io.sources.axes import Axes
from flowtex.io.sources.raster import (
    LARGEST_WINDOWED_CHUNK,
    Fetch,
    Raster,
    band_names,
    check_size,
    picked,
)


def zarr_raster(name: str, array: zarr.Array, axes: Axes) -> Raster:
    inert(name, array)
    chunk = min(array.chunks[axes.y], axes.height), min(array.chunks[axes.x], axes.width)
    check_size(name, axes.height, axes.width, axes.count, array.chunks)

    def decode(box: Box, bands: Sequence[int]) -> np.ndarray:
        index = list(axes.index(box))
        if len(axes.channels) != 1 or list(bands) == list(range(axes.count)):
            return picked(axes.arranged(array[tuple(index)]), bands)
        index[axes.channels[0]] = list(bands)
        return axes.arranged(array.oindex[tuple(index)])

    windowed = math.prod(chunk) <= LARGEST_WINDOWED_CHUNK
    # Small chunks are asked for several at a time, since each call to zarr costs a millisecond.
    rows, columns = (side * max(1, 512 // side) for side in chunk)
    fetch: Fetch = decode
    if windowed and rows * columns * axes.count * array.dtype.itemsize <= recent.LARGEST_PART:
        whole = Box(0, 0, axes.height, axes.width)
        fetch = recent.by_blocks(decode, array.dtype, whole, rows, columns)
    # Zarr decodes several chunks at a time, each held both encoded and decoded.
    at_once = min(zarr.config.get("async.concurrency"), array.nchunks)
    memory = 2 * at_once * math.prod(array.chunks) * array.dtype.itemsize
    if not windowed:
        memory += 2 * chunk[0] * axes.width * axes.count * array.dtype.itemsize
    names = band_names(axes.count)
    return Raster(axes.height, axes.width, names, array.dtype, fetch, chunk, memory, windowed)


def inert(name: str, array: zarr.Array) -> zarr.Array:
    """Zarr 2 lets a store name `pickle` as its codec, and decoding would then run its code."""
    codecs = array.filters + array.compressors
    if any(getattr(codec, "codec_id", "") == "pickle" for codec in codecs):
        raise FlowtexError(f"{name}: it is stored with pickle, which flowtex never loads.")
    return array
