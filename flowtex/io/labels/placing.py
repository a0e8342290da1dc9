"""Transform shapes from their own coordinates to an image's pixels."""

import re
from functools import partial

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo

LONGITUDE_LATITUDE = "OGC:CRS84"


def in_pixels(
    name: str, geometries: np.ndarray, crs: str | None, image: ImageInfo, of_pixels: bool
) -> np.ndarray:
    """Transform geometries to the image's pixels.

    With `of_pixels`, their coordinates are the file's finest pixels even if it is a map.
    """
    import shapely

    placement, (left, top, right, bottom) = image.placement, shapely.total_bounds(geometries)
    degrees = max(-left, right) <= 180 and max(-top, bottom) <= 90
    if of_pixels or (str(crs).endswith(("CRS84", ":4326")) and max(-top, bottom) > 90):
        crs = None  # GDAL stamps longitude and latitude on any GeoJSON that it saves again.
    grid = placement.transform if placement.on_a_map and not of_pixels else placement.base
    to_world = np.reshape(grid, (2, 3))
    if placement.crs and not of_pixels:
        # RFC 7946 knows only longitude and latitude; other numbers can only mean the image's CRS.
        source = crs or (LONGITUDE_LATITUDE if degrees else placement.crs)
        reproject = partial(_reprojected, name, source=source, target=placement.crs)
        geometries = shapely.transform(geometries, reproject)
    elif of_pixels or not placement.on_a_map:
        if top < 0 and bottom < -top:  # QGIS hangs a picture with no georeferencing below y = 0.
            to_world = to_world * [[1], [-1]]
        elif crs:
            raise FlowtexError(
                f"{name} is in map coordinates ({crs}), but {image.name} has no georeferencing. "
                "Use the georeferenced image, or shapes in pixel coordinates."
            )
    if (to_world != np.eye(2, 3)).any():
        inverse = np.linalg.inv(to_world[:, :2].T)
        geometries = shapely.transform(geometries, lambda xy: (xy - to_world[:, 2]) @ inverse)
    bounds = shapely.bounds(geometries)
    if not ((bounds[:, :2] <= (image.width, image.height)) & (bounds[:, 2:] >= 0)).all(1).any():
        way_out = "Check that they belong to this image, and their CRS."
        if crs and placement.on_a_map and not placement.crs:
            way_out = (
                f"The image names no CRS, and its first corner is at {grid[2]:.12g}, "
                f"{grid[5]:.12g}. Export the shapes in its CRS, or record that for the image: "
                f"gdal_translate -a_srs EPSG:CODE {image.name} placed.tif"
            )
        raise FlowtexError(
            f"{name}: no shape lies on {image.name}. They span x {left:g} to {right:g} and y "
            f"{top:g} to {bottom:g}. {way_out}"
        )
    return geometries


def _reprojected(name: str, points: np.ndarray, source: str, target: str) -> np.ndarray:
    from pyproj import CRS, Transformer
    from pyproj.exceptions import ProjError

    # PROJ would take other text for the names of files to read.
    code = re.search(r"(EPSG|ESRI|OGC|IGNF|IAU_2015)[:/]+(?:[\d.]+[:/]+)?(\w+)$", source.upper())
    try:
        crs = CRS.from_authority(code[1], code[2]) if code else CRS.from_wkt(source)
        if crs.equals(target, ignore_axis_order=True):
            return points
        transformer = Transformer.from_crs(crs, target, always_xy=True)
        return np.column_stack(transformer.transform(points[:, 0], points[:, 1], errcheck=True))
    except ProjError as error:
        raise FlowtexError(
            f"{name}: cannot bring its shapes from '{source[:60]}' to the image's CRS "
            f"({str(error)[:200]}). Export them in the image's CRS."
        ) from error
