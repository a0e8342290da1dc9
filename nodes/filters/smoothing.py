"""The Gaussian blur, and the coarser grid that it allows."""

import math
from functools import lru_cache
from typing import Annotated, cast

import numpy as np
from pydantic import Field

from flowtex import Lengths, Pixels, Planes, Volume, node, rewrap

from .passes import separable


def power_of_two_up_to(limit: float) -> int:
    return 2 ** int(math.log2(max(limit, 1)) + 1e-9)


def offsets(halo: int, stride: int) -> np.ndarray:
    """Return the positions of a filter's taps, from the centre of a cell `stride` wide."""
    return np.arange(-halo, halo + stride) - (stride - 1) / 2


def bell(positions: np.ndarray, sigma: float) -> np.ndarray:
    """Return Gaussian taps that sum to 1, however narrow they are."""
    exponent = 0.5 * (positions / sigma) ** 2
    taps = np.exp(exponent.min() - exponent)
    return taps / taps.sum()


def reach(sigma: float, truncate: float = 4.0) -> int:
    """Return how far `blur` looks, rounded as SciPy does."""
    return int(truncate * sigma + 0.5)


def blur(data: np.ndarray, sigma: float, truncate: float = 4.0, stride: int = 1) -> np.ndarray:
    """Blur the planes of an array, which lose `reach(sigma, truncate)` cells on every side."""
    halo = reach(sigma, truncate)
    if halo == 0 and stride == 1:
        return data
    taps = _taps(halo, stride, sigma)
    return separable(data, taps, taps, stride)


def blur_along_z(data: np.ndarray, sigma: float, truncate: float, stride: int = 1) -> np.ndarray:
    """Blur from plane to plane, losing `reach(sigma, truncate)` planes at either end."""
    halo = reach(sigma, truncate)
    if halo == 0 and stride == 1:
        return data
    # Sections through z and x are small enough to stay in the processor's cache.
    sections = separable(data.swapaxes(-3, -2), _taps(halo, stride, sigma), np.ones(1))
    return sections.swapaxes(-3, -2)[..., ::stride, :, :]


@lru_cache(maxsize=256)
def _taps(halo: int, stride: int, sigma: float) -> np.ndarray:
    return bell(offsets(halo, stride), sigma)


def _gaussian_stride(sigma: float, coarsen: bool, spacing: float, max_step: float) -> int:
    return power_of_two_up_to(min(sigma * spacing, max_step)) if coarsen else 1


@node(halo=reach, crops=True, coarsen=_gaussian_stride)
def gaussian(
    image: Planes,
    *,
    sigma: Pixels = 1.0,
    coarsen: bool = False,
    spacing: Annotated[float, Field(gt=0, le=4)] = 1.0,
    max_step: Pixels = 32.0,
    truncate: Annotated[float, Field(ge=1, le=8)] = 4.0,
) -> Planes:
    """Blur each plane with a unit-sum Gaussian, as `scipy.ndimage.gaussian_filter` does.

    sigma
        The standard deviation, in pixels. 0 changes nothing.
    coarsen
        Keep the blur only at the centres of a coarser grid, which is far less work here and in
        every node downstream. The samples are exact. Interpolated back to full resolution, a
        blurred edge is off by at most 3.1% of its height times `spacing` squared.
    spacing
        With `coarsen`, the grid's step is the largest power of two up to this many sigmas.
    max_step
        With `coarsen`, the largest step, in pixels.
    truncate
        Where the kernel ends, in sigmas.
    """
    stride = _gaussian_stride(sigma, coarsen, spacing, max_step)
    return rewrap(image, blur(image.data, sigma, truncate, stride))


@node(halo=reach, crops=True, coarsen=_gaussian_stride, scratch=2)
def gaussian_3d(
    image: Volume,
    *,
    sigma: Pixels = 1.0,
    coarsen: bool = False,
    spacing: Annotated[float, Field(gt=0, le=4)] = 1.0,
    max_step: Pixels = 32.0,
    truncate: Annotated[float, Field(ge=1, le=8)] = 4.0,
) -> Volume:
    """Blur a volume along z, y and x. On a 2-D image it is `gaussian`, with its parameters.

    sigma
        The standard deviation, in pixel widths. Along z it is the same length, so it spans fewer
        planes if they are further apart than pixels are wide.
    """
    sigmas, limits = cast(Lengths, sigma), cast(Lengths, max_step)
    stride, z_stride = (_gaussian_stride(sigmas[n], coarsen, spacing, limits[n]) for n in (-1, 0))
    # The pass that shrinks the data most comes first. The pass along z drops the halo's planes,
    # and the pass within the planes may coarsen them.
    if stride > 1:
        data = blur_along_z(
            blur(image.data, sigmas.x, truncate, stride), sigmas.z, truncate, z_stride
        )
    else:
        data = blur(blur_along_z(image.data, sigmas.z, truncate, z_stride), sigmas.x, truncate)
    return rewrap(image, data)
