"""Read windows of a zarr array, and refuse one that is unsafe or has lost a chunk."""

from typing import Any

import zarr
from zarr.storage import StorePath, WrapperStore

from flowtex.errors import FlowtexError
from flowtex.io.sources.axes import Axes
from flowtex.io.sources.mapped import indexed_raster
from flowtex.io.sources.raster import Raster


class _Complete(WrapperStore):
    """This store raises an error for a missing chunk, which zarr would read as the fill value."""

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
    if refuse_pickle(name, array).attrs.get("all_chunks_written"):
        store = _Complete(array.store)
        store.name = name
        array = zarr.Array(zarr.AsyncArray(array.metadata, StorePath(store, array.path)))
    at_once = min(zarr.config.get("async.concurrency"), array.nchunks)
    return indexed_raster(name, array.__getitem__, array.dtype, array.chunks, axes, at_once)  # type: ignore[arg-type]


def refuse_pickle(name: str, array: zarr.Array) -> zarr.Array:
    """Return the array, unless it names `pickle` as a codec. Decoding that would run its code."""
    codecs = array.filters + array.compressors
    if any(getattr(codec, "codec_id", "") == "pickle" for codec in codecs):
        raise FlowtexError(f"{name}: it is stored with pickle, which flowtex never loads.")
    return array
