"""Limit an image to the region that `--mask` keeps, by making the rest no data."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from flowtex.errors import FlowtexError, suggest
from flowtex.io.converted import Converted
from flowtex.io.image import ImageInfo, Patch, ReadOptions, Source
from flowtex.io.labels.drawing import is_drawing, read_drawing
from flowtex.io.labels.fit import check_orientation, on_grid
from flowtex.io.labels.polygons import polygon_source
from flowtex.io.labels.rasters import as_classes, open_stored, sample_values
from flowtex.io.labels.stroke_files import is_strokes, read_strokes
from flowtex.io.legend import name_key, rejoined, zero_is_background
from flowtex.io.shared import once
from flowtex.io.sources.axes import PairedOptions
from flowtex.io.sources.joined import stem_of
from flowtex.io.sources.location import Location
from flowtex.io.sources.source import RasterSource

_QUALITY_BAND = re.compile(r"(?i)(?<![a-z])(scl|fmask|qa\d*)(?![a-z])")
"""This matches the names of satellites' cloud masks, in which clouds are not 0 either."""

log = logging.getLogger(__name__)


def masked(image: Source, region: Source) -> Source:
    """Return the image with no data wherever the region is 0."""
    return Converted.of([image, region], _within, maskable=True)


def _within(patch: Patch, region: Patch) -> Patch:
    valid = region.pixels[0] != 0 if patch.valid is None else patch.valid & (region.pixels[0] != 0)
    return Patch.masked(patch.pixels, valid)


def open_region(
    mask: Any, image: ImageInfo, reading: ReadOptions, values: Sequence[int | str] = ()
) -> Source:
    """Return one band on the image's grid, which is 1 within the region and 0 outside it.

    The region is where the mask has one of the `values`, or by default any shape or label.
    """
    if is_drawing(mask):
        check_orientation((location := Location.of(mask)).name, image, reading)
        if not values:
            return polygon_source(location, image, None, None)
        drawing = read_drawing(location, image, None)
        kept = _chosen(location.name, values, {str(label): label for label in drawing.classes})
        ids = {label: int(label in kept) for label in drawing.classes}
        return polygon_source(location, image, None, ids, drawing=drawing)
    band = {"channels": ("inside",), "dtype": np.dtype("u1")}
    if is_strokes(mask):
        strokes = read_strokes(mask)
        kept = _chosen(strokes.name, values, {e.name: n for n, e in strokes.known.items()})
        painted = strokes.plane_for(image, reading).values
        return on_grid(Converted.of([painted], _inside, kept, False, **band), image, reading)
    source = open_stored(mask, PairedOptions(image=reading))
    legend = source.raster.legend
    kept = _chosen(source.name, values, {each.name: n for n, each in legend.items()})
    zero_is_inside = 0 in legend and not zero_is_background(legend)
    if not values:
        check = partial(_check_is_binary, source, zero_is_inside)
        once(reading.shared, "the mask's values", check)
    inside = Converted.of([as_classes(source)], _inside, kept, zero_is_inside, **band)
    return on_grid(inside, image, reading)


def _chosen(name: str, values: Sequence[int | str], classes: Mapping[str, Any]) -> list[Any]:
    """Return the values, with a name replaced by what `classes` gives for it."""
    known = {name_key(title): label for title, label in classes.items()}
    values = rejoined(values, classes)
    for value in values:
        if isinstance(value, str) and name_key(value) not in known:
            hint = suggest(value, classes) if classes else "Give its number."
            raise FlowtexError(f"--mask-values: {name} has no class '{value}'. {hint}")
    return [known[name_key(value)] if isinstance(value, str) else value for value in values]


def _check_is_binary(source: RasterSource, zero_is_inside: bool) -> None:
    """Warn if a mask has several nonzero values, and refuse a cloud mask that would keep clouds."""
    info = source.info
    if info.in_memory or source.raster.numbered or len(info.channels) > 1 or info.dtype.kind == "f":
        return
    found = {value for each in sample_values(source) for value in np.unique(each).tolist()}
    kept = sorted(found if zero_is_inside else found - {0})
    said = f"{source.name} as a mask keeps all of its values {', '.join(map(str, kept[:12]))}"
    if _QUALITY_BAND.search(stem_of(source.name)) and found - {0, 1, 255}:
        raise FlowtexError(
            f"{said}, and so any clouds. Name the clear ones, such as --mask-values 4,5,6 for the "
            "vegetation, bare soil and water of Sentinel-2's SCL."
        )
    if len(kept) > 1:
        log.warning(f"{said}. To keep only some, name them with --mask-values.")


def _inside(values: Collection[int], zero_is_inside: bool, patch: Patch) -> Patch:
    if values:
        inside = np.logical_and.reduce(np.isin(patch.pixels, list(values)), keepdims=True)
    else:
        inside = np.logical_or.reduce(patch.pixels, keepdims=True) | zero_is_inside
    return Patch((inside if patch.valid is None else inside & patch.valid).view(np.uint8), None)
