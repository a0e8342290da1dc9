"""Induce a contour where the image has no edge, at line ends and at texture borders.

ChromARTex's paper names neither cell. Without them its bipoles cannot tell the straight edges of a
Kanizsa figure from the tangents of whole discs, nor find a border between textures of one colour.
"""

import math
from functools import lru_cache
from typing import Annotated

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import Dims, Pixels, node, rewrap

from ..filters.passes import correlate, mix
from ..filters.smoothing import blur, reach
from .boundaries import (
    TRUNCATE,
    Contours,
    Gain,
    Positive,
    across,
    flanks,
    trim,
    with_perpendiculars,
)

_PositivePixels = Annotated[Pixels, Field(gt=0)]
_Energies = Annotated[xr.DataArray, Dims("scale", "orientation", "y", "x")]

LINE_TRUNCATE = 2.5
"""The Gaussian that pools along a border is cut off at this many sigmas."""
FLOOR = np.float32(0.002)
"""Energy below this counts as none, so that noise in a plain region makes no contrast."""
ZERO = np.float32(0)


@node(
    halo=lambda sigma, distance: reach(sigma, TRUNCATE) + math.ceil(distance),
    crops=True,
    scratch=3,
)
def line_ends(
    contours: Contours,
    *,
    sigma: Pixels = 1.8,
    distance: _PositivePixels = 8.0,
    coherence: Positive = 0.47,
    straightness: Gain = 7.0,
    inhibition: Gain = 2.0,
    decay: Positive = 0.02,
) -> Contours:
    """Mark where a straight contour stops with nothing ahead of it, at a corner or a line's end.

    These are what `bipole` joins across a wide gap. A smooth curve or a dense texture has
    hardly any. With E the pooled squares of `contours`, T is their sum over the orientations, and z
    their sum as vectors at twice each angle. A corner is [T - |z| / coherence]+. An arm is the part
    of z along an orientation `distance` behind, less its oblique part and less T as far ahead. The
    result is the geometric mean of the two, over decay^2 and T at all three places.

    sigma
        The pooling's standard deviation, in pixels.
    distance
        A length in pixels, rounded up to cells. A shorter contour, or a narrower gap, has no ends.
    coherence
        The |z| / T above which there is no corner. A straight edge gives about 0.6.
    straightness
        How much the oblique part counts against an arm.
    inhibition
        How much a contour ahead does.
    decay
        The contour strength below which the response fades.
    """
    cells, doubled = math.ceil(distance), 2 * np.radians(contours["orientation"].values)
    # Scaled to four orientations, so that `decay` means the same with any number.
    harmonics = np.stack([np.ones(len(doubled)), np.cos(doubled), np.sin(doubled)]) * 4
    pooled = blur(mix(np.square(contours.data), harmonics / len(doubled)), sigma, TRUNCATE)
    total, real, imaginary = pooled
    length = np.sqrt(np.square(real) + np.square(imaginary))
    corner = np.maximum(trim(total - length / coherence, cells), 0)
    here, blocked = decay**2 + trim(total, cells), inhibition * total
    out = np.empty((len(doubled), *corner.shape), np.float32)
    for plane, angle in zip(out, doubled.tolist(), strict=True):
        cos, sin, along = math.cos(angle), math.sin(angle), math.degrees(angle / 2) + 90
        straight = cos * real + sin * imaginary - straightness * abs(cos * imaginary - sin * real)
        back, forth = flanks(straight, along, cells)
        behind, ahead = flanks(blocked, along, cells)
        arm = np.maximum(np.maximum(back - ahead, forth - behind), 0)
        np.divide(np.sqrt(corner * arm), here + np.add(*flanks(total, along, cells)), out=plane)
    return rewrap(contours, out)


@lru_cache(64)
def _line(sigma: float, degrees: float) -> np.ndarray:
    """Return a Gaussian kernel that lies along a contour and is one cell wide."""
    radius = reach(sigma, LINE_TRUNCATE)
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    along, aside = y * cos - x * sin, x * cos + y * sin
    on_line = (abs(aside) < 0.5) & (abs(along) <= LINE_TRUNCATE * sigma)
    taps = np.exp(-0.5 * (along / sigma) ** 2) * on_line
    return taps / taps.sum()


def _borders_halo(sigma: float, length: float, depth: float) -> int:
    return reach(sigma, TRUNCATE) + reach(length, LINE_TRUNCATE) + math.ceil(depth)


@node(halo=_borders_halo, crops=True, scratch=3)
def texture_borders(
    energy: _Energies,
    *,
    scales: Annotated[int, Field(ge=1)] = 2,
    sigma: Pixels = 2.8,
    length: _PositivePixels = 12.0,
    depth: _PositivePixels = 12.0,
) -> Contours:
    """Draw a contour where one texture gives way to another, as second-order cells do.

    Each plane of `energy` is pooled along the contour, and its two sides a and b are compared as
    (a - b) / (a + b), both one cell away and at `depth`. The smaller contrast counts, and none if
    they disagree, so a step answers and a lone line does not. The mean over the planes, less that
    across the contour, is weighed by the least energy within two thirds of `depth`. So it has a
    real contour's unit, and needs texture on both sides.

    scales
        How many scales to read, from the first.
    sigma
        The standard deviation of a round pooling, in pixels.
    length
        The sigma of the pooling along the contour.
    depth
        How far to either side a texture must reach, rounded up to whole cells.
    """
    from scipy import ndimage

    far, plain = math.ceil(depth), energy.isel(scale=0, drop=True)
    pooled = blur(energy.data[:scales].reshape(-1, *energy.shape[-2:]), sigma, TRUNCATE)
    halo = reach(length, LINE_TRUNCATE) + far
    contrasts = np.zeros((len(plain), *trim(pooled[0], halo).shape), np.float32)
    for total, degrees in zip(contrasts, energy["orientation"].values.tolist(), strict=True):
        for plane in pooled:
            lines = correlate(plane, _line(length, degrees))
            _add_steps(lines, across(degrees, 1), across(degrees, far), total)
    least = ndimage.minimum_filter(pooled.mean(0), 2 * round(2 * far / 3) + 1)
    least = trim(least, halo) / len(pooled)
    planes = [
        least * np.maximum(along - crossing, 0)
        for along, crossing, _ in with_perpendiculars(rewrap(plain, contrasts))
    ]
    return rewrap(plain, np.stack(planes))


@njit(nogil=True, cache=True, error_model="numpy")
def _add_steps(
    lines: np.ndarray, near: tuple[int, int], far: tuple[int, int], total: np.ndarray
) -> None:
    halo = (len(lines) - len(total)) // 2
    for y in range(halo, halo + len(total)):
        a, b = lines[y + near[0], halo + near[1] :], lines[y - near[0], halo - near[1] :]
        c, d = lines[y + far[0], halo + far[1] :], lines[y - far[0], halo - far[1] :]
        row = total[y - halo]
        for x in range(len(row)):
            close = (a[x] - b[x]) / (a[x] + b[x] + FLOOR)
            deep = (c[x] - d[x]) / (c[x] + d[x] + FLOOR)
            row[x] += max(min(close, deep), -max(close, deep), ZERO)
