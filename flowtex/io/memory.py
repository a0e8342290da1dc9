"""Cache values in memory, and drop those that were used least recently."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any


class LRUCache:
    """This cache holds values whose sizes add up to at most `limit`. Threads may share it."""

    def __init__(self, limit: int) -> None:
        self.limit, self.size = limit, 0
        self._kept: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable) -> Any:
        """Return the value under `key`, or None."""
        with self._lock:
            if key not in self._kept:
                return None
            self._kept.move_to_end(key)
            return self._kept[key][0]

    def put(self, key: Hashable, value: Any, size: int) -> bool:
        """Keep a value, and tell whether there was room for it."""
        with self._lock:
            self.size -= self._kept.pop(key, (None, 0))[1]
            if size <= self.limit:
                self._kept[key] = value, size
                self.size += size
                self.resize(self.limit)
            return size <= self.limit

    def resize(self, limit: int) -> None:
        with self._lock:
            self.limit = limit
            while self.size > limit:
                self.size -= self._kept.popitem(last=False)[1][1]


DECODED_BYTES = 64_000_000
decoded = LRUCache(DECODED_BYTES)
"""The chunks that were decoded last, from any file. Neighbouring windows often need them again."""


def keep_decoded(key: Hashable, value: Any, copies: int = 1) -> None:
    """Put a value in `decoded`, which grows if need be to hold `copies` values of its size."""
    decoded.resize(max(DECODED_BYTES, copies * value.nbytes))
    decoded.put(key, value, value.nbytes)
