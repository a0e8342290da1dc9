"""Measure the true lengths and areas of pixels, on a map or under a microscope."""

import math
from dataclasses import dataclass

import numpy as np

from flowtex.contract.context import Ruler
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Placement, transformed
from flowtex.io.units import Length, unit_named

_PATCH_METRES, _PATCH_PIXELS = 10_000, 64
"""The longest side of a square within which a pixel's area on the ground is taken as constant."""
_AREA_TOLERANCE = 0.02
"""A projection's own areas are used if they are off by less than this share, as UTM's are."""
_UNPLACED = (
    "the image's pixels cannot be placed on the ground with its CRS ({}), so their areas are "
    "unknown. Check the CRS, or write a .tif."
)


@dataclass
class Ground(Ruler):
    """This ruler measures the pixels of an image. A map's are measured on its CRS's ellipsoid."""

    placement: Placement
    whole: Box

    def __post_init__(self) -> None:
        a, b, _, d, e, _ = self._transform = self.placement.transform
        self._nominal, self._varies = abs(a * e - b * d), False
        if self.placement.crs:
            self._use_crs(self.placement.crs, self.whole)

    @property
    def unit(self) -> str:
        if self.placement.crs:
            return "meter"
        return self.placement.unit or ("map unit" if self.placement.on_a_map else "pixel")

    def length_of(self, symbol: str) -> float:
        if (length := Length(1, unit_named(symbol)).to(self.unit)) is None:
            raise FlowtexError(
                f"the image does not say how large its pixels are, so sizes cannot be in {symbol}. "
                "Give bare numbers of pixels, or add such as --stated-pixel-size 0.5um."
            )
        return length

    def steps(self, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        if not self._varies:
            a, b, _, d, e, _ = self._transform
            return np.array([[e, d], [b, a]]) * math.sqrt(self._nominal / abs(a * e - b * d))
        down = self._geocentric(column + 0.5, row + 1) - self._geocentric(column + 0.5, row)
        across = self._geocentric(column + 1, row + 0.5) - self._geocentric(column, row + 0.5)
        return np.nan_to_num(np.stack([down, across], -1))

    def central_pixel(self) -> np.ndarray:
        """Return the height and width, in `unit`, of the pixel at the image's centre."""
        steps = self.steps(*(np.array([size / 2]) for size in self.whole.shape))
        return np.linalg.norm(steps, axis=-2).ravel()

    def places(self, row: np.ndarray, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return y and x in a map's CRS, or else from the first pixel's centre."""
        centre = 0.5 if self.placement.on_a_map else 0
        return transformed(self._transform, column + centre, row + centre)[::-1]

    def _use_crs(self, wkt: str, whole: Box) -> None:
        import pyproj

        crs = pyproj.CRS(wkt).to_2d()
        scale = crs.axis_info[0].unit_conversion_factor  # This converts to metres or radians.
        if not (crs.ellipsoid and crs.geodetic_crs):  # A local grid has no ellipsoid.
            self._nominal *= scale**2
            return
        self._axes = crs.ellipsoid.semi_major_metre, crs.ellipsoid.semi_minor_metre
        self._nominal *= (scale * self._axes[0] if crs.is_geographic else scale) ** 2
        self._radians = crs.geodetic_crs.axis_info[0].unit_conversion_factor
        try:
            self._inverse = None if crs.is_geographic else pyproj.Proj(crs)
        except pyproj.exceptions.ProjError as error:
            raise FlowtexError(_UNPLACED.format(crs.name)) from error
        tops, lefts = (np.linspace(0, size - 1, 5) for size in whole.shape)
        sample = self._cell_areas(
            np.ravel([tops, tops + 1], "F"), np.ravel([lefts, lefts + 1], "F")
        )
        if np.isnan(sample).all():
            raise FlowtexError(_UNPLACED.format(crs.name))
        faithful = np.abs(sample[::2, ::2] / self._nominal - 1) <= _AREA_TOLERANCE
        self._varies = crs.is_geographic or not faithful.all()

    def areas(self, box: Box) -> np.ndarray | float:
        """Return each pixel's area, which is 0 for one that is off the planet."""
        if not self._varies:
            return self._nominal
        side = int(np.clip(_PATCH_METRES / math.sqrt(self._nominal), 1, _PATCH_PIXELS))
        areas = np.empty(box.shape)
        for part in box.tiles(256 * side):
            patches = self._by_patch(part, side)
            # The planet's edge crosses this part.
            if side > 1 and 0 < np.isnan(patches).mean() < 1:
                for smaller in part.tiles(256):
                    patches[smaller.within(part)] = self._by_patch(smaller, 1)
            areas[part.within(box)] = np.nan_to_num(patches)
        return areas

    def _by_patch(self, box: Box, side: int) -> np.ndarray:
        rows, columns = (np.append(np.arange(s.start, s.stop, side), s.stop) for s in box.slices)
        heights, widths = np.diff(rows), np.diff(columns)
        means = self._cell_areas(rows, columns) / np.outer(heights, widths)
        return means.repeat(heights, 0).repeat(widths, 1)

    def _cell_areas(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the area of each cell of a grid in square metres, or NaN if it is off the planet.

        The areas come from the cells' diagonals in three dimensions, which works at the poles and
        across the date line.
        """
        points = self._geocentric(*np.meshgrid(columns, rows))
        normals = np.cross(points[1:, 1:] - points[:-1, :-1], points[1:, :-1] - points[:-1, 1:])
        return np.linalg.norm(normals, axis=-1) / 2

    def _geocentric(self, column: np.ndarray, row: np.ndarray) -> np.ndarray:
        x, y = transformed(self._transform, column, row)
        if self._inverse:
            longitude, latitude = np.radians(self._inverse(x, y, inverse=True))
            longitude[np.isinf(longitude)] = np.nan
        else:
            longitude, latitude = x * self._radians, y * self._radians
        latitude = latitude.clip(-np.pi / 2, np.pi / 2)  # A row may be centred on a pole.
        equatorial, polar = self._axes
        reduced = np.arctan2(polar * np.sin(latitude), equatorial * np.cos(latitude))
        radius = equatorial * np.cos(reduced)
        return np.stack(
            [radius * np.cos(longitude), radius * np.sin(longitude), polar * np.sin(reduced)], -1
        )
