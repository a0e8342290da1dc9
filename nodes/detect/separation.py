"""Turning the maps of the inside and the depth into separate objects."""

import math
from collections.abc import Iterator
from dataclasses import astuple
from typing import Annotated, NamedTuple

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import (
    Area,
    Dims,
    Labels,
    Objects,
    ObjectScore,
    Plane,
    Valid,
    Value,
    Window,
    node,
    reduce,
    rewrap,
)

from ..filters.smoothing import blur, blur_along_z, reach
from ..objects.pieces import as_volume, pieces_of
from ..objects.watershed import cuts_between, distances, watershed
from .maps import CELLS
from .network import USUAL_DIAMETER, Diameter, grid_for
from .targets import cell_sizes

Plane3D = Annotated[xr.DataArray, Dims("z?", "y", "x")]
Smoothing = Annotated[float, Field(ge=0, le=8)]
Share = Annotated[float, Field(ge=0, le=1)]

MOST_SMOOTHING = 0.1
"""The depth is smoothed by no more than this share of the diameter."""
Z_SMOOTHING, TRUNCATE = 0.7, 2.5
"""The network answers for each plane by itself, so both maps are smoothed by this many planes."""
THRESHOLD, SMALLEST = 0.4, 0.3
DEEPER = (1, 1.5, 2.3, 3.5)
"""Training tries these multiples of the least valley."""
DOUBT = 0.005
"""Each step to a deeper valley must gain this much F1."""


class Separated(NamedTuple):
    found: Labels
    cuts: Labels


class _Relief(NamedTuple):
    """The landscape that the watershed parts. Its arrays are `(z, y, x)`."""

    inside: np.ndarray
    depth: np.ndarray
    height: np.ndarray
    steps: np.ndarray

    def objects(self, valley: float, threshold: float, least: float) -> np.ndarray:
        """Number the parts whose depth reaches `threshold` and that have `least` cells or more."""
        parts = watershed(self.inside, self.height, self.steps, valley)
        sizes = np.bincount(parts.ravel())
        kept, summits = np.zeros(len(sizes), parts.dtype), parts[self.depth >= threshold]
        kept[summits] = summits
        return (kept * (sizes >= least))[parts]


def _best_valley(partials: Iterator[Value], least_valley: float) -> Value:
    blocks = list(partials)
    scores = [ObjectScore(*row) for row in np.sum([each["scores"] for each in blocks], axis=0)]
    f1 = np.nan_to_num([each.f1 for each in scores])
    valley = round(least_valley * DEEPER[np.argmax(f1 - DOUBT * np.arange(len(f1)))], 3)
    sizes = np.concat([each["sizes"].data for each in blocks])
    notice = f"it parts objects at a valley of {valley}, which `run --set valley=` changes."
    return xr.Dataset({"valley": valley, "small": _small(sizes)}, attrs={"notice": notice})


def _small(sizes: np.ndarray) -> float:
    return float(np.percentile(sizes, 10)) if len(sizes) else 0.0


@reduce(combine=_best_valley, grid=1, near_labels=CELLS)
def _try_valleys(
    inside: Plane3D,
    depth: Plane,
    labels: Objects,
    valid: Valid,
    *,
    diameter: Diameter = None,
    smoothing: Smoothing = 2.0,
    necks: Share = 0.15,
    least_valley: Share = 0.11,
    window: Window,
) -> Value:
    true = pieces_of(labels.data, (labels.data > 0) & valid.data, corners=True)
    relief = _relief(inside, depth, valid, diameter, smoothing, necks, window)
    least = SMALLEST * _small(true.cells[1:])
    found = (relief.objects(least_valley * factor, THRESHOLD, least) for factor in DEEPER)
    scores = [ObjectScore.of(each, true.numbers) for each in found]
    table = np.array([astuple(each) for each in scores], float)
    return xr.Dataset({"scores": (("valley", "count"), table), "sizes": ("object", true.cells[1:])})


def _halo(diameter: float | None, in_volume: bool) -> int:
    diameters = 1 if in_volume else 4
    return min(max(math.ceil(diameters * (diameter or USUAL_DIAMETER)), 16), 64 * diameters)


