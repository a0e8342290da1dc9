"""Moving between grids: block means down, linear up, and the nearest cell for labels."""

from functools import reduce

import numpy as np
from numba import njit

from flowtex.contract.arrays import flat_view
from flowtex.contract.window import Box, Cuboid

kernel = njit(nogil=True, cache=True, error_model="numpy")


def coarsened(data: np.ndarray, factor: int) -> np.ndarray:
    """Return `data`, whose sides are multiples of `factor`, on a grid that much coarser."""
    if data.dtype.kind != "f":
        return data[..., factor // 2 :: factor, factor // 2 :: factor]
    shape = data.shape[-2] // factor, data.shape[-1] // factor
    out = np.empty((*data.shape[:-2], *shape), np.float32)
    sums = np.empty(shape[1] * factor, np.float32)
    _block_means(*flat_view(data), factor, sums, out.reshape(-1, *shape))
    return out


def refined(
    data: np.ndarray, held: Box, factor: int, wanted: Box, out: np.ndarray | None = None
) -> np.ndarray:
    """Return the fine cells `wanted` from the coarse cells `held`, which reach a cell further."""
    out = np.empty((*data.shape[:-2], *wanted.shape), data.dtype) if out is None else out
    if data.dtype.kind != "f":
        rows, columns = np.arange(wanted.top, wanted.bottom), np.arange(wanted.left, wanted.right)
        wide = data.take(columns // factor - held.left, -1)
        return wide.take(rows // factor - held.top, -2, out, "clip")
    # Fine cells are counted from the first one at or beyond the first coarse centre.
    top, left = wanted.moved(-(factor // 2), -(factor // 2)).within(held.refined(factor))
    fractions = ((2 * np.arange(factor) + 1 - factor % 2) / (2 * factor)).astype(np.float32)
    planes = out.reshape(-1, *wanted.shape)
    wide = np.empty((2, (held.shape[1] - 1) * factor), np.float32)
    _bilinear(*flat_view(data), held.shape[1], fractions, top.start, left.start, wide, planes)
    return out


def along_z(data: np.ndarray, held: Box, old: int, new: int, wanted: Box) -> np.ndarray:
    """Return the planes `wanted` of a grid of step `new`, from those `held` of step `old`."""
    if not isinstance(wanted, Cuboid):  # The probe is one plane, on any grid.
        return data
    if new > old:
        parts = [data[..., first :: new // old, :, :] for first in range(new // old)]
        if data.dtype.kind != "f":
            return parts[len(parts) // 2]
        return reduce(np.add, parts) / np.float32(len(parts))
    planes, factor = np.array(wanted.planes), old // new
    if data.dtype.kind != "f":
        return data.take(planes // factor - held.planes.start, -3)
    before, fractions = np.divmod((planes + 0.5) / factor - 0.5, 1)
    before = before.astype(int) - held.planes.start
    near, far = data.take(before, -3), data.take(before + 1, -3)
    far -= near
    far *= fractions.astype(np.float32)[:, None, None]
    return np.add(near, far, out=near)


@kernel
def _block_means(
    source: np.ndarray,
    starts: np.ndarray,
    pitch: int,
    factor: int,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    weight = np.float32(1 / factor**2)
    for p in range(out.shape[0]):
        for y in range(out.shape[1]):
            means, start = out[p, y], starts[p] + y * factor * pitch
            if factor == 2:  # The commonest by far, and a constant stride vectorises.
                a, b = source[start:], source[start + pitch :]
                for x in range(len(means)):
                    means[x] = ((a[2 * x] + b[2 * x]) + (a[2 * x + 1] + b[2 * x + 1])) * weight
                continue
            for x in range(len(sums)):
                sums[x] = 0
            for dy in range(factor):
                row = source[start + dy * pitch :]
                for x in range(len(sums)):
                    sums[x] += row[x]
            for x in range(len(means)):
                mean = np.float32(0)
                for dx in range(factor):
                    mean += sums[np.uint64(x * factor + dx)] * weight
                means[x] = mean


@kernel
def _bilinear(
    source: np.ndarray,
    starts: np.ndarray,
    pitch: int,
    width: int,
    fractions: np.ndarray,
    top: int,
    left: int,
    wide: np.ndarray,
    out: np.ndarray,
) -> None:
    """Enlarge planes bilinearly, by widening each coarse row once and blending pairs of them."""
    factor = len(fractions)
    for p in range(out.shape[0]):
        widened = top // factor
        for y in range(out.shape[1]):
            row, fraction = (top + y) // factor, fractions[(top + y) % factor]
            while widened <= row + 1:
                _widen(source[starts[p] + widened * pitch :][:width], fractions, wide[widened % 2])
                widened += 1
            upper, lower, blended = wide[row % 2, left:], wide[1 - row % 2, left:], out[p, y]
            for x in range(len(blended)):
                blended[x] = upper[x] + fraction * (lower[x] - upper[x])


@njit(inline="always")
def _widen(row: np.ndarray, fractions: np.ndarray, wide: np.ndarray) -> None:
    """Interpolate one row. The usual factors are written out, so that the loops vectorise."""
    if len(fractions) == 2:
        a, b = fractions[0], fractions[1]
        for x in range(len(row) - 1):
            left, rise = row[x], row[x + 1] - row[x]
            wide[2 * x], wide[2 * x + 1] = left + a * rise, left + b * rise
    elif len(fractions) == 4:
        a, b, c, d = fractions[0], fractions[1], fractions[2], fractions[3]
        for x in range(len(row) - 1):
            left, rise = row[x], row[x + 1] - row[x]
            wide[4 * x], wide[4 * x + 1] = left + a * rise, left + b * rise
            wide[4 * x + 2], wide[4 * x + 3] = left + c * rise, left + d * rise
    else:
        for x in range(len(row) - 1):
            left, rise = row[x], row[x + 1] - row[x]
            for k in range(len(fractions)):
                wide[np.uint64(x * len(fractions) + k)] = left + fractions[k] * rise
