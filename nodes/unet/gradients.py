"""The operations of a U-Net on a batch, each with its backward pass.

A batch is `(plane, crop, y, x)`. Each operation returns its result, and a function from the
gradient of that result to the gradients of its arguments.
"""

from collections.abc import Callable

import numpy as np
from numba import njit

from ..filters.grids import add_upsampled, phases, strided
from ..filters.passes import convolved
from .crops import by_pixel

Backward = Callable[[np.ndarray], tuple[np.ndarray, ...]]

EPSILON = 1e-5
RUN = 1024
"""The gradient of the kernels takes this many cells at a time, so that they stay in the cache."""

summing = njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


def convolution(
    maps: np.ndarray, kernels: np.ndarray, *, to_maps: bool = True
) -> tuple[np.ndarray, Backward]:
    """Convolve crops that have zeros around them. Kernels of side 4 take a stride of 2.

    The backward pass gives the gradient of the kernels and, if `to_maps`, then that of the maps.
    """
    if kernels.shape[-1] == 1:
        return _mixing(maps, kernels, to_maps)
    stride, crops = 2 if kernels.shape[-1] == 4 else 1, maps.shape[1]
    height, width = (size // stride for size in maps.shape[2:])
    source, taps = _framed(maps, stride), kernels
    if stride == 2:
        source, taps = strided(source, kernels)

    def by_crop(sheet: np.ndarray) -> np.ndarray:
        return sheet[:, : crops * (height + 1)].reshape(len(sheet), crops, height + 1, -1)

    def backward(gradient: np.ndarray) -> tuple[np.ndarray, ...]:
        framed = _framed(gradient, 1)
        of_taps = _of_taps(framed, source, taps.shape[-1])
        of_kernels = by_pixel(of_taps.swapaxes(0, 1)).swapaxes(0, 1) if stride == 2 else of_taps
        if not to_maps:
            return (of_kernels,)
        turned = taps[:, :, ::-1, ::-1].swapaxes(0, 1)
        of_source = by_crop(convolved(framed, turned, np.zeros(len(turned), np.float32)))
        if stride == 1:
            return of_kernels, of_source[:, :, :height]
        return of_kernels, by_pixel(of_source)[..., 1:-1, 1:-1]

    sums = by_crop(convolved(source, taps, np.zeros(len(taps), np.float32)))
    return np.ascontiguousarray(sums[:, :, :height, :width]), backward


def _mixing(maps: np.ndarray, kernels: np.ndarray, to_maps: bool) -> tuple[np.ndarray, Backward]:
    cells, matrix = maps.reshape(len(maps), -1), kernels[:, :, 0, 0]

    def backward(gradient: np.ndarray) -> tuple[np.ndarray, ...]:
        rows = gradient.reshape(len(gradient), -1)
        of_kernels = (rows @ cells.T).reshape(kernels.shape)
        return (of_kernels, (matrix.T @ rows).reshape(maps.shape)) if to_maps else (of_kernels,)

    return (matrix @ cells).reshape(-1, *maps.shape[1:]), backward


def _framed(maps: np.ndarray, gap: int) -> np.ndarray:
    """Lay the crops below one another in one sheet of zeros, from its second row and column."""
    planes, crops, height, width = maps.shape
    sheet = np.zeros((planes, crops * (height + gap) + 2 * gap, width + 2 * gap), np.float32)
    rows = sheet[:, 1 : 1 + crops * (height + gap)].reshape(planes, crops, height + gap, -1)
    rows[:, :, :height, 1 : 1 + width] = maps
    return sheet


def _of_taps(gradient: np.ndarray, source: np.ndarray, side: int) -> np.ndarray:
    """Correlate two sheets of one shape, for each shift of a kernel of this side."""
    planes, rows, pitch = source.shape
    shifts = np.add.outer(np.arange(side) * pitch, np.arange(side)).ravel()
    theirs = np.add.outer(np.arange(planes) * rows * pitch, shifts).ravel()
    ours = np.arange(len(gradient)) * rows * pitch + pitch + 1
    left, right = (np.resize(each, len(each) + -len(each) % 4) for each in (ours, theirs))
    sums = _dot_products(gradient.ravel(), source.ravel(), left, right, (rows - 2) * pitch - 2)
    return sums[: len(ours), : len(theirs)].reshape(len(ours), planes, side, side)


@summing
def _dot_products(
    left: np.ndarray, right: np.ndarray, ours: np.ndarray, theirs: np.ndarray, length: int
) -> np.ndarray:
    """Multiply each run of `left` that starts at `ours` with each of `right` at `theirs`.

    It takes four of each at once, since sixteen sums fit in registers and need only eight loads.
    """
    sums = np.zeros((len(ours), len(theirs)), np.float32)
    for first in range(0, length, RUN):
        near, far, count = left[first:], right[first:], min(RUN, length - first)
        for i in range(0, len(ours), 4):
            a, b = near[ours[i] :], near[ours[i + 1] :]
            c, d = near[ours[i + 2] :], near[ours[i + 3] :]
            for j in range(0, len(theirs), 4):
                p, q = far[theirs[j] :], far[theirs[j + 1] :]
                r, s = far[theirs[j + 2] :], far[theirs[j + 3] :]
                ap = aq = ar = as_ = bp = bq = br = bs = np.float32(0)
                cp = cq = cr = cs = dp = dq = dr = ds = np.float32(0)
                for x in range(count):
                    ap, aq = ap + a[x] * p[x], aq + a[x] * q[x]
                    ar, as_ = ar + a[x] * r[x], as_ + a[x] * s[x]
                    bp, bq = bp + b[x] * p[x], bq + b[x] * q[x]
                    br, bs = br + b[x] * r[x], bs + b[x] * s[x]
                    cp, cq = cp + c[x] * p[x], cq + c[x] * q[x]
                    cr, cs = cr + c[x] * r[x], cs + c[x] * s[x]
                    dp, dq = dp + d[x] * p[x], dq + d[x] * q[x]
                    dr, ds = dr + d[x] * r[x], ds + d[x] * s[x]
                block = (ap, aq, ar, as_, bp, bq, br, bs, cp, cq, cr, cs, dp, dq, dr, ds)
                for n in range(16):
                    sums[i + n // 4, j + n % 4] += block[n]
    return sums


def rectified_norm(
    sums: np.ndarray, gains: np.ndarray, biases: np.ndarray
) -> tuple[np.ndarray, Backward, np.ndarray]:
    """Standardise each plane over the batch, apply its gain and bias, and rectify it.

    The backward pass gives the gradients of the gains, the biases and the sums. The third result
    has each plane's mean and variance. `sums` is overwritten.
    """
    cells = sums.reshape(len(sums), -1)
    maps, moments = _normalise(cells, gains, biases)

    def backward(gradient: np.ndarray) -> tuple[np.ndarray, ...]:
        given = np.ascontiguousarray(gradient).reshape(cells.shape)
        scales = gains / np.sqrt(moments[1] + np.float32(EPSILON))
        of_gains, of_biases, of_sums = _through_norm(given, cells, maps, scales)
        return of_gains, of_biases, of_sums.reshape(sums.shape)

    return maps.reshape(sums.shape), backward, moments


@summing
def _normalise(
    sums: np.ndarray, gains: np.ndarray, biases: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    maps, moments = np.empty_like(sums), np.empty((2, len(sums)), np.float32)
    zero, count = np.float32(0), sums.shape[1]
    for plane in range(len(sums)):
        row, out, total, squares = sums[plane], maps[plane], zero, zero
        for x in range(count):
            total += row[x]
        mean = np.float32(total / count)
        for x in range(count):
            squares += (row[x] - mean) * (row[x] - mean)
        moments[0, plane], moments[1, plane] = mean, squares / count
        scale, gain, bias = (
            np.float32(1 / np.sqrt(squares / count + EPSILON)),
            gains[plane],
            biases[plane],
        )
        for x in range(count):
            row[x] = (row[x] - mean) * scale
            out[x] = max(row[x] * gain + bias, zero)
    return maps, moments


@summing
def _through_norm(
    gradient: np.ndarray, standard: np.ndarray, maps: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    of_gains, of_biases, of_sums = np.empty_like(scales), np.empty_like(scales), np.empty_like(maps)
    zero, count = np.float32(0), maps.shape[1]
    for plane in range(len(maps)):
        given, row, made, out = gradient[plane], standard[plane], maps[plane], of_sums[plane]
        total, along = zero, zero
        for x in range(count):
            passed = given[x] * np.float32(made[x] > zero)
            out[x] = passed
            total += passed
            along += passed * row[x]
        of_gains[plane], of_biases[plane] = along, total
        mean, slope, scale = np.float32(total / count), np.float32(along / count), scales[plane]
        for x in range(count):
            out[x] = scale * (out[x] - mean - slope * row[x])
    return of_gains, of_biases, of_sums


def joining(fine: np.ndarray, coarse: np.ndarray) -> tuple[np.ndarray, Backward]:
    """Add each cell of `coarse` to the four of `fine` that it covers."""

    def backward(gradient: np.ndarray) -> tuple[np.ndarray, ...]:
        dealt = phases(gradient.reshape(-1, *fine.shape[2:]))
        return gradient, dealt.reshape(-1, 4, *coarse.shape[2:]).sum(axis=1).reshape(coarse.shape)

    sheets = (each.reshape(-1, *each.shape[2:]) for each in (fine, coarse))
    return add_upsampled(*sheets).reshape(fine.shape), backward
