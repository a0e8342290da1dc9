"""Local contrast normalisation, whose results do not depend on exposure or staining."""

import math
from typing import Annotated

import numpy as np
from numba import njit
from pydantic import Field

from flowtex import Pixels, Plane, Planes, flat_view, node, rewrap

from .smoothing import blur, power_of_two_up_to, reach

TRUNCATE = 2.0


def _stride(sigma: float) -> int:
    return power_of_two_up_to(sigma / 3)


@node(halo=lambda sigma: reach(sigma, TRUNCATE), crops=True, coarsen=_stride, scratch=1.5)
def local_spread(
    image: Planes, *, sigma: Pixels = 48.0, floor: Annotated[float, Field(gt=0)] = 0.01
) -> Planes:
    """Measure each plane's standard deviation in a Gaussian window, on a grid of up to sigma / 3.

    sigma
        The window's standard deviation, in pixels. It ends at 2 sigma.
    floor
        Added to the result, so that dividing by it does not blow up a flat region's noise.
    """
    mean = blur(image.data, sigma, TRUNCATE, _stride(sigma))
    square = blur(np.square(image.data), sigma, TRUNCATE, _stride(sigma))
    return rewrap(image, np.sqrt(np.maximum(square - mean**2, 0)) + np.float32(floor))


@node(scratch=0)
def local_contrast(
    image: Planes,
    spread: Plane,
    mean: Planes | None = None,
    *,
    gain: Annotated[float, Field(gt=0)] = 1.0,
) -> Planes:
    """Normalise each plane by its local mean and spread, and compress the outliers.

    With z = gain (image - mean) / spread, the result is z / sqrt(1 + |z|).

    `spread` is a `local_spread`, and `mean` a wide `gaussian` of the image; leave it out for
    planes that have no level of their own, such as derivatives.

    gain
        The factor on z. A higher one compresses the values more.
    """
    level = np.zeros(image.shape[-1], np.float32) if mean is None else mean.data
    out = np.empty(image.shape, np.float32)
    values, levels, units = (
        flat_view(np.broadcast_to(each, image.shape)) for each in (image.data, level, spread.data)
    )
    _soften(values, levels, units, np.float32(gain), out.reshape(-1, *image.shape[-2:]))
    return rewrap(image, out)


@njit(nogil=True, cache=True, error_model="numpy")
def _soften(image: tuple, mean: tuple, spread: tuple, gain: np.float32, out: np.ndarray) -> None:
    """Compute `local_contrast`. Each of the three inputs is a `flat_view`."""
    for plane in range(len(out)):
        for y in range(out.shape[1]):
            values, softened = _row(image, plane, y), out[plane, y]
            levels, units = _row(mean, plane, y), _row(spread, plane, y)
            for x in range(len(softened)):
                value = gain * (values[x] - levels[x])
                softened[x] = value / math.sqrt(units[x] * (units[x] + abs(value)))


@njit(inline="always")
def _row(view: tuple, plane: int, y: int) -> np.ndarray:
    source, starts, pitch = view
    return source[starts[plane] + y * pitch :]
