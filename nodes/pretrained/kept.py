"""The latest windows' results. Those on a tile's border are wanted by the next tile too."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

import numpy as np

MOST_BYTES = 100_000_000

_results: OrderedDict[Hashable, np.ndarray] = OrderedDict()
_turns: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
_lock = threading.Lock()


def once(key: Hashable, make: Callable[[], np.ndarray]) -> np.ndarray:
    """The result under `key`. A thread that wants one which another is making waits for it."""
    with _lock:
        turn = _turns.setdefault(key, threading.Lock())
    with turn:
        with _lock:
            found = _results.pop(key, None)
        if found is None:
            found = make()
        with _lock:
            _results[key] = found
            while sum(each.nbytes for each in _results.values()) > MOST_BYTES:
                _results.popitem(last=False)
    return found
