"""The part of an image that `--mask` keeps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Patch, ReadOptions, Source
from flowtex.io.labels.census import MEND
from flowtex.io.labels.drawing import is_drawing
from flowtex.io.labels.fit import check_fit, check_orientation, on_grid
from flowtex.io.labels.polygons import polygon_source
from flowtex.io.sources import open_source
from flowtex.io.sources.axes import Following
from flowtex.io.sources.location import Location
from flowtex.io.sources.source import RasterSource


def open_region(mask: Any, image: ImageInfo, reading: ReadOptions) -> Source:
    """One band on the image's grid: 1 within any shape, or where a raster is valid and not 0."""
    if is_drawing(mask):
        location = Location.of(mask)
        check_orientation(location.name, image, reading)
        return polygon_source(location, image, None, None)
    source = open_source(mask, Following(image=reading), ids=True)
    if source.raster.lossy:
        raise FlowtexError(f"{source.name}: JPEG is lossy, so its black is not all 0. {MEND}")
    check_fit(source.info, image, reading)
    info = replace(source.info, channels=("inside",), dtype=np.dtype("u1"), maskable=False)
    return on_grid(_Inside(source, info), image)


@dataclass(frozen=True, eq=False)
class _Inside:
    mask: RasterSource
    info: ImageInfo

    def fingerprint(self) -> str:
        return digest(self.mask.fingerprint(), "inside")

    def read(self, box: Box) -> Patch:
        return _inside(self.mask.read(box))

    def occupied(self) -> list[Box] | None:
        return None

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        return ((box, _inside(patch)) for box, patch in self.mask.pieces(rows))


def _inside(patch: Patch) -> Patch:
    inside = np.logical_or.reduce(patch.pixels, keepdims=True)
    return Patch((inside if patch.valid is None else inside & patch.valid).view(np.uint8), None)
