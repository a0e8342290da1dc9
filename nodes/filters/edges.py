"""Where a stack of planes changes, and smoothing that stops there."""

from typing import Annotated

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import Dims, Pixels, Plane, Planes, Window, flat_view, node, rewrap

from .smoothing import bell, offsets, reach

TRUNCATE = 2.0

BorderChances = Annotated[xr.DataArray, Dims("direction", "y", "x")]
"""The chance of a border between each cell and the one below it, and the one to its right."""


@node(halo=1, crops=True)
def gradient_magnitude(image: Planes, *, window: Window) -> Plane:
    """Measure how fast all the planes together change per pixel, by central differences.

    It is the root of the squared slopes, summed over both directions and every plane.
    """
    total = np.zeros([size - 2 for size in image.shape[-2:]], np.float32)
    for index in np.ndindex(image.shape[:-2]):
        plane = image.data[index]
        total += np.square(plane[2:, 1:-1] - plane[:-2, 1:-1])
        total += np.square(plane[1:-1, 2:] - plane[1:-1, :-2])
    return xr.DataArray(np.sqrt(total) / (2 * window.step), dims=("y", "x"))


@node(halo=lambda sigma: reach(sigma, TRUNCATE), crops=True, scratch=2.5)
def bilateral(
    image: Planes,
    guide: Planes,
    borders: BorderChances | None = None,
    *,
    sigma: Pixels = 8.0,
    contrast: Annotated[float, Field(ge=1e-6)] = 0.05,
) -> Planes:
    """Average each plane over the neighbours that look alike in `guide`: edge-aware smoothing.

    A neighbour at distance r, whose guide differs by the vector d, weighs
    exp(-r^2 / (2 sigma^2)) / (1 + |d|^2 / contrast^2). The average runs down the columns and then
    along the rows, so the work grows with sigma and not with its square. All planes get the same
    weights, so class probabilities still sum to 1. It runs on the finer of its inputs' grids.

    `borders`, as `texture_network` gives them on the same grid, keep neighbours apart too: their
    sum along the way counts as one more component of d.

    sigma
        The width of the average, in pixels. It ends at 2 sigma. 0 changes nothing.
    contrast
        The difference in the guide that halves a neighbour's weight.
    """
    halo = reach(sigma, TRUNCATE)
    if not halo:
        return image
    taps = bell(offsets(halo, 1), sigma).astype(np.float32)
    data = image.data.reshape(-1, *image.shape[-2:])
    look = np.divide(guide.data.reshape(-1, *guide.shape[-2:]), np.float32(contrast), order="C")
    below = beside = None
    if borders is not None:
        walls = np.divide(borders.data, np.float32(contrast), order="C")
        below, beside = walls[0], walls[1, halo:-halo]
    data = _along(data, look, below, taps, 1, 0)
    data = _along(data, look[:, halo:-halo].copy(), beside, taps, 0, 1)
    return rewrap(image, data.reshape(*image.shape[:-2], *data.shape[1:]))


def _along(
    data: np.ndarray,
    guide: np.ndarray,
    walls: np.ndarray | None,
    taps: np.ndarray,
    down: int,
    across: int,
) -> np.ndarray:
    planes, height, width = data.shape
    lost = len(taps) - 1
    out = np.empty((planes, height - lost * down, width - lost * across), np.float32)
    source, starts, pitch = flat_view(data)
    weights = np.empty((len(taps) + 1, out.shape[2]), np.float32)
    _average(source, starts, pitch, guide, walls, taps, down, across, weights, out)
    return out


@njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract"})
def _average(
    source: np.ndarray,
    starts: np.ndarray,
    pitch: int,
    guide: np.ndarray,
    walls: np.ndarray | None,
    taps: np.ndarray,
    down: int,
    across: int,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Average along one axis. A row's weights are made first, so a plane adds four taps a store."""
    (planes, height, width), one = out.shape, np.float32(1)
    total, middle, step = weights[-1], len(taps) // 2, down * pitch + across
    for y in range(height):
        for x in range(width):
            total[x] = 0
        if walls is not None:  # numba compiles only the branches that it will take.
            _crossed(walls, y, down, across, weights[:-1])
        for tap in range(len(taps)):
            weight, nearness = weights[tap], taps[tap]
            for x in range(width):
                weight[x] = one if walls is None else one + weight[x] * weight[x]
            for plane in range(len(guide)):
                here = guide[plane, y + middle * down, middle * across :]
                there = guide[plane, y + tap * down, tap * across :]
                for x in range(width):
                    weight[x] += (there[x] - here[x]) * (there[x] - here[x])
            for x in range(width):
                weight[x] = nearness / weight[x]
                total[x] += weight[x]
        for plane in range(planes):
            sums, start = out[plane, y], starts[plane] + y * pitch
            for x in range(width):
                sums[x] = 0
            for tap in range(0, len(taps) - 3, 4):
                at = start + tap * step
                a, b = source[at:], source[at + step :]
                c, d = source[at + 2 * step :], source[at + 3 * step :]
                p, q, r, s = weights[tap], weights[tap + 1], weights[tap + 2], weights[tap + 3]
                for x in range(width):
                    sums[x] = sums[x] + p[x] * a[x] + q[x] * b[x] + r[x] * c[x] + s[x] * d[x]
            for tap in range(len(taps) - len(taps) % 4, len(taps)):
                a, p = source[start + tap * step :], weights[tap]
                for x in range(width):
                    sums[x] += p[x] * a[x]
            for x in range(width):
                sums[x] /= total[x]


@njit
def _crossed(walls: np.ndarray, y: int, down: int, across: int, sums: np.ndarray) -> None:
    """Fill `sums` with the total strength of the borders between each tap and the middle one."""
    middle = len(sums) // 2
    sums[middle] = 0
    for distance in range(1, middle + 1):
        for side in (-1, 1):
            tap = middle + side * distance
            own, nearer, first = sums[tap], sums[tap - side], min(tap, tap - side)
            wall = walls[y + first * down, first * across :]
            for x in range(len(own)):
                own[x] = nearer[x] + wall[x]
