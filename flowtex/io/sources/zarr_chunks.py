"""Windows of a zarr array."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from zarr.storage import StorePath, WrapperStore

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.sources.axes import Axes
from flowtex.io.sources.raster import BATCH, Raster, check_size, chunked, picked


class _Complete(WrapperStore):
    """A store in which a missing chunk is damage. Zarr would read it as the fill value."""

    name = ""

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        if (chunk := await super().get(key, *args, **kwargs)) is None:
            raise FlowtexError(
                f"{self.name}: the chunk {key} is missing, though flowtex wrote it. Copy or "
                "write the store again. If you erased that part on purpose, remove the array's "
                "attribute 'all_chunks_written'."
            )
        return chunk


def zarr_raster(name: str, array: zarr.Array, axes: Axes) -> Raster:
    if inert(name, array).attrs.get("all_chunks_written"):
        store = _Complete(array.store)
        store.name = name
        array = zarr.Array(zarr.AsyncArray(array.metadata, StorePath(store, array.path)))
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
