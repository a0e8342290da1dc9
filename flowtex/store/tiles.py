"""A stored raster is a zarr array with a chunk for each tile. Recent chunks also stay in memory.

Chunks are encoded here, by numcodecs. zarr's own arrays take three times as long over each.
"""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import methodcaller
from typing import Literal

import numpy as np
from numcodecs import Blosc
from numcodecs.checksum32 import CRC32C

from flowtex.contract.window import Box, Cuboid
from flowtex.errors import FlowtexError
from flowtex.io.memory import LRUCache
from flowtex.store.cache import Cache

ATTEMPTS = 4
"""A chunk may be evicted as soon as it is made, so reading it is tried this many times."""
USUAL_BYTES = 64_000_000
"""The size of the memory tier where no session sets one: on workers, and for lazy results."""
SHORT_BYTES = 20_000
"""A chunk of one value, such as a slide's glass, is usually no longer than this when encoded.
Most of a slide may be such chunks, so they are encoded and decoded only once."""
_CHECKSUM = CRC32C(location="end")

recent = LRUCache(USUAL_BYTES)
"""The store's memory tier: the chunks that this process made or read last."""


@dataclass(frozen=True)
class TileStore:
    """A raster that is stored in chunks. The arrays that it returns are shared and read-only."""

    cache: Cache
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    side: int
    place: Literal["disk", "either", "features"] = "disk"
    """This says when a chunk is written to the disk: always for `disk`, only if memory has no room
    for `either`, and never for `features`."""
    has_z: bool = False

    @cached_property
    def whole(self) -> Box:
        return (Cuboid if self.has_z else Box).of(self.shape)

    def chunks(self, box: Box) -> Iterator[Box]:
        """Return the whole chunks that `box` touches."""
        return (box.aligned(self.side) & self.whole).tiles(self.side)

    def read(self, box: Box, make: Callable[[Box], object]) -> np.ndarray:
        """Return any window. `make` is asked to store each chunk that is absent or damaged."""
        return self.joined(box, ((c, self._get_or_make(c, make)) for c in self.chunks(box)))

    def joined(self, box: Box, parts: Iterable[tuple[Box, np.ndarray]]) -> np.ndarray:
        """Assemble `box` from parts that cover it. If the first covers it all, return a view."""
        cells = None
        for part, data in parts:
            if cells is None and part & box == box:
                return data[..., *box.within(part)]
            if cells is None:
                cells = self._empty(box)
            cells[..., *(part & box).within(box)] = data[..., *(part & box).within(part)]
        assert cells is not None
        return cells

    def _empty(self, box: Box) -> np.ndarray:
        sizes, axes = self.shape[: -len(box.shape)], range(len(box.shape))
        if self.side > 1:
            return np.empty((*sizes, *box.shape), self.dtype)
        # A cell that fills a chunk, as a fixed window does, is copied much faster in one piece.
        cells = np.empty((*box.shape, *sizes), self.dtype)
        return np.moveaxis(cells, axes, range(-len(axes), 0))

    def has(self, chunk: Box) -> bool:
        if self._memory.get((self.cache.root, self.key, chunk)) is not None:
            return True
        return (self.cache.entry(self.key) / self._name(chunk)).exists()

    def lacking(self, boxes: Iterable[Box]) -> list[Box]:
        """Return those of `boxes` that have a chunk which is not on the disk."""
        names = set()
        with suppress(OSError):
            names = set(os.listdir(self.cache.entry(self.key)))  # noqa: PTH208
        return [box for box in boxes if not names.issuperset(map(self._name, self.chunks(box)))]

    def get(self, chunk: Box) -> np.ndarray | None:
        """Return a chunk, or None if it is absent or damaged."""
        data = self._memory.get(address := (self.cache.root, self.key, chunk))
        if data is not None or self.place == "features":
            return data
        try:
            content = (self.cache.entry(self.key) / self._name(chunk)).read_bytes()
            decode = _decoded_once if len(content) <= SHORT_BYTES else _decoded
            padded = np.frombuffer(decode(content), self.dtype)
            data = padded.reshape(self._chunk)[..., *chunk.within(chunk)]
        except (OSError, ValueError, RuntimeError):
            return None
        data = data if data.shape == self._chunk else _frozen(data.copy())
        recent.put(address, data, data.nbytes)
        return data

    def put(self, box: Box, data: np.ndarray) -> None:
        """Store a box of whole chunks. `data` must not be changed afterwards."""
        for chunk in self.chunks(box):
            self._put(chunk, data[..., *chunk.within(box)])

    def _put(self, chunk: Box, data: np.ndarray) -> None:
        uniform = not any(data.strides)
        if not (uniform or (data.flags.c_contiguous and _size_of_owner(data) == data.nbytes)):
            data = data.copy()  # A view would keep all its halo alive.
        size = SHORT_BYTES if uniform else data.nbytes
        kept = self._memory.put((self.cache.root, self.key, chunk), _frozen(data), size)
        if self.place == "features" or (kept and self.place == "either"):
            return
        if not (self.cache.entry(self.key) / "zarr.json").exists():
            self.cache.put(self.key, "zarr.json", methodcaller("write_text", self._metadata()))
        if uniform:
            content = _encoded_once(data.flat[0].tobytes(), math.prod(self._chunk))
        elif data.shape == self._chunk:  # Floats hardly shrink, and trying is slow.
            content = _encoded(data, level=int(self.dtype.kind != "f"))
        else:
            content = _encoded(np.pad(data, [(0, n) for n in np.subtract(self._chunk, data.shape)]))
        self.cache.put(self.key, self._name(chunk), methodcaller("write_bytes", content))

    def _get_or_make(self, chunk: Box, make: Callable[[Box], object]) -> np.ndarray:
        for _ in range(ATTEMPTS):
            if (data := self.get(chunk)) is not None:
                return data
            make(chunk)
        raise FlowtexError(
            f"{self.cache.root}: what is written to the cache does not read back. "
            "Choose another folder with --cache."
        )

    @property
    def _memory(self) -> LRUCache:
        return self.cache.features if self.place == "features" and self.cache.features else recent

    @cached_property
    def _chunk(self) -> tuple[int, ...]:
        first = next(self.whole.tiles(self.side))
        return (*self.shape[: -len(first.shape)], *first.shape)

    def _name(self, chunk: Box) -> str:
        index = [*chunk.planes[: self.has_z], chunk.top // self.side, chunk.left // self.side]
        return ".".join(["c", *"0" * (len(self.shape) - len(index)), *map(str, index)])

    def _metadata(self) -> str:
        """Return the array's metadata for other programs. flowtex never reads it back."""
        blosc = {"cname": "lz4", "clevel": 1, "shuffle": "noshuffle", "blocksize": 0}
        return json.dumps(
            {
                "zarr_format": 3,
                "node_type": "array",
                "shape": self.shape,
                "data_type": self.dtype.name,
                "fill_value": self.dtype.type(0).item(),
                "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self._chunk}},
                "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
                "codecs": [
                    {"name": "bytes", "configuration": {"endian": "little"}},
                    {"name": "blosc", "configuration": blosc | {"typesize": self.dtype.itemsize}},
                    {"name": "crc32c"},
                ],
            }
        )


def _encoded(data: np.ndarray | bytes, level: int = 1) -> np.ndarray:
    return _CHECKSUM.encode(Blosc("lz4", level, Blosc.NOSHUFFLE).encode(data))


def _decoded(content: bytes) -> bytes:
    return Blosc().decode(_CHECKSUM.decode(content))


_encoded_once = lru_cache(maxsize=4)(lambda value, count: _encoded(value * count))
_decoded_once = lru_cache(maxsize=4)(_decoded)


def _size_of_owner(data: np.ndarray) -> int:
    return data.base.nbytes if isinstance(data.base, np.ndarray) else data.nbytes


def _frozen(data: np.ndarray) -> np.ndarray:
    view = data.view()
    view.flags.writeable = False
    return view
