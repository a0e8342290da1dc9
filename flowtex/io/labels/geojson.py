"""Read the shapes of a GeoJSON file, as QGIS and QuPath write it."""

import json
import struct
from itertools import chain
from typing import Any

import shapely
from shapely.errors import ShapelyError

from flowtex.errors import FlowtexError
from flowtex.io.labels.features import EVERY_PLANE, Attributes, FeatureCollection
from flowtex.io.labels.labelme import labelme_features
from flowtex.io.sources.location import Location


def _as_wkb(geometry: dict[str, Any]) -> bytes:
    """Return well-known binary, from which Shapely makes all the geometries in one call."""
    match geometry["type"], geometry.get("coordinates"):
        # A closed ring of x and y, with no hole, is the usual case.
        case "Polygon", [[[float() | int(), _] as first, _, _, *_, last] as ring] if first == last:
            numbers = chain.from_iterable(ring)
            return struct.pack(f"<BIII{2 * len(ring)}d", 1, 3, 1, len(ring), *numbers)
    return shapely.geometry.shape(geometry).wkb


def read_geojson(location: Location) -> FeatureCollection:
    name, geometries, rows, distinct = (
        location.name,
        [],
        list[Attributes](),
        dict[Attributes, Attributes](),
    )

    def take_feature(members: dict[str, Any]) -> Any:
        """Convert a feature as soon as it is parsed, since lists take ten times the memory."""
        marked = "properties" in members or members.get("type") == "Feature"
        if "geometry" not in members or not (marked or isinstance(members["geometry"], dict)):
            return members
        try:
            geometry = members["geometry"] or {}
            plane = geometry.get("plane")
            place = (int(plane.get("z", 0)), int(plane.get("t", 0))) if plane else EVERY_PLANE
            row = Attributes.of((members.get("properties") or {}).items(), place)
            geometries.append(_as_wkb(geometry) if geometry else None)
        except (
            TypeError,
            ValueError,
            AttributeError,
            LookupError,
            ShapelyError,
            struct.error,
        ) as error:
            raise FlowtexError(
                f"{name}: feature {len(rows) + 1} has a broken geometry or class ({error}). "
                "Draw it again."
            ) from error
        rows.append(distinct.setdefault(row, row))
        return rows[-1]

    try:
        with location.open() as file:
            document = json.loads(file.read().decode("utf-8-sig"), object_hook=take_feature)
    except json.JSONDecodeError as error:
        raise FlowtexError(
            f"{name}:{error.lineno}: this is not whole JSON ({error.msg}). Export it again."
        ) from error
    except UnicodeDecodeError as error:
        raise FlowtexError(f"{name}: this is not UTF-8. Export it as UTF-8.") from error

    head = document if isinstance(document, dict) else {}
    if "shapes" in head and "features" not in head:
        return labelme_features(head)
    # QuPath can also write a bare list of features, a single feature, or a single geometry.
    if head.keys() & {"coordinates", "geometries"}:
        document = take_feature({"type": "Feature", "geometry": head})
    features = [document] if isinstance(document, Attributes) else head.get("features", document)
    if not isinstance(features, list) or not all(isinstance(each, Attributes) for each in features):
        raise FlowtexError(f"{name}: this is not GeoJSON. Export a FeatureCollection.")
    crs = (head.get("crs") or {}).get("properties", {}).get("name")
    return FeatureCollection(shapely.from_wkb(geometries), rows, crs, dict(head.get("flowtex", {})))
