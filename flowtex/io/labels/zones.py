"""Shapes as zones, such as parcels or cores: each feature is one, whatever its class."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from flowtex.io.image import Class, ImageInfo, Legend, ReadOptions, Source
from flowtex.io.labels.drawing import Drawing, read_drawing
from flowtex.io.labels.features import Classification, Row
from flowtex.io.labels.fit import check_orientation
from flowtex.io.labels.polygons import PolygonSource, polygon_source
from flowtex.io.labels.unlabelled import log
from flowtex.io.legend import folded
from flowtex.io.sources.location import Location
from flowtex.io.sources.source import Recipe

_OF_THE_PROGRAM = ("objecttype", "object_type", "islocked")


@dataclass(frozen=True)
class Zone(Class):
    fields: Mapping[str, Any] = field(default_factory=dict)


def open_zones(given: Any, image: ImageInfo, reading: ReadOptions) -> tuple[Source, Legend]:
    """Number the features from 1 in the order of the file, and name each by its field `name`."""
    location = Location.of(given)
    check_orientation(location.name, image, reading)
    drawing = read_drawing(location, image, None, classed=False, apart=True)
    if drawing.skipped:
        log.warning(f"{drawing.name}: {drawing.skipped}.")
    legend = {number: _zone(number, row) for number, row in drawing.rows.items()}
    if pair := _overlapping(drawing.geometries):
        first, second = (legend[int(drawing.classes[place])].name for place in pair)
        log.warning(
            f"{drawing.name}: zones overlap, such as '{first}' and '{second}'. A pixel counts "
            "only for the smallest one around it."
        )
    return _source(location, image, drawing), legend


def _source(location: Location, image: ImageInfo, drawing: Drawing | None = None) -> PolygonSource:
    drawing = drawing or read_drawing(location, image, None, classed=False, apart=True)
    ids = {number: int(number) for number in drawing.classes}
    source = polygon_source(location, image, None, ids, drawing=drawing)
    return replace(source, recipe=Recipe(_source, (location, image)))


def _zone(number: int, row: Row) -> Zone:
    fields = {
        key: value.name if isinstance(value, Classification) else value
        for key, value in row.fields
        if folded(key) not in _OF_THE_PROGRAM
    }
    named = next((key for key in fields if folded(key) == "name"), None)
    return Zone(str(fields.pop(named) if named else number), fields=fields)


def _overlapping(geometries: np.ndarray) -> list[int]:
    """Return the places of two geometries that overlap by more than a pixel's width, if any do."""
    import shapely

    insides = shapely.buffer(geometries, -0.5, quad_segs=1)
    pairs = shapely.STRtree(insides).query(insides, "intersects")
    return pairs[:, pairs[0] != pairs[1]][:, :1].ravel().tolist()
