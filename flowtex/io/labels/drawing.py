"""Read the shapes of a file that lie on an image, and give each its class."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from flowtex.errors import FlowtexError, suggest
from flowtex.io.image import Colour, ImageInfo, Legend
from flowtex.io.labels.features import EVERY_PLANE, Attributes, Classification, FeatureCollection
from flowtex.io.labels.numbering import LARGEST_CLASS
from flowtex.io.labels.placing import in_pixels
from flowtex.io.labels.planes import as_region, other_planes
from flowtex.io.legend import name_key
from flowtex.io.shared import once
from flowtex.io.sources.location import Location
from flowtex.io.sources.record import recorded_classes

CLASS_FIELDS = (
    "classification",
    "class",
    "classname",
    "class_name",
    "label",
    "class_id",
    "classid",
)
"""The fields that may hold the class. They are tried in order if the user names none."""
VECTORS = (".geojson", ".json", ".shp", ".gpkg", ".roi", ".zip")
OTHER_VECTORS = (".kml", ".kmz", ".qpdata", ".dbf", ".shx")
QUPATH_FIELDS = {"objecttype", "object_type", "islocked"}

Label = int | str
log = logging.getLogger(__name__)


class NoClassError(FlowtexError):
    """This is raised if no field of the shapes is clearly their class."""


@dataclass(frozen=True)
class Drawing:
    name: str
    geometries: np.ndarray
    """Shapely's geometries, in the pixels of the image that they label."""
    owners: np.ndarray
    """The index in `classes` of each geometry's class."""
    classes: list[Label]
    """The distinct ids and names."""
    colours: dict[Label, Colour]
    legend: Legend
    """The recorded classes, if flowtex wrote the file."""
    skipped: str
    """A sentence that tells the user which features label no pixel, if there are any."""
    rows: dict[int, Attributes]
    """The attributes of each feature by its number, if they were read with `apart`."""

    def warn_of_skipped(self) -> None:
        if self.skipped:
            log.warning(f"{self.name}: {self.skipped}.")


def is_drawing(labels: Any) -> bool:
    if not isinstance(labels, str | os.PathLike):
        return False
    suffix = Location.of(labels).suffix
    if suffix in OTHER_VECTORS:
        raise FlowtexError(
            f"{Location.of(labels).name}: flowtex reads shapes as GeoJSON, a .shp or its zip, "
            "a GeoPackage, Fiji's ROIs or LabelMe's JSON. Export them as one of those."
        )
    return suffix in VECTORS


def _read(location: Location, hyperstack: tuple[int, int]) -> FeatureCollection:
    """Choose the reader. The slow imports wait until a file needs them."""
    if location.suffix in (".geojson", ".json"):
        from flowtex.io.labels.geojson import read_geojson

        return read_geojson(location)
    if location.suffix in (".shp", ".gpkg"):
        from flowtex.io.labels.layers import read_layer

        return read_layer(location)
    from flowtex.io.labels.archives import read_archive

    return read_archive(location, hyperstack)


def read_features(location: Location, image: ImageInfo) -> FeatureCollection:
    with location.reading():
        return once(image.shared, ("shapes", location), partial(_read, location, image.hyperstack))


def _is_from_qupath(rows: Iterable[Attributes]) -> bool:
    return any(
        name_key(key) in QUPATH_FIELDS
        or (isinstance(cell, Classification) and name_key(key) == "classification")
        for row in rows
        for key, cell in row.fields
    )


def names_planes(location: Location, image: ImageInfo) -> bool:
    """Return whether each shape says which plane of a stack it lies on."""
    rows = set(read_features(location, image).rows)
    return _is_from_qupath(rows) or all(row.plane != EVERY_PLANE for row in rows)


