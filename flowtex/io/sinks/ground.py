"""How much ground, or how much of a specimen, lies under a pixel."""

import math

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.result import ResultInfo

_PATCH_METRES, _PATCH_PIXELS = 10_000, 64
"""The longest side of a square within which a pixel's area on the ground is taken as constant."""
_TOLERATED = 0.02
"""A projection that distorts areas by less than this, such as UTM, is taken at its word."""
_EQUAL_AREA = "EPSG:6933"
_EARTH_RADIUS = 6_378_137


def _ground_areas(info: ResultInfo, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Square metres of ground under a pixel centred on each crossing of `rows` and `columns`."""
    from rasterio import warp

    a, b, c, d, e, f = info.placement.transform
    centres = np.stack(np.meshgrid(columns, rows), -1).reshape(-1, 1, 2)
    column, row = (centres + np.array([(-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)])).reshape(-1, 2).T
    xs, ys = a * column + b * row + c, d * column + e * row + f
    x, y = np.reshape(warp.transform(info.placement.crs, _EQUAL_AREA, xs, ys), (2, -1, 4))
    around = 2 * 17_367_530.445  # the equator's length in this projection, for the date line
    across, down = ((x[:, 1::2] - x[:, ::2] + around / 2) % around - around / 2).T
    areas = np.abs(across * (y[:, 3] - y[:, 2]) - down * (y[:, 1] - y[:, 0]))
    return areas.reshape(len(rows), len(columns))


def areas_within(info: ResultInfo, box: Box) -> np.ndarray:
    """Square metres under every pixel of `box`, worked out once a patch."""
    a, b, _, d, e, _ = info.placement.transform
    metres = math.sqrt(abs(a * e - b * d)) * _metres_to_a_unit(info)
    side = int(np.clip(_PATCH_METRES / metres, 1, _PATCH_PIXELS))
    rows, columns = (np.append(np.arange(s.start, s.stop, side), s.stop) for s in box.slices)
    areas = _ground_areas(info, (rows[1:] + rows[:-1]) / 2, (columns[1:] + columns[:-1]) / 2)
    return areas.repeat(np.diff(rows), 0).repeat(np.diff(columns), 1)


def _metres_to_a_unit(info: ResultInfo) -> float:
    """For degrees, along the equator."""
    from rasterio.crs import CRS

    crs = CRS.from_user_input(info.placement.crs)
    return crs.units_factor[1] * (_EARTH_RADIUS if crs.is_geographic else 1)


def pixel_area(info: ResultInfo) -> tuple[float | None, str]:
    """A pixel's area and its unit. None if it varies over the image."""
    a, b, _, d, e, _ = info.placement.transform
    area = abs(a * e - b * d)
    if not info.placement.crs:
        unnamed = "map unit" if info.placement.on_a_map else "pixel"
        return area, f"square {info.placement.unit or unnamed}"

    from rasterio._err import CPLE_BaseError
    from rasterio.crs import CRS

    if CRS.from_user_input(info.placement.crs).is_geographic:
        return None, "square meter"
    area *= _metres_to_a_unit(info) ** 2
    rows, columns = (np.linspace(0.5, size - 0.5, 3) for size in info.shape[-2:])
    try:
        distortion = np.abs(_ground_areas(info, rows, columns) / area - 1).max()
    except CPLE_BaseError:  # a local grid, which has no place on the Earth
        distortion = 0
    return (None if _TOLERATED < distortion < np.inf else area), "square meter"
