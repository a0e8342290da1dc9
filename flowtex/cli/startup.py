"""Skipping the imports that xarray and numba make in case they are needed.

Together these are a third of a run on a small image. Both shortcuts reach into their library, so
only the `flowtex` program takes them, and a user's own process is left alone.
"""

import functools
import sys
from typing import Any

from numba.core.caching import Cache
from numba.core.runtime import rtsys
from xarray.core import variable
from xarray.namedarray import pycompat

_array_type = pycompat.array_type
_load_overload = Cache.load_overload


def take_shortcuts() -> None:
    pycompat.array_type = variable.array_type = _imported_array_type  # type: ignore[assignment]
    Cache.load_overload = _load_kernel  # type: ignore[method-assign]


def _imported_array_type(library: Any) -> tuple[type, ...]:
    """Return a library's classes of arrays. No array has a class that was never imported."""
    module = "dask.array" if library == "dask" else library
    return _array_type(library) if module in sys.modules else ()


def _load_kernel(cache: Cache, signature: Any, context: Any) -> Any:
    """Load a compiled kernel without first loading numba's compiler, and with it SciPy.

    If the kernel is not in the cache, the compiler refreshes the context for itself.
    """
    rtsys.initialize(context)
    context.refresh = lambda: None  # numba holds its global lock meanwhile.
    try:
        kernel = _load_overload(cache, signature, context)
    finally:
        del context.refresh
    if kernel is None:
        _announce_compiling()
    return kernel


@functools.cache
def _announce_compiling() -> None:
    """Say once why this command is slow. Each kernel is compiled when it is first needed."""
    print("compiling code that is being used for the first time", file=sys.stderr)
