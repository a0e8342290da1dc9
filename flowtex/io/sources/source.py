"""The one `Source`, over any format's `Raster`."""

import hashlib
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box, cells
from flowtex.io.image import ImageInfo, Patch
from flowtex.io.sources import recent
from flowtex.io.sources.colours import Reading
from flowtex.io.sources.location import Location
from flowtex.io.sources.raster import Raster


@dataclass(frozen=True)
class Recipe:
    """How to open something again in another process, which then does so only once."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = field(compare=False)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


@lru_cache(maxsize=64)
def follow(recipe: Recipe) -> Any:
    return recipe.function(*recipe.arguments)


def row_bands(whole: Box, rows: int) -> Iterator[Box]:
    for top in range(0, whole.bottom, rows):
        yield Box(top, 0, min(top + rows, whole.bottom), whole.right)


@dataclass(frozen=True, eq=False)
class RasterSource:
    name: str
    reading: Reading
    location: Location | None
    """None for an array from Python."""
    recipe: Recipe

    @property
    def raster(self) -> Raster:
        return self.reading.raster

    @cached_property
    def info(self) -> ImageInfo:
        raster, reading = self.raster, self.reading
        return ImageInfo(
            self.name,
            raster.height,
            raster.width,
            reading.channels,
            reading.dtype,
            reading.maskable,
            raster.placement,
            raster.chunk_bytes,
            raster.windowed,
            in_memory=self.location is None,
        )

    def fingerprint(self) -> str:
        if self.location is None:
            info, content = self.info, hashlib.sha256()
            rows = max(1, 2**22 // info.width)
            for _, (pixels, valid) in self.pieces(rows):
                content.update(np.ascontiguousarray(pixels).data)
                content.update(b"" if valid is None else np.packbits(valid).tobytes())
                content.update(b"|")
            return digest(info.box, info.channels, info.dtype.str, content.digest())
        files = [self.location, *map(Location.of, self.raster.sidecars)]
        with self._guard():
            return digest(self.recipe.arguments[1:], [file.version() for file in files])

    def read(self, box: Box) -> Patch:
        whole = self.info.box
        with self._guard():
            if self.location is None or self.raster.windowed or self.raster.chunk != whole.shape:
                return self._patch(box, self._fetch(box))
            if (samples := recent.recall(self.recipe.token)) is None:
                samples = recent.keep(self.recipe.token, self._fetch(whole))
            return self._patch(box, samples[:, *box.slices])

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        whole, unit = self.info.box, self.raster.chunk[0]
        held, samples = Box(0, 0, 0, 0), np.empty((0, 0, 0))
        for box in row_bands(whole, rows):
            with self._guard():
                parts = [samples[:, *(box & held).within(held)]] if (box & held).area else []
                if box.bottom > held.bottom:
                    held = Box(held.bottom, 0, cells(box.bottom, unit) * unit, whole.right) & whole
                    samples = self._fetch(held)
                    parts.append(samples[:, *(box & held).within(held)])
                patch = self._patch(box, parts[0] if len(parts) == 1 else np.concat(parts, axis=1))
            yield box, patch

    def _fetch(self, box: Box) -> np.ndarray:
        return self.raster.fetch(box, self.reading.stored)

    def _patch(self, box: Box, samples: np.ndarray) -> Patch:
        return self.reading.patch(samples, self.raster.mask(box) if self.raster.mask else None)

    def _guard(self) -> AbstractContextManager[None]:
        return self.location.reading() if self.location else nullcontext()

    def __reduce__(self) -> tuple[Any, ...]:
        return follow, (self.recipe,)
