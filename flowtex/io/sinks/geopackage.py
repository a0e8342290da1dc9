"""Write each region as a polygon in a GeoPackage, which QGIS draws quickly at any size."""

import json
import struct
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Placement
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

Chunk = tuple[Any, Mapping[str, np.ndarray]]
"""Geometries as well-known binary, and their fields by name. A masked value is written as null."""


def _ring(points: np.ndarray, hole: bool) -> bytes:
    """Encode a ring as well-known binary."""
    return struct.pack("<I", len(points)) + points.astype("<f8").tobytes()


def _as_in_qgis(placement: Placement) -> Placement:
    """Flip y for an image with no georeferencing, since QGIS draws such an image below y = 0."""
    a, b, c, d, e, f = placement.base
    return placement if placement.on_a_map else Placement((a, b, c, -d, -e, -f))


def placed(geometries: np.ndarray, image: ImageInfo) -> np.ndarray:
    """Move Shapely's geometries from an image's pixels to where QGIS shows those."""
    import shapely

    to_world = np.reshape(_as_in_qgis(image.placement).transform, (2, 3))
    return shapely.transform(geometries, lambda xy: xy @ to_world[:, :2].T + to_world[:, 2])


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
    shown = replace(info, placement=_as_in_qgis(info.placement))
    chunks = (_features(chunk, info, rows) for chunk in _chunks(path, shown, read, workers))
    write_layer(path, info.name, "Polygon", info.placement.crs, fmt.record(info), chunks)


def _features(chunk: list[tuple], info: ResultInfo, rows: Rows | None) -> Chunk:
    labels, pixels, geometries = map(list, zip(*chunk, strict=True)) if chunk else [[]] * 3
    if rows:
        return geometries, rows.of_objects(labels)
    return geometries, {
        "class_id": np.array(labels, np.int64),
        "class": np.array([name_of(label, info.legend) for label in labels], object),
        "pixels": np.array(pixels, np.int64),
    }


def write_layer(
    path: Path,
    layer: str,
    kind: str,
    crs: str | None,
    record: Mapping[str, Any],
    chunks: Iterable[Chunk],
    key: str = "fid",
) -> None:
    """Write a new file with one layer of a `kind` of geometry. `key` names its primary key."""
    import pyogrio

    named, date = path.with_suffix(".gpkg"), pyogrio.get_gdal_config_option("OGR_CURRENT_DATE")
    pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": _DATE})
    try:
        for geometries, fields in chunks:
            columns = [c.astype(object) if c.dtype.kind == "U" else c for c in fields.values()]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "'crs' was not provided")
                pyogrio.raw.write(
                    named,
                    np.array(geometries, object),
                    list(map(np.ma.getdata, columns)),
                    list(fields),
                    field_mask=list(map(np.ma.getmaskarray, columns)),
                    layer=layer,
                    driver="GPKG",
                    geometry_type=kind,
                    promote_to_multi=kind.startswith("Multi"),
                    crs=crs,
                    append=named.exists(),
                    dataset_metadata={"flowtex": json.dumps(record)},
                    dataset_options=None if named.exists() else {"VERSION": "1.2"},  # for old QGIS
                    layer_options={"FID": key},
                )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise FlowtexError(f"GDAL cannot write the GeoPackage: {error}") from error
    finally:
        pyogrio.set_gdal_config_options({"OGR_CURRENT_DATE": date})
    named.rename(path)


def _needs(info: ResultInfo) -> fmt.Needs:
    """Expect a corner for every 30 pixels in smooth regions, and at most a polygon a pixel."""
    area = Box.of(info.shape).area
    memory = polygons.memory(info) + 4 * _BYTES_AT_ONCE
    return fmt.Needs(memory, 1_000_000 + area * 16 // 30, 1_000_000 + area * _FEATURE_BYTES)


GEOPACKAGE = fmt.Format(polygons.refusal, _needs, write, str.encode, noted=True)
