"""Filters that pick one of a neighbourhood's values. They take labels as well as numbers."""

import math
from typing import Annotated, Any, Literal, cast

import numpy as np
from numba import njit
from pydantic import Field

from flowtex import Lengths, Pixels, node, rewrap

from ..planes.stacking import AnyRaster, AnyRaster3D

MorphologyOp = Literal["erode", "dilate", "open", "close"]
Footprint = Literal["disc", "square"]
Footprint3D = Literal["ball", "cube"]

PICKS: dict[str, tuple[np.ufunc, ...]] = {
    "erode": (np.minimum,),
    "dilate": (np.maximum,),
    "open": (np.minimum, np.maximum),
    "close": (np.maximum, np.minimum),
}
_MOST_COMPARED = 600
"""The median's kernel takes time in the square of the neighbours. Beyond this, SciPy is faster."""
_RUN = 256
"""Pixels that the median's kernel takes together, few enough to stay in the processor's cache."""


def _reach(radius: float) -> int:
    return math.floor(radius + 1e-6)


def _footprint(radii: tuple[float, ...], shape: Footprint | Footprint3D) -> np.ndarray:
    """Return the neighbourhood as a mask, with one radius in cells for each axis."""
    offsets = np.ogrid[tuple(slice(-_reach(each), _reach(each) + 1) for each in radii)]
    squares = sum((offset / max(each, 1)) ** 2 for offset, each in zip(offsets, radii, strict=True))
    return np.less_equal(squares, 1 + 1e-6 if shape in ("disc", "ball") else math.inf)


@node(halo=lambda op, radius: len(PICKS[op]) * radius, crops=True, scratch=2)
def morphology(
    image: AnyRaster,
    *,
    op: MorphologyOp = "open",
    radius: Annotated[int, Field(ge=0, le=256)] = 1,
    shape: Footprint = "disc",
) -> AnyRaster:
    """Erode, dilate, open or close each plane.

    On labels the higher id counts as the object, so after a threshold `open` removes bright specks
    and `close` fills dark holes.

    op
        `erode` takes the neighbourhood's minimum and `dilate` its maximum. `open` is one and then
        the other, and `close` the reverse.
    radius
        The radius, in pixels. The time grows in proportion to it.
    shape
        The shape of the neighbourhood.
    """
    return rewrap(image, _morphology(image.data, op, _footprint((radius, radius), shape)))


@node(halo=lambda op, radius: len(PICKS[op]) * _reach(radius), crops=True, scratch=3, grid=1)
def morphology_3d(
    image: AnyRaster3D,
    *,
    op: MorphologyOp = "open",
    radius: Annotated[Pixels, Field(le=64)] = 1,
    shape: Footprint3D = "ball",
) -> AnyRaster3D:
    """Erode, dilate, open or close a volume, as `morphology` does a picture.

    radius
        The radius, in pixel widths. It is as long in z, so it may not reach the next plane.
    shape
        The shape of the neighbourhood.
    """
    return rewrap(image, _morphology(image.data, op, _footprint(cast(Lengths, radius), shape)))


def _morphology(data: np.ndarray, op: MorphologyOp, footprint: np.ndarray) -> np.ndarray:
    for pick in PICKS[op]:
        data = _extreme(data, pick, footprint)
    return data


def _extreme(data: np.ndarray, pick: np.ufunc, footprint: np.ndarray) -> np.ndarray:
    """Widen a running extreme along x, and take in each row of the footprint as it is reached."""
    widths, radius = footprint.sum(axis=-1), footprint.shape[-1] // 2
    *sizes, width = np.subtract(data.shape[-footprint.ndim :], footprint.shape) + 1
    run = data[..., radius : radius + width].copy()

    def rows_from(first: np.ndarray) -> np.ndarray:
        rows: Any = map(slice, first, first + sizes)
        return run[..., *rows, :]

    out = rows_from(np.array(widths.shape) // 2).copy()
    for reach in range(radius + 1):
        for left in {radius - reach, radius + reach} - {radius}:
            pick(run, data[..., left : left + width], out=run)
        for first in np.argwhere(widths == 2 * reach + 1):
            pick(out, rows_from(first), out=out)
    return out


@node(halo=lambda radius: radius, crops=True)
def median(
    image: AnyRaster, *, radius: Annotated[int, Field(ge=0, le=16)] = 1, shape: Footprint = "square"
) -> AnyRaster:
    """Take the median of each pixel's neighbourhood, which removes specks and keeps edges.

    On two labels it is the majority. On more it is the middle id, which need not be the commonest.

    radius
        The radius, in pixels. Up to 3 is quick; the time grows steeply beyond.
    shape
        The shape of the neighbourhood.
    """
    return rewrap(image, _median(image.data, _footprint((radius, radius), shape)))


@node(halo=_reach, crops=True, scratch=2, grid=1)
def median_3d(
    image: AnyRaster3D, *, radius: Annotated[Pixels, Field(le=8)] = 1, shape: Footprint3D = "cube"
) -> AnyRaster3D:
    """Take the median of each voxel's neighbourhood, as `median` does on a picture.

    radius
        The radius, in pixel widths. It is as long in z, so it may not reach the next plane.
    shape
        The shape of the neighbourhood.
    """
    return rewrap(image, _median(image.data, _footprint(cast(Lengths, radius), shape)))


def _median(data: np.ndarray, footprint: np.ndarray) -> np.ndarray:
    axes = range(data.ndim - footprint.ndim, data.ndim)
    covered: Any = [
        slice(data.shape[a] - n + 1) for a, n in zip(axes, footprint.shape, strict=True)
    ]
    if footprint.sum() > _MOST_COMPARED:
        from scipy import ndimage

        origin = [-(size // 2) for size in footprint.shape]
        return ndimage.median_filter(data, None, footprint, origin=origin, axes=axes)[..., *covered]
    # The kernel sees one long row. What it makes where the footprint wraps around is cut off.
    flat = np.ascontiguousarray(data).reshape(-1).view()
    flat.flags.writeable = False
    offsets = np.ravel_multi_index(np.nonzero(footprint), data.shape[-footprint.ndim :])
    out = np.empty(data.shape, data.dtype)
    _middles(flat, offsets, out.reshape(-1)[: flat.size - offsets.max()])
    return out[..., *covered]


@njit(nogil=True, cache=True)
def _middles(source: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Find medians of an odd number of values by minima and maxima alone, which vectorise.

    Of half the values and two more, neither the least nor the greatest can be the median. Drop
    both, take in another value, and the same holds again.
    """
    half = len(offsets) // 2
    held = np.zeros((half + 2, _RUN), source.dtype)
    for start in range(0, len(out), _RUN):
        length = min(_RUN, len(out) - start)
        for index, offset in enumerate(offsets):
            # The first values fill rows 1 and on. Each later one comes into row 0.
            given, taken = source[start + offset :], held[index + 1 if index <= half else 0]
            for x in range(length):
                taken[x] = given[x]
            last = len(offsets) - index + 1
            for row in range(1, last + 1 if index > half else 0):
                _sort_pair(held[0], held[row])
            for row in range(1, last if index > half else 0):
                _sort_pair(held[row], held[last])
        out[start : start + length] = held[1, :length]


@njit(forceinline=True)
def _sort_pair(low: np.ndarray, high: np.ndarray) -> None:
    for x in range(_RUN):
        one, other = low[x], high[x]
        low[x], high[x] = one if one < other else other, other if one < other else one
