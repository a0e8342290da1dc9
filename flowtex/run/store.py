"""A raster in the cache: a zarr array of which every chunk is written whole, by one task."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import LocalStore, MemoryStore, StorePath

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.run.cache import Cache

ATTEMPTS = 4


def chunks_in(cache: Cache, key: str) -> Iterator[tuple[int, int]]:
    """The row and column of each chunk that an entry has."""
    for file in cache.entry(key).glob("c.*[0-9]"):
        *_, row, column = file.name.split(".")
        yield int(row), int(column)


@dataclass(frozen=True)
class Store:
    cache: Cache
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    side: int

    def chunks(self, box: Box) -> Iterator[Box]:
        """The whole chunks that `box` touches."""
        return (box.aligned(self.side) & Box.of(self.shape)).tiles(self.side)

    def has(self, chunk: Box) -> bool:
        return self._file(chunk).exists()

    def load(self, chunk: Box) -> np.ndarray | None:
        """A chunk, or None if it is absent or damaged."""
        if not self.has(chunk):
            return None
        try:
            data = np.asarray(self._array[..., *chunk.slices])
        except (ValueError, RuntimeError):
            self._file(chunk).unlink(missing_ok=True)
            return None
        # zarr reads a chunk that has just been evicted as zeros.
        return data if self.has(chunk) else None

    def read(self, box: Box, make: Callable[[Box], None]) -> np.ndarray:
        """Any window. `make` is asked to store each chunk that is absent or damaged."""
        cells = np.empty((*self.shape[:-2], *box.shape), self.dtype)
        for chunk in self.chunks(box):
            data = self._load_or_make(chunk, make)
            if chunk == box:
                return data
            cells[..., *(chunk & box).within(box)] = data[..., *(chunk & box).within(chunk)]
        return cells

    def _load_or_make(self, chunk: Box, make: Callable[[Box], None]) -> np.ndarray:
        for _ in range(ATTEMPTS):
            if (data := self.load(chunk)) is not None:
                return data
            make(chunk)
        raise FlowtexError(
            f"{self.cache.root}: what is written to the cache does not read back. "
            "Choose another folder with --cache."
        )

    def save(self, box: Box, data: np.ndarray) -> None:
        """Write one or more whole chunks."""
        with self.cache.writing():
            self._array[..., *box.slices] = data
        if not (self.cache.entry(self.key) / "zarr.json").exists():
            metadata = json.dumps(self._array.metadata.to_dict(), default=lambda value: value.value)
            self.cache.put(self.key, "zarr.json", metadata.encode())

    def _file(self, chunk: Box) -> Path:
        index = [0] * (len(self.shape) - 2) + [chunk.top // self.side, chunk.left // self.side]
        return self.cache.entry(self.key) / ".".join(["c", *map(str, index)])

    @cached_property
    def _array(self) -> zarr.Array:
        # The key fixes the metadata, so it is never read back: no race to create it, no damage.
        metadata = zarr.create_array(
            MemoryStore(),
            shape=self.shape,
            dtype=self.dtype,
            chunks=(*self.shape[:-2], *(min(self.side, size) for size in self.shape[-2:])),
            compressors=[BloscCodec(cname="lz4", clevel=3, shuffle="shuffle"), Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
        ).metadata
        folder = StorePath(LocalStore(self.cache.entry(self.key)))
        return zarr.Array(zarr.AsyncArray(metadata, folder, {"write_empty_chunks": True}))  # type: ignore[call-overload]

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Store, (self.cache, self.key, self.shape, self.dtype, self.side)
