"""Shapes as labels, drawn one window at a time.

GDAL would test every edge of a polygon on every row, which takes minutes for a speckled map.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.io.image import ImageInfo, Patch
from flowtex.io.labels.drawing import Drawing, Label, read_drawing
from flowtex.io.labels.shapes import Shapes, ranges
from flowtex.io.sources.location import Location
from flowtex.io.sources.source import Recipe, follow, row_bands

SUBPIXELS = 1024
"""Corners snap to this fraction of a pixel, so that rounding in a reprojection moves no edge."""
EDGES_AT_ONCE = 2**18
LATTICE = 256


@dataclass(frozen=True, eq=False)
class PolygonSource:
    """A pixel takes the class of the smallest polygon around its centre."""

    info: ImageInfo
    rings: Shapes
    """Each one's owner is its polygon's place in the order of drawing."""
    ids: np.ndarray
    """Of each polygon, in that order."""
    ground: int
    """The id outside them all."""
    recipe: Recipe

    def fingerprint(self) -> str:
        content = hashlib.sha256()
        for part in (self.rings.points, self.rings.lengths, self.rings.owners, self.ids):
            content.update(np.ascontiguousarray(part).data)
        return digest(self.info.box, self.ground, content.hexdigest())

    def read(self, box: Box) -> Patch:
        """Between the first crossing of a row by a polygon and the second is inside, and so on."""
        height, width = box.shape
        canvas = np.full(height * (width + 1), self.ground, self.info.dtype)
        polygons, places = np.divmod(np.sort(self._crossings(box)), canvas.size)
        wide = places[::2] < places[1::2]
        spans = places[::2][wide], places[1::2][wide], self.ids[polygons[::2][wide]]
        for start, stop, label in zip(*(each.data for each in spans), strict=True):
            canvas[start:stop] = label
        return Patch(canvas.reshape(1, height, -1)[..., :width], None)

    def _crossings(self, box: Box) -> np.ndarray:
        """Where edges cross the rows' middles, as numbers that sort by polygon, row and column."""
        height, width = box.shape
        found = [np.empty(0, np.int64)]
        for first, second, polygons in self._edges(box):
            tops, bottoms = np.sort(np.floor([first[:, 1] + 0.5, second[:, 1] + 0.5]), axis=0)
            tops = tops.clip(box.top, box.bottom).astype(np.int64)
            counts = bottoms.clip(box.top, box.bottom).astype(np.int64) - tops
            rows = ranges(tops, counts)
            (x, y), (across, down) = first.repeat(counts, 0).T, (second - first).repeat(counts, 0).T
            columns = np.floor(x + (rows + 0.5 - y) * across / down + 0.5).clip(box.left, box.right)
            lines = polygons.repeat(counts) * height + rows - box.top
            found.append(lines * (width + 1) + columns.astype(np.int64) - box.left)
        return np.concat(found)

    def _edges(self, box: Box) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Both ends and the polygon of each edge of the rings that reach into `box`."""
        starts, bounds = self._index
        near = _in_rows(self, box.top, box.bottom)
        near = near[(bounds[near, 0] < box.right) & (bounds[near, 2] > box.left)]
        lengths = self.rings.lengths[near]
        firsts = ranges(starts[near], lengths)
        seconds = firsts + 1
        seconds[np.cumsum(lengths) - 1] = starts[near]
        polygons, points = self.rings.owners[near].repeat(lengths), self.rings.points
        for start in range(0, len(firsts), EDGES_AT_ONCE):
            some = slice(start, start + EDGES_AT_ONCE)
            yield points[firsts[some]], points[seconds[some]], polygons[some]

    @cached_property
    def _index(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rings.starts, self.rings.bounds

    def occupied(self) -> list[Box] | None:
        if self.ground:
            return None
        # On a lattice, so that a hundred thousand cells make few boxes.
        squares = np.unique(self._index[1] // LATTICE, axis=0).clip(-1, 2**31).astype(int).tolist()
        boxes = (Box(top, left, bottom + 1, right + 1) for left, top, right, bottom in squares)
        return [box for each in boxes if (box := each.refined(LATTICE) & self.info.box).area]

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        return ((box, self.read(box)) for box in row_bands(self.info.box, rows))

    def __reduce__(self) -> tuple[Any, ...]:
        return follow, (self.recipe,)


@lru_cache(maxsize=1)
def _in_rows(source: PolygonSource, top: int, bottom: int) -> np.ndarray:
    """Windows are read along a row, so each row looks through all the rings only once."""
    bounds = source._index[1]
    return np.flatnonzero((bounds[:, 1] < bottom) & (bounds[:, 3] > top))


def polygon_source(
    location: Location,
    image: ImageInfo,
    field: str | None,
    ids: dict[Label, int] | None,
    ground: int = 0,
    drawing: Drawing | None = None,
) -> PolygonSource:
    """`ids` numbers the drawing's classes. Without them, every shape is 1."""
    drawing = drawing or read_drawing(location, image, field, classed=ids is not None)
    labels = np.array([1 if ids is None else ids[label] for label in drawing.classes], int)
    rings = drawing.shapes.with_insides()
    shells = rings.kinds == Shapes.SHELL
    polygons = np.cumsum(shells) - 1
    areas = np.bincount(polygons, _areas(rings) * np.where(shells, 1, -1))
    order = np.argsort(-areas, kind="stable")
    info = replace(
        image,
        name=location.name,
        channels=("labels",),
        dtype=np.min_scalar_type(labels.max(initial=ground)),
        maskable=False,
        chunk_bytes=0,
        windowed=True,
        in_memory=False,
    )
    points = rings.points * SUBPIXELS
    np.divide(np.rint(points, out=points), SUBPIXELS, out=points)
    drawn = replace(rings, points=points, owners=np.argsort(order)[polygons])
    recipe = Recipe(polygon_source, (location, image, field, ids, ground))
    return PolygonSource(info, drawn, labels[rings.owners[shells]][order], ground, recipe)


def _areas(rings: Shapes) -> np.ndarray:
    (x, y), starts = rings.points.T, rings.starts
    ends = starts + rings.lengths - 1
    strips = np.diff(x, append=0)
    strips[:-1] *= y[:-1] + y[1:]
    strips[ends] = (x[starts] - x[ends]) * (y[starts] + y[ends])
    return np.abs(np.add.reduceat(strips, starts)) / 2
