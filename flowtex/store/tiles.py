"""A stored raster: tiles in memory, over a zarr array with one chunk a tile.

Chunks are encoded here, by numcodecs. zarr's own arrays take three times as long over each.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numcodecs import Blosc
from numcodecs.checksum32 import CRC32C

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.store.cache import Cache
from flowtex.store.memory import recent

ATTEMPTS = 4
_CHECKSUM = CRC32C(location="end")


def tiles_in(cache: Cache, key: str) -> set[tuple[int, int]]:
    """The row and column of each tile that an entry has on disk."""
    with suppress(OSError):
        names = [name.split(".") for name in os.listdir(cache.entry(key))]  # noqa: PTH208
        return {(int(n[-2]), int(n[-1])) for n in names if n[0] == "c" and n[-1].isdigit()}
    return set()


@dataclass(frozen=True)
class TileStore:
    """What it gives is read-only, since readers share it."""

    cache: Cache
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype
    side: int
    fleeting: bool = False
    """Whether it is kept in memory alone if it fits there, being quicker to make than to write."""

    def tiles(self, box: Box) -> Iterator[Box]:
        """The whole tiles that `box` touches."""
        return (box.aligned(self.side) & Box.of(self.shape)).tiles(self.side)

    def read(self, box: Box, make: Callable[[Box], object]) -> np.ndarray:
        """Any window. `make` is asked to store each tile that is absent or damaged."""
        tiles = list(self.tiles(box))
        if len(tiles) == 1:
            return self._get_or_make(tiles[0], make)[..., *box.within(tiles[0])]
        cells = np.empty((*self.shape[:-2], *box.shape), self.dtype)
        for tile in tiles:
            data = self._get_or_make(tile, make)
            cells[..., *(tile & box).within(box)] = data[..., *(tile & box).within(tile)]
        return cells

    def has(self, tile: Box) -> bool:
        if recent.get((self.cache.root, self.key, tile)) is not None:
            return True
        return (self.cache.entry(self.key) / self._name(tile)).exists()

    def get(self, tile: Box) -> np.ndarray | None:
        """A tile, or None if it is absent or damaged."""
        if (data := recent.get(place := (self.cache.root, self.key, tile))) is not None:
            return data
        try:
            content = (self.cache.entry(self.key) / self._name(tile)).read_bytes()
            chunk = np.frombuffer(Blosc().decode(_CHECKSUM.decode(content)), self.dtype)
            data = chunk.reshape(self._chunk)[..., : tile.shape[0], : tile.shape[1]]
        except (OSError, ValueError, RuntimeError):
            return None
        data = data if data.shape == self._chunk else _frozen(data.copy())
        recent.put(place, data)
        return data

    def put(self, tile: Box, data: np.ndarray) -> None:
        """Store one whole tile. `data` must not be changed afterwards."""
        if not (data.flags.c_contiguous and _size_of_owner(data) == data.nbytes):
            data = data.copy()  # A view would keep all its halo alive.
        if recent.put((self.cache.root, self.key, tile), _frozen(data)) and self.fleeting:
            return
        chunk = data
        if data.shape != self._chunk:
            chunk = np.zeros(self._chunk, self.dtype)
            chunk[..., : tile.shape[0], : tile.shape[1]] = data
        if not (self.cache.entry(self.key) / "zarr.json").exists():
            self.cache.put(self.key, "zarr.json", json.dumps(self._metadata()).encode())
        packed = Blosc("lz4", 1, Blosc.NOSHUFFLE).encode(chunk)
        self.cache.put(self.key, self._name(tile), _CHECKSUM.encode(packed))

    def _get_or_make(self, tile: Box, make: Callable[[Box], object]) -> np.ndarray:
        for _ in range(ATTEMPTS):
            if (data := self.get(tile)) is not None:
                return data
            make(tile)
        raise FlowtexError(
            f"{self.cache.root}: what is written to the cache does not read back. "
            "Choose another folder with --cache."
        )

    @property
    def _chunk(self) -> tuple[int, ...]:
        return (*self.shape[:-2], *(min(self.side, size) for size in self.shape[-2:]))

    def _name(self, tile: Box) -> str:
        index = [0] * (len(self.shape) - 2) + [tile.top // self.side, tile.left // self.side]
        return ".".join(["c", *map(str, index)])

    def _metadata(self) -> dict[str, object]:
        """For other programs. The key fixes it, so flowtex never reads it back."""
        blosc = {"cname": "lz4", "clevel": 1, "shuffle": "noshuffle", "blocksize": 0}
        return {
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


def _size_of_owner(data: np.ndarray) -> int:
    return data.base.nbytes if isinstance(data.base, np.ndarray) else data.nbytes


def _frozen(data: np.ndarray) -> np.ndarray:
    view = data.view()
    view.flags.writeable = False
    return view
