"""A GeoPackage with a polygon for each region, which QGIS draws quickly at any size."""

import json
import struct
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Placement
from flowtex.io.result import Reader, ResultInfo
from flowtex.io.sinks import format as fmt
from flowtex.io.sinks import polygons
from flowtex.io.sinks.palette import name_of
from flowtex.io.sinks.rows import Rows

_BYTES_AT_ONCE = 16_000_000
_FEATURE_BYTES = 400
_RING_BYTES = 450
"""GDAL holds a whole polygon three times, and this much more for each of its rings."""
_DATE = "2000-01-01T00:00:00.000Z"
"""This stands for the time of the last change, so that the same result gives the same bytes."""


def _ring(points: np.ndarray, hole: bool) -> bytes:
    """Encode a ring as well-known binary."""
    return struct.pack("<I", len(points)) + points.astype("<f8").tobytes()


def _as_in_qgis(info: ResultInfo) -> ResultInfo:
    """QGIS hangs a picture with no georeferencing below y = 0, so its outlines must lie there."""
    a, b, c, d, e, f = info.placement.base
    below = Placement((a, b, c, -d, -e, -f))
    return info if info.placement.on_a_map else replace(info, placement=below)


def _chunks(path: Path, info: ResultInfo, read: Reader, workers: int) -> Iterator[list[tuple]]:
    """Yield each region's label, pixels and geometry. The last chunk may be empty."""
    chunk, size = [], 0
    for batch in polygons.batches(path, info, read, workers, _ring):
        for label, pixels, rings, parts in batch:
            geometry = bytearray(struct.pack("<BII", 1, 3, rings))
            for part in parts:
                geometry += part
                if 3 * len(geometry) + _RING_BYTES * rings > 4 * _BYTES_AT_ONCE + info.spare_memory:
                    raise FlowtexError(
                        f"a region of '{info.name}' has so long an outline, with {rings - 1:,} "
                        "holes, that GDAL cannot write it within --memory. Give more memory, write "
                        "a .geojson or a .tif, or fill the holes with --min-area."
                    )
            chunk.append((label, pixels, bytes(geometry)))
            size += len(geometry) + _FEATURE_BYTES
        if size > _BYTES_AT_ONCE:
            yield chunk
            chunk, size = [], 0
    yield chunk


def write(
    path: Path, info: ResultInfo, read: Reader, workers: int, rows: Rows | None = None
) -> None:
    """Write the polygons. With `rows`, the labels are their `id`s and each polygon gets its row."""
    import pyogrio

    named, placed = path.with_suffix(".gpkg"), _as_in_qgis(info)
    date = pyogrio.get_gdal_config_option("OGR_CURRENT_DATE")
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": _DATE})
    try:
        for chunk in _chunks(path, placed, read, workers):
            labels, pixels, geometries = map(list, zip(*chunk, strict=True)) if chunk else [[]] * 3
            if rows is None:
                fields = {
                    "class_id": np.array(labels, np.int64),
                    "class": np.array([name_of(label, info.legend) for label in labels], object),
                    "pixels": np.array(pixels, np.int64),
                }
            else:
                fields = rows.of_objects(labels)
            _append(named, info, geometries, fields)
    finally:
        pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": date})
    named.rename(path)


def _append(
    path: Path, info: ResultInfo, geometries: list[bytes], fields: dict[str, np.ndarray]
) -> None:
    import pyogrio

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        try:
            pyogrio.raw.write(
                path,
                np.array(geometries, object),
                [
                    each.astype(object) if each.dtype.kind == "U" else each
                    for each in fields.values()
                ],
                list(fields),
                layer=info.name,
                driver="GPKG",
                geometry_type="Polygon",
                crs=info.placement.crs,
                append=path.exists(),
                dataset_metadata={"flowtex": json.dumps(fmt.record(info))},
                dataset_options=None if path.exists() else {"VERSION": "1.2"},  # for older QGIS
            )
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise FlowtexError(f"GDAL cannot write the GeoPackage: {error}") from error


def _needs(info: ResultInfo) -> fmt.Needs:
    """Expect a corner for every 30 pixels in smooth regions, and at most a polygon a pixel."""
    area = Box.of(info.shape).area
    memory = polygons.memory(info) + 4 * _BYTES_AT_ONCE
    return fmt.Needs(memory, 1_000_000 + area * 16 // 30, 1_000_000 + area * _FEATURE_BYTES)


GEOPACKAGE = fmt.Format(polygons.refusal, _needs, write, str.encode, noted=True)
