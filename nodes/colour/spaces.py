"""Convert RGB images to luminance, to opponent colours, or to hue, saturation and intensity."""

from typing import Annotated

import numpy as np
import xarray as xr

from flowtex import BandsError, Channels, Dims, Planes, node, rewrap

from ..filters.passes import mix

Colours = Annotated[xr.DataArray, Dims("channel", "y", "x")]


def _is_grey(image: xr.DataArray) -> bool:
    count = image.sizes["channel"]
    if count not in (1, 3):
        raise BandsError(
            f"this needs a grey or an RGB image, and got {count} bands. Pick one band, or red, "
            "green and blue, with --bands"
        )
    return count == 1


def _named(data: np.ndarray, *names: str) -> xr.DataArray:
    return xr.DataArray(data, {"channel": list(names)}, ("channel", "y", "x"))


@node
def luminance(
    image: Channels, *, weights: tuple[float, float, float] = (0.299, 0.587, 0.114)
) -> Planes:
    """Return the brightness of an RGB image, without the `channel` dim. Grey passes through.

    weights
        The shares of red, green and blue; by default those of ITU-R BT.601.
    """
    first = image.isel(channel=0, drop=True)
    if _is_grey(image):
        return first
    sums = [mix(image.data[index], np.array([weights])) for index in np.ndindex(first.shape[:-2])]
    return rewrap(first, np.reshape(sums if sums[1:] else sums[0], first.shape))


@node
def colour_opponents(image: Colours) -> Colours:
    """Compare red with green, blue with yellow and white with black (SOM paper, eq 9).

    RG = R - G, BY = B - (R + G) / 2 and WB = (R + G + B) / 3. Grey gives WB alone.
    """
    if _is_grey(image):
        return _named(image.data, "WB")
    weights = np.array([[1, -1, 0], [-1 / 2, -1 / 2, 1], [1 / 3, 1 / 3, 1 / 3]])
    return _named(mix(image.data, weights), "RG", "BY", "WB")


@node
def hsi(image: Colours) -> Colours:
    """Convert RGB to hue, saturation and intensity. Grey gives I alone.

    H is the angle from red through green and blue, in turns, so it jumps from 1 to 0 at red; it is
    0 where there is no colour. S = 1 - min(R, G, B) / I, and I = (R + G + B) / 3.
    """
    if _is_grey(image):
        return _named(image.data, "I")
    red, green, blue = image.data
    intensity = (red + green + blue) / 3
    hue = np.arctan2(3**0.5 * (green - blue), 2 * red - green - blue) / (2 * np.pi)
    hue += hue < 0
    least = np.divide(image.data.min(0), intensity, np.ones_like(red), where=intensity > 0)
    return _named(np.stack([hue, (1 - least).clip(0, 1), intensity]), "H", "S", "I")
