"""Model simple cells and grating subunits, which tell stripes from a single bar or an edge."""

import math
from typing import Annotated

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import Dims, FlowtexError, Oriented, Pixels, Planes, node, rewrap

from ..kernels import read_only

_INTERVALS = 6
"""A subunit looks at three bars and three gaps, each half a wavelength wide."""


@node
def simple_cells(
    bank: Annotated[xr.DataArray, Dims(..., "phase", "y", "x")],
    *,
    semi_saturation: Annotated[float, Field(gt=0)] = 0.03,
) -> Planes:
    """Even Gabor responses as contrasts that saturate, eq 3: s = l / (l + C), with l = r / a.

    `bank` is a `gabor` with `phases: [even, envelope]`, which are r and the local mean a. The
    cells of phase 0 and of phase pi never fire together, so one plane holds both: the first as
    positive values and the second as negative ones. Where the image is black, neither fires.

    semi_saturation
        C, the contrast at which a cell gives half its greatest response.
    """
    phases = list(bank.get_index("phase"))
    if "even" not in phases or "envelope" not in phases:
        raise FlowtexError(f"this needs the phases even and envelope of `gabor`, and got {phases}")
    out = np.empty((*bank.shape[:-3], *bank.shape[-2:]), np.float32)
    _saturate(
        read_only(bank.data).reshape(-1, len(phases), out.shape[-2] * out.shape[-1]),
        phases.index("even"),
        phases.index("envelope"),
        np.float32(semi_saturation),
        out.reshape(-1, out.shape[-2] * out.shape[-1]),
    )
    return rewrap(bank, out, (*bank.dims[:-3], "y", "x"))


@njit(nogil=True, cache=True, error_model="numpy")
def _saturate(bank: np.ndarray, even: int, envelope: int, c: np.float32, out: np.ndarray) -> None:
    for plane in range(len(out)):
        r, a, s = bank[plane, even], bank[plane, envelope], out[plane]
        for p in range(len(s)):
            s[p] = r[p] / (abs(r[p]) + c * a[p]) if a[p] > np.float32(1e-6) else np.float32(0)


def _reach(wavelength: float) -> int:
    return math.ceil(_INTERVALS / 4 * wavelength)


@node(halo=_reach, crops=True)
def grating_subunits(
    cells: Oriented,
    *,
    wavelength: Annotated[Pixels, Field(gt=0)] = 8.0,
    ratio: Annotated[float, Field(gt=0, le=1)] = 0.9,
    floor: Annotated[float, Field(ge=0)] = 0.05,
) -> Oriented:
    """Fire where `simple_cells` of opposite phase alternate across three bars or more, eqs 4 to 6.

    The bars' normal is cut into six intervals of half a wavelength, and M_n is the strongest
    response at three points in each, of phase 0 and pi by turns. A subunit fires if every M_n is
    near the largest. The result is q(theta) + q(theta + pi), so 0, 1 or 2. Blurred with a
    `gaussian` of 5 times the Gabor sigma, it is the grating cell of eq 7.

    wavelength
        The Gabor filters', in pixels. In a graph, `{times_scale: 1}`.
    ratio
        The share of the largest M_n that all six must reach.
    floor
        The largest M_n must be above this, or noise on a plain surface would count as bars.
    """
    reach = _reach(wavelength)
    count, height, width = cells.shape[-3:]
    planes = read_only(cells.data).reshape(-1, count, height * width)
    out = np.empty((len(planes), count, height - 2 * reach, width - 2 * reach), np.float32)
    along = (np.arange(3 * _INTERVALS) + 0.5 - 3 * _INTERVALS / 2) * wavelength / 6  # eq 6
    for k, theta in enumerate(np.radians(cells.get_index("orientation").to_numpy())):
        rows, columns = np.rint(np.outer([np.sin(theta), np.cos(theta)], along)) + reach
        taps = tuple((rows * width + columns).astype(np.uint64))
        for plane, fired in zip(planes[:, k], out[:, k], strict=True):
            _fire(plane, width, taps, np.float32(ratio), np.float32(floor), fired)
    return rewrap(cells, out.reshape(*cells.shape[:-2], *out.shape[-2:]))


@njit(nogil=True, cache=True)
def _fire(
    cells: np.ndarray,
    width: int,
    taps: tuple,
    ratio: np.float32,
    floor: np.float32,
    out: np.ndarray,
) -> None:
    """Evaluate the subunits. Turning by pi swaps the phases, so one pass serves both of a pair."""
    for y in range(len(out)):
        row, source = out[y], cells[y * width :]
        for x in range(len(row)):
            at = np.uint64(x)
            on0, off0 = _strongest(source, at, taps, 0)
            on1, off1 = _strongest(source, at, taps, 3)
            on2, off2 = _strongest(source, at, taps, 6)
            on3, off3 = _strongest(source, at, taps, 9)
            on4, off4 = _strongest(source, at, taps, 12)
            on5, off5 = _strongest(source, at, taps, 15)
            forward = _alike((on0, off1, on2, off3, on4, off5), ratio, floor)
            row[x] = forward + _alike((off0, on1, off2, on3, off4, on5), ratio, floor)


@njit(forceinline=True)
def _strongest(source: np.ndarray, at: np.uint64, taps: tuple, first: int) -> tuple:
    """Return the strongest response in one interval, for phase 0 and for phase pi (eq 5)."""
    a, b, c = source[at + taps[first]], source[at + taps[first + 1]], source[at + taps[first + 2]]
    return _high(a, _high(b, c)), -_low(a, _low(b, c))


@njit(forceinline=True)
def _alike(m: tuple, ratio: np.float32, floor: np.float32) -> np.float32:
    """Return 1 if all six responses are near the strongest, and otherwise 0 (eq 4)."""
    least = _low(_low(_low(m[0], m[1]), _low(m[2], m[3])), _low(m[4], m[5]))
    most = _high(_high(_high(m[0], m[1]), _high(m[2], m[3])), _high(m[4], m[5]))
    return np.float32((least >= ratio * most) & (most > floor))


# The built-in max and min treat NaN in a way that costs several instructions.
@njit
def _high(a: float, b: float) -> float:
    return a if a > b else b


@njit
def _low(a: float, b: float) -> float:
    return a if a < b else b
