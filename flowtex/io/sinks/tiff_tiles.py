"""The pixels of a TIFF: compressed on many threads, then laid down in order."""

import contextlib
import hashlib
import math
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.result import Reader, ResultInfo, by_plane
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.spool import Spool
from flowtex.io.sinks.stacks import time_and_depth
from flowtex.io.sinks.windows import TILE, largest_label, walk

_CLASSIC_LIMIT = 4_000_000_000
"""Bytes of tiles above which 32-bit offsets will not do."""


class Tiles:
    """A result's compressed tiles, made in the order that is cheap and kept for TIFF's order."""

    def __init__(self, spool: Spool, info: ResultInfo, levels: list[Box], dtype: np.dtype) -> None:
        self.info, self.levels, self.dtype, self._spool = info, levels, dtype, spool
        self._tile = tuple(min(TILE, 16 * math.ceil(size / 16)) for size in info.shape[-2:])
        self._axes = time_and_depth(info).values()
        pages = (*(axis.size for axis in self._axes), fmt.planes(info))
        self._places = [
            np.zeros((*pages, *level.coarsened(TILE).shape, 2), np.int64) for level in levels
        ]
        self.leading = pages if pages[-1] > 1 else pages[:-1]
        """The sizes along time, depth and bands, where there are such."""
        self._checksums = np.zeros(self._places[0].shape[:-1], np.uint32)

    def store(self, place: dict[str, int], level: int, box: Box, data: np.ndarray) -> None:
        import imagecodecs

        position = [place[axis.name] for axis in self._axes]
        for band, pixels in enumerate(data.reshape(-1, *box.shape)):
            for part in box.tiles(TILE):
                tile = np.zeros(self._tile, self.dtype)
                tile[: part.shape[0], : part.shape[1]] = pixels[part.within(box)]
                # With no predictor, as Bio-Formats refuses the one for floats.
                packed = imagecodecs.deflate_encode(tile.tobytes(), level=1)
                index = *position, band, part.top // TILE, part.left // TILE
                self._places[level][index] = self._spool.put(packed)
                if level == 0:
                    self._checksums[index] = zlib.crc32(packed)

    def digest(self) -> str:
        """Text that differs for other pixels."""
        return hashlib.sha256(self._checksums.tobytes()).hexdigest()

    def write(self, path: Path, pages: list[dict[str, Any]], **options: Any) -> None:
        """`pages` has tifffile's options for each level."""
        import tifffile

        size = sum(int((places[..., 1] + 16).sum()) for places in self._places)
        with tifffile.TiffWriter(path, bigtiff=size > _CLASSIC_LIMIT, **options) as file:
            for level, places, page in zip(self.levels, self._places, pages, strict=True):
                file.write(
                    (self._spool.get(*place) for place in places.reshape(-1, 2)),
                    shape=(*self.leading, *level.shape),
                    dtype=self.dtype,
                    tile=self._tile,
                    compression="adobe_deflate",
                    software="flowtex",
                    **{"photometric": "minisblack", "metadata": None, **page},
                )


@contextlib.contextmanager
def compressed(
    folder: Path, info: ResultInfo, levels: list[Box], read: Reader, workers: int
) -> Iterator[Tiles]:
    # The narrowest type that holds the ids, since viewers colour 8-bit labels best.
    dtype = np.min_scalar_type(largest_label(info, read, workers)) if info.labels else info.dtype
    with (folder / "tiles").open("w+b") as file:
        tiles = Tiles(Spool(file), info, levels, dtype)
        for place, plane in by_plane(info, read):
            walk(levels, partial(tiles.store, place), info, plane, workers)
        yield tiles
    (folder / "tiles").unlink()
