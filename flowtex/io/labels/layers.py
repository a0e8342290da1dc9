"""The features of a shapefile or a GeoPackage."""

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.labels.features import Features, Row
from flowtex.io.labels.shapes import Shapes
from flowtex.io.sources.location import Location

_SIGNATURES = b"\x00\x00\x27\x0a", b"SQLite format 3"


def read_layer(location: Location) -> Features:
    import pyogrio
    import shapely

    name = location.name
    if not location.path:
        raise FlowtexError(f"{name}: a shapefile or GeoPackage must be local. Download it.")
    with location.reading():
        with location.open() as file:
            # GDAL goes by content, and some of its other formats can name further files to read.
            if not file.read(16).startswith(_SIGNATURES):
                raise FlowtexError(f"{name}: this is neither a shapefile nor a GeoPackage.")
        layers = [layer for layer, kind in pyogrio.list_layers(location.path) if kind]
        if len(layers) != 1:
            raise FlowtexError(
                f"{name}: it has {len(layers)} layers of shapes ({', '.join(layers)}). "
                "Export the one with the labels to a file of its own."
            )
        about, _, geometries, columns = pyogrio.raw.read(location.path, layers[0], force_2d=True)
        shapes = Shapes.of(shapely.from_wkb(geometries))
    cells = [column.tolist() for column in columns]
    rows = [
        Row.of(zip(about["fields"], (column[n] for column in cells), strict=True))
        for n in range(len(geometries))
    ]
    return Features(shapes, rows, np.arange(len(rows)), about["crs"])
