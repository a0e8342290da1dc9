"""Run a small U-Net that has learned what tells textures apart, and where two of them meet."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from numba import njit

from flowtex import Features, flat_view, node

from ..colour.spaces import Colours
from ..filters.edges import BorderChances
from ..filters.grids import add_upsampled, phases
from ..filters.passes import convolved, mix

WEIGHTS = Path(__file__).with_name("network.npz")
"""`benchmarks/segment_network.py` trains the network and writes this file."""
STEP = 4
"""The results have cells of this many pixels."""
COARSEST = 16
HALO, REACH = 96, 86
"""The layers look `REACH` pixels away. `HALO` is that, rounded up to the coarsest layer's cells."""
OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [-1, 1, 0], [-0.5, -0.5, 1]])
STRIP = 8
"""This many rows of cells go through the first layer at once, to stay in the processor's cache."""


class Seen(NamedTuple):
    traits: Features
    borders: BorderChances


@node(halo=HALO, crops=True, coarsen=STEP, align=COARSEST, scratch=6, cost=100)
def texture_network(image: Colours) -> Seen:
    """Compute learned `traits` of the texture at each place, and the `borders` between textures.

    The image should run from about 0 to 1, as `stretch_bands` leaves it. Of more than three bands,
    the network sees the means of the first, middle and last third. Both results have cells of 4
    pixels. The 16 traits vary little within a texture, whatever its elements and its light. The
    borders are the chance that the texture changes between a cell and the one below it, and the
    one to its right. They ignore the edges within a texture.

    The network is a U-Net of eleven layers, which has only ever seen procedural textures.
    """
    unused = HALO - REACH
    fine = _layer("down4", _patterns(image.data[:, unused:-unused, unused:-unused]))
    middle = _layer("again8", _layer("down8", _halved(fine)))
    coarse = _layer("again16", _layer("down16", _halved(middle)))
    middle = add_upsampled(middle, _layer("up16", coarse))
    fine = _layer("up4", add_upsampled(fine, _layer("up8", middle)))
    odds = _layer("borders", fine, least=-30)
    traits = _layer("traits", middle[:, 2:-2, 2:-2], least=-np.inf)
    traits = add_upsampled(np.zeros((len(traits), *odds.shape[1:]), np.float32), traits)
    borders, directions = 1 / (1 + np.exp(-odds)), {"direction": ["down", "right"]}
    return Seen(
        xr.DataArray(traits, dims=("feature", "y", "x")),
        xr.DataArray(borders, directions, ("direction", "y", "x")),
    )


def first_planes(bands: np.ndarray) -> np.ndarray:
    """Return the four brightnesses and two colour contrasts of each square of 2 x 2 pixels."""
    shares = np.repeat(np.eye(len(bands)), 3, axis=0).reshape(3, len(bands), -1).mean(axis=1)
    opponents = mix(bands, OPPONENTS @ shares, np.array([-0.5, 0, 0]))
    return np.concatenate([phases(opponents[:1]), _halved(opponents[1:])])


def _patterns(bands: np.ndarray) -> np.ndarray:
    """Average the first layer over each cell. A root makes faint and strong patterns alike."""
    height, width = ((side - 4) // STEP for side in bands.shape[1:])
    patterns = np.empty((len(_weights()["first"]), height, width), np.float32)
    for top in range(0, height, STRIP):
        strip = bands[:, STEP * top : STEP * (top + STRIP) + 4]
        responses = _layer("first", first_planes(strip))
        _average(*flat_view(responses), True, patterns[:, top : top + STRIP])
    return patterns


@cache
def _weights() -> dict[str, np.ndarray]:
    with np.load(WEIGHTS) as file:
        return dict(file)


def _layer(name: str, planes: np.ndarray, least: float = 0) -> np.ndarray:
    return convolved(planes, _weights()[name], _weights()[f"{name} biases"], least)


def _halved(planes: np.ndarray) -> np.ndarray:
    out = np.empty((len(planes), planes.shape[1] // 2, planes.shape[2] // 2), np.float32)
    _average(*flat_view(planes), False, out)
    return out


@njit(nogil=True, cache=True, error_model="numpy")
def _average(
    source: np.ndarray, starts: np.ndarray, pitch: int, roots: bool, out: np.ndarray
) -> None:
    """Average the values v over squares of four cells or, with `roots`, sqrt(v + 1/4) - 1/2."""
    quarter, one = np.float32(0.25), np.float32(1)
    sums = np.empty(2 * out.shape[2], np.float32)
    for plane, y in np.ndindex(out.shape[:2]):
        upper = source[starts[plane] + 2 * y * pitch :]
        lower, means = upper[pitch:], out[plane, y]
        if roots:
            for x in range(len(sums)):
                sums[x] = np.sqrt(upper[x] + quarter) + np.sqrt(lower[x] + quarter) - one
        else:
            for x in range(len(sums)):
                sums[x] = upper[x] + lower[x]
        for x in range(len(means)):
            means[x] = (sums[2 * x] + sums[2 * x + 1]) * quarter
