"""The shapes of a file that label an image, their classes, and why any others do not."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from flowtex.errors import FlowtexError, suggest
from flowtex.io.image import Class, Colour, ImageInfo, Legend
from flowtex.io.labels.features import Classification, Features, Row
from flowtex.io.labels.fiji import read_rois
from flowtex.io.labels.geojson import read_geojson
from flowtex.io.labels.layers import read_layer
from flowtex.io.labels.numbering import LARGEST_CLASS
from flowtex.io.labels.placing import in_pixels
from flowtex.io.labels.planes import on_other_planes
from flowtex.io.labels.shapes import Shapes
from flowtex.io.legend import folded
from flowtex.io.sources.location import Location
from flowtex.io.sources.record import parse_colour

CLASS_FIELDS = (
    "classification",
    "class",
    "classname",
    "class_name",
    "label",
    "class_id",
    "classid",
)
"""Tried in this order when no field is named."""
READERS = {
    **dict.fromkeys((".geojson", ".json"), read_geojson),
    **dict.fromkeys((".shp", ".gpkg"), read_layer),
    **dict.fromkeys((".roi", ".zip"), read_rois),
}
OTHER_VECTORS = (".kml", ".kmz", ".qpdata", ".dbf", ".shx")
_QUPATHS = {"objecttype", "object_type", "islocked"}

Label = int | str


@dataclass(frozen=True)
class Drawing:
    name: str
    shapes: Shapes
    """In the pixels of the image they label. Each one's owner is its place in `classes`."""
    classes: list[Label]
    """Each different id or name."""
    colours: dict[Label, Colour]
    legend: Legend
    """Of a file that flowtex wrote."""
    skipped: str
    """A sentence on the features that label nothing, if there are any."""
    rows: dict[int, Row]
    """Of features that are read apart, by their number."""


def is_drawing(labels: Any) -> bool:
    if not isinstance(labels, str | os.PathLike):
        return False
    suffix = _suffix(Location.of(labels))
    if suffix in OTHER_VECTORS:
        raise FlowtexError(
            f"{Location.of(labels).name}: flowtex reads shapes as GeoJSON, a shapefile's .shp, "
            "a GeoPackage, Fiji's ROIs or LabelMe's JSON. Export them as one of those."
        )
    return suffix in READERS


def _suffix(location: Location) -> str:
    return PurePath(location.name).suffix.lower()


def _features(location: Location) -> Features:
    features = READERS[_suffix(location)](location)
    name, shapes = location.name, features.shapes
    if not len(shapes.points):
        raise FlowtexError(f"{name}: it holds no shapes. Save the layer's edits and export again.")
    if not (finite := np.isfinite(shapes.points).all(1)).all():
        number = shapes.owners.repeat(shapes.lengths)[finite.argmin()] + 1
        raise FlowtexError(f"{name}: a corner of feature {number} is not a finite number.")
    return features


def _features_for(location: Location, image: ImageInfo) -> Features:
    if image.shared:
        return image.shared.get(("shapes", location), partial(_features, location))
    return _features(location)


def _is_from_qupath(features: Features) -> bool:
    cells = (cell for row in features.rows for cell in row.fields)
    return any(folded(key) in _QUPATHS or _is_classification(key, cell) for key, cell in cells)


def _is_classification(key: str, cell: Any) -> bool:
    return isinstance(cell, Classification) and folded(key) == "classification"


def names_planes(location: Location, image: ImageInfo) -> bool:
    """Whether each shape says which plane of a stack it lies on."""
    features = _features_for(location, image)
    return _is_from_qupath(features) or all(row.plane for row in features.rows)


