"""Complete contours by the boundary contour system's loop of competition and cooperation.

As in `gabor`, an orientation is the normal of a contour, in degrees from +x towards +y.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import Dims, FlowtexError, Pixels, Window, node, rewrap

from ..filters.passes import correlate, mix
from ..filters.smoothing import blur, reach
from ..kernels import read_only

Contours = Annotated[xr.DataArray, Dims("orientation", "y", "x")]
Positive = Annotated[float, Field(gt=0)]
Gain = Annotated[float, Field(ge=0)]

TRUNCATE = 3.0
"""The Gaussian surround of the competition is cut off at this many sigmas."""
FAINT = 0.02
"""Weights of a bipole's kernel are dropped if they are below this share of the largest."""
THINNING = np.float32(4)
"""A completed contour fades to nothing where it is 1 / (1 + THINNING) below a cell beside it."""
ZERO, ONE = np.float32(0), np.float32(1)


def trim(data: np.ndarray, margin: int, down: int = 0, right: int = 0) -> np.ndarray:
    """Trim `margin` off planes, with the crop moved by `down` and `right`."""
    height, width = data.shape[-2:]
    return data[
        ..., margin + down : height - margin + down, margin + right : width - margin + right
    ]


def across(degrees: float, cells: int) -> tuple[int, int]:
    """Return the offset in rows and columns that leads `cells` away from a contour."""
    angle = math.radians(degrees)
    return round(cells * math.sin(angle)), round(cells * math.cos(angle))


