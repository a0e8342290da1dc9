"""Share work, such as parsing a header, among the planes of a stack.

Repeating it for each plane would take quadratic time.
"""

import math
import threading
import time
import uuid
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar

T = TypeVar("T")


class StackMemo:
    """This remembers results for all the planes of one stack. Each process has its own copy."""

    def __init__(self, token: str = "") -> None:
        self.token = token or uuid.uuid4().hex
        self.lock = threading.RLock()
        self._found: dict[Hashable, tuple[float, Any]] = {}

    def get(self, key: Hashable, find: Callable[[], T], *, changes: bool = False) -> T:
        """Return the value under `key`, and call `find` for it if there is none yet.

        If the value `changes`, it expires after 50 times as long as it took to find.
        """
        with self.lock:
            if (began := time.monotonic()) >= self._found.get(key, (-math.inf,))[0]:
                found = find()
                lasts = 50 * (time.monotonic() - began) if changes else math.inf
                self._found[key] = began + lasts, found
            return self._found[key][1]

    def forget(self) -> None:
        self._found.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_this_process, (self.token,)


def once(shared: StackMemo | None, key: Hashable, find: Callable[[], T]) -> T:
    """Call `find` once for all the planes of a stack or, with no stack, every time."""
    return shared.get(key, find) if shared else find()


@lru_cache(maxsize=2)
def _in_this_process(token: str) -> StackMemo:
    return StackMemo(token)
