"""GeoJSON with a polygon for each region: on the map for QGIS, or in pixels for QuPath."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from flowtex.contract.window import Box
from flowtex.io.image import Transform
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.outlines import regions
from flowtex.io.sinks.palette import colour_of, name_of
from flowtex.io.sinks.spool import Spool

_SIDE = 1024


def _text(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode()


def _ring(corners: np.ndarray, transform: Transform, *, hole: bool) -> bytes:
    """Anticlockwise around a region and clockwise around a hole, as RFC 7946 asks."""
    a, b, c, d, e, f = transform
    x, y = corners.T.astype(np.int64)
    clockwise = int(x[:-1] @ y[1:] - x[1:] @ y[:-1]) * (a * e - b * d) < 0
    points = corners @ np.array([[a, d], [b, e]]) + (c, f)
    if all(float(term).is_integer() for term in transform):
        points = points.astype(np.int64)
    return to_json((points if clockwise == hole else points[::-1]).tolist())  # `json` is 5x slower.


def _crs_name(wkt: str) -> str:
    """As GDAL writes it. Keeping the input's CRS keeps edges straight and on the pixels."""
    from rasterio.crs import CRS

    authority = CRS.from_user_input(wkt).to_authority(confidence_threshold=90)
    if authority in (("EPSG", "4326"), ("OGC", "CRS84")):
        return "urn:ogc:def:crs:OGC:1.3:CRS84"
    return "urn:ogc:def:crs:{}::{}".format(*authority) if authority else wkt


def _properties(info: ResultInfo, label: int, pixels: int) -> dict[str, Any]:
    name = name_of(label, info.legend)
    properties: dict[str, Any] = {"class_id": label, "class": name, "pixels": pixels}
    if not info.placement.on_a_map:
        classification = {"name": name, "color": colour_of(label, info.legend)}
        properties |= {"objectType": "annotation", "classification": classification}
    return properties


def _write(path: Path, info: ResultInfo, read: Reader, workers: int) -> None:
    placement = info.placement
    transform = placement.transform if placement.on_a_map else placement.base
    head: dict[str, Any] = {"type": "FeatureCollection"}
    if placement.crs:
        head["crs"] = {"type": "name", "properties": {"name": _crs_name(placement.crs)}}

    with path.open("wb") as file, path.with_name("holes").open("w+b") as aside:
        spool = Spool(aside)

        def keep(holes: list[np.ndarray]) -> tuple[int, int]:
            return spool.put(b"".join(b"," + _ring(ring, transform, hole=True) for ring in holes))

        file.write(_text(head).removesuffix(b"}") + b',"features":[')
        for index, region in enumerate(regions(Box.of(info.shape), read, keep, _SIDE)):
            file.write(b',\n{"type":"Feature",' if index else b'\n{"type":"Feature",')
            file.write(b'"properties":' + _text(_properties(info, region.label, region.pixels)))
            file.write(b',"geometry":{"type":"Polygon","coordinates":[')
            file.write(_ring(region.shell, transform, hole=False))
            file.writelines(spool.get(*place) for place in region.holes)
            file.write(b"]}}")
        file.write(b'\n],"flowtex":' + _text(fmt.record(info)))


def _needs(info: ResultInfo) -> fmt.Needs:
    """Both depend on how ragged the regions are. This allows a corner for every 30 pixels."""
    area = Box.of(info.shape).area
    point = 40 if info.placement.on_a_map else 16
    return fmt.Needs(60_000_000 + 2_000 * sum(info.shape[-2:]), 1_000_000 + area * point // 30)


def _tail(seal: str) -> bytes:
    return f',"checksum":"{seal}"}}\n'.encode()


GEOJSON = fmt.Format(fmt.unless_one_label_plane, _needs, _write, _tail)
