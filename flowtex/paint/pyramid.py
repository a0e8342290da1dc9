"""An image at every zoom, for a viewer that must never wait for it.

A read gives at once the best that is in memory. Another thread fetches what is in view.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from flowtex.contract.window import Box, cells
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Patch, ReadOptions, sample_boxes
from flowtex.io.labels.strokes import Plane
from flowtex.io.shared import Shared
from flowtex.io.sources import open_image
from flowtex.io.sources.axes import StackError
from flowtex.io.sources.pyramid import CLOSE
from flowtex.io.sources.raster import RGB
from flowtex.paint.frames import Frame
from flowtex.store.cache import Cache
from flowtex.store.inputs import Input
from flowtex.view.pictures import value_range

TILE = 512
READ_AT_ONCE = 1024
THUMBNAIL = 64
KEPT_BYTES = 128_000_000
MOST_BANDS = 16


@dataclass(frozen=True)
class _Stored:
    """A level that the file holds."""

    read: Callable[[Box], Patch]
    box: Box
    step: tuple[float, float]
    """The image's pixels to one of its own, down and across."""


@dataclass(frozen=True)
class _Tile:
    pixels: np.ndarray
    missing: deque[Box]
    """The parts that still show a guess from another zoom."""


class Pyramid:
    def __init__(self, image: str, reading: ReadOptions, cache: Cache) -> None:
        try:
            self.info: ImageInfo = open_image(image, reading).info
        except StackError as error:
            reading = replace(reading, stack=error.stack, shared=Shared())
            first = {axis.name: 0 for axis in error.stack}
            self.info = open_image(image, replace(reading, plane={**reading.plane, **first})).info
        self._image, self._reading, self._cache = image, reading, cache
        names = self.info.channels
        colours = [names.index(name) for name in RGB] if set(RGB) <= set(names) else []
        self.in_colour = bool(colours)
        """Whether the first three of `bands` are red, green and blue."""
        self.bands = [*colours, *(n for n in range(len(names)) if n not in colours)][:MOST_BANDS]
        """The channels that are shown."""
        self._dtype = np.dtype(np.float32 if self.info.dtype.kind == "f" else self.info.dtype.name)
        self._tiles: dict[tuple[Plane, Frame], _Tile] = {}
        self._stored = lru_cache(maxsize=8)(self._open)
        self.limits = self._limits()
        """The darkest and brightest value to show, for each of `bands`."""

    def levels(self, bands: int | slice) -> list["Level"]:
        """Return the levels of one band, or of three bands as colours."""
        depth = max(2, (cells(max(self.info.box.shape), THUMBNAIL) - 1).bit_length() + 1)
        return [Level(self, bands, 2**n, self._dtype) for n in range(depth)]

    def read(self, plane: Plane, frame: Frame, bands: int | slice = slice(None)) -> np.ndarray:
        """What is known of a frame. The rest is black."""
        pixels = np.zeros((len(self.bands), *frame.cells.shape), self._dtype)[bands]
        tiles = {own: tile for (at, own), tile in self._tiles.copy().items() if at == plane}
        wanted = self._frames(frame)
        if not all(own in tiles for own in wanted):
            others = (own for own in tiles if own.stride != frame.stride)
            wanted = [*sorted(others, key=lambda own: -own.stride), *wanted]
        for own in filter(tiles.__contains__, wanted):
            frame.paste(pixels, own, tiles[own].pixels[bands])
        return pixels

    def fetch(self, plane: Plane, frame: Frame) -> Iterator[None]:
        """Read what is missing of a frame, pausing after each part."""
        wanted = self._frames(frame)
        for own in wanted:
            stored = self._best(plane, own.stride)
            if not (tile := self._tiles.get((plane, own))):
                side = max(1, int(READ_AT_ONCE * max(stored.step) / own.stride))
                tile = _Tile(self.read(plane, own), deque(own.cells.tiles(side)))
                self._tiles[plane, own] = tile
            while tile.missing:
                part = Frame(tile.missing[0], own.stride)
                tile.pixels[:, *part.cells.within(own.cells)] = self._shrunk(stored, part)
                tile.missing.popleft()
                yield
        self._forget({(plane, own) for own in wanted})

    def clear(self) -> None:
        self._tiles = {}
        self._stored.cache_clear()

    def _frames(self, frame: Frame) -> list[Frame]:
        around = frame.cells.aligned(TILE) & self.info.box.coarsened(frame.stride)
        return [Frame(tile, frame.stride) for tile in around.tiles(TILE)]

    def _forget(self, spared: set[tuple[Plane, Frame]]) -> None:
        """The finest go first, and of those the oldest: they are the quickest to read again."""
        size = sum(tile.pixels.nbytes for tile in self._tiles.values())
        for key in sorted(self._tiles, key=lambda key: key[1].stride):
            if size > KEPT_BYTES and key not in spared:
                size -= self._tiles.pop(key).pixels.nbytes

    def _best(self, plane: Plane, stride: int) -> _Stored:
        """The coarsest that is fine enough."""
        usable = (each for each in self._stored(plane) if max(each.step) <= stride * CLOSE)
        return max(usable, key=lambda each: each.step)

    def _open(self, plane: Plane) -> list[_Stored]:
        place = {axis.name: n for axis, n in zip(self.info.stack, plane, strict=True)}
        reading = replace(self._reading, plane={**self._reading.plane, **place})
        sources = [open_image(self._image, reading)]
        with suppress(FlowtexError):  # There are no more levels.
            for level in itertools.count(1) if self.info.box.area > READ_AT_ONCE**2 else ():
                sources += [open_image(self._image, replace(reading, level=level, pixel_size=None))]
        across, *_, down, _ = self.info.placement.base
        return [
            _Stored(
                each.read if each.info.windowed else Input.of(each, self._cache).read,
                each.info.box,
                (each.info.placement.base[4] / down, each.info.placement.base[0] / across),
            )
            for each in sources
        ]

    def _shrunk(self, stored: _Stored, frame: Frame) -> np.ndarray:
        """Each cell is the mean of four samples, so that a fine texture does not shimmer."""
        samples = 2 if frame.stride > max(stored.step) * CLOSE else 1

        def places(axis: int) -> np.ndarray:
            part = frame.cells.slices[axis]
            centres = (np.arange(part.start * samples, part.stop * samples) + 0.5) / samples
            own = centres * frame.stride / stored.step[axis]
            return own.astype(int).clip(max=stored.box.shape[axis] - 1)

        rows, columns = places(0), places(1)
        held = Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
        pixels = stored.read(held).pixels.take(rows - held.top, axis=1)[self.bands]
        pixels = np.nan_to_num(pixels.take(columns - held.left, axis=2))
        if samples == 1:
            return pixels
        corners = (pixels[:, y::2, x::2] for y in (0, 1) for x in (0, 1))
        return np.sum([each * np.float32(0.25) for each in corners], axis=0)

    def _limits(self) -> list[tuple[float, float]]:
        if self.in_colour and self.info.dtype == np.uint8:
            return [(0, 255)] * len(self.bands)
        stored = self._stored(tuple(axis.size // 2 for axis in self.info.stack))[0]
        patches = map(stored.read, sample_boxes(stored.box, 128, 4))
        values = np.concat([_valid(patch)[self.bands] for patch in patches], 1, dtype=np.float32)
        shared = [value_range(values[:3].ravel())] * 3 if self.in_colour else []
        limits = [*shared, *map(value_range, values[len(shared) :])]
        return [(low if low < high else high - 1, high) for low, high in limits]


def _valid(patch: Patch) -> np.ndarray:
    pixels, valid = patch
    return pixels.reshape(len(pixels), -1) if valid is None else pixels[:, valid]


class Level:
    """One zoom as an array of the stack's axes, y, x and any colours. It is read plane by plane."""

    def __init__(self, pyramid: Pyramid, bands: int | slice, stride: int, dtype: np.dtype) -> None:
        self._pyramid, self._bands, self.stride = pyramid, bands, stride
        self._sizes = tuple(axis.size for axis in pyramid.info.stack)
        self._cells = pyramid.info.box.coarsened(stride)
        colours = (3,) if isinstance(bands, slice) else ()
        self.shape = (*self._sizes, *self._cells.shape, *colours)
        self.dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype
        self.ndim, self.size = len(self.shape), int(np.prod(self.shape))
        self._whole: np.ndarray | None = None

    def __getitem__(self, key: Any) -> np.ndarray:
        key = (*(key if isinstance(key, tuple) else [key]), *[slice(None)] * self.ndim)
        plane, (rows, columns) = key[: len(self._sizes)], key[len(self._sizes) :][:2]
        if any(isinstance(each, slice) for each in plane) or not _are_slices([rows, columns]):
            return np.broadcast_to(np.zeros((), self.dtype), self.shape)[key[: self.ndim]]
        top, bottom, _ = rows.indices(self._cells.bottom)
        left, right, _ = columns.indices(self._cells.right)
        frame = Frame(Box(top, left, max(top, bottom), max(left, right)), self.stride)
        pixels = self._pyramid.read(tuple(map(int, plane)), frame, self._bands)
        pixels = np.moveaxis(pixels, 0, -1) if pixels.ndim == 3 else pixels
        return np.ascontiguousarray(pixels, self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """napari asks for the thumbnail's level once and keeps it, so `renew` fills that in."""
        if max(self._cells.shape) > THUMBNAIL:
            raise FlowtexError("this layer holds only what is in view. Use the image's own file.")
        if self._whole is None:
            self._whole = np.array(self[:])
        return self._whole

    def renew(self) -> None:
        if self._whole is not None:
            self._whole[...] = self[:]


def _are_slices(keys: Sequence[Any]) -> bool:
    return all(isinstance(key, slice) for key in keys)
