"""Label images: grey or indexed ids, or a colour for each class."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Class, Colour, ImageInfo, Legend, Patch, Placement
from flowtex.io.labels.census import MEND, census, codes
from flowtex.io.sources import open_source
from flowtex.io.sources.source import RasterSource, digest, row_bands


@dataclass(frozen=True)
class Mask:
    """A label image before its colours have ids."""

    source: RasterSource
    image: ImageInfo
    found: np.ndarray
    """The ids or `0xRRGGBB` colours in use, sorted."""

    @property
    def colours(self) -> list[Colour]:
        if len(self.source.info.channels) == 1:
            return []
        return [(code >> 16, code >> 8 & 255, code & 255) for code in self.found.tolist()]

    @property
    def legend(self) -> Legend:
        """What the file says of its ids."""
        raster = self.source.raster
        legend = dict(raster.legend)
        if raster.palette is not None:
            table = raster.palette >> 8 * (raster.palette.itemsize - 1)
            for label in {*self.found.tolist(), *legend}:
                if label < len(table):
                    name = legend[label].name if label in legend else str(label)
                    legend[label] = Class(name, tuple(table[label, :3].tolist()))
        return legend

    def numbered(self, ids: list[int] | None) -> "MaskSource":
        """`ids` has one for each of `colours`, or is None if the mask holds ids already."""
        source = self.source.info
        table = None if ids is None else np.array([0, *ids], np.uint32)
        largest = max(ids or [0]) if ids is not None else self.found.max(initial=0)
        if self.source.raster.ours and ids is None:
            largest = np.iinfo(source.dtype).max if source.dtype.kind == "u" else 2**32 - 1
        info = replace(
            self.image,
            name=source.name,
            channels=("labels",),
            dtype=np.min_scalar_type(largest),
            maskable=False,
            chunk_bytes=source.chunk_bytes,
            windowed=source.windowed,
        )
        return MaskSource(
            self.source, info, np.insert(self.found, 0, 0) if ids is not None else None, table
        )


def open_mask(labels: Any, image: ImageInfo | None) -> Mask:
    source = open_source(labels, ids=True)
    info = source.info
    if source.raster.lossy:
        raise FlowtexError(
            f"{info.name}: JPEG is lossy, and its false shades would be read as classes. {MEND}"
        )
    if len(info.channels) not in (1, 3):
        raise FlowtexError(
            f"{info.name}: labels are one band of ids or three of colour, and this has "
            f"{len(info.channels)}."
        )
    if image:
        _check_fit(info, image)
    # Speckle is true in a result, whose classes are on record.
    trusted = source.raster.ours and len(info.channels) == 1 and info.dtype.kind == "u"
    return Mask(source, image or info, np.empty(0, np.uint32) if trusted else census(source))


def _check_fit(labels: ImageInfo, image: ImageInfo) -> None:
    across, _, left, _, down, top = image.placement.base
    # Labels drawn at full resolution also fit any coarser level of the image.
    full = abs(labels.width - image.width * across) < across
    full = full and abs(labels.height - image.height * down) < down and left == top == 0
    if labels.box != image.box and not full:
        raise FlowtexError(
            f"{labels.name} is {labels.width} x {labels.height} pixels, but {image.name} is "
            f"{image.width} x {image.height}. Labels must be the size of their image."
        )
    if labels.placement.crs and image.placement.crs:
        ours, theirs = _corners(image.placement, image.box), _corners(labels.placement, labels.box)
        a, b, _, d, e, _ = image.placement.transform
        slack = 1 if labels.box != image.box else 0.51
        if np.abs(ours - theirs).max() > slack * max(math.hypot(a, d), math.hypot(b, e)):
            raise FlowtexError(
                f"{labels.name} lies elsewhere on the map than {image.name}, or has another CRS. "
                "Warp it onto the image's grid by nearest neighbour."
            )


def _corners(placement: Placement, box: Box) -> np.ndarray:
    return np.reshape(placement.transform, (2, 3)) @ [[0, box.right], [0, box.bottom], [1, 1]]


@dataclass(frozen=True, eq=False)
class MaskSource:
    mask: RasterSource
    info: ImageInfo
    colours: np.ndarray | None
    ids: np.ndarray | None
    """One for each of `colours`, which are sorted codes. Both are None if the mask holds ids."""

    def fingerprint(self) -> str:
        tables = [table.tolist() for table in (self.colours, self.ids) if table is not None]
        return digest(self.mask.fingerprint(), self.info.box, self.info.placement.base, tables)

    def read(self, box: Box) -> Patch:
        whole = self.mask.info.box
        if whole == self.info.box:
            return self._ids(self.mask.read(box))
        across, _, _, _, down, _ = self.info.placement.base
        ids = np.empty((1, *box.shape), self.info.dtype)
        for part in box.tiles(max(1, int(2048 / max(across, down)))):
            rows = _nearest(part.top, part.bottom, down, whole.bottom)
            columns = _nearest(part.left, part.right, across, whole.right)
            held = Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
            where = np.ix_(rows - held.top, columns - held.left)
            pixels, valid = self.mask.read(held)
            coarse = Patch(pixels[:, *where], None if valid is None else valid[where])
            ids[:, *part.within(box)] = self._ids(coarse).pixels
        return Patch(ids, None)

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        if self.mask.info.box == self.info.box:
            return ((box, self._ids(patch)) for box, patch in self.mask.pieces(rows))
        return ((box, self.read(box)) for box in row_bands(self.info.box, rows))

    def _ids(self, patch: Patch) -> Patch:
        values = codes(self.info.name, patch)
        if self.colours is not None and self.ids is not None:
            values = self.ids.astype(self.info.dtype)[np.searchsorted(self.colours, values)]
        return Patch(values.astype(self.info.dtype, copy=False)[None], None)


def _nearest(start: int, stop: int, step: float, size: int) -> np.ndarray:
    return np.minimum((np.arange(start, stop) + 0.5) * step, size - 1).astype(int)
