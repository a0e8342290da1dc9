"""Tasks read an input image by window, with no data filled in, and check that it is unchanged."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box, cells
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Legend, Patch, Source
from flowtex.io.memory import DECODED_BYTES
from flowtex.store import holes
from flowtex.store.cache import Cache
from flowtex.store.tiles import TileStore

SMALL_PIXELS = 512 * 512
"""A file up to this size is decoded by each task that needs it, and not copied into the cache."""
SLAB_BYTES = 2**25
"""A slab is a set of planes that share a file's chunks. At most this much of one is decoded at
once, unless a single chunk is larger."""
SLAB_SIDE = 256
QUICK_SECONDS = 0.002
_copying: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()


@dataclass(eq=False)
class PlaneInput:
    source: Source | None
    """This is None on a worker if the image is an array. Its cached copy is then read."""
    info: ImageInfo
    cache: Cache
    identity: str
    """The source's fingerprint when it was opened. All that is made from it is keyed by this."""
    gain: float = 1.0
    offset: float = 0.0
    """The gain and the offset map the image's range onto the one that a model was trained on."""
    legend: Legend = field(default_factory=dict)
    """The classes of an input that holds labels."""
    local: bool = False
    """Whether no other process will read it, so that an array needs no copy."""
    slab: Sequence[tuple[Source, str]] = ()
    """The planes that are decoded and copied with it, each with its identity."""
    _next_check: float = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._inodes = list(map(_inode, self.info.files))

    @classmethod
    def of(
        cls, source: Source, cache: Cache, gain: float = 1.0, offset: float = 0.0
    ) -> "PlaneInput":
        return cls(source, source.info, cache, source.fingerprint(), gain, offset)

    @property
    def key(self) -> str:
        return digest(self.cache.environments, self.identity, self.gain, self.offset)

    @property
    def planes(self) -> Sequence["PlaneInput"]:
        return [self]

    def occupied(self) -> list[Box]:
        """Return boxes, which may overlap, outside of which all the labels are 0."""
        boxes = self.source.occupied() if self.source else None
        return [self.info.box] if boxes is None else boxes

    def check_unchanged(self, *, thorough: bool = False) -> None:
        """Raise if the file is no longer the one that was opened.

        Unless `thorough` is set, URLs are not checked, and slow checks are spaced so that they
        take at most a fiftieth of the run's time.
        """
        if self.info.in_memory or self.source is None:
            return
        # A store that was swapped for another may be swapped back, so that is looked for each time.
        began, inodes = time.monotonic(), list(map(_inode, self.info.files))
        if self.info.shared and (thorough or inodes != self._inodes):
            self.info.shared.forget()
        due = began >= self._next_check and "://" not in self.info.name
        if thorough or due or inodes != self._inodes:
            self._check_identity(self.source)
            took, self._inodes = time.monotonic() - began, inodes
            self._next_check = began + 50 * took if took > QUICK_SECONDS else 0

    @cached_property
    def copies(self) -> list[TileStore]:
        """The cached copies of the pixels and any mask, if the image is slow to read by window."""
        info = self.info
        cheap = not info.in_memory and (info.windowed or info.box.area <= SMALL_PIXELS)
        return [] if self.local or (cheap and not self.slab) else self._copies_of(self.identity)

    def _copies_of(self, identity: str) -> list[TileStore]:
        info = self.info
        parts: list[tuple[tuple[int, ...], np.dtype]]
        parts = [((len(info.channels), *info.box.shape), info.dtype.newbyteorder("="))]
        if info.maskable:
            parts.append((info.box.shape, np.dtype(bool)))
        side = self._sides[1]
        key = partial(digest, identity, side, self.cache.environments)
        return [TileStore(self.cache, key(shape), shape, dtype, side) for shape, dtype in parts]

    @cached_property
    def _sides(self) -> tuple[int, int]:
        """The side of the squares that are decoded at once, and that of the copy's chunks."""
        bands, unit = len(self.info.channels), max(self.info.chunk)
        side = 512 if bands <= 16 else 128
        if not self.slab:
            return side, side
        # A slab is decoded in whole chunks of the file. A volume's narrow tiles want smaller ones.
        column = len(self.slab) * bands * self.info.dtype.itemsize
        decoded = unit * max(min(side, math.isqrt(SLAB_BYTES // column)) // unit, 1)
        parts = cells(decoded, SLAB_SIDE)
        return parts * cells(decoded, parts), cells(decoded, parts)

    def is_copied(self) -> bool:
        return not any(copy.lacking([self.info.box]) for copy in self.copies)

    def copy(self) -> None:
        """Decode the image into the store."""
        if self.source is None:
            raise FlowtexError(
                f"{self.cache.root}: the copy of {self.info.name} is gone. Run again."
            )
        for box, patch in self.source.pieces(self.copies[0].side):
            self._put(self.copies, box, patch)

    def _put(self, copies: Sequence[TileStore], box: Box, patch: Patch) -> None:
        self.check_unchanged()
        mask = np.ones(box.shape, bool) if patch.valid is None else patch.valid
        for copy, data in zip(copies, (patch.pixels, mask), strict=False):
            copy.put(box, data.astype(copy.dtype, order="C"))

    def read(self, box: Box) -> Patch:
        """Return a window in the file's own type."""
        if not self.copies:
            assert self.source
            return self.source.read(box)
        parts = [copy.read(box, partial(self._copy_again, copy)) for copy in self.copies]
        return Patch(parts[0], parts[1] if len(parts) > 1 and not parts[1].all() else None)

    def valid(self, box: Box) -> np.ndarray | None:
        if not self.info.maskable:
            return None
        if self.copies:
            return self.copies[1].read(box, partial(self._copy_again, self.copies[1]))
        assert self.source
        return self.source.valid(box)

    def pixels(self, box: Box) -> np.ndarray:
        """Return a window as nodes get it: as float32, with no data filled in, and rescaled."""
        pixels, valid = self.read(box)
        if valid is not None and not valid.all():
            around = box.grown(holes.MARGIN) & self.info.box
            wider = self.read(around)
            assert wider.valid is not None
            pixels = holes.filled(wider.pixels, wider.valid)[:, *box.within(around)]
        if (self.gain, self.offset) == (1, 0):
            return np.ascontiguousarray(pixels, np.float32)
        pixels = np.multiply(pixels, np.float32(self.gain), dtype=np.float32, order="C")
        return np.add(pixels, np.float32(self.offset), out=pixels)

    def intensities(self, box: Box) -> np.ndarray:
        """Return a window in the file's own values, with NaN at no data."""
        return self.read(box).with_nan()

    def labels(self, box: Box, dtype: np.dtype) -> np.ndarray:
        """Return a window of an image of ids, with 0 at no data."""
        pixels, valid = self.read(box)
        return (pixels[0] if valid is None else np.where(valid, pixels[0], 0)).astype(dtype)

    def _check_identity(self, source: Source) -> None:
        if source.fingerprint() != self.identity:
            raise FlowtexError(f"{self.info.name} has changed since it was opened. Run again.")

    def _copy_again(self, copy: TileStore, chunk: Box) -> None:
        box = chunk.aligned(self._sides[0]) & self.info.box
        place = (self.slab[0][1], box) if self.slab else self.identity
        with _copying.setdefault(place, threading.Lock()):
            if copy.get(chunk) is not None:
                return
            for source, identity in self.slab:
                self._put(self._copies_of(identity), box, source.read(box))
            if not self.slab:
                if self.source and self.info.in_memory:
                    self._check_identity(self.source)
                self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        source = None if self.info.in_memory else self.source
        fields = self.info, self.cache, self.identity, self.gain, self.offset, self.legend
        return PlaneInput, (source, *fields, False, self.slab)


def share_chunks(planes: Sequence[PlaneInput], in_volume: bool) -> None:
    """Have those planes of one input that lie in the same chunks decoded together, and once.

    Each tile of a volume reads many planes, so its chunks would not stay in memory until the next
    tile wants them. A large volume is therefore copied even if a chunk holds one plane.
    """
    info, slabs = planes[0].info, defaultdict[Hashable, list[tuple[Source, str]]](list)
    size = len(planes) * info.box.area * len(info.channels) * info.dtype.itemsize
    large = in_volume and size > DECODED_BYTES and max(info.chunk) > 1
    for number, plane in enumerate(planes if info.slab or large else ()):
        if plane.source and plane.info.windowed and not plane.info.in_memory:
            plane.slab = slab = slabs[plane.info.slab or number]
            slab.append((plane.source, plane.identity))


def _inode(path: str) -> int | None:
    with suppress(OSError):
        return Path(path).stat().st_ino
    return None
