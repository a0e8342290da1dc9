"""Read the shapes of a GeoPackage or a shapefile, which may be in a zip archive."""

import zipfile
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import pyogrio
import shapely

from flowtex.errors import FlowtexError
from flowtex.io.labels.features import Attributes, FeatureCollection
from flowtex.io.sources.location import Location

_SIGNATURES = b"\x00\x00\x27\x0a", b"SQLite format 3"


def read_layer(location: Location, zipped: list[str] | None = None) -> FeatureCollection:
    """Read the layer that `location` names. `zipped` lists the shapefiles of an archive."""
    path = location.local("a shapefile or GeoPackage")
    member = zipped and zipped[location.choose([PurePosixPath(each).stem for each in zipped])]
    with (zipfile.Path(path, member) if member else path).open("rb") as file:
        # GDAL goes by content, and some of its other formats can name further files to read.
        if not file.read(16).startswith(_SIGNATURES):
            raise FlowtexError(f"{location.name}: this is neither a shapefile nor a GeoPackage.")
    source = f"/vsizip/{{{path.as_posix()}}}/{member}" if member else str(path)
    layers = [layer for layer, kind in pyogrio.list_layers(source) if kind]
    layer = layers[0 if member else location.choose(layers)]
    about, keys, geometries, columns = pyogrio.raw.read(
        source, layer, force_2d=True, return_fids=True, datetime_as_string=True
    )
    types = dict(zip(about["fields"], about["dtypes"], strict=True))
    table = {
        name: _as_integers(column, types[name])
        if types[name].startswith(("int", "bool"))
        else column
        for name, column in zip(types, columns, strict=True)
    }
    if key := pyogrio.read_info(source, layer)["fid_column"]:
        table = {key: keys} | table
    cells = {name: column.tolist() for name, column in table.items()}
    return FeatureCollection(
        shapely.from_wkb(geometries, on_invalid="fix"),
        [Attributes.of((name, cells[name][n]) for name in cells) for n in range(len(keys))],
        None if "undefined" in str(about["crs"]).lower()[:40] else about["crs"],
        keys_and_dates=(key, *(name for name in types if types[name].startswith("datetime"))),
        key=key,
        columns={name: (cells, types.get(name, "int64")) for name, cells in table.items()},
    )


def _as_integers(column: np.ndarray, kind: str) -> np.ndarray:
    """Restore a column of integers, which GDAL returns as floats if one of its cells is empty."""
    return np.ma.array(np.nan_to_num(column).astype(kind), mask=pd.isna(column))
