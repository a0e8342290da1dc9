"""Values relative to their surroundings, which exposure and staining leave alone."""

import math
from typing import Annotated

import numpy as np
from numba import njit
from pydantic import Field

from flowtex import Pixels, Plane, Planes, node, rewrap

from ..kernels import read_only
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
        Of the window, in pixels. It ends at 2 sigma.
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
    """z = gain (image - mean) / spread, softened to z / sqrt(1 + |z|) so that no outlier rules.

    `spread` is a `local_spread`, and `mean` a wide `gaussian` of the image; leave it out for
    planes that have no level of their own, such as derivatives.

    gain
        Higher values soften more.
    """
    out, divisor = np.empty(image.shape, np.float32), read_only(spread.data)
    for index in np.ndindex(image.shape[:-2]):
        plane = image.data[index]
        if mean is not None:
            plane = plane - np.broadcast_to(mean.data, image.shape)[index]
        _soften(read_only(plane), divisor, np.float32(gain), out[index])
    return rewrap(image, out)


@njit(nogil=True, cache=True, error_model="numpy")
def _soften(plane: np.ndarray, spread: np.ndarray, gain: np.float32, out: np.ndarray) -> None:
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            value, unit = gain * plane[y, x], spread[y, x]
            out[y, x] = value / math.sqrt(unit * (unit + abs(value)))
