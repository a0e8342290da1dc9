"""The energy of bright and dark spots, which Gabor energy cannot tell apart."""

from typing import Annotated

import numpy as np
import xarray as xr
from numba import njit

from flowtex import Dims, FlowtexError, Pixels, Planes, Scales, Window, node, rewrap

from .smoothing import blur, reach

Spots = Annotated[xr.DataArray, Dims(..., "scale", "polarity", "y", "x")]

POLARITIES = ["either", "bright", "dark"]
TRUNCATE = 3.0


def _halo(surrounds: tuple[float, ...]) -> int:
    return reach(max(surrounds), TRUNCATE)


def _stride(step: float) -> int:
    return max(int(step), 1)


@node(halo=_halo, crops=True, coarsen=_stride, cost=12)
def spot_energy(
    image: Planes,
    *,
    surrounds: Scales = (2.0, 4.0),
    centre: Pixels = 0.0,
    step: Pixels = 4.0,
    window: Window,
) -> Spots:
    """Measure how far each plane stands above and below its surroundings, in each cell of a grid.

    With d a difference of Gaussians, centre less surround, the `polarity` dim holds `either`, the
    mean of |d| in a cell, and `bright` and `dark`, the root mean squares of its positive and its
    negative part. Thin dark lines on a bright ground give more `dark` than `bright`.

    surrounds
        The surround's sigma at each scale, in pixels.
    centre
        The centre's sigma, in pixels; 0 is the pixel itself. `{times_scale: 0.5}` gives octaves.
    step
        The side of a cell, in pixels.
    """
    if centre >= min(surrounds):
        raise FlowtexError("`centre` must be smaller than the surround at every scale")
    halo, stride = _halo(surrounds), _stride(step)
    height, width = (size - 2 * halo for size in image.shape[-2:])

    def blurred(plane: np.ndarray, sigma: float) -> np.ndarray:
        spare = halo - reach(sigma, TRUNCATE)
        needed = plane[spare : plane.shape[0] - spare, spare : plane.shape[1] - spare]
        return blur(needed, sigma, TRUNCATE)

    shape = (*image.shape[:-2], len(surrounds), len(POLARITIES), height // stride, width // stride)
    data = np.empty(shape, np.float32)
    difference, sums = np.empty((height, width), np.float32), np.empty((3, width), np.float32)
    for index in np.ndindex(image.shape[:-2]):
        plane = image.data[index]
        middle = blurred(plane, centre)
        for surround, out in zip(surrounds, data[index], strict=True):
            _pool(np.subtract(middle, blurred(plane, surround), out=difference), stride, sums, out)
    new = {"scale": np.multiply(surrounds, window.step), "polarity": POLARITIES}
    return rewrap(image, data, (*image.dims[:-2], *new, "y", "x"), new)


@njit(nogil=True, cache=True, error_model="numpy")
def _pool(difference: np.ndarray, stride: int, sums: np.ndarray, out: np.ndarray) -> None:
    """Sum a row of cells down the columns, which vectorises, and only then across."""
    zero, share = np.float32(0), np.float32(1 / stride**2)
    for y in range(out.shape[1]):
        for polarity in range(3):
            for x in range(sums.shape[1]):
                sums[polarity, x] = zero
        for row in range(y * stride, (y + 1) * stride):
            for x in range(sums.shape[1]):
                d = difference[row, x]
                sums[0, x] += abs(d)
                sums[1, x] += d * d if d > 0 else zero
                sums[2, x] += d * d if d < 0 else zero
        for x in range(out.shape[2]):
            either = bright = dark = zero
            for offset in range(stride):
                column = np.uintp(x * stride + offset)
                either += sums[0, column]
                bright += sums[1, column]
                dark += sums[2, column]
            out[0, y, x] = either * share
            out[1, y, x], out[2, y, x] = np.sqrt(bright * share), np.sqrt(dark * share)
