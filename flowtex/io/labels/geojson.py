"""The features of a GeoJSON file, as QGIS and QuPath write it.

Each one is packed as soon as it is parsed, since as Python's lists it takes ten times the memory.
"""

import json
from array import array
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.labels.features import Features, Row
from flowtex.io.labels.labelme import labelme_features
from flowtex.io.labels.shapes import Shapes
from flowtex.io.sources.location import Location

_KINDS = {"Point": Shapes.POINT, "LineString": Shapes.LINE, "Polygon": Shapes.SHELL}


class _Geometry(NamedTuple):
    paths: range
    plane: tuple[int, int] | None


class _Packer:
    """The JSON parser's hook, which sees each object once its members are parsed."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.points, self.lengths, self.kinds = array("d"), array("q"), array("b")
        self.owners, self.row_of = array("q"), array("q")
        self.rows: list[Row] = []
        self.known: dict[str, int] = {}

    def __call__(self, members: dict[str, Any]) -> Any:
        try:
            if "coordinates" in members and isinstance(members.get("type"), str):
                return self._geometry(members)
            if "geometries" in members and members.get("type") == "GeometryCollection":
                paths = [each.paths for each in members["geometries"]] or [range(0)]
                return _Geometry(range(paths[0].start, paths[-1].stop), _plane(members))
            if "geometry" in members and ("properties" in members or _is_feature(members)):
                return self.feature(members["geometry"], members.get("properties"))
        except (TypeError, ValueError, AttributeError, LookupError, OverflowError) as error:
            raise FlowtexError(
                f"{self.name}: feature {len(self.row_of) + 1} has a broken geometry or class "
                f"({error}). Draw it again."
            ) from error
        return members

    def _geometry(self, members: dict[str, Any]) -> _Geometry:
        first = len(self.lengths)
        for kind, path in _paths(members["type"], members["coordinates"]):
            numbers = list(chain.from_iterable(path))
            if len(numbers) != 2 * len(path):  # with heights
                numbers = [number for point in path for number in (point[0], point[1])]
            if numbers:
                self.points.fromlist(numbers)
                self.lengths.append(len(path))
                self.kinds.append(kind)
                self.owners.append(-1)
        return _Geometry(range(first, len(self.lengths)), _plane(members))

    def feature(self, geometry: Any, properties: dict[str, Any] | None) -> "_Packer":
        if geometry and not isinstance(geometry, _Geometry):
            raise ValueError("it has no coordinates")
        paths, plane = geometry or (range(0), None)
        for path in paths:
            self.owners[path] = len(self.row_of)
        row = self.known.setdefault(repr((properties, plane)), len(self.rows))
        if row == len(self.rows):
            self.rows.append(Row.of((properties or {}).items(), plane))
        self.row_of.append(row)
        return self  # A mark that a feature stood here.


def _is_feature(members: dict[str, Any]) -> bool:
    return members.get("type") == "Feature" or isinstance(members["geometry"], _Geometry)


def _paths(name: str, coordinates: Any) -> Iterator[tuple[int, Any]]:
    if (kind := _KINDS.get(name.removeprefix("Multi"))) is None:
        raise ValueError(f"there is no type '{name}'")
    for part in coordinates if name.startswith("Multi") else [coordinates]:
        if kind == Shapes.SHELL:
            for index, ring in enumerate(part):
                yield Shapes.HOLE if index else Shapes.SHELL, ring
        elif part:
            yield kind, [part] if kind == Shapes.POINT else part


def _plane(geometry: dict[str, Any]) -> tuple[int, int] | None:
    plane = geometry.get("plane")
    return (int(plane.get("z", 0)), int(plane.get("t", 0))) if plane else None


def read_geojson(location: Location) -> Features:
    name, packer = location.name, _Packer(location.name)
    with location.reading():
        document = _parsed(location, packer)
    if isinstance(document, _Geometry):
        document = packer.feature(document, None)
    head = document if isinstance(document, dict) else {}
    if "shapes" in head and "features" not in head:
        with location.reading():
            return labelme_features(head)
    # QuPath can also write a bare list of features, or a single one.
    features = [document] if document is packer else head.get("features", document)
    if not isinstance(features, list) or any(each is not packer for each in features):
        raise FlowtexError(f"{name}: this is not GeoJSON. Export a FeatureCollection.")
    shapes = Shapes(
        np.asarray(packer.points).reshape(-1, 2),
        *(np.asarray(each) for each in (packer.lengths, packer.kinds, packer.owners)),
    )
    shapes = shapes.only(shapes.owners >= 0)  # Not a cell's nucleus, which QuPath adds.
    with location.reading():
        crs = (head.get("crs") or {}).get("properties", {}).get("name")
        record = dict(head.get("flowtex", {}))
    return Features(shapes, packer.rows, np.asarray(packer.row_of), crs, record)


def _parsed(location: Location, packer: _Packer) -> Any:
    try:
        with location.open() as file:
            text = file.read().decode("utf-8-sig")
        return json.loads(text, object_hook=packer)
    except json.JSONDecodeError as error:
        raise FlowtexError(
            f"{location.name}:{error.lineno}: this is not whole JSON ({error.msg}). "
            "Export it again."
        ) from error
    except UnicodeDecodeError as error:
        raise FlowtexError(f"{location.name}: this is not UTF-8. Export it as UTF-8.") from error
