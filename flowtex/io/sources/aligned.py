"""Resample one image to the grid of another, whatever its pixel size, extent and CRS.

GDAL's warper approximates anew for each window, so its results would depend on the tile.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Patch, ReadOptions, Source, transformed
from flowtex.io.sources.pyramid import CLOSE
from flowtex.io.sources.resampled import READ_AT_ONCE, Read, Resampled, at_pixel_size, bounding_box
from flowtex.io.units import METRES

LATTICE = 16
"""The points that are reprojected lie this many pixels apart. Those in between are interpolated."""

Places = tuple[np.ndarray, np.ndarray]
"""These are arrays of rows and of columns that broadcast, in pixels from an image's corner."""


def open_aligned(
    opened: Callable[[ReadOptions], Source], reading: ReadOptions, image: ImageInfo
) -> Source:
    """Open an image with `opened`, and resample it to the grid of `image`.

    A finer image is first averaged down. The rest is bilinear interpolation.
    """
    if reading.coarser:
        with suppress(FlowtexError):  # It need not have the image's levels.
            if _is_on_grid((source := opened(reading)).info, image):
                return align_to(source, image)
    source = opened(reading := replace(reading, level=None, pixel_size=None))
    if (step := min(_pixel_ratios(own := source.info, image))) > CLOSE:
        size = step * max(own.placement.pixel_size)
        if own.placement.unit or own.placement.on_a_map:
            source = opened(replace(reading, pixel_size=size))
        else:
            source = at_pixel_size(source, size)
    return align_to(source, image)


def align_to(source: Source, image: ImageInfo, *, ids: bool = False) -> Source:
    """Return a source on the image's grid. With `ids`, a pixel takes the id under its centre."""
    _check_corners(own := source.info, image)
    if _is_on_grid(own, image):
        return source
    if not _on_maps(own, image):
        if not _scale(own, image):
            raise FlowtexError(
                f"{own.name} is {own.width} x {own.height} pixels, but {image.name} is "
                f"{image.width} x {image.height}. They must be the same size, unless both are "
                "georeferenced or their pixel sizes show that they cover the same area."
            )
    elif not (_overlaps(own, image) or _overlaps(image, own)):
        raise FlowtexError(
            f"{own.name} lies elsewhere on the map than {image.name}: they do not overlap. "
            "Check that they belong together, and their CRS."
        )
    held = 3 * READ_AT_ONCE * own.width * (len(own.channels) + 1) * own.dtype.itemsize
    info = replace(
        own,
        height=image.height,
        width=image.width,
        placement=image.placement,
        finest=None,
        maskable=True,
        chunk_bytes=own.chunk_bytes
        + READ_AT_ONCE**2 * (80 + 32 * len(own.channels))
        + held * (not own.windowed),
    )
    return Aligned(source, info, (max(1.0, *_pixel_ratios(own, image)),) * 2, ids)


def _check_corners(own: ImageInfo, image: ImageInfo) -> None:
    """Refuse two scans whose affines put their corners over half a voxel apart."""
    if not (own.corners and image.corners):
        return
    voxel = math.dist(image.corners[:3], image.corners[3:6]) / (image.finest or image.box.shape)[1]
    if not np.allclose(own.corners, image.corners, rtol=0, atol=voxel / 2):
        raise FlowtexError(
            f"{own.name} and {image.name} lie differently in the scanner's space. If they are only "
            "stored in other orientations, --orientation upright turns both by their affines. If "
            "an affine is wrong, --orientation stored pairs the voxels as they are stored."
        )


