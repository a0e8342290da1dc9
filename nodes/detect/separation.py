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
from ..objects.watershed import cuts_between, watershed
from .maps import CELLS
from .network import USUAL_DIAMETER, Diameter, grid_for
from .targets import cell_sizes

Plane3D = Annotated[xr.DataArray, Dims("z?", "y", "x")]
Share = Annotated[float, Field(ge=0, le=1)]

SMOOTHING, VOLUME_SMOOTHING = 1.4, 2.0
"""The depth is blurred by this many cells of the network's grid, or by less if objects are tiny.
Noise makes more summits in a volume, so that is blurred more."""
Z_SMOOTHING, TRUNCATE = 0.7, 2.5
"""The network answers for each plane by itself, so both maps are smoothed by this many planes."""
RIPPLE = 0.01
"""No valley parts two objects unless the depth falls by more than this."""
SMALLEST = 0.3
VALLEYS, THRESHOLDS = (0.22, 0.31, 0.43, 0.57), (0.4, 0.45, 0.5, 0.55, 0.6)
"""Training tries no lower values, because the maps of new images are rougher than its own."""
TINY = 12
"""Objects under this many pixels wide have no room for deep valleys, so those shrink with them."""
DOUBT = 0.015
"""Each step up from the lowest valley or threshold must gain this much."""


class Separated(NamedTuple):
    found: Labels
    cuts: Labels


class _Relief(NamedTuple):
    """The landscape that the watershed parts. Its arrays are `(z, y, x)`."""

    inside: np.ndarray
    depth: np.ndarray
    steps: np.ndarray

    def parts(self, valley: float) -> np.ndarray:
        return watershed(self.inside, self.depth, self.steps, RIPPLE, valley)

    def objects(self, parts: np.ndarray, threshold: float, least: float) -> np.ndarray:
        """Keep the parts whose depth reaches `threshold` and that have `least` cells or more."""
        sizes = np.bincount(parts.ravel())
        kept, summits = np.zeros(len(sizes), parts.dtype), parts[self.depth >= threshold]
        kept[summits] = summits
        return (kept * (sizes >= least))[parts]


def _valleys(diameter: float | None) -> list[float]:
    return [round(each * min((diameter or TINY) / TINY, 1), 2) for each in VALLEYS]


def _best_settings(partials: Iterator[Value], diameter: float | None) -> Value:
    """Choose the valley and the threshold whose F1, less the error of the count, is highest."""
    blocks = list(partials)
    counts = np.sum([each["counts"] for each in blocks], axis=0)

    def merit(setting: tuple[int, ...]) -> float:
        score = ObjectScore(*counts[setting])
        return np.nan_to_num(score.f1 - abs(score.count_error)) - DOUBT * sum(setting)

    deeper, higher = max(np.ndindex(counts.shape[:2]), key=merit)
    valley, threshold = _valleys(diameter)[deeper], THRESHOLDS[higher]
    small = _small(np.concat([each["sizes"].data for each in blocks]))
    notice = f"it chose valley={valley} and threshold={threshold}, which `run --set` changes."
    settings = {"valley": valley, "threshold": threshold, "small": small}
    return xr.Dataset(settings, attrs={"notice": notice})


def _small(sizes: np.ndarray) -> float:
    return float(np.percentile(sizes, 10)) if len(sizes) else 0.0


@reduce(combine=_best_settings, grid=1, near_labels=CELLS)
def _try_settings(
    inside: Plane3D,
    depth: Plane,
    labels: Objects,
    valid: Valid,
    *,
    diameter: Diameter = None,
    window: Window,
) -> Value:
    true = pieces_of(labels.data, (labels.data > 0) & valid.data, corners=True)
    relief = _relief(inside, depth, valid, diameter, window)
    least, counts = SMALLEST * _small(true.cells[1:]), []
    for valley in _valleys(diameter):
        parts = relief.parts(valley)
        found = (relief.objects(parts, threshold, least) for threshold in THRESHOLDS)
        counts.append([astuple(ObjectScore.of(each, true.numbers)) for each in found])
    table = ("valley", "threshold", "count"), np.array(counts, float)
    return xr.Dataset({"counts": table, "sizes": ("object", true.cells[1:])})


def _halo(diameter: float | None, in_volume: bool) -> int:
    diameters = 1 if in_volume else 4
    return min(max(math.ceil(diameters * (diameter or USUAL_DIAMETER)), 16), 64 * diameters)


@node(fit=_try_settings, blockwise=True, halo=_halo, grid=1, scratch=10, cost=60)
def separate_objects(
    inside: Plane3D,
    depth: Plane,
    valid: Valid,
    learned: Value,
    *,
    diameter: Diameter = None,
    valley: Share | None = None,
    threshold: Share | None = None,
    smallest: Annotated[float, Field(ge=0)] = SMALLEST,
    min_area: Area = 0,
    window: Window,
) -> Separated:
    """Find the objects in the results of `object_maps`, and cut those apart that touch.

    Every pixel that is more likely inside than not climbs the depth to a summit, and each summit
    is an object. `found` is 1 on the objects. Give it and the `cuts` to `connected_regions`. Wire
    `labels` too. From them it learns how small objects can be, and the `valley` and `threshold`
    that best find and count them.

    diameter
        The width of a typical object, in pixels. A block looks four times as far around itself, up
        to 256 pixels, and in a volume once as far, up to 64.
    valley
        Two summits are one object unless the depth between them falls by this share of the lower.
        Raise it if single objects are cut in two, and lower it if neighbours are joined. By default
        training chooses it, and it is deeper for objects that have lobes.
    threshold
        An object is dropped if its summit is lower than this. Raise it if there are false objects,
        and lower it if faint ones are missed. By default training chooses it.
    smallest
        An object is dropped if it is smaller than this share of the training objects' tenth
        percentile.
    min_area
        An object is also dropped if it is smaller than this. `--min-area` sets it.
    """
    on_image = (window.box & window.whole).within(window.box)
    relief = _relief(inside, depth, valid, diameter, window)
    valley = float(learned["valley"]) if valley is None else valley
    threshold = float(learned["threshold"]) if threshold is None else threshold
    least = max(smallest * float(learned["small"]), min_area)
    parts = relief.objects(relief.parts(valley), threshold, least)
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
    window: Window,
) -> _Relief:
    """Return the relief of the part of the window that lies on the image."""
    part, steps = (window.box & window.whole).within(window.box), cell_sizes(inside, window)
    cell = min(grid_for(diameter), (diameter or USUAL_DIAMETER) / USUAL_DIAMETER)
    ids = as_volume((_smoothed(inside, 0)[part] > 0.5) & valid.data[part], np.uint32)
    sigma = cell * (VOLUME_SMOOTHING if "z" in depth.dims else SMOOTHING)
    return _Relief(ids, as_volume(_smoothed(depth, sigma)[part], np.float32), steps)


def _smoothed(raster: xr.DataArray, sigma: float) -> np.ndarray:
    """Blur by `sigma` in the plane and by `Z_SMOOTHING` through a volume, keeping the shape."""
    z_sigma = Z_SMOOTHING * ("z" in raster.dims)
    margins = [(reach(each, TRUNCATE),) * 2 for each in (z_sigma, sigma, sigma)[-raster.ndim :]]
    data = np.pad(raster.data, margins, "edge") if np.any(margins) else raster.data
    return blur(blur_along_z(data, z_sigma, TRUNCATE), sigma, TRUNCATE)
