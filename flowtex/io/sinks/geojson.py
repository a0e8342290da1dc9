"""GeoJSON with a polygon for each region: on the map for QGIS, or in pixels for QuPath."""

import itertools
import json
import shutil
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


def _texts(rings: list[np.ndarray], info: ResultInfo, *, holes: bool) -> list[bytes]:
    """From closed rings of cells' corners, many at a time, since most are tiny."""
    a, b, c, d, e, f = transform = _transform(info)
    corners, ends = np.concat(rings).astype(np.int64), np.cumsum(list(map(len, rings)))
    starts = np.append(0, ends[:-1])
    (x, y), turns = corners.T, np.zeros(len(corners), np.int64)
    turns[:-1] = x[:-1] * y[1:] - x[1:] * y[:-1]
    turns[ends - 1] = 0
    # Anticlockwise around a region and clockwise around a hole, as RFC 7946 asks.
    backwards = (np.add.reduceat(turns, starts) * (a * e - b * d) < 0) != holes
    left, top, right, bottom = info.bounds
    x, y = x.clip(left, right), y.clip(top, bottom)
    points = np.column_stack([a * x + b * y + c, d * x + e * y + f])
    if all(float(term).is_integer() for term in transform) and not (points % 1).any():
        points = points.astype(np.int64)
    pieces = zip(starts.tolist(), ends.tolist(), backwards.tolist(), strict=True)
    # `json` is five times slower.
    return [
        to_json(points[start:end][:: -1 if back else 1].tolist()) for start, end, back in pieces
    ]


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
    opening, middle = lru_cache(1024)(partial(_opening, info)), _middle(info)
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
            return spool.put(b"," + b",".join(_texts(holes, info, holes=True)))

        file.write(_text(head).removesuffix(b"}") + b',"features":[')
        found, comma = regions(Box.of(info.shape), outlined, keep, side), b""
        while batch := list(itertools.islice(found, 256)):
            shells = _texts([region.shell for region in batch], info, holes=False)
            for region, shell in zip(batch, shells, strict=True):
                label = 0 if region.label == info.nodata else region.label
                file.write(b"%s%s%d%s%s" % (comma, opening(label), region.pixels, middle, shell))
                file.writelines(spool.get(*place) for place in region.holes)
                file.write(b"]}}")
                comma = b","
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
    far = np.array(info.shape[:-3:-1]) - [[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]
    square = len(_texts([far], info, holes=False)[0])
    if not all(float(term).is_integer() for term in _transform(info)):
        square = max(square, _LONGEST_SQUARE)
    labels = info.legend or [np.iinfo(info.dtype).max]
    feature = max(len(_opening(info, n)) for n in labels) + len(_middle(info)) + square + 10
    memory = 60_000_000 + 2_000 * sum(info.shape[-2:])
    return fmt.Needs(memory, 1_000_000 + area * square // 150, 1_000_000 + area * feature)


def _refusal(info: ResultInfo) -> str | None:
    if info.placement.turned:
        return (
            "the image was turned upright, and QuPath shows it as it is stored, so the shapes fit "
            "only with --orientation stored"
        )
    return fmt.unless_one_label_plane(info)


def _tail(seal: str) -> bytes:
    return f',"checksum":"{seal}"}}\n'.encode()


GEOJSON = fmt.Format(_refusal, _needs, _write, _tail)
