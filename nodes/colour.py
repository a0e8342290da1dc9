"""Value range and colour spaces."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Channels, Dims, FlowtexError, Planes, Samples, Value, node

from .filters.passes import mix

Colours = Annotated[xr.DataArray, Dims("channel", "y", "x")]


def _value_range(
    image: Samples, *, percentile: Annotated[float, Field(gt=50, le=100)] = 99.5
) -> Value:
    values = image.data[np.isfinite(image.data)]
    black, white = np.float32(0), np.float32(1)
    if values.size:
        # Percentiles that are samples scale exactly with the data, and interpolated ones do not.
        black = min(np.percentile(values, 100 - percentile, method="lower"), black)
        lit = values[values > black]
        white = np.percentile(lit, percentile, method="higher") if lit.size else abs(black) or white
    return xr.Dataset({"black": black, "white": white})


@node(fit=_value_range)
def normalise(image: Planes, levels: Value) -> Planes:
    """Scale values so that black is 0 and a high percentile is 1, whatever the file's type.

    One factor serves all channels, so colours keep their balance. Black is 0, or for signed data
    the matching low percentile; what lies below it becomes 0. Highlights are not clipped.

    percentile
        The share, in percent, of the values above black that end up at or below 1. Leaving black
        out keeps a mostly empty image from being scaled by nothing.
    """
    black, white = (np.float32(levels.variables[name].data) for name in ("black", "white"))
    # Dividing, unlike multiplying by an inverse, gives the same bits for 8-bit and 12-bit copies.
    data = (image.data - black if black else image.data) / (white - black)
    if data.min() < 0:
        np.maximum(data, 0, out=data)
    return image.copy(deep=False, data=data)


def _is_grey(image: xr.DataArray) -> bool:
    count = image.sizes["channel"]
    if count not in (1, 3):
        raise FlowtexError(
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
    """The brightness of an RGB image, without the `channel` dim. Grey passes through.

    weights
        The shares of red, green and blue; by default those of ITU-R BT.601.
    """
    first = image.isel(channel=0, drop=True)
    if _is_grey(image):
        return first
    sums = [mix(image.data[index], np.array([weights])) for index in np.ndindex(first.shape[:-2])]
    return first.copy(deep=False, data=np.reshape(sums if sums[1:] else sums[0], first.shape))


@node
def colour_opponents(image: Colours) -> Colours:
    """Red against green, blue against yellow and white against black (SOM paper, eq 9).

    RG = R - G, BY = B - (R + G) / 2 and WB = (R + G + B) / 3. Grey gives WB alone.
    """
    if _is_grey(image):
        return _named(image.data, "WB")
    weights = np.array([[1, -1, 0], [-1 / 2, -1 / 2, 1], [1 / 3, 1 / 3, 1 / 3]])
    return _named(mix(image.data, weights), "RG", "BY", "WB")


@node
def hsi(image: Colours) -> Colours:
    """Hue, saturation and intensity. Grey gives I alone.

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
