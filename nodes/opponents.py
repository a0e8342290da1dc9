"""Brightness and colour contrasts, for any number of bands."""

from typing import NamedTuple

import numpy as np

from flowtex import Plane, node, rewrap

from .colour import Colours
from .filters.passes import mix


class Opponents(NamedTuple):
    channels: Colours
    brightness: Plane


@node
def band_opponents(image: Colours) -> Opponents:
    """The mean of the bands, and then each band less the mean of those before it.

    Nothing is lost, and what the bands have in common ends up in the first of the `channels`, which
    is also the output `brightness`. For RGB the others are G - R and B - (R + G) / 2, the opponent
    colours. Grey passes through.
    """
    count = len(image)
    weights = np.eye(count) - np.tri(count, k=-1) / np.arange(count).clip(1)[:, None]
    weights[0] = 1 / count
    data = mix(image.data, weights)
    names = [
        "brightness",
        *(f"{band} contrast" for band in image.get_index("channel").tolist()[1:]),
    ]
    channels = rewrap(image, data, coords={"channel": names})
    return Opponents(channels, rewrap(image, data[0], ("y", "x")))
