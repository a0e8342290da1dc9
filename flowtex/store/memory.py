"""The store's memory tier: the tiles that this process made or read last."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar

import numpy as np

USUAL_BYTES = 64_000_000
"""Its size where no session sets one: on workers, and for lazy results."""


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Kept = TypeVar("Kept", bound=Sized)


class Recent(Generic[Kept]):
    def __init__(self, limit: int = USUAL_BYTES) -> None:
        self.limit, self.size = limit, 0
        self._tiles: OrderedDict[Hashable, Kept] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Kept | None:
        with self._lock:
            if key in self._tiles:
                self._tiles.move_to_end(key)
            return self._tiles.get(key)

    def put(self, key: Hashable, tile: Kept) -> bool:
        """Whether there was room for it."""
        with self._lock:
            if key in self._tiles:
                self.size -= self._tiles.pop(key).nbytes
            if tile.nbytes <= self.limit:
                self._tiles[key] = tile
                self.size += tile.nbytes
        self.resize(self.limit)
        return key in self._tiles

    def resize(self, limit: int) -> None:
        with self._lock:
            self.limit = limit
            while self.size > limit:
                self.size -= self._tiles.popitem(last=False)[1].nbytes

    def reset(self) -> None:
        self.resize(0)
        self.resize(USUAL_BYTES)


recent = Recent[np.ndarray]()
