"""Slopes and curvatures of a blurred plane: edges, ridges and blobs, whatever their direction."""

import math
from typing import Annotated, cast

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import Dims, Lengths, Pixels, Plane, node, rewrap

from ..kernels import read_only

Derivatives = Annotated[xr.DataArray, Dims("derivative", "y", "x")]
Derivatives3D = Annotated[xr.DataArray, Dims("derivative", "z", "y", "x")]
Moments = Annotated[xr.DataArray, Dims("moment", "y", "x")]
Structure = Annotated[xr.DataArray, Dims("structure", "y", "x")]

DERIVATIVES = xr.Coordinates({"derivative": ["slope", "upper", "lower"]})
DERIVATIVES_3D = xr.Coordinates({"derivative": ["slope", "upper", "middle", "lower"]})
MOMENTS = xr.Coordinates({"moment": ["edge", "dark", "bright", "xx", "yy", "xy"]})
STRUCTURE = xr.Coordinates({"structure": ["edge", "dark", "bright", "coherence"]})


@node(halo=1, crops=True)
def derivatives(blurred: Plane, *, sigma: Pixels = 1.0) -> Derivatives:
    """Take the gradient's magnitude and the Hessian's two eigenvalues, by central differences.

    `upper` is high along a dark line, `lower` is far below 0 along a bright one, and on a blob the
    two agree. Put `gaussian` in front.

    sigma
        That Gaussian's sigma, in pixels. Slopes are multiplied by it and curvatures by its square,
        so that a shape gives the same values at every scale.
    """
    out = np.empty((3, blurred.shape[0] - 2, blurred.shape[1] - 2), np.float32)
    _derivatives(read_only(blurred.data), np.float32(sigma), out)
    return rewrap(blurred, out, ("derivative", "y", "x"), DERIVATIVES)


@node(halo=1, crops=True)
def derivatives_3d(
    blurred: Annotated[xr.DataArray, Dims("z", "y", "x")], *, sigma: Pixels = 1.0
) -> Derivatives3D:
    """Take the gradient's magnitude and the Hessian's three eigenvalues, by central differences.

    On a bright sheet only `lower` is far below 0, on a bright tube `middle` is too, and on a bright
    blob all three are. Dark shapes raise them likewise, from `upper` down. Put `gaussian_3d` in
    front. On a picture one eigenvalue is 0.

    sigma
        That Gaussian's sigma, in pixel widths. Slopes are per this length and curvatures per its
        square, along every axis, so that a shape gives the same values whatever its scale and the
        voxels'.
    """
    out = np.empty((4, *(size - 2 for size in blurred.shape)), np.float32)
    sigmas = cast(Lengths, sigma)
    _derivatives_3d(read_only(blurred.data), np.float32(sigmas.z), np.float32(sigmas.x), out)
    return rewrap(blurred, out, ("derivative", "z", "y", "x"), DERIVATIVES_3D)


def _stride(step: float) -> int:
    return 2 if step >= 2 else 1


@node(halo=1, crops=True, coarsen=_stride)
def edge_moments(blurred: Plane, *, sigma: Pixels = 1.0, step: Pixels = 2.0) -> Moments:
    """Put what `edge_structure` needs of the `derivatives` in a form that `gaussian` can pool.

    `edge` is the slope, `dark` and `bright` are the positive part of `upper` and the negative part
    of `lower`, and `xx`, `yy` and `xy` are the structure tensor.

    sigma
        This is as for `derivatives`.
    step
        The result's step, in pixels. An input with cells of up to half this is averaged 2 x 2.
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
    """Tell from pooled `edge_moments` how much edge and line a place has, and how well aligned.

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
def _differences(above: np.ndarray, row: np.ndarray, below: np.ndarray, x: int) -> tuple:
    """Return the slopes across and down, and the curvatures xx, yy and xy, at `row[x + 1]`."""
    half, twice = np.float32(0.5), row[x + 1] + row[x + 1]
    across, down = (row[x + 2] - row[x]) * half, (below[x + 1] - above[x + 1]) * half
    xx, yy = row[x] + row[x + 2] - twice, above[x + 1] + below[x + 1] - twice
    xy = (above[x] + below[x + 2] - above[x + 2] - below[x]) * np.float32(0.25)
    return across, down, xx, yy, xy


@njit(forceinline=True, error_model="numpy")
def _at(above: np.ndarray, row: np.ndarray, below: np.ndarray, x: int, sigma: np.float32) -> tuple:
    """Return the slopes across and down, and the two eigenvalues, at `row[x + 1]`."""
    half = np.float32(0.5)
    across, down, xx, yy, xy = _differences(above, row, below, x)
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
def _derivatives_3d(
    volume: np.ndarray, sigma_z: np.float32, sigma: np.float32, out: np.ndarray
) -> None:
    """Work row by row, in loops that each touch few enough arrays to vectorise."""
    width, quarter = out.shape[3], np.float32(0.25)
    xx, yy, xy, zz, xz, yz = np.empty((6, width), np.float32)
    for z, y in np.ndindex(out.shape[1:3]):
        front, plane, back = volume[z], volume[z + 1], volume[z + 2]
        above, row, below, before, after = (
            plane[y],
            plane[y + 1],
            plane[y + 2],
            front[y + 1],
            back[y + 1],
        )
        slopes, uppers, middles, lowers = out[0, z, y], out[1, z, y], out[2, z, y], out[3, z, y]
        for x in range(width):
            across, down, xx[x], yy[x], xy[x] = _differences(above, row, below, x)
            slopes[x] = (across * across + down * down) * sigma**2
        for x in range(width):
            _, deeper, _, zz[x], xz[x] = _differences(before, row, after, x)
            slopes[x] = math.sqrt(slopes[x] + (deeper * sigma_z) ** 2)
        a, b, c, d = front[y, 1:], back[y + 2, 1:], front[y + 2, 1:], back[y, 1:]
        for x in range(width):
            yz[x] = (a[x] + b[x] - c[x] - d[x]) * quarter
        flat, mixed, deep = (
            np.float64(sigma**2),
            np.float64(sigma * sigma_z),
            np.float64(sigma_z**2),
        )
        for x in range(width):
            uppers[x], middles[x], lowers[x] = _eigenvalues(
                xx[x] * flat, yy[x] * flat, zz[x] * deep, xy[x] * flat, xz[x] * mixed, yz[x] * mixed
            )


@njit(forceinline=True, error_model="numpy")
def _eigenvalues(xx: float, yy: float, zz: float, xy: float, xz: float, yz: float) -> tuple:
    """Return the eigenvalues of a symmetric 3 x 3 matrix, from the highest down.

    Shifted and scaled, they are the roots of t^3 - 3 t = determinant. The usual cosine does not
    vectorise, so Newton's method finds the outermost root, and a quadratic gives the other two.
    """
    mean = (xx + yy + zz) * (1 / 3)
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    variance = (xx * xx + yy * yy + zz * zz) * (1 / 6) + (xy * xy + xz * xz + yz * yz) * (1 / 3)
    scale = math.sqrt(variance)
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    size = abs(determinant) / (variance * scale + 1e-200)
    root = 1.7320508 + size * (0.1607 - 0.013363 * size)
    root = (2 * root * root * root + size) / (3 * root * root - 3)
    root = (2 * root * root * root + size) / (3 * root * root - 3)
    gap = math.sqrt(abs(3 - 0.75 * root * root)) * scale
    outer = root * scale if determinant >= 0 else -root * scale
    high, low = mean - 0.5 * outer + gap, mean - 0.5 * outer - gap
    return (mean + outer, high, low) if determinant >= 0 else (high, low, mean + outer)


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
