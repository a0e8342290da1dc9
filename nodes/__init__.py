"""The standard node set. Every module here is searched for nodes."""

import atexit
import os
import shutil
import tempfile

import numba


def _make_room_for_kernels() -> None:
    """numba refuses a cached kernel in a read-only install with no writable home."""
    try:
        numba.njit(cache=True)(_make_room_for_kernels)
    except RuntimeError:
        # A folder of our own, since numba runs what it finds there. Workers inherit it.
        folder = numba.config.CACHE_DIR = tempfile.mkdtemp(prefix="flowtex-kernels-")  # type: ignore[attr-defined]
        os.environ["NUMBA_CACHE_DIR"] = folder
        atexit.register(shutil.rmtree, folder, ignore_errors=True)


_make_room_for_kernels()