def read_drawing(
    location: Location,
    image: ImageInfo,
    field: str | None,
    *,
    classed: bool = True,
    apart: bool = False,
    outlines: bool = False,
) -> Drawing:
    """Read the shapes that lie on `image`, in its pixels.

    Parameters
    ----------
    field
        The attribute that holds each shape's class. By default it is guessed.
    classed
        Whether the shapes have classes. If not, they are all of the class 1, and shapes that were
        drawn on one plane of a stack serve every plane, as a mask does.
    apart
        Whether each feature is a class of its own, which is its number in the file.
    outlines
        Whether the shapes outline objects, and so keep to their plane even if not `classed`.
    """
    import shapely

    name, features = location.name, read_features(location, image)
    geometries = np.array(features.geometries, object)
    _check(name, features, geometries, image)
    # Most features share their row with many others, so each distinct row is judged once.
    places: dict[Attributes, int] = {}
    row_of = np.array([places.setdefault(row, len(places)) for row in features.rows])
    rows, from_qupath = list(places), _is_from_qupath(places)
    ours = bool(features.record) and field is None
    cells: list[Any] = [1] * len(rows)
    if classed:
        field = "class_id" if ours else class_field_of(name, rows, field, features.keys_and_dates)
        tables = ({name_key(key): cell for key, cell in row.fields} for row in rows)
        cells = [table.get(name_key(field)) for table in tables]
    labels = [_label(name, features, *each) for each in zip(rows, cells, strict=True)]

    # QuPath does not name the first plane.
    planes = [(0, 0) if from_qupath and row.plane == EVERY_PLANE else row.plane for row in rows]
    planes = planes if classed or outlines else as_region(planes)
    others = other_planes(name, set(planes), image)
    elsewhere = np.array([plane in others for plane in planes])
    causes = np.where(elsewhere, "on other planes", "").astype(object)
    causes[[label is None for label in labels]] = f"with no class in '{field}'"
    causes[[name_key(str(label)) == "region*" for label in labels]] = "of the class Region*"
    causes = causes[row_of]
    causes[shapely.get_num_coordinates(geometries) == 0] = "with no geometry"
    if (kept := np.flatnonzero(causes == "")).size:
        of_pixels = from_qupath or features.in_pixels
        geometries = in_pixels(name, geometries[kept], features.crs, image, of_pixels)
        causes[kept] = _reasons_to_skip(geometries, image)
    elif not (image.stack and others):
        raise FlowtexError(
            f"{name}: no shape is a label: {_counted(causes)}. Check the classes, or --class-field."
        )
    elif not (classed or outlines) and image.shared:
        warning = f"{name} has no shape on some planes of {image.name}, so they are left out."
        image.shared.get(warning, partial(log.warning, warning))
    if image.stack:  # The shapes of the other planes are read with those planes.
        causes[elsewhere[row_of]] = ""

    own = (kept + 1).tolist() if apart else [labels[row] for row in row_of[kept].tolist()]
    classes: dict[Any, int] = {}
    owners = np.array([classes.setdefault(label, len(classes)) for label in own], int)
    colours = {
        label: cell.colour
        for label, cell in zip(labels, cells, strict=True)
        if label is not None and isinstance(cell, Classification) and cell.colour
    }
    with location.reading():
        legend = recorded_classes(features.record, {}) if ours else {}
    lost = np.count_nonzero(causes != "")
    return Drawing(
        name,
        geometries[: len(kept)],
        owners,
        list(classes),
        colours,
        legend,
        f"{lost:,} of {len(causes):,} shapes are skipped: {_counted(causes)}" if lost else "",
        {number: features.rows[number - 1] for number in classes} if apart else {},
    )


def _check(
    name: str, features: FeatureCollection, geometries: np.ndarray, image: ImageInfo
) -> None:
    import shapely

    points, owners = shapely.get_coordinates(geometries, return_index=True)
    if not len(points):
        raise FlowtexError(f"{name}: it holds no shapes. Save the layer's edits and export again.")
    if (broken := owners[~np.isfinite(points).all(1)]).size:
        raise FlowtexError(f"{name}: a corner of feature {broken[0] + 1} is not a finite number.")
    finest = image.finest or image.box.shape
    if (size := features.drawn_on) and size != finest:
        raise FlowtexError(
            f"{name} was drawn on an image of {size[1]} x {size[0]} pixels, but {image.name} is "
            f"{finest[1]} x {finest[0]}. Check that they belong together."
        )


def _counted(causes: Iterable[str]) -> str:
    return ", ".join(f"{count:,} {cause}" for cause, count in Counter(causes).items() if cause)


def _reasons_to_skip(geometries: np.ndarray, image: ImageInfo) -> np.ndarray:
    """Say of each geometry why it labels no pixel, or give "" if it labels some."""
    import shapely

    bounds, size = shapely.bounds(geometries), (image.width, image.height)
    near = (bounds[:, :2] < size).all(1) & (bounds[:, 2:] >= 0).all(1)
    first, last = np.hsplit(np.floor(bounds + 0.5), 2)
    seen = near & ((first < last).all(1) | (shapely.get_dimensions(geometries) < 2))
    return np.array(["outside the image", "smaller than a pixel", ""], object)[1 * near + seen]


def class_field_of(
    name: str, rows: list[Attributes], wanted: str | None, keys_and_dates: tuple[str, ...]
) -> str:
    """Return the field that holds the class: the `wanted` one, or else the only likely one."""
    filled = {name_key(key): key for row in rows for key, _ in row.fields}
    if not filled.keys() - QUPATH_FIELDS:
        raise NoClassError(f"{name}: its shapes have no class. Give them a field named 'class'.")
    if wanted:
        if name_key(wanted) in filled:
            return filled[name_key(wanted)]
        raise FlowtexError(
            f"{name}: --class-field: no shape has a value for '{wanted}'. "
            f"{suggest(wanted, filled.values())}"
        )
    if usual := [filled[key] for key in CLASS_FIELDS if key in filled]:
        return usual[0]
    # A lone field is the class, unless it is one that programs fill in by themselves.
    others = [key for key in filled.values() if key not in keys_and_dates]
    if len(others) == 1 and name_key(others[0]) not in ("id", "fid", "objectid"):
        return others[0]
    raise NoClassError(
        f"{name}: say which field holds the class, with --class-field. "
        f"It has: {', '.join(sorted(filled.values()))}."
    )


def _label(name: str, features: FeatureCollection, row: Attributes, cell: Any) -> Label | None:
    value = cell.name if isinstance(cell, Classification) else cell
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,12}(\.0+)?", value):
        value = float(value)
    if value is None or isinstance(value, str):
        return value
    if not -LARGEST_CLASS <= value <= LARGEST_CLASS or value != int(value):
        raise FlowtexError(
            f"{name}: feature {features.rows.index(row) + 1} has the class {cell!r}. A class is a "
            f"name, or a whole number from 0 to {LARGEST_CLASS:,}. Renumber it, or pick another "
            "--class-field."
        )
    return int(value)
