"""Setting up the process's native libraries for tiles, and putting them back afterwards."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -2, -3, -4, -8

_lock = threading.Lock()
_users = 0
_undo = ExitStack()


@contextmanager
def tuned(linger: float = 0) -> Iterator[None]:
    """One BLAS thread a task, and freed arrays kept for the next node. The last user undoes it.

    A user that expects another soon, as a worker's task does, holds on for `linger` more seconds.
    """
    global _users
    with _lock:
        if not _users:
            _undo.enter_context(threadpool_limits(1))
            _undo.enter_context(_memory_reused())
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


@contextmanager
def _memory_reused() -> Iterator[None]:
    """glibc hands large arrays back to the system, and faulting them in again can double a run."""
    _allocator({_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1, _TOP_PAD: 2**26})
    yield
    # The values that glibc settles on by itself in any program that uses large arrays.
    _allocator({_MMAP_MAX: 2**16, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26, _TOP_PAD: 2**17})
    release_memory()


def release_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def share_one_heap() -> None:
    """So that what one thread frees another can use. It is for good: only for our own programs."""
    _allocator({_ARENA_MAX: 1})


def _allocator(settings: dict[int, int]) -> None:
    for setting, value in settings.items():
        if _GLIBC:
            _GLIBC.mallopt(setting, value)
