"""Shapes as labels, drawn one window at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from rasterio import Affine
from rasterio.features import rasterize

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.io.image import ImageInfo, Patch
from flowtex.io.labels.geojson import Drawing, read_drawing
from flowtex.io.sources.location import Location
from flowtex.io.sources.source import Recipe, follow, row_bands

SUBPIXELS = 1024
"""Corners snap to this fraction of a pixel, so that moving them to a window's origin is exact."""
TIE_BREAK = np.array([0.375, 0.125])
"""In subpixels: keeps edges off pixel centres, where rounding would decide the side."""


@dataclass(frozen=True, eq=False)
class PolygonSource:
    """A pixel takes the class of the smallest shape around its centre."""

    info: ImageInfo
    shapes: np.ndarray
    """In the order of drawing."""
    ids: np.ndarray
    recipe: Recipe

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    def fingerprint(self) -> str:
        return digest(self.info.box, self.ids.tolist(), shapely.to_wkb(self.shapes).tolist())

    def read(self, box: Box) -> Patch:
        ids = np.zeros(box.shape, self.info.dtype)
        near = np.sort(self._tree.query(shapely.box(box.left, box.top, box.right, box.bottom)))
        if near.size:
            shapes = zip(self.shapes[near], self.ids[near].tolist(), strict=True)
            rasterize(shapes, out=ids, transform=Affine(1, 0, box.left, 0, 1, box.top))
        return Patch(ids[None], None)

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        return ((box, self.read(box)) for box in row_bands(self.info.box, rows))

    def __reduce__(self) -> tuple[Any, ...]:
        return follow, (self.recipe,)


def polygon_source(
    location: Location,
    image: ImageInfo,
    field: str | None,
    ids: dict[int | str, int],
    drawing: Drawing | None = None,
) -> PolygonSource:
    """`ids` numbers the drawing's classes."""
    drawing = drawing or read_drawing(location, image, field)
    shapes, owners = shapely.get_parts(drawing.shapes, return_index=True)
    labels = np.array([ids[label] for label in drawing.classes], np.uint32)[owners]
    # Points and lines have no inside: a point labels its pixel, a line is a pixel wide.
    kinds = shapely.get_dimensions(shapes)
    centred = shapely.transform(shapes[kinds == 0], lambda points: np.floor(points) + 0.5)
    shapes[kinds == 0] = centred
    shapes[kinds < 2] = shapely.buffer(shapes[kinds < 2], 0.5, quad_segs=2)
    shapes = shapely.transform(shapes, lambda xy: (np.rint(xy * SUBPIXELS) + TIE_BREAK) / SUBPIXELS)
    order = np.argsort(-shapely.area(shapes), kind="stable")
    info = replace(
        image,
        name=location.name,
        channels=("labels",),
        dtype=np.min_scalar_type(max(ids.values())),
        maskable=False,
        chunk_bytes=0,
        windowed=True,
        in_memory=False,
    )
    recipe = Recipe(polygon_source, (location, image, field, ids))
    return PolygonSource(info, shapes[order], labels[order], recipe)
