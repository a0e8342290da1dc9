"""An image as tasks read it: by window, as float32, with its holes filled."""

import threading
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Patch, Source
from flowtex.run import holes
from flowtex.run.cache import Cache
from flowtex.run.store import Store

CHUNK = 512
SMALL_PIXELS = 512 * 512
"""A file up to this size is decoded by whoever needs it, sooner than copied into the cache."""


def is_copied(info: ImageInfo) -> bool:
    """Whether an image goes through the cache on its way to the tasks."""
    return info.in_memory or not (info.windowed or info.box.area <= SMALL_PIXELS)


@dataclass(eq=False)
class Input:
    source: Source | None
    """None on a worker, for an array: it must never travel with a task."""
    info: ImageInfo
    cache: Cache
    fingerprint: str
    gain: float = 1.0
    offset: float = 0.0
    """With `gain`, maps the image's range onto the one that a model was trained on."""
    _checked: bool = field(default=False, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    @classmethod
    def of(cls, source: Source, cache: Cache, gain: float = 1.0, offset: float = 0.0) -> "Input":
        return cls(source, source.info, cache, source.fingerprint(), gain, offset)

    @property
    def key(self) -> str:
        return digest(self.fingerprint, self.gain, self.offset)

    @cached_property
    def copies(self) -> list[Store]:
        """The pixels and any mask in the cache, for an image that cannot be read by window."""
        info = self.info
        parts: list[tuple[tuple[int, ...], np.dtype]]
        parts = [((len(info.channels), *info.box.shape), info.dtype.newbyteorder("="))]
        parts += [(info.box.shape, np.dtype(bool))] * info.maskable
        return [
            Store(self.cache, digest(self.fingerprint, shape), shape, dtype, CHUNK)
            for shape, dtype in parts * is_copied(info)
        ]

    def prepare(self) -> None:
        """Make sure that tasks can read it."""
        with self._lock:
            chunks = ((copy, box) for copy in self.copies for box in copy.chunks(self.info.box))
            if not self._checked and any(copy.load(box) is None for copy, box in chunks):
                self._copy()
            self._checked = True

    def check_unchanged(self) -> None:
        """Tiles from before and after an edit to the file would not make one result."""
        on_disk = self.source and not self.info.in_memory and "://" not in self.info.name
        if on_disk and self.source and self.source.fingerprint() != self.fingerprint:
            raise FlowtexError(f"{self.info.name} changed while it was being read. Run again.")

    def read(self, box: Box) -> Patch:
        """A window in the file's own type."""
        if not self.copies:
            assert self.source
            return self.source.read(box)
        parts = [copy.read(box, partial(self._copy_missing, copy)) for copy in self.copies]
        return Patch(parts[0], parts[1] if len(parts) > 1 and not parts[1].all() else None)

    def valid(self, box: Box) -> np.ndarray | None:
        return self.read(box).valid if self.info.maskable else None

    def pixels(self, box: Box) -> np.ndarray:
        """A window as nodes get it."""
        pixels, valid = self.read(box)
        if valid is not None and not valid.all():
            around = box.grown(holes.MARGIN) & self.info.box
            wider = self.read(around)
            assert wider.valid is not None
            pixels = holes.filled(wider.pixels, wider.valid)[:, *box.within(around)]
        pixels = np.ascontiguousarray(pixels, np.float32)
        if (self.gain, self.offset) != (1, 0):
            pixels = pixels * np.float32(self.gain) + np.float32(self.offset)
        return pixels

    def _copy_missing(self, copy: Store, chunk: Box) -> None:
        with self._lock:
            if not copy.has(chunk):
                self._copy()

    def _copy(self) -> None:
        if self.source is None:
            raise FlowtexError(
                f"{self.cache.root}: the copy of {self.info.name} is gone. Run again."
            )
        for box, (pixels, valid) in self.source.pieces(CHUNK):
            mask = np.ones(box.shape, bool) if valid is None else valid
            for copy, data in zip(self.copies, (pixels, mask), strict=False):
                copy.save(box, data)

    def __reduce__(self) -> tuple[Any, ...]:
        source = None if self.info.in_memory else self.source
        return Input, (source, self.info, self.cache, self.fingerprint, self.gain, self.offset)
