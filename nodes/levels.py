"""Bringing any type of image to one value range."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Planes, Samples, Value, node, rewrap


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
    return rewrap(image, data)
