"""What was decoded last, kept because the halos of neighbouring tiles read it again."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

from flowtex.io.image import Patch

BUDGET = 64_000_000
"""Bytes for the whole process, however many files are open."""

_lock = threading.Lock()
_kept: OrderedDict[Hashable, Patch] = OrderedDict()
_size = 0


def recall(key: Hashable) -> Patch | None:
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
        return _kept.get(key)


def keep(key: Hashable, patch: Patch) -> None:
    """The newest entry stays even if it is over the budget."""
    global _size
    with _lock:
        if key not in _kept:
            _kept[key] = patch
            _size += patch.nbytes
    trim(spared=1)


def trim(spared: int = 0) -> None:
    global _size
    with _lock:
        while _size > BUDGET and len(_kept) > spared:
            _size -= _kept.popitem(last=False)[1].nbytes
