"""This module defines the student's layers, and runs them on a window of an image."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..colour.band_means import mean_weights
from ..filters.passes import mix
from ..unet.crops import by_pixel
from ..unet.layers import Layer, UNet, Weights, applied

Maps = TypeVar("Maps")

MOST_BANDS = 6
COARSEST, HALO = 16, 64
"""A cell of the coarsest layer is `COARSEST` pixels wide. `HALO` is how many pixels the network
looks in each direction, rounded up to whole such cells."""
LIMIT = 2
"""Inputs are clipped to plus and minus this, so that an outlier cannot spoil its surroundings."""


def unet(bands: int, classes: int) -> UNet:
    """Describe the network. The number in a layer's name is the width of its cells, in pixels.

    The last layer has cells of 2 by 2 pixels. It gives four outputs for each class, one for each
    of those pixels, so the result has the full resolution.
    """
    layers = {
        "down2": Layer(bands, 16, 4),
        "down4": Layer(16, 24, 4),
        "again4": Layer(24, 24),
        "down8": Layer(24, 32, 4),
        "again8": Layer(32, 32),
        "down16": Layer(32, 48, 4),
        "again16": Layer(48, 32),
        "up8": Layer(32, 24),
        "up4": Layer(24, 16),
        "up2": Layer(16, 12),
        "last": Layer(12, 4 * classes, 1, rectified=False),
    }
    return UNet(layers, _wiring)


def _wiring(
    bands: Maps, layer: Callable[[str, Maps], Maps], join: Callable[[Maps, Maps], Maps]
) -> Maps:
    finest = layer("down2", bands)
    fine = layer("again4", layer("down4", finest))
    middle = layer("again8", layer("down8", fine))
    coarse = layer("again16", layer("down16", middle))
    middle = layer("up8", join(middle, coarse))
    fine = layer("up4", join(fine, middle))
    return layer("last", layer("up2", join(finest, fine)))


def few_bands(bands: np.ndarray) -> np.ndarray:
    """Return the network's input: at most `MOST_BANDS` means of bands, of about -0.5 to 0.5."""
    weights = mean_weights(len(bands), MOST_BANDS)
    centred = mix(bands, weights, np.full(len(weights), -0.5), least=-LIMIT)
    return np.minimum(centred, LIMIT, out=centred)


def log_odds(bands: np.ndarray, weights: Weights) -> np.ndarray:
    """Run the network, and return each class's log odds against the likeliest class.

    `bands` comes from `few_bands`. The result is smaller by `HALO` pixels on every side.
    """
    network = unet(len(bands), len(weights["last"]) // 4)
    odds = by_pixel(applied(network, weights, [bands], [HALO]))
    odds -= odds.max(axis=0)
    return odds
