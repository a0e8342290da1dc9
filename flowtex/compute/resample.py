"""Moving between grids: block means down, bilinear up, and the nearest cell for labels."""

import numpy as np
from numba import njit

from flowtex.contract.window import Box


def coarsened(data: np.ndarray, factor: int) -> np.ndarray:
    """`data`, whose sides are multiples of `factor`, on a grid that much coarser."""
    if data.dtype.kind != "f":
        return data[..., factor // 2 :: factor, factor // 2 :: factor]
    planes = _planes(data)
    out = np.empty((len(planes), planes.shape[1] // factor, planes.shape[2] // factor), np.float32)
    _block_means(planes, factor, out)
    return out.reshape(*data.shape[:-2], *out.shape[1:])


def refined(data: np.ndarray, held: Box, factor: int, wanted: Box) -> np.ndarray:
    """The fine cells `wanted`, from the coarse cells `held`, which reach one cell beyond them."""
    rows, columns = np.arange(wanted.top, wanted.bottom), np.arange(wanted.left, wanted.right)
    if data.dtype.kind != "f":
        return data.take(columns // factor - held.left, -1).take(rows // factor - held.top, -2)
    planes = _planes(data)
    out = np.empty((len(planes), *wanted.shape), np.float32)
    _bilinear(planes, *_between(rows, factor, held.top), *_between(columns, factor, held.left), out)
    return out.reshape(*data.shape[:-2], *wanted.shape)


def _planes(data: np.ndarray) -> np.ndarray:
    """Always read-only, so that each kernel is compiled once."""
    planes = np.ascontiguousarray(data).reshape(-1, *data.shape[-2:])
    planes.flags.writeable = False
    return planes


def _between(fine: np.ndarray, factor: int, first: int) -> tuple[np.ndarray, np.ndarray]:
    """The coarse centre at or before each fine centre, and how far on the fine one lies."""
    before, beyond = np.divmod(2 * fine + 1 - factor, 2 * factor)
    return (before - first).astype(np.uint32), (beyond / (2 * factor)).astype(np.float32)


@njit(nogil=True, cache=True)
def _block_means(planes: np.ndarray, factor: int, out: np.ndarray) -> None:
    sums = np.empty(planes.shape[2], np.float32)
    weight = np.float32(1 / factor**2)
    for p in range(out.shape[0]):
        for y in range(out.shape[1]):
            means = out[p, y]
            if factor == 2:  # The commonest by far, and a constant stride vectorises.
                a, b = planes[p, 2 * y], planes[p, 2 * y + 1]
                for x in range(len(means)):
                    means[x] = ((a[2 * x] + b[2 * x]) + (a[2 * x + 1] + b[2 * x + 1])) * weight
                continue
            sums[:] = 0
            for dy in range(factor):
                row = planes[p, y * factor + dy]
                for x in range(len(sums)):
                    sums[x] += row[x]
            means[:] = 0
            for dx in range(factor):
                for x in range(len(means)):
                    means[x] += sums[np.uint64(x * factor + dx)] * weight


@njit(nogil=True, cache=True)
def _bilinear(
    planes: np.ndarray,
    rows: np.ndarray,
    down: np.ndarray,
    columns: np.ndarray,
    across: np.ndarray,
    out: np.ndarray,
) -> None:
    # Widening gathers and is slow, so it is done once a coarse row; the blend vectorises.
    wide = np.empty((planes.shape[1], len(columns)), np.float32)
    for p in range(out.shape[0]):
        for y in range(planes.shape[1]):
            row, widened = planes[p, y], wide[y]
            for x in range(len(columns)):
                left = row[columns[x]]
                widened[x] = left + across[x] * (row[columns[x] + np.uint32(1)] - left)
        for y in range(len(rows)):
            upper, lower, blended, fraction = wide[rows[y]], wide[rows[y] + 1], out[p, y], down[y]
            for x in range(len(columns)):
                blended[x] = upper[x] + fraction * (lower[x] - upper[x])
