"""Taking out a sensor's hot and dead pixels."""

from typing import Annotated, Any

import numpy as np
from numba import njit
from pydantic import Field

from flowtex import Planes, node, rewrap

from ..kernels import read_only


@node(halo=1, crops=True, scratch=1)
def mend_hot_pixels(
    image: Planes,
    *,
    jump: Annotated[float, Field(ge=0)] = 0.25,
    contrast: Annotated[float, Field(ge=0)] = 3.0,
) -> Planes:
    """Replace each lone pixel that lies far above or below its eight neighbours.

    The neighbours' range is taken without their highest and their lowest, so a pair of hot pixels
    goes too, and the middle of that range is the new value. All other pixels stay exactly as they
    are: a line one pixel wide, and a spot that optics have spread, raise their neighbours as well.

    jump
        How far outside that range a pixel must lie. The default suits values from 0 to 1.
    contrast
        It must also lie this many times the width of the range outside it.
    """
    data = read_only(image.data).reshape(-1, *image.shape[-2:])
    out = np.empty((len(data), data.shape[1] - 2, data.shape[2] - 2), np.float32)
    _mend(data, np.float32(jump), np.float32(contrast), out)
    return rewrap(image, out.reshape(*image.shape[:-2], *out.shape[1:]))


@njit(forceinline=True)
def _ordered(a: Any, b: Any) -> tuple:
    return (a if a < b else b), (b if a < b else a)


@njit(forceinline=True)
def _sorted_four(a: float, b: float, c: float, d: float) -> tuple[float, float, float, float]:
    a, b = _ordered(a, b)
    c, d = _ordered(c, d)
    a, c = _ordered(a, c)
    b, d = _ordered(b, d)
    b, c = _ordered(b, c)
    return a, b, c, d


@njit(nogil=True, cache=True)
def _mend(data: np.ndarray, jump: np.float32, contrast: np.float32, out: np.ndarray) -> None:
    planes, height, width = out.shape
    for plane in range(planes):
        for y in range(height):
            above, row, below = data[plane, y], data[plane, y + 1], data[plane, y + 2]
            target = out[plane, y]
            for x in range(width):
                a = _sorted_four(above[x], above[x + 1], above[x + 2], row[x])
                b = _sorted_four(below[x], below[x + 1], below[x + 2], row[x + 2])
                low = _ordered(_ordered(a[0], b[0])[1], _ordered(a[1], b[1])[0])[0]
                high = _ordered(_ordered(a[3], b[3])[0], _ordered(a[2], b[2])[1])[1]
                slack = _ordered(jump, contrast * (high - low))[1]
                value = row[x + 1]
                lone = (value > high + slack) | (value < low - slack)
                target[x] = (low + high) * np.float32(0.5) if lone else value
