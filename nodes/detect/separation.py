"""Turning the maps of the inside and the depth into separate objects."""

import math
from typing import Annotated, NamedTuple

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Dims, Labels, Plane, Valid, Value, Window, node, rewrap

from ..filters.smoothing import blur, blur_along_z, reach
from ..objects.pieces import as_volume
from ..objects.watershed import cuts_between, watershed
from .network import USUAL_DIAMETER, Diameter, grid_for
from .targets import cell_sizes

Plane3D = Annotated[xr.DataArray, Dims("z?", "y", "x")]
Share = Annotated[float, Field(ge=0, le=1)]

SMOOTHING = 1 / 14
"""The depth is smoothed by this share of the diameter, and by at most 1.5 cells of its own grid."""
Z_SMOOTHING, TRUNCATE = 0.7, 2.5
"""The network answers for each plane by itself, so both maps are smoothed by this many planes."""


class Separated(NamedTuple):
    found: Labels
    cuts: Labels


def _halo(diameter: float | None, in_volume: bool) -> int:
    diameters = 1 if in_volume else 4
    return min(max(math.ceil(diameters * (diameter or USUAL_DIAMETER)), 16), 64 * diameters)


@node(blockwise=True, halo=_halo, grid=1, scratch=10, cost=60)
def separate_objects(
    inside: Plane3D,
    depth: Plane,
    valid: Valid,
    network: Value | None = None,
    *,
    diameter: Diameter = None,
    valley: Share = 0.06,
    threshold: Share = 0.45,
    smallest: Annotated[float, Field(ge=0)] = 0.3,
    window: Window,
) -> Separated:
    """Find the objects in the results of `object_maps`, and cut those apart that touch.

    Every pixel that is more likely inside than not climbs the depth to a summit, and each summit
    is an object. `found` is 1 on the objects. Give it and the `cuts` to `connected_regions`.

    diameter
        The width of a typical object, in pixels. A block looks four times as far around itself, up
        to 256 pixels, and in a volume once as far, up to 64.
    valley
        Two summits are one object unless the depth between them falls this far below the lower.
        Raise it if single objects are cut in two, and lower it if neighbours are joined.
    threshold
        An object is dropped if its summit is lower than this. Raise it if there are false objects,
        and lower it if faint ones are missed.
    smallest
        An object is dropped if it is smaller than this share of the training objects' tenth
        percentile, which the `network` of `object_maps` knows.
    """
    on_image = (window.box & window.whole).within(window.box)
    sigma = min(SMOOTHING * (diameter or USUAL_DIAMETER), 1.5 * grid_for(diameter))
    chance, height = _smoothed(inside, 0)[on_image], _smoothed(depth, sigma)[on_image]
    ids = as_volume((chance > 0.5) & valid.data[on_image], np.uint32)
    height = as_volume(height, np.float32)
    parts = watershed(ids, height, cell_sizes(inside, window), valley)
    sizes = np.bincount(parts.ravel())
    kept = np.zeros(len(sizes), bool)
    kept[parts[height >= threshold]] = True
    kept &= sizes >= (0 if network is None else smallest * float(network["small"]))
    kept[0] = False
    found, cuts = np.zeros((2, *inside.shape), np.uint8)
    objects = kept[parts]
    found[on_image] = objects.reshape(chance.shape)
    cuts[on_image] = cuts_between(parts, objects).reshape(chance.shape)
    return Separated(rewrap(inside, found), rewrap(inside, cuts))


def _smoothed(raster: xr.DataArray, sigma: float) -> np.ndarray:
    """Blur by `sigma` in the plane and by `Z_SMOOTHING` through a volume, keeping the shape."""
    z_sigma = Z_SMOOTHING * ("z" in raster.dims)
    margins = [(reach(each, TRUNCATE),) * 2 for each in (z_sigma, sigma, sigma)[-raster.ndim :]]
    data = np.pad(raster.data, margins, "edge") if np.any(margins) else raster.data
    return blur(blur_along_z(data, z_sigma, TRUNCATE), sigma, TRUNCATE)
