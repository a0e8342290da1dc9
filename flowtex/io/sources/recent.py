"""What was decoded last, kept because the halos of neighbouring tiles read it again."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.sources.raster import Fetch

BUDGET = 64_000_000
"""Bytes for the whole process, however many files are open."""
LARGEST_PART = BUDGET // 4
"""A larger tile or chunk would only push out its neighbours."""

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


def by_blocks(decode: Fetch, dtype: np.dtype, whole: Box, rows: int, columns: int) -> Fetch:
    """`decode`, asked only for whole blocks of that size, and not again while they are kept."""
    token = object()

    def fetch(box: Box, bands: Sequence[int]) -> np.ndarray:
        window = np.empty((len(bands), *box.shape), dtype)
        for top in range(box.top - box.top % rows, box.bottom, rows):
            for left in range(box.left - box.left % columns, box.right, columns):
                block = Box(top, left, top + rows, left + columns) & whole
                if (data := recall(key := (token, block, *bands))) is None:
                    data = keep(key, decode(block, bands))
                window[:, *(block & box).within(box)] = data[:, *(block & box).within(block)]
        return window

    return fetch
