"""Cutting turned and scaled crops for training, and laying them out like a network's last layer."""

import numpy as np
from numba import njit

SIDE = 96


def by_cell(maps: np.ndarray) -> np.ndarray:
    """Lay maps out like a last layer of step 2, which has a unit for each pixel of a cell."""
    dealt = np.stack([maps[..., down::2, across::2] for down, across in np.ndindex(2, 2)], axis=1)
    return dealt.reshape(-1, *dealt.shape[2:])


def by_pixel(units: np.ndarray) -> np.ndarray:
    """Undo `by_cell`."""
    *others, height, width = units.shape
    maps = np.empty((others[0] // 4, *others[1:], 2 * height, 2 * width), np.float32)
    for phase, (down, across) in enumerate(np.ndindex(2, 2)):
        maps[..., down::2, across::2] = units[phase::4]
    return maps


@njit(nogil=True, cache=True)
def warped(data: np.ndarray, z: int, axes: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Interpolate a crop of plane `z` of `(band, z, y, x)` along the columns of `axes`.

    The plane is mirrored at its edges.
    """
    count, _, height, width = data.shape
    out = np.empty((count, SIDE, SIDE), np.float32)
    for row, column in np.ndindex(SIDE, SIDE):
        down, across = row + 0.5 - SIDE / 2, column + 0.5 - SIDE / 2
        top, bottom, low = _between(centre[0] + axes[0, 0] * down + axes[0, 1] * across, height)
        left, right, far = _between(centre[1] + axes[1, 0] * down + axes[1, 1] * across, width)
        near = np.float32(1) - far
        for n in range(count):
            above = near * data[n, z, top, left] + far * data[n, z, top, right]
            below = near * data[n, z, bottom, left] + far * data[n, z, bottom, right]
            out[n, row, column] = above + low * (below - above)
    return out


@njit(nogil=True, cache=True, inline="always")
def _between(place: float, size: int) -> tuple[int, int, np.float32]:
    """Return the cells on both sides of a place, and its share of the way to the second."""
    while not 0 <= place <= size:
        place = -place if place < 0 else 2 * size - place
    place = max(place - 0.5, 0)
    first = int(place)
    return first, min(first + 1, size - 1), np.float32(place - first)
