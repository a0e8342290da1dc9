"""The U-Net that tells whether a pixel is inside an object, and how deep."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Annotated, TypeVar

import numpy as np
from pydantic import Field

from ..filters.smoothing import power_of_two_up_to
from ..unet.crops import by_pixel
from ..unet.layers import Layer, UNet, Weights, applied

Maps = TypeVar("Maps")
Diameter = Annotated[float, Field(ge=1, le=4096)] | None

PRETRAINED = Path(__file__).with_name("network.npz")
"""`benchmarks/detect_network.py` pretrains the network and writes this file."""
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
        "down2": Layer(inputs, 24, 4),
        "again2": Layer(24, 24),
        "down4": Layer(24, 48, 4),
        "again4": Layer(48, 48),
        "down8": Layer(48, 64, 4),
        "again8": Layer(64, 64),
        "down16": Layer(64, 96, 4),
        "again16": Layer(96, 96),
        "up16": Layer(96, 64),
        "up8": Layer(64, 48),
        "up4": Layer(48, 24),
        "up2": Layer(24, 16),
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


def starting_parameters(bands: int, neighbours: int, hints: int) -> Weights:
    """Return the pretrained parameters, with a first layer that reads these inputs.

    The network was pretrained on three colours. Of any other number of bands, it starts by seeing
    the mean as grey. It starts blind to the neighbouring planes and to the hints.
    """
    with np.load(PRETRAINED) as file:
        parameters = {name: each.astype(np.float32) for name, each in file.items()}
    colours, planes = parameters["down2"], 2 * neighbours + 1
    kernels = np.zeros((len(colours), bands * planes + hints, *colours.shape[2:]), np.float32)
    own_plane = kernels[:, neighbours : bands * planes : planes]
    own_plane[:] = colours if bands == 3 else colours.sum(axis=1, keepdims=True) / bands
    return parameters | {"down2": kernels}


def logistic(odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * odds)


def predicted(weights: Weights, inputs: np.ndarray, views: int) -> np.ndarray:
    """Return the chance of being inside and the depth, for `(plane, y, x)` inputs less the `HALO`.

    Their log odds are averaged over `views` quarter turns of the inputs.
    """

    def view(turns: int) -> np.ndarray:
        turned = np.ascontiguousarray(np.rot90(inputs, turns, (1, 2)))
        last = applied(unet(len(inputs)), weights, [turned], [HALO])
        return np.rot90(by_pixel(last), -turns, (1, 2))

    return logistic(reduce(np.add, map(view, range(views))) / np.float32(views))
