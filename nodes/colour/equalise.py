"""Equalise the histogram of a whole image, although it is read in tiles."""

import numpy as np
import xarray as xr
from numba import njit

from flowtex import Planes, Samples, Value, node, reduce, rewrap

from ..kernels import read_only

_DROPPED_BITS = 11
"""A level is a float32 rounded to 13 significant bits, so that bins need no range."""
_LEVELS = 2 ** (32 - _DROPPED_BITS)


@reduce
def _histogram(image: Samples) -> Value:
    counts = np.zeros(_LEVELS, np.uint32)
    _count(_bits(image.data), counts)
    levels = np.flatnonzero(counts > 0)
    return xr.Dataset({"pixels": ("level", counts[levels].astype(np.int64))}, {"level": levels})


@node(fit=_histogram)
def equalise(image: Planes, histogram: Value) -> Planes:
    """Give each pixel the share of the image that is at or below its level (SOM paper, eq 8).

    The image may have any range. Values that agree to one part in 4,096 may count as one level,
    so images of up to 12 bits are equalised exactly. Several planes share one histogram.
    """
    levels, pixels = histogram["level"].data, histogram["pixels"].data
    shares = np.cumsum(np.append(0, pixels)) / pixels.sum()
    lowest = levels[0] - 1
    table = shares.astype(np.float32).repeat(np.diff(levels, prepend=lowest, append=levels[-1] + 1))
    equalised = np.empty(image.shape, np.float32)
    _look_up(_bits(image.data), table, lowest, equalised.reshape(-1))
    return rewrap(image, equalised)


def _bits(values: np.ndarray) -> np.ndarray:
    return read_only(values).reshape(-1).view(np.int32)


@njit
def _level(bits: int) -> int:
    """Return a float's bin from its bits, which are in the same order as floats of one sign."""
    size = min(
        ((bits & 0x7FFFFFFF) + (1 << (_DROPPED_BITS - 1))) >> _DROPPED_BITS, _LEVELS // 2 - 1
    )
    return _LEVELS // 2 + (size if bits >= 0 else -size)


@njit(nogil=True, cache=True)
def _count(bits: np.ndarray, counts: np.ndarray) -> None:
    for pixel in range(len(bits)):
        counts[np.uint64(_level(bits[pixel]))] += 1


@njit(nogil=True, cache=True)
def _look_up(bits: np.ndarray, table: np.ndarray, lowest: int, out: np.ndarray) -> None:
    for pixel in range(len(bits)):
        out[pixel] = table[np.uint64(min(max(_level(bits[pixel]) - lowest, 0), len(table) - 1))]
