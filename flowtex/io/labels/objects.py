"""Read outlined objects to train on or score against. Each has a number, and 0 is background."""

from dataclasses import replace
from typing import Any

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, ReadOptions, Source
from flowtex.io.labels.drawing import Drawing, is_drawing, read_drawing
from flowtex.io.labels.features import Classification
from flowtex.io.labels.fit import check_orientation, on_grid
from flowtex.io.labels.polygons import polygon_source
from flowtex.io.labels.rasters import LabelImage, open_stored, renumbered
from flowtex.io.labels.sets import at_plane
from flowtex.io.labels.stroke_files import is_strokes, read_strokes
from flowtex.io.legend import name_key
from flowtex.io.sources.axes import PairedOptions
from flowtex.io.sources.location import Location
from flowtex.io.sources.source import Recipe

MOST_ENCLOSED = 3
"""A shape around more other shapes than this marks a region, and is no object."""
_WAY_OUT = "a --mask that is 0 wherever the labels are"


def open_objects(given: Any, image: ImageInfo, reading: ReadOptions, *, masked: bool) -> Source:
    """Return a label image, shapes or strokes as the numbers of objects, on the image's grid.

    Each shape is one object whatever its class, and the smaller of two lies on top. `masked` says
    that the image has a mask, without which shapes that mark regions are refused.
    """
    if is_drawing(given):
        location = Location.of(given)
        check_orientation(location.name, image, reading)
        drawing = read_drawing(location, image, None, classed=False, apart=True, outlines=True)
        _check_shapes(drawing, masked)
        return _drawn(location, image, drawing)
    if is_strokes(given):
        values = read_strokes(given).plane_for(image, reading).values
    else:
        labels = LabelImage.of(given, plane := PairedOptions(image=at_plane(image, reading)))
        # The labels of classified objects are their classes, and the file has their numbers.
        values = open_stored(given, plane) if labels.raster.numbered else labels.values
    return on_grid(renumbered(values, {}, (), _WAY_OUT), image, reading)


def check_shows_depth(given: Any) -> None:
    """Refuse shapes as the objects of a volume."""
    if is_drawing(given):
        raise FlowtexError(
            f"{Location.of(given).name}: shapes do not say which outlines on neighbouring planes "
            "are one object. Give a label image of the volume or, for flat objects, --by-plane."
        )


def _check_shapes(drawing: Drawing, masked: bool) -> None:
    import shapely

    if flat := np.count_nonzero(shapely.get_dimensions(drawing.geometries) < 2):
        raise FlowtexError(
            f"{drawing.name}: {flat:,} of its shapes are points or lines, which outline nothing. "
            "Draw a closed shape around each object."
        )
    if (regions := np.count_nonzero(_marks_region(drawing))) and not masked:
        raise FlowtexError(
            f"{drawing.name}: {regions:,} of its shapes lie around several others or are of the "
            f"class Region*, so they are no objects. To keep within them, add --mask "
            f"{drawing.name}."
        )
    drawing.warn_of_skipped()


def _marks_region(drawing: Drawing) -> np.ndarray:
    """Tell for each shape whether it marks a region in which objects were outlined."""
    import shapely

    shapes = drawing.geometries
    around, _ = shapely.STRtree(shapely.centroid(shapes)).query(shapes, "intersects")
    rows = (drawing.rows[drawing.classes[owner]] for owner in drawing.owners)  # type: ignore[index]
    named = [
        any(
            isinstance(cell, Classification) and name_key(cell.name) == "region*"
            for _, cell in row.fields
        )
        for row in rows
    ]
    return (np.bincount(around, minlength=len(shapes)) > MOST_ENCLOSED + 1) | np.array(named, bool)


def _drawn(location: Location, image: ImageInfo, drawing: Drawing | None = None) -> Source:
    drawing = drawing or read_drawing(
        location, image, None, classed=False, apart=True, outlines=True
    )
    objects = ~_marks_region(drawing)
    own = replace(drawing, geometries=drawing.geometries[objects], owners=drawing.owners[objects])
    source = polygon_source(location, image, None, {n: int(n) for n in own.classes}, own)
    return replace(source, recipe=Recipe(_drawn, (location, image)))
