"""Bringing shapes from their own coordinates onto an image's pixels."""

import re
from dataclasses import replace

import numpy as np

from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Transform
from flowtex.io.labels.shapes import Shapes

LONGITUDE_LATITUDE = "OGC:CRS84"


def in_pixels(
    name: str, shapes: Shapes, crs: str | None, image: ImageInfo, of_pixels: bool
) -> Shapes:
    placement, points = image.placement, shapes.points
    (left, right), (top, bottom) = ((axis.min(), axis.max()) for axis in points.T)
    if placement.crs and not of_pixels:
        # RFC 7946 knows only longitude and latitude; other numbers can only mean the image's CRS.
        degrees = max(-left, right) <= 180 and max(-top, bottom) <= 90
        source = crs or (LONGITUDE_LATITUDE if degrees else placement.crs)
        points, transform = _reprojected(name, points, source, placement.crs), placement.transform
    elif not of_pixels and placement.on_a_map:
        transform = placement.transform  # From a world file, which names no CRS.
    else:
        transform = placement.base
        if top < 0 and bottom < -top:  # QGIS hangs a picture with no georeferencing below y = 0.
            points = points * [1, -1]
        elif crs:
            raise FlowtexError(
                f"{name} is in map coordinates ({crs}), but {image.name} has no georeferencing. "
                "Use the georeferenced image, or shapes in pixel coordinates."
            )
    placed = replace(shapes, points=_inverted(points, transform))
    bounds = placed.bounds
    if not ((bounds[:, :2] <= (image.width, image.height)) & (bounds[:, 2:] >= 0)).all(1).any():
        raise FlowtexError(
            f"{name}: no shape lies on {image.name}. They span x {left:g} to {right:g} and y "
            f"{top:g} to {bottom:g}. Check that they belong to this image, and their CRS."
        )
    return placed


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


def _inverted(points: np.ndarray, transform: Transform) -> np.ndarray:
    a, b, c, d, e, f = transform
    if transform == (1, 0, 0, 0, 1, 0):
        return points
    return (points - [c, f]) @ np.linalg.inv([[a, d], [b, e]])