def read_drawing(
    location: Location,
    image: ImageInfo,
    field: str | None,
    *,
    classed: bool = True,
    apart: bool = False,
) -> Drawing:
    """Unless `classed`, every shape is of the class 1 or, if `apart`, of its feature's number."""
    name, features = location.name, _features_for(location, image)
    if apart:
        own_rows = [features.rows[row] for row in features.row_of]
        features = replace(features, rows=own_rows, row_of=np.arange(len(own_rows)))
    tables = [{folded(key): value for key, value in row.fields} for row in features.rows]
    from_qupath = _is_from_qupath(features)
    ours = bool(features.record) and field is None
    cells: list[Any] = [1] * len(tables)
    if classed:
        field = "class_id" if ours else _field(name, features.rows, field)
        cells = [table.get(folded(field)) for table in tables]
    labels = [_label(name, features, row, cell) for row, cell in enumerate(cells)]
    if apart:
        labels = list(range(1, len(cells) + 1))

    elsewhere = np.array(on_other_planes(name, features.rows, image, from_qupath))
    causes = np.where(elsewhere, "on other planes", "").astype(object)
    for row, label in enumerate(labels):
        if label is None:
            causes[row] = f"with no class in '{field}'"
        elif folded(str(label)) == "region*":  # QuPath marks where to work with it.
            causes[row] = "of the class Region*"
    causes = causes[features.row_of]
    drawn = np.isin(np.arange(len(causes)), features.shapes.owners)
    causes[~drawn] = "with no geometry"
    shapes = features.shapes.only((causes == "")[features.shapes.owners])
    if image.stack:  # They have their turn.
        causes[elsewhere[features.row_of]] = ""
    if image.stack and elsewhere.any() and not len(shapes.points):
        return Drawing(name, shapes, [], {}, {}, _skipped(causes), {})
    if not len(shapes.points):
        raise FlowtexError(
            f"{name}: no shape is a label: {_counted(causes)}. Check the classes, or --class-field."
        )
    if features.drawn_on not in (None, finest := image.finest or image.box.shape):
        tall, wide = features.drawn_on or finest
        raise FlowtexError(
            f"{name} was drawn on an image of {wide} x {tall} pixels, but {image.name} is "
            f"{finest[1]} x {finest[0]}. Check that they belong together."
        )
    shapes = in_pixels(name, shapes, features.crs, image, from_qupath or features.in_pixels)
    _mark_lost(causes, shapes, image)

    rows = np.unique(features.row_of[shapes.owners]).tolist()
    classes = list(dict.fromkeys(label for row in rows if (label := labels[row]) is not None))
    places = {label: place for place, label in enumerate(classes)}
    owners = np.array([places.get(label, 0) for label in labels])[features.row_of[shapes.owners]]
    colours = {
        label: cell.colour
        for label, cell in zip(labels, cells, strict=True)
        if label is not None and isinstance(cell, Classification) and cell.colour
    }
    return Drawing(
        name,
        Shapes(shapes.points, shapes.lengths, shapes.kinds, owners),
        classes,
        colours,
        _recorded(location, features.record) if ours else {},
        _skipped(causes),
        {row + 1: features.rows[row] for row in rows} if apart else {},
    )


def _skipped(causes: np.ndarray) -> str:
    lost = np.count_nonzero(causes != "")
    return f"{lost:,} of {len(causes):,} shapes are skipped: {_counted(causes)}" if lost else ""


def _recorded(location: Location, record: dict[str, Any]) -> Legend:
    with location.reading():
        names, colours = record.get("classes", {}), record.get("colours", {})
        return {int(n): Class(str(names[n]), parse_colour(colours[n])) for n in names}


def _counted(causes: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {cause}" for cause, count in Counter(causes).items() if cause)


def _mark_lost(causes: np.ndarray, shapes: Shapes, image: ImageInfo) -> None:
    """Give a cause to each feature that is off the image, or around no pixel's centre."""
    bounds, size = shapes.bounds, (image.width, image.height)
    near = (bounds[:, :2] < size).all(1) & (bounds[:, 2:] >= 0).all(1)
    first, last = np.hsplit(np.floor(bounds + 0.5), 2)
    seen = near & ((first < last).all(1) | (shapes.kinds < Shapes.SHELL))
    causes[shapes.owners] = "outside the image"
    causes[shapes.owners[near]] = "smaller than a pixel"
    causes[shapes.owners[seen]] = ""


def _field(name: str, rows: list[Row], wanted: str | None) -> str:
    filled = {folded(key): key for row in rows for key, _ in row.fields}
    if not filled.keys() - _QUPATHS:
        raise FlowtexError(f"{name}: its shapes have no class. Give them a field named 'class'.")
    if wanted:
        if folded(wanted) in filled:
            return filled[folded(wanted)]
        raise FlowtexError(
            f"{name}: --class-field: no shape has a value for '{wanted}'. "
            f"{suggest(wanted, filled.values())}"
        )
    if usual := [filled[key] for key in CLASS_FIELDS if key in filled]:
        return usual[0]
    # A lone field is the class, unless it is one that programs fill in by themselves.
    if len(filled) == 1 and not filled.keys() & {"id", "fid", "objectid"}:
        return next(iter(filled.values()))
    raise FlowtexError(
        f"{name}: say which field holds the class, with --class-field. "
        f"It has: {', '.join(sorted(filled.values()))}."
    )


def _label(name: str, features: Features, row: int, cell: Any) -> Label | None:
    value = cell.name if isinstance(cell, Classification) else cell
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,12}(\.0+)?", value):
        value = float(value)
    if value is None or isinstance(value, str):
        return value
    if not -LARGEST_CLASS <= value <= LARGEST_CLASS or value != int(value):
        number = int(np.argmax(features.row_of == row)) + 1
        raise FlowtexError(
            f"{name}: feature {number} has the class {cell!r}. A class is a name, or a whole "
            f"number from 0 to {LARGEST_CLASS:,}. Renumber it, or pick another --class-field."
        )
    return int(value)
