"""Classes and shapes out of GeoJSON, as QGIS and QuPath write it."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from flowtex.errors import FlowtexError, suggest
from flowtex.io.image import Colour, ImageInfo
from flowtex.io.labels.numbering import LARGEST_CLASS
from flowtex.io.labels.placing import in_pixels
from flowtex.io.sources.location import Location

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


@dataclass(frozen=True)
class Drawing:
    shapes: np.ndarray
    """In the pixels of the image they label."""
    classes: list[int | str]
    """An id or a name for each shape."""
    colours: dict[int | str, Colour]
    names: dict[int, str]


def read_drawing(location: Location, image: ImageInfo, field: str | None) -> Drawing:
    name = location.name
    with location.reading():
        document = _document(location)
        head = document if isinstance(document, dict) else {}
        features = _features(name, document)
        tables = [feature.get("properties") or {} for feature in features]
        ours = "flowtex" in head and field is None
        field = "class_id" if ours else _field(name, tables, field)

        shapes, classes, colours, names = [], [], {}, {}
        for number, (feature, table) in enumerate(zip(features, tables, strict=True), 1):
            where = f"{name}: feature {number}"
            if feature["geometry"] and (label := _class(where, table.get(field))):
                shapes.append(_shape(where, feature["geometry"]))
                classes.append(label)
                if colour := _colour(table.get("classification" if ours else field)):
                    colours[label] = colour
                if ours:
                    names[int(label)] = table["class"]
        if not shapes:
            raise FlowtexError(f"{name}: no shape has a class in '{field}'. Try --class-field.")
        from_qupath = any("objectType" in table or "object_type" in table for table in tables)
        crs = (head.get("crs") or {}).get("properties", {}).get("name")
        placed = in_pixels(name, np.array(shapes), crs, image, from_qupath)
    return Drawing(placed, classes, colours, names)


def _document(location: Location) -> Any:
    try:
        with location.open() as file:
            return json.load(file)
    except json.JSONDecodeError as error:
        raise FlowtexError(
            f"{location.name}:{error.lineno}: this is not whole JSON ({error.msg}). "
            "Export it again."
        ) from error
    except UnicodeDecodeError as error:
        raise FlowtexError(f"{location.name}: this is not UTF-8. Export it as UTF-8.") from error


def _features(name: str, document: Any) -> list[dict[str, Any]]:
    """QuPath can also write a bare list of features, or a single one."""
    features = document.get("features", [document]) if isinstance(document, dict) else document
    if not isinstance(features, list) or not all(
        isinstance(feature, dict) and "geometry" in feature for feature in features
    ):
        raise FlowtexError(f"{name}: this is not GeoJSON. Export a FeatureCollection.")
    if not features:
        raise FlowtexError(f"{name}: it holds no shapes. Save the layer's edits and export again.")
    planes = {str(each["geometry"].get("plane")) for each in features if each["geometry"]}
    if len(planes) > 1:
        raise FlowtexError(f"{name}: its shapes lie on several planes of a stack. Export just one.")
    return features


def _field(name: str, tables: list[dict[str, Any]], wanted: str | None) -> str:
    filled = Counter(key for table in tables for key in table if table[key] not in (None, ""))
    if not filled:
        raise FlowtexError(f"{name}: its shapes have no class. Give them a field named 'class'.")
    by_case = {key.lower(): key for key in filled}
    if wanted:
        if wanted in filled or wanted.lower() in by_case:
            return wanted if wanted in filled else by_case[wanted.lower()]
        raise FlowtexError(
            f"{name}: --class-field: no shape has a value for '{wanted}'. {suggest(wanted, filled)}"
        )
    if usual := [by_case[key] for key in CLASS_FIELDS if key in by_case]:
        return usual[0]
    # A lone field is the class, unless it is one that programs fill in by themselves.
    if len(filled) == 1 and not by_case.keys() & {"id", "fid", "objecttype", "object_type"}:
        return next(iter(filled))
    raise FlowtexError(
        f"{name}: say which field holds the class, with --class-field. "
        f"It has: {', '.join(sorted(filled))}."
    )


def _class(where: str, value: Any) -> int | str | None:
    if isinstance(value, dict):  # QuPath lists the parts of a derived class.
        value = value.get("name") or ": ".join(value.get("names", ()))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        value = value.strip()
        if not re.fullmatch(r"-?\d{1,12}", value):
            return value
        value = int(value)
    if value is None:
        return None
    if not isinstance(value, int | float) or not 1 <= value <= LARGEST_CLASS or value != int(value):
        raise FlowtexError(
            f"{where} has the class {value!r}. A class is a name, or a whole number from 1 to "
            f"{LARGEST_CLASS:,}, since 0 means unlabelled. Renumber it, or pick another "
            "--class-field."
        )
    return int(value)


def _colour(classification: Any) -> Colour | None:
    if not isinstance(classification, dict):
        return None
    colour = classification.get("color", classification.get("colorRGB"))
    if isinstance(colour, int):  # Before 0.4, QuPath packed it into a signed ARGB integer.
        return colour >> 16 & 255, colour >> 8 & 255, colour & 255
    return (colour[0] & 255, colour[1] & 255, colour[2] & 255) if colour else None


def _shape(where: str, geometry: Any) -> shapely.Geometry:
    try:
        shape = shapely.geometry.shape(geometry)
        if not np.isfinite(shapely.get_coordinates(shape)).all():
            raise ValueError("a corner is not a finite number")
        return shape
    except (shapely.errors.ShapelyError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise FlowtexError(f"{where} has a broken geometry ({error}). Draw it again.") from error