@dataclass(frozen=True)
class Aligned(Resampled):
    """Each pixel has the value of `fine` at its centre. What lies beyond its bounds is no data."""

    ids: bool = False

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self.info.placement, self.ids)

    def occupied(self) -> list[Box] | None:
        if (boxes := self.fine.occupied()) is None:
            return None
        found = []
        for box in boxes:
            rows, columns = np.linspace(box.top, box.bottom, 9), np.linspace(box.left, box.right, 9)
            places = _to_own_pixels(rows[:, None], columns, self.info, self.fine.info)
            if not all(np.isfinite(each).all() for each in places):
                return None
            found.append(bounding_box(*places) & self.info.box)
        return [box for box in found if box.area]

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        # Unless both are maps, the rows are needed in order, so the source can be streamed.
        return (Source if _on_maps(self.fine.info, self.info) else Resampled).pieces(self, rows)

    def _part(self, box: Box, read: Read) -> tuple[np.ndarray, np.ndarray | bool]:
        own = self.fine.info
        rows, columns = _centres(box, own, self.info)
        if not (inside := _lie_in(own, rows, columns)).any():
            return np.zeros((1, 1, 1), own.dtype), False
        held = bounding_box(*(np.broadcast_to(each, box.shape)[inside] for each in (rows, columns)))
        pixels, valid = read(held := held & own.box)

        def at(data: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
            """Return the pixels that hold those places, or the nearest ones in the window."""
            down = (y - held.top).clip(0, held.shape[0] - 1).astype(np.int32)
            across = (x - held.left).clip(0, held.shape[1] - 1).astype(np.int32)
            return data.reshape(len(data), -1).take(down * held.shape[1] + across, axis=1)

        inside = inside if valid is None else inside & at(valid[None], rows, columns)[0]
        if self.ids:
            return at(pixels, rows, columns) * inside, inside
        if valid is not None:  # The weight of what is valid goes along as a last band.
            pixels = np.concat([np.where(valid, pixels, 0), valid[None]])
        total = np.zeros((len(pixels), *box.shape), np.float32)
        for (y, down), (x, across) in product(_neighbours(rows), _neighbours(columns)):
            total += at(pixels, y, x) * (down * across)
        mean = (total if valid is None else total[:-1] / np.maximum(total[-1], 0.2)) * inside
        return mean if own.dtype.kind == "f" else np.rint(mean), inside


def _neighbours(places: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the pixels whose centres lie on either side, with their weights."""
    before = np.floor(places - 0.5)
    beyond = (places - 0.5 - before).astype(np.float32)
    return [(before, 1 - beyond), (before + 1, beyond)]


def _centres(box: Box, own: ImageInfo, image: ImageInfo) -> Places:
    """Return where in `own` the centres of the image's pixels lie."""
    rows, columns = np.ogrid[box.slices]
    if own.placement.crs == image.placement.crs:
        y, x = _to_own_pixels(rows + 0.5, columns + 0.5, own, image)
    else:
        cells = box.coarsened(LATTICE)
        knots = np.mgrid[cells.top : cells.bottom + 1, cells.left : cells.right + 1] * LATTICE
        both = np.array(_to_own_pixels(knots[0] + 0.5, knots[1] + 0.5, own, image))
        for axis, places, first in (2, columns, cells.left), (1, rows, cells.top):
            knot, share = places.ravel() // LATTICE - first, places % LATTICE / LATTICE
            both = both.take(knot, axis) + np.diff(both, axis=axis).take(knot, axis) * share
        y, x = np.fmax(both, -1, out=both)  # NaN lies outside too.
    # The places are rounded, so that grids which share their corners copy their pixels exactly.
    return np.rint(y * 1024) / 1024, np.rint(x * 1024) / 1024


def _to_own_pixels(
    rows: np.ndarray, columns: np.ndarray, own: ImageInfo, image: ImageInfo
) -> Places:
    """Convert places of the image to places of `own`. They are NaN where a projection has none."""
    if not _on_maps(own, image):
        down, across = _scale(own, image) or (1, 1)
        # The last pixel of a coarse level may hang over the edge of a finer one.
        return np.fmin(rows * down, own.height - 0.01), np.fmin(columns * across, own.width - 0.01)
    from affine import Affine

    x, y = transformed(image.placement.transform, columns, rows)
    systems = image.placement.crs, own.placement.crs
    if all(systems) and systems[0] != systems[1]:
        if transformer := _transformer(*systems):
            moved = np.array(transformer.transform(*np.broadcast_arrays(x, y)))
            x, y = np.where(np.isfinite(moved), moved, np.nan)
        elif len({str(crs).partition(",")[0] for crs in systems}) > 1:  # Local grids go by name.
            raise FlowtexError(f"{own.name}: its CRS does not convert to that of {image.name}.")
    x, y = transformed((~Affine(*own.placement.transform))[:6], x, y)
    return y, x


@lru_cache(maxsize=16)
def _transformer(source: str, target: str) -> Any:
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    with suppress(ProjError):
        return Transformer.from_crs(source, target, always_xy=True)
    return None


def _pixel_ratios(own: ImageInfo, image: ImageInfo) -> tuple[float, float]:
    """Return how many pixels of `own` span one of `image`, down and across, at its centre."""
    if not _on_maps(own, image):
        return _scale(own, image) or (1, 1)
    rows, columns = image.height / 2 + np.array([0, 1, 0]), image.width / 2 + np.array([0, 0, 1])
    y, x = _to_own_pixels(rows, columns, own, image)
    down, across = np.nan_to_num(np.hypot(y[1:] - y[0], x[1:] - x[0]), nan=1).round(6).tolist()
    return down, across


def _overlaps(own: ImageInfo, image: ImageInfo) -> bool:
    shares = np.linspace(0.001, 0.999, 33)
    places = _to_own_pixels(shares[:, None] * image.height, shares * image.width, own, image)
    return bool(_lie_in(own, *places).any())


def _lie_in(own: ImageInfo, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return ((rows >= 0) & (rows < own.height)) & ((columns >= 0) & (columns < own.width))


def _on_maps(*images: ImageInfo) -> bool:
    return all(each.placement.on_a_map for each in images)


def _is_on_grid(own: ImageInfo, image: ImageInfo) -> bool:
    """Return whether both have the same pixels, with corners within half a pixel if on a map."""
    if own.box != image.box or not _on_maps(own, image) or own.placement == image.placement:
        return own.box == image.box
    corners = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * np.reshape(image.box.shape, (2, 1))
    return bool(
        (np.abs(_to_own_pixels(corners[0], corners[1], own, image) - corners) <= 0.51).all()
    )


def _scale(own: ImageInfo, image: ImageInfo) -> tuple[float, float] | None:
    """Return how many pixels of `own` span one of `image`, or None unless they cover one area.

    They do if their extents agree to within a pixel, as levels of one image or by their pixel
    sizes.
    """
    shapes, places = np.array([own.box.shape, image.box.shape]), (own.placement, image.placement)
    if any(each.base[2] or each.base[5] for each in places):  # A crop.
        return None
    finest = np.array([(each.base[4], each.base[0]) for each in places])
    metres = np.array([np.multiply(p.pixel_size, METRES.get(p.unit or "", np.nan)) for p in places])
    for size in finest, metres:
        if (np.ptp(shapes * size, 0) < 0.99 * size.max(0)).all():
            return tuple((size[1] / size[0]).round(9).tolist())
    return None