@node(fit=_try_valleys, blockwise=True, halo=_halo, grid=1, scratch=10, cost=60)
def separate_objects(
    inside: Plane3D,
    depth: Plane,
    valid: Valid,
    learned: Value,
    *,
    diameter: Diameter = None,
    smoothing: Smoothing = 2.0,
    necks: Share = 0.15,
    valley: Share | None = None,
    threshold: Share = THRESHOLD,
    smallest: Annotated[float, Field(ge=0)] = SMALLEST,
    min_area: Area = 0,
    window: Window,
) -> Separated:
    """Find the objects in the results of `object_maps`, and cut those apart that touch.

    Every pixel that is more likely inside than not climbs the depth to a summit, and each summit
    is an object. `found` is 1 on the objects. Give it and the `cuts` to `connected_regions`. Wire
    `labels` too, from which it learns the `valley` and how small objects can be.

    diameter
        The width of a typical object, in pixels. A block looks four times as far around itself, up
        to 256 pixels, and in a volume once as far, up to 64.
    smoothing
        The sigma by which the depth is blurred first, in cells of the network's grid. It is at most
        a tenth of the diameter.
    necks
        How much the distance from the edge of what is inside, in typical radii, is added to the
        depth. It deepens a valley at a neck, and fills one that only texture has made.
    least_valley
        The shallowest `valley` that training tries. The maps are rougher on new images than on
        the training images, so the valley that is best on those would often be too shallow.
    valley
        Two summits are one object unless the depth between them falls this far below the lower.
        Raise it if single objects are cut in two, and lower it if neighbours are joined. By default
        it is what best finds the training objects, which is deeper if they have lobes.
    threshold
        An object is dropped if its summit is lower than this. Raise it if there are false objects,
        and lower it if faint ones are missed.
    smallest
        An object is dropped if it is smaller than this share of the training objects' tenth
        percentile.
    min_area
        An object is also dropped if it is smaller than this. `--min-area` sets it.
    """
    on_image = (window.box & window.whole).within(window.box)
    relief = _relief(inside, depth, valid, diameter, smoothing, necks, window)
    valley = float(learned["valley"]) if valley is None else valley
    parts = relief.objects(valley, threshold, max(smallest * float(learned["small"]), min_area))
    found, cuts = np.zeros((2, *inside.shape), np.uint8)
    objects, shape = parts > 0, found[on_image].shape
    found[on_image], cuts[on_image] = (
        objects.reshape(shape),
        cuts_between(parts, objects).reshape(shape),
    )
    return Separated(rewrap(inside, found), rewrap(inside, cuts))


def _relief(
    inside: xr.DataArray,
    depth: xr.DataArray,
    valid: xr.DataArray,
    diameter: float | None,
    smoothing: float,
    necks: float,
    window: Window,
) -> _Relief:
    """Return the relief of the part of the window that lies on the image."""
    part, steps = (window.box & window.whole).within(window.box), cell_sizes(inside, window)
    width = diameter or USUAL_DIAMETER
    sigma = min(smoothing * grid_for(diameter), MOST_SMOOTHING * width)
    ids = as_volume((_smoothed(inside, 0)[part] > 0.5) & valid.data[part], np.uint32)
    smooth = as_volume(_smoothed(depth, sigma)[part], np.float32)
    height = smooth + 2 * necks / width * distances(ids, steps, width) if necks else smooth
    return _Relief(ids, smooth, as_volume(height, np.float32), steps)


def _smoothed(raster: xr.DataArray, sigma: float) -> np.ndarray:
    """Blur by `sigma` in the plane and by `Z_SMOOTHING` through a volume, keeping the shape."""
    z_sigma = Z_SMOOTHING * ("z" in raster.dims)
    margins = [(reach(each, TRUNCATE),) * 2 for each in (z_sigma, sigma, sigma)[-raster.ndim :]]
    data = np.pad(raster.data, margins, "edge") if np.any(margins) else raster.data
    return blur(blur_along_z(data, z_sigma, TRUNCATE), sigma, TRUNCATE)
