"""What was decoded last, kept because the halos of neighbouring tiles read it again."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

import numpy as np

BUDGET = 64_000_000
"""Bytes for the whole process, however many files are open."""

_lock = threading.Lock()
_kept: OrderedDict[Hashable, np.ndarray] = OrderedDict()
_size = 0


def recall(key: Hashable) -> np.ndarray | None:
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
        return _kept.get(key)


def keep(key: Hashable, data: np.ndarray) -> np.ndarray:
    """Remember `data`, which becomes read-only. The newest entry stays even if over budget."""
    global _size
    data.flags.writeable = False
    with _lock:
        if key not in _kept:
            _kept[key] = data
            _size += data.nbytes
        while _size > BUDGET and len(_kept) > 1:
            _size -= _kept.popitem(last=False)[1].nbytes
    return data
