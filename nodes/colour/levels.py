"""Scale images of any type to the range of about 0 to 1 that the filters expect."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Planes, Samples, Value, learner, node, rewrap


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
        out keeps a mostly empty image from being divided by zero.
    """
    black, white = (np.float32(levels.variables[name].data) for name in ("black", "white"))
    # Dividing, unlike multiplying by an inverse, gives the same bits for 8-bit and 12-bit copies.
    data = (image.data - black if black else image.data) / (white - black)
    if data.min() < 0:
        np.maximum(data, 0, out=data)
    return rewrap(image, data)


@learner(samples=lambda samples: samples, anywhere=True)
def _band_ranges(
    image: Samples,
    *,
    percentile: Annotated[float, Field(gt=50, le=100)] = 99.5,
    least_span: Annotated[float, Field(ge=0, le=1)] = 0.0,
    samples: Annotated[int, Field(ge=100, le=2**22)] = 20_000,
) -> Value:
    lows, spans = np.zeros(image.shape[:-1], np.float32), np.ones(image.shape[:-1], np.float32)
    for band in np.ndindex(lows.shape):
        values = image.data[band][np.isfinite(image.data[band])]
        if not values.size:
            continue
        lows[band] = low = np.percentile(values, 100 - percentile, method="lower")
        high = np.percentile(values, percentile, method="higher")
        if high > low:
            spans[band] = max(high - low, least_span * high)
        elif (values != low).any():  # The band is nearly constant, so its outliers set the scale.
            spans[band] = np.median(abs(values[values != low] - low))
        elif low:
            spans[band] = abs(low)
    return xr.Dataset({"low": (image.dims[:-1], lows), "span": (image.dims[:-1], spans)})


@node(fit=_band_ranges, scratch=0)
def stretch_bands(
    image: Planes, ranges: Value, *, limit: Annotated[float, Field(ge=1)] | None = None
) -> Planes:
    """Bring each band's own range to 0 to 1, so that its unit and its offset do not matter.

    Reflectance beside height in metres, or a dim stain beside a bright one, then count alike.
    `normalise` keeps the balance between bands instead.

    limit
        Results are clipped at plus and minus this. By default nothing is clipped.
    percentile
        The percentile that becomes 1. The percentile of 100 minus this becomes 0.
    least_span
        A band's range counts as at least this share of its high value. It keeps a band that varies
        little about its level, such as the height of a plateau, from being amplified.
    samples
        How many pixels the ranges are taken from.
    """
    low, span = (ranges.variables[name].data[..., None, None] for name in ("low", "span"))
    data = np.empty(image.shape, np.float32)
    for band in np.ndindex(image.shape[:-2]):  # A plane at a time stays in the cache.
        np.subtract(image.data[band], low[band], out=data[band])
        data[band] /= span[band]
        if limit:
            np.clip(data[band], -limit, limit, out=data[band])
    return rewrap(image, data)
