"""GeoJSON with a polygon for each region: on the map for QGIS, or in pixels for QuPath."""

import json
import shutil
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError, size_text
from flowtex.io.image import Transform
from flowtex.io.legend import is_ignored, traded
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks.outlines import regions
from flowtex.io.sinks.palette import colour_of, name_of
from flowtex.io.sinks.spool import Spool
from flowtex.io.sinks.windows import survey

_SIDE = 1024
_CORNERS_AT_ONCE = 20_000
"""GDAL holds all the polygons of a window."""
_LEAST_CORNER_BYTES = 20
_LONGEST_SQUARE = 210
"""Five points of two floats, each with all its digits."""


def _text(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode()


def _transform(info: ResultInfo) -> Transform:
    return info.placement.transform if info.placement.on_a_map else info.placement.base


def _ring_writer(info: ResultInfo) -> Callable[[np.ndarray, bool], bytes]:
    """From corners of cells, and whether they are a hole's, to text."""
    a, b, c, d, e, f = transform = _transform(info)
    matrix, origin = np.array([[a, d], [b, e]]), np.array([c, f])
    first, last = np.reshape(info.bounds, (2, 2))
    overhangs = (first % 1).any() or (last % 1).any()
    whole = all(float(term).is_integer() for term in transform)
    whole = whole and not (overhangs and (matrix % info.stride).any())

    def ring(corners: np.ndarray, hole: bool) -> bytes:
        x, y = corners.T.astype(np.int64)
        clockwise = int(x[:-1] @ y[1:] - x[1:] @ y[:-1]) * (a * e - b * d) < 0
        points = (corners.clip(first, last) if overhangs else corners) @ matrix + origin
        if whole:
            points = points.round().astype(np.int64)
        # Anticlockwise around a region and clockwise around a hole, as RFC 7946 asks.
        return to_json((points if clockwise == hole else points[::-1]).tolist())

    return ring


def _crs_name(wkt: str) -> str:
    """As GDAL writes it. Keeping the input's CRS keeps edges straight and on the pixels."""
    from rasterio.crs import CRS

    authority = CRS.from_user_input(wkt).to_authority(confidence_threshold=90)
    if authority in (("EPSG", "4326"), ("OGC", "CRS84")):
        return "urn:ogc:def:crs:OGC:1.3:CRS84"
    return "urn:ogc:def:crs:{}::{}".format(*authority) if authority else wkt


def _opening(info: ResultInfo, label: int) -> bytes:
    """A feature's text, up to its number of pixels."""
    name = name_of(label, info.legend)
    properties: dict[str, Any] = {"class_id": label, "class": name}
    if not info.placement.on_a_map:
        classification = {"name": name, "color": colour_of(label, info.legend)}
        properties |= {"objectType": "annotation", "classification": classification}
    return b'\n{"type":"Feature","properties":' + _text(properties)[:-1] + b',"pixels":'


def _middle(info: ResultInfo) -> bytes:
    """From there to its first ring. QuPath puts a shape that names no plane on the first."""
    geometry: dict[str, Any] = {"type": "Polygon"}
    axes = dict(info.placement.plane)
    # Bio-Formats takes the pages of a plain TIFF, and an animation's frames, for time.
    z, t = axes.get("z", 0), axes.get("t", axes.get("page", axes.get("frame", 0)))
    if (z or t) and not info.placement.on_a_map:
        geometry["plane"] = {"c": -1, "z": z, "t": t}
    return b'},"geometry":' + _text(geometry)[:-1] + b',"coordinates":['


def _write(path: Path, info: ResultInfo, read: Reader, workers: int) -> None:
    head: dict[str, Any] = {"type": "FeatureCollection"}
    if info.placement.crs:
        head["crs"] = {"type": "name", "properties": {"name": _crs_name(info.placement.crs)}}
    ring, middle = _ring_writer(info), _middle(info)
    opening = lru_cache(1024)(partial(_opening, info))
    ignored = [label for label in info.legend if is_ignored(label, info.legend)]

    def outlined(box: Box) -> np.ndarray:
        """With 0 for what gets no polygon, and the no-data value for a class 0."""
        labels = read(box)
        kept = ~np.isin(labels, ignored) if ignored else True
        return traded(labels, info.nodata) * kept

    side = _window_side(path, info, read, workers)
    with path.open("wb") as file, path.with_name("holes").open("w+b") as aside:
        spool = Spool(aside)

        def keep(holes: list[np.ndarray]) -> tuple[int, int]:
            return spool.put(b"".join(b"," + ring(corners, True) for corners in holes))

        file.write(_text(head).removesuffix(b"}") + b',"features":[')
        for index, region in enumerate(regions(Box.of(info.shape), outlined, keep, side)):
            label = 0 if region.label == info.nodata else region.label
            start = b"," if index else b""
            file.write(b"%s%s%d%s" % (start, opening(label), region.pixels, middle))
            file.write(ring(region.shell, False))
            file.writelines(spool.get(*place) for place in region.holes)
            file.write(b"]}}")
        file.write(b'\n],"flowtex":' + _text(fmt.record(info)))


def _window_side(path: Path, info: ResultInfo, read: Reader, workers: int) -> int:
    """Small enough for the most speckled window. Raises if the disk cannot hold the polygons."""

    def corners(labels: np.ndarray) -> int:
        """Upper left ones, of which a ring has one or more, and one for every six points or so."""
        here, above, before = labels[..., 1:, 1:], labels[..., :-1, 1:], labels[..., 1:, :-1]
        return int(np.count_nonzero((here != above) & (here != before)))

    counts = list(survey(corners, info, read, workers))
    least, free = sum(counts) * _LEAST_CORNER_BYTES, shutil.disk_usage(path.parent).free
    if least > free:
        raise FlowtexError(
            f"'{info.name}' is so speckled that its GeoJSON would take over {size_text(least)}, "
            f"and {size_text(free)} are free. Write a .tif, or smooth it first."
        )
    return _SIDE if max(counts) < _CORNERS_AT_ONCE else _SIDE // 4


def _needs(info: ResultInfo) -> fmt.Needs:
    """For smooth regions, a corner for every 30 pixels. At most, a polygon for each pixel."""
    area = Box.of(info.shape).area
    far = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]) + info.shape[:-3:-1]
    square = len(_ring_writer(info)(far, False))
    if not all(float(term).is_integer() for term in _transform(info)):
        square = max(square, _LONGEST_SQUARE)
    labels = info.legend or [np.iinfo(info.dtype).max]
    feature = max(len(_opening(info, n)) for n in labels) + len(_middle(info)) + square + 10
    memory = 100_000_000 + 2_000 * sum(info.shape[-2:])
    return fmt.Needs(memory, 1_000_000 + area * square // 150, 1_000_000 + area * feature)


def _refusal(info: ResultInfo) -> str | None:
    if info.placement.turned:
        return (
            "the image was turned upright, and QuPath shows its pixels as they are stored, so the "
            "shapes would not fit. Give --orientation stored"
        )
    return fmt.unless_one_label_plane(info)


def _tail(seal: str) -> bytes:
    return f',"checksum":"{seal}"}}\n'.encode()


GEOJSON = fmt.Format(_refusal, _needs, _write, _tail)
