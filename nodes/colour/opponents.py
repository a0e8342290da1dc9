"""Separate an image of any number of bands into brightness and colour contrasts."""

from typing import NamedTuple

import numpy as np

from flowtex import Plane, node, rewrap

from ..filters.passes import mix
from .spaces import Colours


class Opponents(NamedTuple):
    channels: Colours
    brightness: Plane


def opponent_weights(bands: int) -> np.ndarray:
    """Return the matrix that turns bands into the channels of `band_opponents`."""
    weights = np.eye(bands) - np.tri(bands, k=-1) / np.arange(bands).clip(1)[:, None]
    weights[0] = 1 / bands
    return weights


@node
def band_opponents(image: Colours) -> Opponents:
    """Return the mean of the bands, and then each band less the mean of those before it.

    Nothing is lost, and what the bands have in common ends up in the first of the `channels`, which
    is also the output `brightness`. For RGB the others are G - R and B - (R + G) / 2, the opponent
    colours. Grey passes through.
    """
    data = mix(image.data, opponent_weights(len(image)))
    names = [
        "brightness",
        *(f"{band} contrast" for band in image.get_index("channel").tolist()[1:]),
    ]
    channels = rewrap(image, data, coords={"channel": names})
    return Opponents(channels, rewrap(image, data[0], ("y", "x")))
