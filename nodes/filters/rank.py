"""Filters that pick one of a neighbourhood's values. They take labels as well as numbers."""

import math
from typing import Annotated, Literal

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Dims, node

Raster = Annotated[xr.DataArray, Dims(..., "y", "x", labels=None)]
Shape = Literal["disc", "square"]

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
    return xr.DataArray(data, image.coords, image.dims)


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


@node(halo=lambda radius: radius)
def median(
    image: Raster, *, radius: Annotated[int, Field(ge=0, le=16)] = 1, shape: Shape = "square"
) -> Raster:
    """The median of each pixel's neighbourhood, which removes specks and keeps edges.

    On two labels it is the majority. On more it is the middle id, which need not be the commonest.

    radius
        In pixels. The time grows with its square.
    shape
        Of the neighbourhood.
    """
    from scipy import ndimage

    footprint = abs(np.arange(-radius, radius + 1)) <= _half_widths(radius, shape)[:, None]
    data = ndimage.median_filter(image.data, footprint=footprint, axes=(-2, -1))
    return image.copy(deep=False, data=data)
