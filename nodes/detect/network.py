"""The U-Net that tells whether a pixel is inside an object, and how deep."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Annotated, TypeVar

import numpy as np
from pydantic import Field

from ..filters.smoothing import power_of_two_up_to
from ..unet.crops import by_pixel
from ..unet.layers import Layer, UNet, Weights, applied

Maps = TypeVar("Maps")
Diameter = Annotated[float, Field(ge=1, le=4096)] | None

USUAL_DIAMETER = 20
"""The network runs on the coarsest grid on which a typical object is still this many cells wide."""
COARSEST, HALO = 16, 80
"""These are the step of the coarsest layer, and the reach of all layers in whole cells of that."""
NEIGHBOURS = 4
"""The network sees this many of a volume's planes on each side, as further bands."""


def grid_for(diameter: float | None) -> int:
    return power_of_two_up_to((diameter or USUAL_DIAMETER) / USUAL_DIAMETER)


def unet(inputs: int) -> UNet:
    """Describe the network. Each layer's name ends in the step of its grid."""
    layers = {
        "down2": Layer(inputs, 16, 4),
        "again2": Layer(16, 16),
        "down4": Layer(16, 32, 4),
        "again4": Layer(32, 32),
        "down8": Layer(32, 48, 4),
        "again8": Layer(48, 48),
        "down16": Layer(48, 64, 4),
        "again16": Layer(64, 64),
        "up16": Layer(64, 48),
        "up8": Layer(48, 32),
        "up4": Layer(32, 16),
        "up2": Layer(16, 16),
        "last2": Layer(16, 8, 1, rectified=False),
    }
    return UNet(layers, _wiring)


def _wiring(
    image: Maps, layer: Callable[[str, Maps], Maps], join: Callable[[Maps, Maps], Maps]
) -> Maps:
    finest = layer("again2", layer("down2", image))
    fine = layer("again4", layer("down4", finest))
    middle = layer("again8", layer("down8", fine))
    coarse = layer("up16", layer("again16", layer("down16", middle)))
    middle = layer("up8", join(middle, coarse))
    fine = layer("up4", join(fine, middle))
    return layer("last2", layer("up2", join(finest, fine)))


def logistic(odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * odds)


def predicted(networks: Sequence[Weights], inputs: np.ndarray, views: int) -> np.ndarray:
    """Return the chance of being inside and the depth, for `(plane, y, x)` inputs less the `HALO`.

    Their log odds are averaged over the networks, and over `views` quarter turns of the inputs.
    """

    def view(turns: int) -> np.ndarray:
        turned = np.ascontiguousarray(np.rot90(inputs, turns, (1, 2)))
        last = (applied(unet(len(inputs)), weights, [turned], [HALO]) for weights in networks)
        return np.rot90(by_pixel(reduce(np.add, last)), -turns, (1, 2))

    return logistic(reduce(np.add, map(view, range(views))) / np.float32(views * len(networks)))
