"""A pyramid holds an image at every zoom, for a viewer that must never wait for it.

`read` returns at once, with the finest data that is in memory. Another thread calls `fetch` to load
what is in view.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from flowtex.contract.window import Box, cells
from flowtex.errors import FlowtexError
from flowtex.io.labels.strokes import PlaneIndex
from flowtex.io.sources.pyramid import CLOSE
from flowtex.paint.crops import Crop
from flowtex.paint.reader import READ_AT_ONCE, ImageReader, StoredLevel
from flowtex.paint.sections import XY, Section

TILE = 512
THUMBNAIL = 64
CACHE_BYTES = 128_000_000


@dataclass(frozen=True)
class _Tile:
    pixels: np.ndarray
    missing: deque[Box]
    """These parts have not been read yet, and hold data from another zoom."""


class Pyramid:
    def __init__(self, reader: ImageReader, section: Section) -> None:
        self.section, self.reader, self._bands = section, reader, reader.bands
        dtype = reader.info.dtype
        self._dtype = np.dtype(np.float32 if dtype.kind == "f" else dtype.name)
        self._tiles: dict[tuple[PlaneIndex, Crop], _Tile] = {}

    def levels(self, bands: int | slice) -> list["LevelArray"]:
        """Return the levels of one band, or of three bands as colours."""
        depth = max(2, (cells(max(self.section.box.shape), THUMBNAIL) - 1).bit_length() + 1)
        return [LevelArray(self, bands, 2**n, self._dtype) for n in range(depth)]

    def read(self, plane: PlaneIndex, crop: Crop, bands: int | slice = slice(None)) -> np.ndarray:
        """Return a crop from the tiles in memory, at any zoom. Where there is none, it is black."""
        pixels = np.zeros((len(self._bands), *crop.cells.shape), self._dtype)[bands]
        tiles = {own: tile for (at, own), tile in self._tiles.copy().items() if at == plane}
        wanted = self._tiles_under(crop)
        if not all(own in tiles for own in wanted):
            others = (own for own in tiles if own.stride != crop.stride)
            wanted = [*sorted(others, key=lambda own: -own.stride), *wanted]
        for own in filter(tiles.__contains__, wanted):
            crop.paste(pixels, own, tiles[own].pixels[bands])
        return pixels

    def fetch(self, plane: PlaneIndex, crop: Crop) -> Iterator[None]:
        """Load the missing parts of a crop. Yield after each, so that the caller can stop."""
        wanted = self._tiles_under(crop)
        for own in wanted:
            stored = self._best_level(plane, own.stride)
            if not (tile := self._tiles.get((plane, own))):
                side = max(1, int(READ_AT_ONCE * max(stored.step) / own.stride))
                tile = _Tile(self.read(plane, own), deque(own.cells.tiles(side)))
                self._tiles[plane, own] = tile
            while tile.missing:
                part = Crop(tile.missing[0], own.stride)
                tile.pixels[:, *part.cells.within(own.cells)] = self._downsampled(stored, part)
                tile.missing.popleft()
                yield
        self._evict({(plane, own) for own in wanted})

    def _tiles_under(self, crop: Crop) -> list[Crop]:
        around = crop.cells.aligned(TILE) & self.section.box.coarsened(crop.stride)
        return [Crop(tile, crop.stride) for tile in around.tiles(TILE)]

    def _evict(self, spared: set[tuple[PlaneIndex, Crop]]) -> None:
        """Evict tiles to fit the cache, the finest and oldest first, as those load quickest."""
        size = sum(tile.pixels.nbytes for tile in self._tiles.values())
        for key in sorted(self._tiles, key=lambda key: key[1].stride):
            if size > CACHE_BYTES and key not in spared:
                size -= self._tiles.pop(key).pixels.nbytes

    def _best_level(self, plane: PlaneIndex, stride: int) -> StoredLevel:
        """Return the coarsest level that is fine enough."""
        if (section := self.section).name != XY:
            return StoredLevel(partial(section.read, self.reader.read, plane), section.box, (1, 1))
        usable = (each for each in self.reader.levels(plane) if max(each.step) <= stride * CLOSE)
        return max(usable, key=lambda each: each.step)

    def _downsampled(self, stored: StoredLevel, crop: Crop) -> np.ndarray:
        """Read a crop from a finer level. Each cell averages four pixels, to reduce aliasing."""
        samples = 2 if crop.stride > max(stored.step) * CLOSE else 1

        def positions(axis: int) -> np.ndarray:
            part = crop.cells.slices[axis]
            centres = (np.arange(part.start * samples, part.stop * samples) + 0.5) / samples
            own = centres * crop.stride / stored.step[axis]
            return own.astype(int).clip(max=stored.box.shape[axis] - 1)

        rows, columns = positions(0), positions(1)
        held = Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
        pixels = stored.read(held).take(rows - held.top, axis=1)[self._bands]
        pixels = np.nan_to_num(pixels.take(columns - held.left, axis=2))
        if samples == 1:
            return pixels
        corners = (pixels[:, y::2, x::2] for y in (0, 1) for x in (0, 1))
        return np.sum([each * np.float32(0.25) for each in corners], axis=0)


class LevelArray:
    """This presents one zoom to napari as an array, with the axes `(*stack, y, x[, colour])`."""

    def __init__(self, pyramid: Pyramid, bands: int | slice, stride: int, dtype: np.dtype) -> None:
        self._pyramid, self._bands, self.stride = pyramid, bands, stride
        self._sizes = tuple(axis.size for axis in pyramid.section.stack)
        self._cells = pyramid.section.box.coarsened(stride)
        colours = (3,) if isinstance(bands, slice) else ()
        self.shape = (*self._sizes, *self._cells.shape, *colours)
        self.dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
        self.ndim, self.size = len(self.shape), int(np.prod(self.shape))
        self._whole: np.ndarray | None = None

    def __getitem__(self, key: Any) -> np.ndarray:
        key = (*(key if isinstance(key, tuple) else [key]), *[slice(None)] * self.ndim)
        plane, (rows, columns) = key[: len(self._sizes)], key[len(self._sizes) :][:2]
        if any(isinstance(each, slice) for each in plane) or {type(rows), type(columns)} != {slice}:
            return np.broadcast_to(np.zeros((), self.dtype), self.shape)[key[: self.ndim]]
        top, bottom, _ = rows.indices(self._cells.bottom)
        left, right, _ = columns.indices(self._cells.right)
        crop = Crop(Box(top, left, max(top, bottom), max(left, right)), self.stride)
        pixels = self._pyramid.read(tuple(map(int, plane)), crop, self._bands)
        pixels = np.moveaxis(pixels, 0, -1) if pixels.ndim == 3 else pixels
        return np.ascontiguousarray(pixels, self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Return the whole level, which napari asks for only to draw the layer's thumbnail.

        napari keeps the array, so `update_thumbnail` later changes it in place.
        """
        if max(self._cells.shape) > THUMBNAIL:
            raise FlowtexError("this layer holds only what is in view. Use the image's own file.")
        if self._whole is None:
            self._whole = np.array(self[:])
        return self._whole

    def update_thumbnail(self) -> None:
        if self._whole is not None:
            self._whole[...] = self[:]
