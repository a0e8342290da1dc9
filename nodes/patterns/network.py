"""A small U-Net whose features tell apart the things that users label."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from flowtex import Features, Plane, node, rewrap

from ..filters.grids import joined, strided
from ..filters.passes import convolved

Maps = TypeVar("Maps")

WEIGHTS = Path(__file__).with_name("network.npz")
"""`benchmarks/pattern_network.py` trains the network and writes this file."""
STEP = 4
"""The features lie on a grid of this step, in pixels."""
COARSEST = 16
HALO, REACH = 80, 78
"""The halo is a whole number of the coarsest cells. The layers use only `REACH` pixels of it."""


class LayerSize(NamedTuple):
    inputs: int
    units: int
    side: int
    stride: int


LAYERS = {
    "down2": LayerSize(1, 16, 6, 2),
    "again2": LayerSize(16, 16, 3, 1),
    "down4": LayerSize(16, 32, 4, 2),
    "again4": LayerSize(32, 32, 3, 1),
    "down8": LayerSize(32, 48, 4, 2),
    "again8": LayerSize(48, 48, 3, 1),
    "down16": LayerSize(48, 80, 4, 2),
    "again16": LayerSize(80, 80, 3, 1),
    "up16": LayerSize(80, 48, 3, 1),
    "up8": LayerSize(48, 32, 3, 1),
    "up4": LayerSize(32, 32, 3, 1),
    "features8": LayerSize(48, 32, 1, 1),
    "features4": LayerSize(32, 32, 1, 1),
}
"""Each name ends in the step of the layer's grid. All but the last two layers are rectified."""


def is_rectified(name: str) -> bool:
    return not name.startswith("features")


def through_layers(
    image: Maps, layer: Callable[[str, Maps], Maps], join: Callable[[Maps, Maps], Maps]
) -> Maps:
    """Apply the U-Net. Training and running each give their own `layer` and `join`.

    `layer` applies the convolution of that name, and `join` adds coarse maps to fine ones.
    """
    finest = layer("again2", layer("down2", image))
    fine = layer("again4", layer("down4", finest))
    middle = layer("again8", layer("down8", fine))
    coarse = layer("again16", layer("down16", middle))
    middle = join(middle, layer("up16", coarse))
    fine = layer("up4", join(fine, layer("up8", middle)))
    return join(layer("features4", fine), layer("features8", middle))


@node(halo=HALO, crops=True, coarsen=STEP, align=COARSEST, scratch=14, cost=150)
def pattern_features(image: Plane) -> Features:
    """Describe the lines, blobs, grains and textures at each place by 32 learned features.

    Give it the `local_contrast` of an image's brightness against a mean and a spread of sigma 48.
    The features then do not depend on the image's exposure. They lie on a grid of step 4, and each
    one sees 78 pixels in every direction.

    The network is a U-Net that ships with flowtex, and needs neither a download nor PyTorch. It
    was trained on generated images only, so that a linear classifier which is fitted to a few
    pixels of one image also labels another image of the same kind.
    """
    unused = HALO - REACH
    window = image.data[None, unused:-unused, unused:-unused]
    return rewrap(image, through_layers(window, _layer, joined), ("feature", "y", "x"))


@cache
def _weights() -> dict[str, np.ndarray]:
    with np.load(WEIGHTS) as file:
        return dict(file)


def _layer(name: str, maps: np.ndarray) -> np.ndarray:
    kernels, biases = _weights()[name], _weights()[f"{name} biases"]
    least = 0 if is_rectified(name) else -np.inf
    if name == "features4":  # Both are cropped to the output, so that `join` lines them up.
        maps = maps[:, 1:-1, 1:-1]
    elif name == "features8":
        maps = maps[:, 2:-2, 2:-2]
    if LAYERS[name].stride == 2:
        maps, kernels = strided(maps, kernels)
    return convolved(maps, kernels, biases, least)
