"""Compress the tiles of a TIFF on many threads, and then write them in order."""

import hashlib
import math
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib

from flowtex.contract.window import Box
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.spool import Spool
from flowtex.io.sinks.stacks import time_and_depth
from flowtex.io.sinks.windows import TILE, largest_label, walk

_CLASSIC_LIMIT = 4_000_000_000
"""A file whose tiles take more bytes than this is written as a BigTIFF."""


class Tiles:
    """This keeps a result's compressed tiles in a spool, since TIFF needs them in another order."""

    def __init__(
        self, spool: Spool, info: ResultInfo, levels: list[Box], read: Reader, workers: int
    ) -> None:
        self.info, self.levels, self._spool = info, levels, spool
        # The narrowest type that holds the ids, since viewers colour 8-bit labels best.
        largest = largest_label(info, read, workers) if info.labels else 0
        self.dtype = np.min_scalar_type(largest) if info.labels else info.dtype
        self._tile = tuple(min(TILE, 16 * math.ceil(size / 16)) for size in info.shape[-2:])
        self._axes = time_and_depth(info).values()
        pages = (*(axis.size for axis in self._axes), fmt.band_count(info))
        self._index = [
            np.zeros((*pages, *level.coarsened(TILE).shape, 3), np.int64) for level in levels
        ]
        """Each level has every tile's start and length in the spool, and its checksum."""
        self.leading = pages if pages[-1] > 1 else pages[:-1]
        """The sizes of the time, depth and band axes, for those that the result has."""
        walk(levels, self._store, info, read, workers)

    def _store(self, place: dict[str, int], level: int, box: Box, data: np.ndarray) -> None:
        index = self._index[level][*(place[axis.name] for axis in self._axes)]
        for band, pixels in enumerate(data.reshape(-1, *box.shape)):
            for part in box.tiles(TILE):
                tile = np.zeros(self._tile, self.dtype)
                tile[: part.shape[0], : part.shape[1]] = pixels[part.within(box)]
                if self.info.labels and (label := tile.min()) == tile.max():
                    packed = _deflate_one_label(int(label), tile.shape, tile.dtype)
                else:
                    packed = _deflate(tile)
                entry = *self._spool.put(packed), zlib.crc32(packed)
                index[band, part.top // TILE, part.left // TILE] = entry

    def digest(self) -> str:
        """Return a hash of the pixels, which is made from the tiles' checksums."""
        return hashlib.sha256(self._index[0][..., 2].tobytes()).hexdigest()

    def write(self, path: Path, pages: list[dict[str, Any]], **options: Any) -> None:
        """Write the TIFF. `pages` has tifffile's options for each level."""
        import tifffile

        size = sum(int((index[..., 1] + 16).sum()) for index in self._index)
        with tifffile.TiffWriter(path, bigtiff=size > _CLASSIC_LIMIT, **options) as file:
            for level, index, page in zip(self.levels, self._index, pages, strict=True):
                file.write(
                    (self._spool.get(start, length) for start, length, _ in index.reshape(-1, 3)),
                    shape=(*self.leading, *level.shape),
                    dtype=self.dtype,
                    tile=self._tile,
                    compression="adobe_deflate",
                    software="flowtex",
                    **{"photometric": "minisblack", "metadata": None, **page},
                )


@lru_cache(maxsize=64)
def _deflate_one_label(label: int, shape: tuple[int, ...], dtype: np.dtype) -> bytes | bytearray:
    """Compress a tile of one label. Most of a slide's tiles are such, and it is done only once."""
    return _deflate(np.full(shape, label, dtype))


def _deflate(tile: np.ndarray) -> bytes | bytearray:
    """Compress a tile. There is no predictor, as Bio-Formats refuses the one for floats.

    ISA-L packs floats as tightly as libdeflate in a quarter of the time, but not so labels.
    """
    import imagecodecs

    compress = isal_zlib.compress if tile.dtype.kind == "f" else imagecodecs.deflate_encode
    return compress(tile.tobytes(), level=1)
