"""Picking an image's bands, and indices made of them."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Channels, FlowtexError, Plane, node, suggest

from .arithmetic import quotient
from .colour import Colours
from .filters.passes import mix

Band = int | str
Terms = Annotated[dict[Band, float], Field(min_length=1)]


def _position(image: xr.DataArray, band: Band) -> int:
    names = [str(name) for name in image.get_index("channel")]
    if band in names and "channel" in image.coords:
        return names.index(band)
    # A model file keeps a mapping's keys as text.
    if not str(band).removeprefix("-").isdecimal():
        raise FlowtexError(f"there is no band '{band}'. {suggest(band, names)}")
    if not 1 <= int(band) <= len(names):
        raise FlowtexError(f"there is no band {band}: the image's run from 1 to {len(names)}")
    return int(band) - 1


@node
def bands(
    image: Channels, *, keep: Annotated[tuple[Band, ...], Field(min_length=1)] = (1,)
) -> Channels:
    """Keep some of the channels, in the order given.

    keep
        Names, such as `red`, or numbers from 1.
    """
    positions = [_position(image, band) for band in keep]
    # A slice is a view.
    return image.isel(channel=positions if keep[1:] else slice(positions[0], positions[0] + 1))


@node
def band_index(
    image: Colours,
    *,
    numerator: Terms | None = None,
    denominator: Terms | None = None,
    offset: float = 0.0,
) -> Plane:
    """A weighted sum of bands, or the ratio of two, such as a vegetation index.

    NDVI is `{numerator: {nir: 1, red: -1}, denominator: {nir: 1, red: 1}}`.

    numerator
        A weight for each band, by name or by number from 1. By default, the sum of all bands.
    denominator
        The same for the divisor, if there is one. Where it is 0, so is the result.
    offset
        Added to the denominator, as in SAVI and EVI.
    """
    if offset and not denominator:
        raise FlowtexError("`offset` is added to the `denominator`, and there is none")
    weights = np.zeros((2 if denominator else 1, image.sizes["channel"]))
    weights[0] = numerator is None
    for row, terms in enumerate((numerator, denominator)):
        for band, weight in (terms or {}).items():
            weights[row, _position(image, band)] += weight
    sums = mix(image.data, weights)
    data = quotient(sums[0], sums[1] + offset) if denominator else sums[0]
    return xr.DataArray(data, dims=("y", "x"))
