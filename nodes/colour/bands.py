"""Pick an image's bands, and compute further ones from them, such as indices and slope."""

import re
from typing import Annotated, Literal

import numpy as np
import xarray as xr
from pydantic import AfterValidator, Field

from flowtex import BandsError, Channels, Context, FlowtexError, Plane, Window, node, suggest

from ..filters.passes import mix
from ..planes.arithmetic import quotient
from .formulas import calculate
from .spaces import Colours

Band = int | str
Terms = Annotated[dict[Band, float], Field(min_length=1)]

INDICES = {
    "ndvi": "(nir - red) / (nir + red)",
    "ndwi": "(green - nir) / (green + nir)",
    "mndwi": "(green - swir1) / (green + swir1)",
    "ndmi": "(nir - swir1) / (nir + swir1)",
    "ndbi": "(swir1 - nir) / (swir1 + nir)",
    "nbr": "(nir - swir2) / (nir + swir2)",
}
_ROLES = "blue", "green", "red", "nir", "swir1", "swir2"
_SENSORS = {
    "sentinel-2": (2, 3, 4, 8, 11, 12),
    "landsat-8": (2, 3, 4, 5, 6, 7),
    "landsat-7": (1, 2, 3, 4, 5, 7),
}
"""Each sensor's band numbers are listed in the order of `_ROLES`."""
_NO_IMAGE = Context()


def _position(image: xr.DataArray, band: Band) -> int:
    names = [str(name) for name in image.get_index("channel")]
    if band in names and "channel" in image.coords:
        return names.index(band)
    # A model file keeps a mapping's keys as text.
    if not str(band).removeprefix("-").isdecimal():
        raise BandsError(f"there is no band '{band}'. {suggest(band, names)}", band)
    if not 1 <= int(band) <= len(names):
        raise BandsError(
            f"there is no band {band}: the image's run from 1 to {len(names)}",
            f"band {len(names) + 1}",
        )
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
    # A single band is taken by a slice, which copies nothing.
    return image.isel(channel=positions if keep[1:] else slice(positions[0], positions[0] + 1))


