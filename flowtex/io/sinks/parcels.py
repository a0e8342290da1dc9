"""Write zones, such as parcels, to a GeoPackage with their fields and each class's share."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Legend
from flowtex.io.labels.drawing import read_drawing, read_features
from flowtex.io.labels.features import FeatureCollection
from flowtex.io.sinks import geopackage
from flowtex.io.sinks.palette import name_of
from flowtex.io.sinks.publish import publishing
from flowtex.io.sources.location import Location

if TYPE_CHECKING:
    import xarray as xr

MOST_CLASSES = 1000


def write_parcels(
    path: str,
    table: "xr.Dataset",
    legend: Legend,
    zones: ImageInfo,
    *,
    overwrite: bool,
    provenance: Mapping[str, Any],
) -> None:
    """Write every feature of the file of `zones`. In `table`, a zone is a feature's number."""
    import shapely

    features = read_features(location := Location.of(zones.name), zones)
    geometries, crs = np.array(features.geometries, object), features.crs
    if not features.columns:  # Other formats than GDAL's layers may count in pixels.
        drawing = read_drawing(location, zones, None, classed=False, apart=True)
        geometries[:], crs = None, zones.placement.crs
        geometries[np.array(drawing.classes) - 1] = geopackage.placed(drawing.geometries, zones)
    fields = _own_fields(features)
    for name, column in _shares(table, legend, len(geometries)):
        while name.lower() in map(str.lower, fields):  # They may hold the shares of another date.
            name += "_2"
        fields[name] = column
    kinds = {shape.geom_type for shape in geometries if shape}
    alike = len({kind.removeprefix("Multi") for kind in kinds}) == 1
    # A field that is merely named fid need not be unique, so it cannot be the key.
    key = features.key or ("feature" if "fid" in map(str.lower, fields) else "fid")
    layer = "zones", max(kinds, key=len) if alike else "Unknown", crs
    chunks = [(shapely.to_wkb(geometries), fields)]
    with publishing(
        path, geopackage.GEOPACKAGE.tail, overwrite=overwrite, note=provenance
    ) as draft:
        geopackage.write_layer(draft, *layer, provenance, chunks, key)


def _own_fields(features: FeatureCollection) -> dict[str, np.ndarray]:
    if features.columns:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns as it converts times to UTC.
            return {name: cells.astype(kind) for name, (cells, kind) in features.columns.items()}
    fields: dict[str, np.ndarray] = {}
    rows = [dict(row.fields) for row in features.rows]
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [getattr(row.get(name), "name", row.get(name, 0)) for row in rows]
        fields[name] = np.ma.array(cells, mask=[name not in row for row in rows])
    return fields


def _shares(table: "xr.Dataset", legend: Legend, count: int) -> list[tuple[str, np.ndarray]]:
    """Return the majority class, the mapped area and each class's share in `count` zones."""
    columns, labels = table["class"].to_series().factorize()
    if len(labels) > MOST_CLASSES:
        raise FlowtexError(f"{len(labels):,} classes are too many for a field each. Write a .csv.")
    # The first column stays 0, and so is the largest only in a zone where nothing is mapped.
    areas = np.zeros((count, 1 + len(labels)))
    areas[table["zone"].data - 1, columns + 1] = table["area"].data
    names, mapped = [name_of(label, legend) for label in labels], areas.sum(1)
    shares = areas.T[1:] / np.where(mapped > 0, mapped, np.nan)
    return [
        ("majority", np.array([None, *names])[areas.argmax(1)]),
        ("mapped_area", mapped),
        *zip((f"share_{name}" for name in names), shares, strict=True),
    ]
