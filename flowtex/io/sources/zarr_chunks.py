"""Windows of a zarr array."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import zarr

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.sources.axes import Axes
from flowtex.io.sources.raster import BATCH, Raster, check_size, chunked, picked


def zarr_raster(name: str, array: zarr.Array, axes: Axes) -> Raster:
    inert(name, array)
    chunk = min(array.chunks[axes.y], axes.height), min(array.chunks[axes.x], axes.width)
    check_size(name, axes.height, axes.width, axes.count, array.chunks)

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        index = list(axes.index(box))
        if len(axes.channels) != 1 or list(bands) == list(range(axes.count)):
            return picked(axes.arranged(array[tuple(index)]), bands)
        index[axes.channels[0]] = list(bands)
        return axes.arranged(array.oindex[tuple(index)])

    # A call to zarr costs a millisecond, which counts only for small chunks.
    small = math.prod(chunk) < 512**2 or "://" in name
    raster = chunked(name, axes.bands_shape, array.dtype, fetch, chunk, batch=BATCH if small else 0)
    # Zarr decodes several chunks at a time, each held both encoded and decoded.
    at_once = min(zarr.config.get("async.concurrency"), array.nchunks)
    memory = 2 * at_once * math.prod(array.chunks) * array.dtype.itemsize
    return replace(raster, chunk_bytes=raster.chunk_bytes + memory)


def inert(name: str, array: zarr.Array) -> zarr.Array:
    """Zarr 2 lets a store name `pickle` as its codec, and decoding would then run its code."""
    codecs = array.filters + array.compressors
    if any(getattr(codec, "codec_id", "") == "pickle" for codec in codecs):
        raise FlowtexError(f"{name}: it is stored with pickle, which flowtex never loads.")
    return array
