"""Bringing shapes from their own coordinates onto an image's pixels."""

import re

import numpy as np
import shapely

from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Transform

LONGITUDE_LATITUDE = "OGC:CRS84"


def in_pixels(
    name: str, shapes: np.ndarray, crs: str | None, image: ImageInfo, from_qupath: bool
) -> np.ndarray:
    placement = image.placement
    left, top, right, bottom = shapely.total_bounds(shapes)
    if placement.crs and not from_qupath:
        # RFC 7946 knows only longitude and latitude; other numbers can only mean the image's CRS.
        degrees = max(-left, right) <= 180 and max(-top, bottom) <= 90
        source = crs or (LONGITUDE_LATITUDE if degrees else placement.crs)
        shapes, transform = _reprojected(name, shapes, source, placement.crs), placement.transform
    elif not from_qupath and placement.on_a_map:
        transform = placement.transform  # From a world file, which names no CRS.
    else:
        transform = placement.base
        if top < 0 and bottom < -top:  # QGIS hangs a picture with no georeferencing below y = 0.
            shapes = shapely.transform(shapes, lambda points: points * [1, -1])
        elif crs:
            raise FlowtexError(
                f"{name} is in map coordinates ({crs}), but {image.name} has no georeferencing. "
                "Use the georeferenced image, or shapes in pixel coordinates."
            )
    shapes = _inverted(shapes, transform)
    if not shapely.intersects(
        shapely.envelope(shapes), shapely.box(0, 0, image.width, image.height)
    ).any():
        raise FlowtexError(
            f"{name}: no shape lies on {image.name}. They span x {left:g} to {right:g} and y "
            f"{top:g} to {bottom:g}. Check that they belong to this image, and their CRS."
        )
    return shapes


def _reprojected(name: str, shapes: np.ndarray, source: str, target: str) -> np.ndarray:
    import rasterio.warp
    from rasterio.crs import CRS

    # GDAL would take any other text for a file or a URL to fetch the definition from.
    code = re.search(r"(EPSG|ESRI|OGC|IGNF)[:/]+(?:[\d.]+[:/]+)?(\w+)$", source, re.IGNORECASE)
    with rasterio.Env():
        try:
            crs = CRS.from_string(f"{code[1].upper()}:{code[2]}") if code else CRS.from_wkt(source)
            if crs == CRS.from_wkt(target):
                return shapes
            return shapely.transform(
                shapes, lambda xy: np.column_stack(rasterio.warp.transform(crs, target, *xy.T))
            )
        except Exception as error:  # GDAL's error types are private to rasterio.
            raise FlowtexError(
                f"{name}: cannot bring its shapes from '{source[:60]}' to the image's CRS "
                f"({error}). Export them in the image's CRS."
            ) from error


def _inverted(shapes: np.ndarray, transform: Transform) -> np.ndarray:
    a, b, c, d, e, f = transform
    inverse = np.linalg.inv([[a, d], [b, e]])
    return shapely.transform(shapes, lambda points: (points - [c, f]) @ inverse)
