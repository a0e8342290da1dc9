"""Filters that pick one of a neighbourhood's values. They take labels as well as numbers."""

import math
from typing import Annotated, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from flowtex import node, rewrap

from ..features import Raster

Shape = Literal["disc", "square"]

STRIP = 2**14
"""Pixels that `median` works on at once, few enough to stay in the cache."""
PICKS: dict[str, tuple[np.ufunc, ...]] = {
    "erode": (np.minimum,),
    "dilate": (np.maximum,),
    "open": (np.minimum, np.maximum),
    "close": (np.maximum, np.minimum),
}


def _half_widths(radius: int, shape: Shape) -> np.ndarray:
    """How far each row of the neighbourhood reaches to either side."""
    rows = range(-radius, radius + 1)
    return np.array([math.isqrt(radius**2 - y**2) if shape == "disc" else radius for y in rows])


@node(halo=lambda op, radius: len(PICKS[op]) * radius, crops=True, scratch=2)
def morphology(
    image: Raster,
    *,
    op: Literal["erode", "dilate", "open", "close"] = "open",
    radius: Annotated[int, Field(ge=0, le=256)] = 1,
    shape: Shape = "disc",
) -> Raster:
    """Erode, dilate, open or close each plane.

    On labels the higher id counts as the object, so after a threshold `open` removes bright specks
    and `close` fills dark holes.

    op
        `erode` takes the neighbourhood's minimum and `dilate` its maximum. `open` is one and then
        the other, and `close` the reverse.
    radius
        In pixels. The time grows in proportion to it.
    shape
        Of the neighbourhood.
    """
    data = image.data
    for pick in PICKS[op]:
        data = _extreme(data, pick, _half_widths(radius, shape))
    return rewrap(image, data)


def _extreme(data: np.ndarray, pick: np.ufunc, half_widths: np.ndarray) -> np.ndarray:
    """Widen a running extreme along the rows, and take each row of the shape as it is reached."""
    radius = len(half_widths) // 2
    height, width = (size - 2 * radius for size in data.shape[-2:])
    run = data[..., radius : radius + width].copy()
    out = run[..., radius : radius + height, :].copy()
    for reach in range(radius + 1):
        for left in {radius - reach, radius + reach} - {radius}:
            pick(run, data[..., left : left + width], out=run)
        for top in np.flatnonzero(half_widths == reach):
            pick(out, run[..., top : top + height, :], out=out)
    return out


@node(halo=lambda radius: radius, crops=True)
def median(
    image: Raster, *, radius: Annotated[int, Field(ge=0, le=16)] = 1, shape: Shape = "square"
) -> Raster:
    """The median of each pixel's neighbourhood, which removes specks and keeps edges.

    On two labels it is the majority. On more it is the middle id, which need not be the commonest.

    radius
        In pixels. Up to 2 is quick; the time grows steeply beyond.
    shape
        Of the neighbourhood.
    """
    inside = abs(np.arange(-radius, radius + 1)) <= _half_widths(radius, shape)[:, None]
    if inside.sum() > 100:  # `_middle` takes time in the square of the count.
        from scipy import ndimage

        data = ndimage.median_filter(image.data, footprint=inside, axes=(-2, -1))
        return rewrap(image, data[..., radius:-radius, radius:-radius])
    windows = sliding_window_view(image.data, inside.shape, (-2, -1))
    out = np.empty(windows.shape[:-2], image.dtype)
    rows = max(STRIP // out.shape[-1], 1)
    for plane in np.ndindex(out.shape[:-2]):
        for top in range(0, out.shape[-2], rows):
            strip = windows[plane][top : top + rows]
            out[plane][top : top + rows] = _middle([strip[..., *at] for at in np.argwhere(inside)])
    return rewrap(image, out)


def _middle(values: list[np.ndarray]) -> np.ndarray:
    """The median of an odd number of arrays, by whole-array minima and maxima, which vectorise.

    Of half the values and two more, neither the least nor the greatest can be the median. Drop
    both, take in another value, and the same holds again.
    """
    held, waiting = values[: len(values) // 2 + 1], values[len(values) // 2 + 1 :]
    for least in waiting:
        for i, value in enumerate(held):
            least, held[i] = np.minimum(least, value), np.maximum(least, value)
        greatest = held.pop()
        for i, value in enumerate(held):
            greatest, held[i] = np.maximum(greatest, value), np.minimum(greatest, value)
    return held[0]
