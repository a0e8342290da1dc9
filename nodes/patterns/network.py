"""A small U-Net whose features tell apart the things that users label."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from flowtex import Features, Plane, node, rewrap

from ..unet.layers import Layer, UNet, Weights, applied

Maps = TypeVar("Maps")

WEIGHTS = Path(__file__).with_name("network.npz")
"""`benchmarks/pattern_network.py` trains the network and writes this file."""
STEP = 4
"""The features lie on a grid of this step, in pixels."""
COARSEST = 16
HALO = 80
"""The network sees 78 pixels in each direction, which is rounded up to a multiple of `COARSEST`."""

LAYERS = {
    "down2": Layer(1, 16, 6),
    "again2": Layer(16, 16),
    "down4": Layer(16, 32, 4),
    "again4": Layer(32, 32),
    "down8": Layer(32, 48, 4),
    "again8": Layer(48, 48),
    "down16": Layer(48, 80, 4),
    "again16": Layer(80, 80),
    "up16": Layer(80, 48),
    "up8": Layer(48, 32),
    "up4": Layer(32, 32),
    "features8": Layer(48, 32, 1, rectified=False),
    "features4": Layer(32, 32, 1, rectified=False),
}
"""Each name ends in the width of the layer's cells, in pixels."""


def through_layers(
    image: Maps, layer: Callable[[str, Maps], Maps], join: Callable[[Maps, Maps], Maps]
) -> Maps:
    """Apply the layers in their order, as the `wiring` of a `UNet`."""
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

    Give it the `local_contrast` of an image's brightness, with sigma 48 for its mean and spread.
    The features then do not depend on the image's exposure. They lie on a grid of step 4, and each
    one sees 78 pixels in every direction.

    The network is a U-Net that ships with flowtex, and needs neither a download nor PyTorch. It
    was trained on generated images only, so that a linear classifier which is fitted to a few
    pixels of one image also labels another image of the same kind.
    """
    features = applied(UNet(LAYERS, through_layers), _weights(), [image.data[None]], [HALO])
    return rewrap(image, features, ("feature", "y", "x"))


@cache
def _weights() -> Weights:
    with np.load(WEIGHTS) as file:
        return dict(file)
