"""Model ChromARTex's colour opponent system: cones, and the shunting cells that compare them."""

from typing import Annotated, NamedTuple

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import FlowtexError, Pixels, node, rewrap, suggest

from ..colour.spaces import Colours, luminance
from ..filters.smoothing import blur, reach
from .boundaries import Gain

CONES = ((0.293, 0.603, 0.104), (0.134, 0.704, 0.162), (0.046, 0.099, 0.854))
"""These are the shares of red, green and blue in the cones L, M and S (eq 1)."""


@node
def cones(image: Colours) -> Colours:
    """Compute the cone responses L, M and S, Y = L + M and the luminance I (ChromARTex eqs 1, 2).

    In a grey image, L, M, S and I are all its value.
    """
    long, middle, short = (luminance(image, weights=shares).data for shares in CONES)
    data = np.stack([long, middle, short, long + middle, luminance(image).data])
    return xr.DataArray(data, {"channel": list("LMSYI")}, image.dims)


class OnOff(NamedTuple):
    on: Colours
    off: Colours


def _halo(centre_sigma: float, surround_sigma: float) -> int:
    return reach(max(centre_sigma, surround_sigma))


def _pooled(plane: np.ndarray, sigma: float, halo: int) -> np.ndarray:
    spare = halo - reach(sigma)
    needed = plane[spare : plane.shape[0] - spare, spare : plane.shape[1] - spare]
    return np.require(blur(needed, sigma), np.float32, ["C", "W"])


@njit(nogil=True, cache=True, error_model="numpy")
def _shunt(
    centre: np.ndarray, surround: np.ndarray, constants: np.ndarray, on: np.ndarray, off: np.ndarray
) -> None:
    a, b, c, d = constants
    zero = np.float32(0)
    for y in range(on.shape[0]):
        for x in range(on.shape[1]):
            inner, outer = max(centre[y, x], zero), max(surround[y, x], zero)
            on[y, x] = max((a * d + b * inner - c * outer) / (a + inner + outer), zero)  # eq 3
            off[y, x] = max((a * d + b * outer - c * inner) / (a + inner + outer), zero)  # eq 4


@node(halo=_halo, crops=True, scratch=0.5)
def opponent_cells(
    signals: Colours,
    *,
    pairs: Annotated[tuple[tuple[str, str], ...], Field(min_length=1)] | None = None,
    centre_sigma: Pixels = 0.3,
    surround_sigma: Pixels = 1.0,
    decay: Annotated[float, Field(gt=0)] = 1.0,
    excitation: Gain = 1.0,
    inhibition: Gain = 1.0,
    baseline: Gain = 0.5,
) -> OnOff:
    """Compute shunting centre-surround cells, ON and OFF (ChromARTex eqs 3 to 6).

    With c and s the Gaussian means of the centre's and the surround's signal,
    on = [(A D + B c - C s) / (A + c + s)]+, and `off` has c and s the other way round. Type 1,
    type 2 and double opponent cells are all this node. A negative signal counts as 0.

    pairs
        For each output channel, the input channels of its centre and its surround, such as
        [[L, M], [S, Y]]. By default each channel opposes itself.
    centre_sigma
        The standard deviation of the centre, in pixels.
    surround_sigma
        That of the surround.
    decay
        A. Signals well above it give ratios, which illumination leaves alone, and those well
        below it give differences.
    excitation
        B.
    inhibition
        C. Below B, a uniform field gets through.
    baseline
        D, the response in the dark.
    """
    planes = dict(zip(map(str, signals["channel"].values), signals.data, strict=True))
    pairs = pairs or tuple((name, name) for name in planes)
    for name in (name for pair in pairs for name in pair if name not in planes):
        raise FlowtexError(f"`pairs` names '{name}', not a channel. {suggest(name, planes)}")
    halo = _halo(centre_sigma, surround_sigma)
    shape = (len(pairs), *(size - 2 * halo for size in signals.shape[1:]))
    on, off = np.empty(shape, np.float32), np.empty(shape, np.float32)
    constants = np.array([decay, excitation, inhibition, baseline], np.float32)
    for index, (inner, outer) in enumerate(pairs):
        centre = _pooled(planes[inner], centre_sigma, halo)
        surround = _pooled(planes[outer], surround_sigma, halo)
        _shunt(centre, surround, constants, on[index], off[index])
    named = xr.DataArray(
        on, {"channel": [a if a == b else f"{a}-{b}" for a, b in pairs]}, signals.dims
    )
    return OnOff(named, rewrap(named, off))
