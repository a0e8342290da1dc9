"""Tuning the allocator and BLAS for work on tiles."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import LibController, OpenBLASController, get_cached_controller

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
_callers = 0
_usual_threads: dict[str, tuple[LibController, int]] = {}
"""This maps the file of each limited library to its controller and its usual number of threads."""


def keep_freed_memory() -> None:
    """Make the allocator keep freed memory. This cannot be undone, so only the command does it."""
    for number, value in ALLOCATOR.values() if _GLIBC else ():
        _GLIBC.mallopt(number, value)  # type: ignore[union-attr]


def release_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, and restore its usual number when the last caller leaves.

    Tiles already run in parallel, and more threads would change how BLAS rounds. Every thread that
    computes must enter: OpenBLAS has one limit for the process, but MKL has one for each thread.
    """
    global _callers
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        import scipy.linalg  # noqa: F401  Its own copy of OpenBLAS would otherwise load unlimited.
    with _lock:
        _callers += 1
        for library in get_cached_controller().select(user_api="blas").lib_controllers:
            _usual_threads.setdefault(library.filepath, (library, library.num_threads))
            _set_threads(library, 1)
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            while _usual_threads and not _callers:
                _set_threads(*_usual_threads.popitem()[1])


def _set_threads(library: LibController, count: int) -> None:
    """Set a library's number of threads, from any thread.

    threadpoolctl remembers which thread has set OpenBLAS's number, and silently ignores all others.
    """
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()
