"""The student's layers, and running them on a window."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from ..colour.band_means import mean_weights
from ..filters.grids import joined, strided
from ..filters.passes import convolved, mix
from ..learners.layers import log_odds

Maps = TypeVar("Maps")
Weights = dict[str, np.ndarray]
"""Each layer's `(unit, input, y, x)` under its name, and its `NAME biases`."""

MOST_BANDS = 6
COARSEST = 16
HALO, REACH = 64, 59
"""The halo is a whole number of the coarsest cells, of which the layers use up only so much."""
PHASES = 4
"""The last layer is on a grid of step 2, and answers for each pixel of a cell."""
SURE = 4.0
"""Log odds stop at minus this, so that the teacher can overrule a blunder."""


class LayerSize(NamedTuple):
    units: int
    side: int
    stride: int


LAYERS = {
    "down2": LayerSize(16, 4, 2),
    "down4": LayerSize(24, 4, 2),
    "again4": LayerSize(24, 3, 1),
    "down8": LayerSize(32, 4, 2),
    "again8": LayerSize(32, 3, 1),
    "down16": LayerSize(48, 4, 2),
    "again16": LayerSize(32, 3, 1),
    "up8": LayerSize(24, 3, 1),
    "up4": LayerSize(16, 3, 1),
    "up2": LayerSize(12, 3, 1),
}
"""Each reads the one before it, and is rectified. A name ends in the step of its grid."""


def through_layers(
    bands: Maps, layer: Callable[[str, Maps], Maps], join: Callable[[Maps, Maps], Maps]
) -> Maps:
    """The U-Net's shape, for training and for running. `join` adds coarse maps to fine ones."""
    finest = layer("down2", bands)
    fine = layer("again4", layer("down4", finest))
    middle = layer("again8", layer("down8", fine))
    coarse = layer("again16", layer("down16", middle))
    middle = layer("up8", join(middle, coarse))
    fine = layer("up4", join(fine, middle))
    return layer("up2", join(finest, fine))


def few_bands(bands: np.ndarray) -> np.ndarray:
    """Return the network's input: at most `MOST_BANDS` means of bands, of about -0.5 to 0.5."""
    weights = mean_weights(len(bands), MOST_BANDS)
    # Far beyond the range that it was trained on, one value would upset all its surroundings.
    centred = mix(bands, weights, np.full(len(weights), -0.5), least=-2)
    return np.minimum(centred, 2, out=centred)


def answer(bands: np.ndarray, weights: Weights) -> np.ndarray:
    """Log odds against the likeliest class, from the `few_bands` of a window, less its `HALO`."""

    def layer(name: str, maps: np.ndarray) -> np.ndarray:
        kernels = weights[name]
        if LAYERS[name].stride == 2:
            maps, kernels = strided(maps, kernels)
        return convolved(maps, kernels, weights[f"{name} biases"], least=0)

    unused = HALO - REACH
    maps = through_layers(bands[:, unused:-unused, unused:-unused], layer, joined)[:, 1:-1, 1:-1]
    last, offsets = weights["last"], weights["last biases"]
    odds = np.empty((len(last) // PHASES, 2 * maps.shape[1], 2 * maps.shape[2]), np.float32)
    for phase, (down, across) in enumerate(np.ndindex(2, 2)):
        own = last[phase::PHASES, :, 0, 0], offsets[phase::PHASES]
        odds[:, down::2, across::2] = log_odds([maps], [own], -SURE)
    return odds
