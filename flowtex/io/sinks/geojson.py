"""Write each region as a GeoJSON polygon, in map coordinates for QGIS or in pixels for QuPath."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from flowtex.contract.window import Box
from flowtex.io.image import Legend
from flowtex.io.legend import for_files
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks import polygons
from flowtex.io.sinks.palette import colour_of, name_of
from flowtex.io.sinks.rows import Rows

_FEATURE = b'\n{"type":"Feature","properties":'
_LONGEST_SQUARE = 210
"""The most bytes for one pixel's outline: five points of two floats with all their digits."""


def _text(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode()


def _ring(points: np.ndarray, hole: bool) -> bytes:
    return b"," * hole + to_json(points.tolist())  # `json` is five times slower.


def _crs_name(wkt: str) -> str:
    """Name a CRS as GDAL does. Keeping the input's keeps edges straight and on the pixels."""
    from rasterio.crs import CRS

    authority = CRS.from_user_input(wkt).to_authority(confidence_threshold=90)
    if authority in (("EPSG", "4326"), ("OGC", "CRS84")):
        return "urn:ogc:def:crs:OGC:1.3:CRS84"
    return "urn:ogc:def:crs:{}::{}".format(*authority) if authority else wkt


def _classification(label: int, legend: Legend) -> dict[str, Any]:
    return {"name": name_of(label, legend), "color": colour_of(label, legend)}


def _opening(info: ResultInfo, label: int) -> bytes:
    """Return the start of a region's GeoJSON feature, up to the value of its property `pixels`."""
    properties: dict[str, Any] = {"class_id": label, "class": name_of(label, info.legend)}
    if not info.placement.on_a_map:
        properties |= {
            "objectType": "annotation",
            "classification": _classification(label, info.legend),
        }
    return _FEATURE + _text(properties)[:-1] + b',"pixels":'


def _with_rows(info: ResultInfo, rows: Rows, numbers: list[int]) -> Iterator[bytes]:
    """Yield each object's text, up to the end of its properties.

    QGIS shows the properties themselves, and QuPath only the numbers under `measurements`.
    """
    columns, legend = rows.of_objects(numbers), for_files(rows.legend)
    numeric = (name for name, column in columns.items() if column.dtype.kind in "buif")
    measured = [name for name in numeric if name not in ("class", "class_id")]
    for cells in zip(*(column.tolist() for column in columns.values()), strict=True):
        row = dict(zip(columns, cells, strict=True))
        if not info.placement.on_a_map:
            row["objectType"] = "detection"
            if rows.has_classes and (row["class_id"] or 0 in legend):
                row["classification"] = _classification(row["class_id"], legend)
            row["measurements"] = {n: float(row[n]) for n in measured if math.isfinite(row[n])}
        yield _FEATURE + to_json(row, inf_nan_mode="null")[:-1]


def _middle(info: ResultInfo) -> bytes:
    """Return a feature's text from the end of its properties to its first ring."""
    geometry: dict[str, Any] = {"type": "Polygon"}
    axes = dict(info.placement.plane)
    # Bio-Formats takes the pages of a plain TIFF, and an animation's frames, for time.
    z, t = axes.get("z", 0), axes.get("t", axes.get("page", axes.get("frame", 0)))
    if (z or t) and not info.placement.on_a_map:
        geometry["plane"] = {"c": -1, "z": z, "t": t}
    return b'},"geometry":' + _text(geometry)[:-1] + b',"coordinates":['


def write(
    path: Path, info: ResultInfo, read: Reader, workers: int, rows: Rows | None = None
) -> None:
    """Write the polygons. With `rows`, the labels are their `id`s and each polygon gets its row."""
    head: dict[str, Any] = {"type": "FeatureCollection"}
    if info.placement.crs:
        head["crs"] = {"type": "name", "properties": {"name": _crs_name(info.placement.crs)}}
    opening, middle, comma = lru_cache(1024)(partial(_opening, info)), _middle(info), b""
    with path.open("wb") as file:
        file.write(_text(head).removesuffix(b"}") + b',"features":[')
        for batch in polygons.batches(path, info, read, workers, _ring):
            if rows is None:
                starts = [b"%s%d" % (opening(each.label), each.pixels) for each in batch]
            else:
                starts = list(_with_rows(info, rows, [each.label for each in batch]))
            for start, polygon in zip(starts, batch, strict=True):
                file.write(comma + start + middle)
                file.writelines(polygon.parts)
                file.write(b"]}}")
                comma = b","
        described = info if rows is None else replace(info, legend=for_files(rows.legend))
        file.write(b'\n],"flowtex":' + _text(fmt.record(described)))


def _needs(info: ResultInfo) -> fmt.Needs:
    """Expect a corner for every 30 pixels in smooth regions, and at most a polygon a pixel."""
    area = Box.of(info.shape).area
    far = np.array(info.shape[:-3:-1]) - [[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]
    square = len(_ring(polygons.place_rings([far], info, holes=False)[0], hole=False))
    if not all(float(term).is_integer() for term in polygons.transform_of(info)):
        square = max(square, _LONGEST_SQUARE)
    labels = info.legend or [np.iinfo(info.dtype).max]
    feature = max(len(_opening(info, n)) for n in labels) + len(_middle(info)) + square + 10
    memory = polygons.memory(info)
    return fmt.Needs(memory, 1_000_000 + area * square // 150, 1_000_000 + area * feature)


def _tail(seal: str) -> bytes:
    return f',"checksum":"{seal}"}}\n'.encode()


GEOJSON = fmt.Format(polygons.refusal, _needs, write, _tail)