def flanks(plane: np.ndarray, degrees: float, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the values `cells` to either side of a contour, on a plane trimmed by as much."""
    down, right = across(degrees, cells)
    return trim(plane, cells, down, right), trim(plane, cells, -down, -right)


def with_perpendiculars(contours: xr.DataArray) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Yield each orientation's plane, the plane of the perpendicular one, and its angle."""
    count = contours.sizes["orientation"]
    if count % 2:
        raise FlowtexError(
            f"each orientation needs a perpendicular one, so their number must be even, not {count}"
        )
    for index, degrees in enumerate(contours["orientation"].values.tolist()):
        yield contours.data[index], contours.data[(index + count // 2) % count], degrees


@node(halo=lambda distance: distance, crops=True)
def end_cuts(
    contours: Contours, *, distance: Annotated[Pixels, Field(gt=0)] = 2.0, gain: Gain = 0.8
) -> Contours:
    """Add a short contour across the end of each contour, as end-stopped cells do.

    Bipoles join a row of such cuts into an illusory contour, as between two offset gratings.

    distance
        A cut is the difference between a contour this many pixels ahead and behind, rounded up to
        whole cells.
    gain
        Its weight against the real contours.
    """
    cells = math.ceil(distance)
    if not gain:
        return rewrap(contours, trim(contours.data, cells))
    planes = [
        trim(along, cells) + gain * abs(np.subtract(*flanks(crossing, degrees, cells)))
        for along, crossing, degrees in with_perpendiculars(contours)
    ]
    return rewrap(contours, np.stack(planes))


@node(
    halo=lambda sigma: reach(sigma, TRUNCATE),
    crops=True,
    unused=lambda gain: () if gain else ("feedback",),
    scratch=2.5,
)
def competition(
    contours: Contours,
    feedback: Contours | None = None,
    *,
    sigma: Pixels = 4.0,
    tuning: Positive = 45.0,
    decay: Positive = 0.04,
    gain: Gain = 0.1,
) -> Contours:
    """Let contours compete across position and orientation, as hypercomplex cells do.

    With u = contours + gain * feedback, and I its mean over nearby positions and orientations,
    the result is [(u - I) / (decay + u + I)]+, between 0 and 1. A line's end has fewer rivals than
    its middle, and so comes out stronger. Inputs must not be negative.

    sigma
        The standard deviation of the surround in position, in pixels.
    tuning
        That in orientation, in degrees.
    decay
        The contour strength below which the response fades.
    gain
        The weight of `feedback`, from `bipole`. With 0 that is never computed.
    """
    drive = contours.data
    if feedback is not None:
        drive = gain * feedback.data
        drive += contours.data
    pooled = blur(drive, sigma, TRUNCATE)
    angles = contours["orientation"].values
    rivalry = np.exp(-0.5 * (((angles[:, None] - angles + 90) % 180 - 90) / tuning) ** 2)
    surround = mix(pooled, rivalry / rivalry.sum(1, keepdims=True))
    _compete(read_only(drive), reach(sigma, TRUNCATE), np.float32(decay), surround)
    return rewrap(contours, surround)


@njit(nogil=True, cache=True, error_model="numpy")
def _compete(drive: np.ndarray, halo: int, decay: np.float32, surround: np.ndarray) -> None:
    for k, y in np.ndindex(surround.shape[:2]):
        u, rivals = drive[k, y + halo, halo:], surround[k, y]
        for x in range(len(rivals)):
            rivals[x] = max(u[x] - rivals[x], ZERO) / (decay + abs(u[x] + rivals[x]))


def _lobe_reach(length: float) -> int:
    return math.ceil(1.25 * length) + 1


@lru_cache(64)
def _lobe(length: float, flare: float, degrees: float) -> np.ndarray:
    """Return one half of the receptive field of Figure 4. The other is turned by 180 degrees."""
    radius = _lobe_reach(length)
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    along, aside = y * cos - x * sin, x * cos + y * sin
    exponent = 2 * (along / length) ** 2 + 0.5 * (aside / (0.5 + flare * abs(along))) ** 2
    exponent[along < 1e-6] = np.inf
    taps = np.exp(exponent.min() - exponent)
    taps[taps < FAINT] = 0
    return taps / taps.sum()


@node(halo=lambda length: _lobe_reach(length) + 1, crops=True, scratch=1.5, cost=30)
def bipole(
    boundaries: Contours,
    ends: Contours | None = None,
    *,
    length: Annotated[Pixels, Field(gt=0)] = 16.0,
    flare: Annotated[float, Field(ge=0, le=1)] = 0.12,
    saturation: Positive = 0.05,
    impermeability: Gain = 0.3,
    ceiling: Gain | None = None,
    end_gain: Gain = 1.0,
    window: Window,
) -> Contours:
    """Bridge gaps with bipole cells, which fire only where a contour lies on both sides.

    Each of two lobes along the contour averages that orientation less the perpendicular one, so a
    crossing contour blocks it. The result is [f(left) + f(right) - 1]+, where f(x) = [x]+ /
    (saturation + [x]+) stays below 1: one lobe is never enough. It is then thinned across the
    contour, or each pass through the loop would make lines wider.

    length
        The distance, in pixels, at which a lobe's weight has fallen to exp(-2).
    flare
        How fast a lobe widens: its standard deviation across is half a cell plus this share of
        the distance along.
    saturation
        The input at which a lobe gives half its most.
    impermeability
        How much a perpendicular contour counts against a lobe, where a collinear one counts 1.
    ceiling
        The most that a collinear contour counts for. Near `saturation`, only one that runs the
        length of both lobes fires the cell, and the tangents of two curves do not.
    end_gain
        The weight of `ends`, from `line_ends`, which count on top of the ceiling. Those beyond
        the image's edge do not, or a figure would be joined to its own mirror image.
    """
    in_image, halo = (window.box & window.whole).within(window.box), _lobe_reach(length) + 1
    out = np.empty(trim(boundaries.data, halo).shape, np.float32)
    for k, (along, crossing, degrees) in enumerate(with_perpendiculars(boundaries)):
        support = -impermeability * crossing
        support += along if ceiling is None else np.minimum(along, ceiling)
        if ends is not None and end_gain:
            support[in_image] += end_gain * ends.data[k][in_image]
        taps = _lobe(length, flare, degrees)
        left, right = correlate(support, taps), correlate(support, taps[::-1, ::-1])
        _fire(left.reshape(-1), right.reshape(-1), np.float32(saturation))
        _thin(left, *across(degrees, 1), out[k])
    return rewrap(boundaries, out)


@njit(nogil=True, cache=True, error_model="numpy")
def _fire(left: np.ndarray, right: np.ndarray, saturation: np.float32) -> None:
    """Leave the cells' output in `left`."""
    for cell in range(len(left)):
        a, b = max(left[cell], ZERO), max(right[cell], ZERO)
        left[cell] = max(a / (saturation + a) + b / (saturation + b) - ONE, ZERO)


@njit(nogil=True, cache=True)
def _thin(fired: np.ndarray, down: int, right: int, out: np.ndarray) -> None:
    for y in range(len(out)):
        row, middle = out[y], fired[y + 1, 1:]
        one, other = fired[y + 1 + down, 1 + right :], fired[y + 1 - down, 1 - right :]
        for x in range(len(row)):
            excess = max(max(one[x], other[x]) - middle[x], ZERO)
            row[x] = max(middle[x] - THINNING * excess, ZERO)
