"""Tuning the allocator and BLAS for work on tiles."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

LARGE_BYTES = 32_000_000
ALLOCATOR = {
    "MALLOC_ARENA_MAX": (-8, 1),
    "MALLOC_MMAP_MAX_": (-4, 0),
    "MALLOC_TRIM_THRESHOLD_": (-1, 2**31 - 1),
    "MALLOC_TOP_PAD_": (-2, 2**26),
}
"""glibc's settings that keep freed arrays in one heap, each with `mallopt`'s number and value.

By default it returns large arrays to the system, and faulting them in again can double a run's
time.
"""

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_lock = threading.Lock()
_users = 0
_undo = ExitStack()


def keep_freed_memory() -> None:
    """Make the allocator keep freed memory. This cannot be undone, so only the command does it."""
    for number, value in ALLOCATOR.values() if _GLIBC else ():
        _GLIBC.mallopt(number, value)  # type: ignore[union-attr]


def release_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@contextmanager
def one_blas_thread(linger: float = 0) -> Iterator[None]:
    """Limit BLAS to one thread until the last caller leaves.

    Tiles already run in parallel, and more threads would change how BLAS rounds.

    A user that expects another soon, as a worker's task does, holds on for `linger` more seconds.
    """
    global _users
    with _lock:
        if not _users:
            _undo.enter_context(threadpool_limits(1))
        _users += 1
    try:
        yield
    finally:
        if linger:
            timer = threading.Timer(linger, _leave)
            timer.daemon = True
            timer.start()
        else:
            _leave()


def _leave() -> None:
    global _users
    with _lock:
        _users -= 1
        if not _users:
            _undo.close()
