"""Read windows from the `Raster` of any format, and cache its decoded chunks."""

import hashlib
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box, cells
from flowtex.io import memory
from flowtex.io.image import ImageInfo, Patch, Source, row_bands
from flowtex.io.sources.colours import BandConversion
from flowtex.io.sources.location import Location
from flowtex.io.sources.raster import Raster, chunks_under

SMALLEST_BLOCK = 32


@dataclass(frozen=True)
class Recipe:
    """A recipe says how to reopen a source, and is pickled in its place.

    Each process follows it once, to reopen the source.
    """

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = field(compare=False)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


@lru_cache(maxsize=64)
def reopen(recipe: Recipe) -> Any:
    return recipe.function(*recipe.arguments)


@dataclass(frozen=True, eq=False)
class RasterSource(Source):
    info: ImageInfo
    conversion: BandConversion
    location: Location | None
    """The file, or None for an array in memory."""
    recipe: Recipe

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def raster(self) -> Raster:
        return self.conversion.raster

    def fingerprint(self) -> str:
        if self.location is None:
            info, content = self.info, hashlib.sha256()
            for _, (pixels, valid) in self.pieces(max(1, 2**22 // info.width)):
                content.update(np.ascontiguousarray(pixels).data)
                content.update(b"" if valid is None else np.packbits(valid).tobytes())
                content.update(b"|")
            return digest(info.box, info.channels, info.dtype.str, content.digest())
        files = [self.location, *map(Location.of, self.raster.sidecars)]
        with self._guard():
            versions = [self._version(file) for file in files]
        _, options, interpret = self.recipe.arguments
        return digest(self.location.address, options, interpret.__name__, versions)

    def _version(self, file: Location) -> str:
        """Return a digest that changes with the file, or with any file of a zarr store."""
        if self.info.shared and file.is_folder():
            return self.info.shared.get(file, lambda: digest(file.version()), changes=True)
        return digest(file.version())

    def read(self, box: Box) -> Patch:
        raster = self.raster
        if self.location is None or raster.chunk == (1, 1) or raster.slab or raster.mosaic:
            return self.conversion.patch(*self._fetch(box))
        rows, columns = (side * cells(SMALLEST_BLOCK, side) for side in raster.chunk)
        blocks = [block & self.info.box for block in chunks_under(box, rows, columns)]
        return self.conversion.patch(*Patch.joined(box, self._blocks(blocks)))

    def valid(self, box: Box) -> np.ndarray | None:
        raster, scanned = self.raster, self.raster.mask if self.raster.mosaic else None
        if scanned and not replace(self.conversion, raster=replace(raster, mask=None)).maskable:
            return scanned(box)
        return super().valid(box)

    def _blocks(self, blocks: list[Box]) -> Iterator[tuple[Box, Patch]]:
        """Yield each block. Those that are not cached are fetched together, to save calls."""
        missing = []
        for block in blocks:
            if stored := memory.decoded.get((self.recipe.token, block)):
                yield block, stored
            else:
                missing.append(block)
        most = self.raster.batch // (len(self.conversion.stored) * self.raster.dtype.itemsize)
        while missing:
            held, count = missing[0], 1
            while count < len(missing) and (held | missing[count]).area <= most:
                held, count = held | missing[count], count + 1
            fetched = self._fetch(held)
            for block in missing[:count]:
                stored = fetched if block == held else Patch.joined(block, [(held, fetched)])
                memory.keep_decoded((self.recipe.token, block), stored)
                yield block, stored
            del missing[:count]

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        whole, unit = self.info.box, self.raster.chunk[0]
        held = [(whole, kept)] if (kept := memory.decoded.get((self.recipe.token, whole))) else []
        for box in row_bands(whole, rows):
            if box.bottom > (done := held[-1][0].bottom if held else 0):
                more = Box(done, 0, cells(box.bottom, unit) * unit, whole.right) & whole
                held = [*held[-1:], (more, self._fetch(more))]
            stored = held[-1][1] if held[-1][0] == box and not kept else Patch.joined(box, held)
            yield box, self.conversion.patch(*stored)

    def _fetch(self, box: Box) -> Patch:
        """Return the samples as they are stored, and the mask band."""
        fetch, mask = self.raster.fetch, self.raster.mask
        with self._guard():
            return Patch(fetch(box, self.conversion.stored), mask(box) if mask else None)

    def _guard(self) -> AbstractContextManager[None]:
        return self.location.reading() if self.location else nullcontext()

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, (self.recipe,)
