"""Moving a convolutional network's maps between a grid and one that is twice as coarse."""

import numpy as np
from numba import njit

from flowtex import flat_view


def phases(maps: np.ndarray) -> np.ndarray:
    """Split each plane into four of half the size, one for each corner of a square of 2 x 2."""
    out = np.empty((len(maps), 4, maps.shape[1] // 2, maps.shape[2] // 2), np.float32)
    _deal(*flat_view(maps), out)
    return out.reshape(-1, *out.shape[2:])


def strided(maps: np.ndarray, kernels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the maps and kernels whose plain convolution is that of these with a stride of 2."""
    units, _, side, _ = kernels.shape
    dealt = phases(kernels.reshape(-1, side, side))
    return phases(maps), dealt.reshape(units, -1, side // 2, side // 2)


def add_upsampled(fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """Add each cell of `coarse` to the four that it covers in the middle of `fine`."""
    margin = fine.shape[1] // 2 - coarse.shape[1]
    out = np.empty((len(fine), 2 * coarse.shape[1], 2 * coarse.shape[2]), np.float32)
    _add(*flat_view(fine[:, margin:, margin:]), *flat_view(coarse), out)
    return out


@njit(nogil=True, cache=True)
def _deal(source: np.ndarray, starts: np.ndarray, pitch: int, out: np.ndarray) -> None:
    for plane, y, down in np.ndindex(len(out), out.shape[2], 2):
        row = source[starts[plane] + (2 * y + down) * pitch :]
        left, right = out[plane, 2 * down, y], out[plane, 2 * down + 1, y]
        for x in range(len(left)):
            left[x], right[x] = row[2 * x], row[2 * x + 1]


@njit(nogil=True, cache=True)
def _add(
    fine: np.ndarray,
    fine_starts: np.ndarray,
    fine_pitch: int,
    coarse: np.ndarray,
    coarse_starts: np.ndarray,
    coarse_pitch: int,
    out: np.ndarray,
) -> None:
    for plane, y in np.ndindex(out.shape[:2]):
        own = fine[fine_starts[plane] + y * fine_pitch :]
        added, sums = coarse[coarse_starts[plane] + y // 2 * coarse_pitch :], out[plane, y]
        for x in range(len(sums) // 2):
            sums[2 * x] = own[2 * x] + added[x]
            sums[2 * x + 1] = own[2 * x + 1] + added[x]
