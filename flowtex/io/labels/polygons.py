"""Rasterise shapes into labels, one window at a time.

GDAL would test every edge of a polygon on every row, which takes minutes for a speckled map.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.io.image import ImageInfo, Patch, Source
from flowtex.io.labels.drawing import Drawing, Label, read_drawing
from flowtex.io.sources.location import Location
from flowtex.io.sources.source import Recipe, reopen

SUBPIXELS = 1024
"""Corners snap to this fraction of a pixel, so that rounding in a reprojection moves no edge."""
EDGES_AT_ONCE = 2**18
LATTICE = 256


@dataclass(frozen=True, eq=False)
class PolygonSource(Source):
    """This source draws polygons. A pixel takes the class of the smallest around its centre."""

    info: ImageInfo
    points: np.ndarray
    """The x and y of the corners of all closed rings, one ring after another."""
    starts: np.ndarray
    """Where each ring starts in `points`, and where the last one ends."""
    bounds: np.ndarray
    """The left, top, right and bottom of each ring."""
    polygons: np.ndarray
    """This gives each ring the position of its polygon in the order of drawing."""
    ids: np.ndarray
    """The id of each polygon, in that order."""
    recipe: Recipe

    def fingerprint(self) -> str:
        content = hashlib.sha256()
        for part in (self.points, self.starts, self.polygons, self.ids):
            content.update(np.ascontiguousarray(part).data)
        return digest(self.info.box, content.hexdigest())

    def read(self, box: Box) -> Patch:
        """Fill each row from a polygon's first crossing to its second, and so on."""
        height, width = box.shape
        canvas = np.zeros(height * (width + 1), self.info.dtype)
        polygons, places = np.divmod(np.sort(self._crossings(box)), canvas.size)
        wide = places[::2] < places[1::2]
        spans = places[::2][wide], places[1::2][wide], self.ids[polygons[::2][wide]]
        for start, stop, label in zip(*(each.data for each in spans), strict=True):
            canvas[start:stop] = label
        return Patch(canvas.reshape(1, height, -1)[..., :width], None)

    def _crossings(self, box: Box) -> np.ndarray:
        """Find where edges cross rows, as numbers that sort by polygon, row and column."""
        height, width = box.shape
        found = [np.empty(0, np.int64)]
        for first, second, polygons in self._edges(box):
            tops, bottoms = np.sort(np.floor([first[:, 1] + 0.5, second[:, 1] + 0.5]), axis=0)
            tops = tops.clip(box.top, box.bottom).astype(np.int64)
            counts = bottoms.clip(box.top, box.bottom).astype(np.int64) - tops
            rows = _ranges(tops, counts)
            (x, y), (across, down) = first.repeat(counts, 0).T, (second - first).repeat(counts, 0).T
            columns = np.floor(x + (rows + 0.5 - y) * across / down + 0.5).clip(box.left, box.right)
            lines = polygons.repeat(counts) * height + rows - box.top
            found.append(lines * (width + 1) + columns.astype(np.int64) - box.left)
        return np.concat(found)

    def _edges(self, box: Box) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield both ends and the polygon of each edge of the rings that reach into `box`."""
        near = _in_rows(self, box.top, box.bottom)
        near = near[(self.bounds[near, 0] < box.right) & (self.bounds[near, 2] > box.left)]
        counts = self.starts[near + 1] - self.starts[near] - 1
        firsts, polygons = _ranges(self.starts[near], counts), self.polygons[near].repeat(counts)
        for start in range(0, len(firsts), EDGES_AT_ONCE):
            some = slice(start, start + EDGES_AT_ONCE)
            yield self.points[firsts[some]], self.points[firsts[some] + 1], polygons[some]

    def occupied(self) -> list[Box] | None:
        # The bounds are rounded to a lattice, so that many small shapes make few boxes.
        squares = np.unique(self.bounds // LATTICE, axis=0).clip(-1, 2**31).astype(int).tolist()
        boxes = (Box(top, left, bottom + 1, right + 1) for left, top, right, bottom in squares)
        return [box for each in boxes if (box := each.refined(LATTICE) & self.info.box).area]

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen, (self.recipe,)


@lru_cache(maxsize=1)
def _in_rows(source: PolygonSource, top: int, bottom: int) -> np.ndarray:
    """Return the rings that reach into these rows. All the windows of a row share the result."""
    return np.flatnonzero((source.bounds[:, 1] < bottom) & (source.bounds[:, 3] > top))


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return `arange(start, start + length)` for each pair, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def polygon_source(
    location: Location,
    image: ImageInfo,
    field: str | None,
    ids: dict[Label, int] | None,
    drawing: Drawing | None = None,
) -> PolygonSource:
    """Return a source that draws the shapes, each with its class's id in `ids`, or else with 1."""
    import shapely

    drawing = drawing or read_drawing(location, image, field, classed=ids is not None)
    labels = np.array([1 if ids is None else ids[label] for label in drawing.classes], int)
    polygons, owners = _as_polygons(drawing.geometries)
    order = np.argsort(-shapely.area(polygons), kind="stable")
    # Shapely copies the rings that it returns, so they are taken a few at a time.
    batches = map(shapely.get_rings, np.array_split(polygons[order], len(order) // 4096 + 1))
    lengths = np.concat([[0], *map(shapely.get_num_coordinates, batches)])
    points, starts = shapely.get_coordinates(polygons[order]) * SUBPIXELS, np.cumsum(lengths)
    np.divide(np.rint(points, out=points), SUBPIXELS, out=points)
    info = replace(
        image,
        name=location.name,
        channels=("labels",),
        dtype=np.min_scalar_type(labels.max(initial=0)),
        maskable=False,
        chunk_bytes=0,
        windowed=True,
        in_memory=False,
        files=(location.address,) if location.path else (),
    )
    return PolygonSource(
        info,
        points,
        starts,
        np.hstack([each.reduceat(points, starts[:-1]) for each in (np.minimum, np.maximum)]),
        np.arange(len(order)).repeat(1 + shapely.get_num_interior_rings(polygons[order])),
        labels[drawing.owners[owners[order]]],
        Recipe(polygon_source, (location, image, field, ids)),
    )


def _as_polygons(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split geometries into polygons, and say which geometry each came from.

    A point becomes a disc within its pixel, and a line becomes a pixel wide.
    """
    import shapely

    parts, owners = geometries.copy(), np.arange(len(geometries))
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, whole = shapely.get_parts(parts, return_index=True)
        owners = owners[whole]
    dimensions = shapely.get_dimensions(parts)
    parts[dimensions == 0] = shapely.transform(parts[dimensions == 0], lambda xy: xy // 1 + 0.5)
    parts[dimensions < 2] = shapely.buffer(parts[dimensions < 2], 0.5, quad_segs=2)
    return parts[~shapely.is_empty(parts)], owners[~shapely.is_empty(parts)]
