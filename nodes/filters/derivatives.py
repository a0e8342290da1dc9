"""Slopes and curvatures of a blurred plane: edges, ridges and blobs, whatever their direction."""

import math
from typing import Annotated

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import Dims, Pixels, Plane, node, rewrap

from ..kernels import read_only

Derivatives = Annotated[xr.DataArray, Dims("derivative", "y", "x")]
Moments = Annotated[xr.DataArray, Dims("moment", "y", "x")]
Structure = Annotated[xr.DataArray, Dims("structure", "y", "x")]

DERIVATIVES = xr.Coordinates({"derivative": ["slope", "upper", "lower"]})
MOMENTS = xr.Coordinates({"moment": ["edge", "dark", "bright", "xx", "yy", "xy"]})
STRUCTURE = xr.Coordinates({"structure": ["edge", "dark", "bright", "coherence"]})


@node(halo=1, crops=True)
def derivatives(blurred: Plane, *, sigma: Pixels = 1.0) -> Derivatives:
    """The gradient's magnitude and the Hessian's two eigenvalues, by central differences.

    `upper` is high along a dark line, `lower` is far below 0 along a bright one, and on a blob the
    two agree. Put `gaussian` in front.

    sigma
        Of that Gaussian, in pixels. Slopes are multiplied by it and curvatures by its square, so
        that a shape gives the same values at every scale.
    """
    out = np.empty((3, blurred.shape[0] - 2, blurred.shape[1] - 2), np.float32)
    _derivatives(read_only(blurred.data), np.float32(sigma), out)
    return rewrap(blurred, out, ("derivative", "y", "x"), DERIVATIVES)


def _stride(step: float) -> int:
    return 2 if step >= 2 else 1


@node(halo=1, crops=True, coarsen=_stride)
def edge_moments(blurred: Plane, *, sigma: Pixels = 1.0, step: Pixels = 2.0) -> Moments:
    """What `edge_structure` needs of the `derivatives`, in a form that `gaussian` can pool.

    `edge` is the slope, `dark` and `bright` are the positive part of `upper` and the negative part
    of `lower`, and `xx`, `yy` and `xy` are the structure tensor.

    sigma
        As for `derivatives`.
    step
        In pixels. An input with cells of half this or less is averaged over 2 x 2 of them.
    """
    stride = _stride(step)
    height, width = (size - 2 for size in blurred.shape)
    out = np.empty((6, height // stride, width // stride), np.float32)
    _moments(read_only(blurred.data), np.float32(sigma), np.empty((6, width), np.float32), out)
    return rewrap(blurred, out, ("moment", "y", "x"), MOMENTS)


@node
def edge_structure(
    moments: Moments, spread: Plane | None = None, *, floor: Annotated[float, Field(gt=0)] = 0.01
) -> Structure:
    """From pooled `edge_moments`: how much edge and line a place has, and how well it lines up.

    `edge`, `dark` and `bright` are log(floor + moment / spread). `coherence` is 1 where all edges
    are parallel and 0 where no direction leads. With a `local_spread`, none of them depends on the
    image's contrast.

    floor
        The ratio that counts as none.
    """
    out = np.empty((4, *moments.shape[1:]), np.float32)
    amounts, (xx, yy, xy) = out[:3], moments.data[3:]
    np.divide(moments.data[:3], 1 if spread is None else spread.data, out=amounts)
    amounts += np.float32(floor)
    np.log(amounts, out=amounts)
    np.divide(np.sqrt((xx - yy) ** 2 + 4 * xy**2), xx + yy + np.float32(1e-6), out=out[3])
    return rewrap(moments, out, ("structure", "y", "x"), STRUCTURE)


@njit(forceinline=True, error_model="numpy")
def _at(above: np.ndarray, row: np.ndarray, below: np.ndarray, x: int, sigma: np.float32) -> tuple:
    """The slopes across and down, and the two eigenvalues, at `row[x + 1]`."""
    half, twice = np.float32(0.5), row[x + 1] + row[x + 1]
    across, down = (row[x + 2] - row[x]) * half, (below[x + 1] - above[x + 1]) * half
    xx, yy = row[x] + row[x + 2] - twice, above[x + 1] + below[x + 1] - twice
    xy = (above[x] + below[x + 2] - above[x + 2] - below[x]) * np.float32(0.25)
    mean, skew = (xx + yy) * half, (xx - yy) * half
    gap = math.sqrt(skew * skew + xy * xy)
    return across * sigma, down * sigma, (mean + gap) * sigma**2, (mean - gap) * sigma**2


@njit(nogil=True, cache=True, error_model="numpy")
def _derivatives(plane: np.ndarray, sigma: np.float32, out: np.ndarray) -> None:
    for y in range(out.shape[1]):
        above, row, below = plane[y], plane[y + 1], plane[y + 2]
        slopes, uppers, lowers = out[0, y], out[1, y], out[2, y]
        for x in range(out.shape[2]):
            across, down, uppers[x], lowers[x] = _at(above, row, below, x, sigma)
            slopes[x] = math.sqrt(across * across + down * down)


@njit(nogil=True, cache=True, error_model="numpy")
def _moments(plane: np.ndarray, sigma: np.float32, sums: np.ndarray, out: np.ndarray) -> None:
    """Sum a row of cells down the columns, which vectorises, and only then across."""
    zero, width = np.float32(0), sums.shape[1]
    stride = width // out.shape[2]
    edge, dark, bright, xx, yy, xy = sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]
    for cell in range(out.shape[1]):
        for moment in range(6):
            for x in range(width):
                sums[moment, x] = zero
        for y in range(cell * stride, (cell + 1) * stride):
            above, row, below = plane[y], plane[y + 1], plane[y + 2]
            for x in range(width):
                across, down, upper, lower = _at(above, row, below, x, sigma)
                edge[x] += math.sqrt(across * across + down * down)
                dark[x] += upper if upper > zero else zero
                bright[x] -= lower if lower < zero else zero
            for x in range(width):
                across, down, _, _ = _at(above, row, below, x, sigma)
                xx[x] += across * across
                yy[x] += down * down
                xy[x] += across * down
        for moment in range(6):
            source, target = sums[moment], out[moment, cell]
            if stride == 1:
                for x in range(width):
                    target[x] = source[x]
            else:
                for x in range(width // 2):
                    target[x] = (source[2 * x] + source[2 * x + 1]) * np.float32(0.25)