@node
def band_index(
    image: Colours,
    *,
    numerator: Terms | None = None,
    denominator: Terms | None = None,
    offset: float = 0.0,
) -> Plane:
    """Compute a weighted sum of bands, or the ratio of two sums, such as a vegetation index.

    NDVI is `{numerator: {nir: 1, red: -1}, denominator: {nir: 1, red: 1}}`. To add indices to an
    image's bands, by name or by formula, use `indices`.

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


def _known_index(name: str) -> str:
    if name.lower() not in INDICES:
        raise ValueError(f"should hold some of {', '.join(INDICES)}. Others go in `formulas`")
    return name


def _checked_formula(formula: str) -> str:
    calculate(formula, lambda _: np.ones((), np.float32))
    return formula


def _band_key(name: object) -> str:
    """Return one spelling for B04, b4 and SR_B4, and for `band 4` and `band_4`."""
    numbered = re.fullmatch(r"(?:sr_)?b0?(\d+a?)", text := str(name).lower().replace(" ", "_"))
    return f"b{numbered[1]}" if numbered else text


def _with_bands(image: xr.DataArray, added: dict[str, np.ndarray]) -> xr.DataArray:
    names = list(map(str, image.get_index("channel")))
    if taken := added.keys() & names:
        raise FlowtexError(f"the image already has a band '{min(taken)}'")
    planes = (np.broadcast_to(each, image.shape[1:]) for each in added.values())
    data = np.stack([*image.data, *planes], dtype=np.float32)
    return xr.DataArray(data, {"channel": [*names, *added]}, image.dims)


@node
def indices(
    image: Colours,
    *,
    add: tuple[Annotated[str, AfterValidator(_known_index)], ...] = (),
    formulas: dict[str, Annotated[str, AfterValidator(_checked_formula)]] | None = None,
    sensor: Literal["sentinel-2", "landsat-8", "landsat-7"] | None = None,
    bands: dict[str, Band] | None = None,
    gain: float = 1.0,
    offset: float = 0.0,
) -> Colours:
    """Add spectral indices to an image's bands, by name or by formula.

    An index is 0 where it is undefined. A named one is kept between -1 and 1, which it would
    leave only where a reflectance is negative.

    add
        Any of `ndvi`, `ndwi` (McFeeters' index of open water), `mndwi`, `ndmi`, `ndbi` and `nbr`.
        They read the bands `green`, `red`, `nir`, `swir1` and `swir2`.
    formulas
        Your own indices, such as `{savi: 1.5 * (nir - red) / (nir + red + 0.5)}`. A formula takes
        names of bands, numbers, `+ - * / ^`, `abs`, `sqrt`, `log`, `exp`, `min` and `max`.
    sensor
        The satellite, which tells which band with a name such as `B04` is `red`, and so on.
        `landsat-8` also serves for Landsat 9, and `landsat-7` for Landsat 4 and 5.
    bands
        Which band is which in any image, by name or by number from 1: `{red: 3, nir: 4}`.
    gain
        The indices see each value times this, plus `offset`. The image's own bands do not change.
    offset
        Give it if the stored reflectances do not start at 0, as in Landsat's Collection 2.
    """
    names = [str(name) for name in image.get_index("channel")]
    own = {_band_key(name): place for place, name in enumerate(names)}
    roles = zip(_ROLES, _SENSORS[sensor], strict=True) if sensor else ()
    given = {role: own[f"b{number}"] for role, number in roles if f"b{number}" in own}
    given |= {_band_key(role): _position(image, band) for role, band in (bands or {}).items()}
    # Any three bands are called red, green and blue, so a band loses a role once it has another.
    places = {key: n for key, n in own.items() if key not in _ROLES or n not in given.values()}
    places |= given

    def lookup(name: str) -> np.ndarray:
        if _band_key(name) not in places:
            advice = (
                "`sensor` finds only bands with names such as B04, so give its number"
                if sensor
                else "Give the `sensor`, or the band's number"
            )
            raise BandsError(
                f"it is not known which band is '{name}'. The image has {', '.join(names)}. "
                f"{advice}, as in `bands: {{{name}: 4}}`.",
                name,
            )
        return image.data[places[_band_key(name)]] * np.float32(gain) + np.float32(offset)

    added = {name: calculate(INDICES[name], lookup).clip(-1, 1) for name in map(str.lower, add)}
    added |= {name: calculate(formula, lookup) for name, formula in (formulas or {}).items()}
    return _with_bands(image, added)


@node(halo=1, grid=1)
def slope(
    image: Colours,
    *,
    band: Band | None = None,
    height_unit: Annotated[float, Field(gt=0)] = 1.0,
    keep_heights: bool = True,
    window: Window,
    context: Context = _NO_IMAGE,
) -> Colours:
    """Add the band `slope`, in degrees, from a band of heights, by Horn's method as in gdaldem.

    On a map, distances are metres on the ground, whatever the CRS. Elsewhere they are in the
    unit of the pixel size, or in pixels if there is none.

    band
        The heights, by name or by number from 1. By default, the last band.
    height_unit
        The length of one unit of height, such as 0.3048 for feet.
    keep_heights
        With false, the slope takes the place of the heights.
    """
    from scipy import ndimage

    place = -1 if band is None else _position(image, band)
    rise_y, rise_x = (ndimage.sobel(image.data[place], axis) * (height_unit / 8) for axis in (0, 1))
    steps = context.ruler.steps(*np.mgrid[window.box.slices])
    down, across = steps[..., 0], steps[..., 1]
    # The gradient's length, on a grid whose axes need be neither equal nor at right angles.
    yy, xx, xy = ((a * b).sum(-1) for a, b in ((down, down), (across, across), (down, across)))
    rise = np.maximum(xx * rise_y**2 - 2 * xy * rise_y * rise_x + yy * rise_x**2, 0)
    degrees = np.degrees(np.arctan2(np.sqrt(rise), np.sqrt(yy * xx - xy**2)))
    kept = image if keep_heights else image[np.delete(np.arange(len(image)), place)]
    return _with_bands(kept, {"slope": degrees})
