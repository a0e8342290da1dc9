"""A reader reads any part of an image for the window, and picks its bands and contrast."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from flowtex.api.options import Options
from flowtex.api.planes import with_stated_spacing
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Patch, ReadOptions, sample_boxes
from flowtex.io.labels.strokes import Grid, PlaneIndex
from flowtex.io.shared import StackMemo
from flowtex.io.sources import open_image
from flowtex.io.sources.axes import StackError
from flowtex.io.sources.joined import display_name
from flowtex.io.sources.raster import RGB
from flowtex.paint.sections import Section
from flowtex.store.cache import Cache
from flowtex.store.inputs import PlaneInput
from flowtex.view.pictures import value_range

READ_AT_ONCE = 1024
MOST_BANDS = 16
OPEN_PLANES = 4096
"""This many planes stay open, as a cut through depth reads from all of a volume's."""
DARK = 0.3
"""An image is dark if half of it lies below this part of the range that is displayed."""


@dataclass(frozen=True)
class StoredLevel:
    """This is a level of the file's own pyramid."""

    read: Callable[[Box], np.ndarray]
    box: Box
    step: tuple[float, float]
    """One of its pixels stands for this many of the image's, down and across."""


class ImageReader:
    def __init__(self, name: str, options: Options, cache: Cache) -> None:
        self.name, self._reading, self._cache = name, options.reading, cache
        self.title = Path(display_name(name)).name
        """The window calls the image by this name, which has no folder and no query of a URL."""
        try:
            self.info: ImageInfo = open_image(name, self._reading).info
        except StackError as error:
            stack = with_stated_spacing(error.stack, options)
            self._reading = replace(self._reading, stack=stack, shared=StackMemo())
            first = {axis.name: 0 for axis in stack}
            self.info = open_image(name, self._reading_at(first)).info
        self.section, self.grid = Section.of(self.info), Grid.of(self.info, options.reading)
        names = self.info.channels
        colours = [names.index(name) for name in RGB] if set(RGB) <= set(names) else []
        self.in_colour = bool(colours)
        """Whether the first three of `bands` are red, green and blue."""
        self.bands = [*colours, *(n for n in range(len(names)) if n not in colours)][:MOST_BANDS]
        """These channels are displayed."""
        self._input = lru_cache(OPEN_PLANES)(self._open)
        self.levels = lru_cache(8)(self._levels)
        sample = self._sample()
        self.limits = self._limits(sample)
        """This has the darkest and brightest value to display, for each of `bands`."""
        low, high = self.limits[0]
        self.is_dark = bool(sample.size and np.median(sample[:3]) < low + DARK * (high - low))

    def read(self, plane: PlaneIndex, box: Box) -> np.ndarray:
        """Return all the channels of a box on a stored plane."""
        return self._input(plane).read(box).pixels

    def close_planes(self) -> None:
        self._input.cache_clear()
        self.levels.cache_clear()

    def _reading_at(self, position: dict[str, int]) -> ReadOptions:
        return replace(self._reading, plane={**self._reading.plane, **position})

    def _open(self, plane: PlaneIndex, level: int | None = None) -> PlaneInput:
        position = {axis.name: n for axis, n in zip(self.info.stack, plane, strict=True)}
        reading = self._reading_at(position)
        if level:
            reading = replace(reading, level=level, pixel_size=None)
        return PlaneInput.of(open_image(self.name, reading), self._cache)

    def _levels(self, plane: PlaneIndex) -> list[StoredLevel]:
        inputs = [self._input(plane)]
        with suppress(FlowtexError):  # There are no more levels.
            for level in itertools.count(1) if self.info.box.area > READ_AT_ONCE**2 else ():
                inputs.append(self._open(plane, level))
        return list(map(self._as_level, inputs))

    def _as_level(self, opened: PlaneInput) -> StoredLevel:
        own, finest = opened.info.placement.base, self.info.placement.base
        step = own[4] / finest[4], own[0] / finest[0]
        return StoredLevel(lambda box: opened.read(box).pixels, opened.info.box, step)

    def _sample(self) -> np.ndarray:
        """Return valid pixels from all over the middle plane, with a row for each of `bands`."""
        middle = self._input(tuple(axis.size // 2 for axis in self.info.stack))
        patches = map(middle.read, sample_boxes(self.info.box, 128, 4))
        return np.concat([_valid(patch)[self.bands] for patch in patches], 1, dtype=np.float32)

    def _limits(self, sample: np.ndarray) -> list[tuple[float, float]]:
        if self.in_colour and self.info.dtype == np.uint8:
            return [(0, 255)] * len(self.bands)
        shared = [value_range(sample[:3].ravel())] * 3 if self.in_colour else []
        limits = [*shared, *map(value_range, sample[len(shared) :])]
        return [(low if low < high else high - 1, high) for low, high in limits]


def _valid(patch: Patch) -> np.ndarray:
    pixels, valid = patch
    return pixels.reshape(len(pixels), -1) if valid is None else pixels[:, valid]
