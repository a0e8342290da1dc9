"""Label images: grey or indexed ids, or a colour for each class."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Class, Colour, ImageInfo, Legend, Patch, ReadOptions, Source
from flowtex.io.labels.census import MEND, census, codes
from flowtex.io.labels.numbering import LARGEST_CLASS
from flowtex.io.sources import open_source
from flowtex.io.sources.axes import Following
from flowtex.io.sources.resampled import Nearest
from flowtex.io.sources.source import RasterSource, row_bands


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

    def check_ids(self) -> None:
        info = self.source.info
        largest = np.iinfo(info.dtype).max if _is_result(self.source) else self.found.max(initial=0)
        if not self.colours and largest > LARGEST_CLASS:
            raise FlowtexError(
                f"{info.name}: its ids reach {largest:,}, and a class's is at most "
                f"{LARGEST_CLASS:,}. Number the classes from 1, not each object."
            )

    def numbered(self, ids: list[int]) -> Source:
        """The ids on the image's grid. `ids` has one for each of `colours`."""
        stored = self.source.info
        dtype = np.min_scalar_type(max(ids) if ids else self.found.max(initial=0))
        if _is_result(self.source):
            dtype = stored.dtype
        info = replace(stored, channels=("labels",), dtype=dtype, maskable=False)
        colours = np.insert(self.found, 0, 0) if ids else None
        fine = MaskSource(self.source, info, colours, np.array([0, *ids], dtype))
        height, width, placement = self.image.height, self.image.width, self.image.placement
        coarse = replace(info, height=height, width=width, placement=placement)
        if coarse.box == stored.box:
            return replace(fine, info=coarse)
        return Nearest.of(fine, coarse, (placement.base[4], placement.base[0]))


def open_mask(labels: Any, image: ImageInfo | None, reading: ReadOptions) -> Mask:
    source = open_source(labels, Following(image=reading), ids=True)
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
    found = np.empty(0, np.uint32) if _is_result(source) else census(source)
    return Mask(source, image or info, found)


def _is_result(source: RasterSource) -> bool:
    """Labels that flowtex wrote need no census: their classes are on record, their speckle true."""
    info = source.info
    return source.raster.ours and len(info.channels) == 1 and info.dtype.kind == "u"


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
    if labels.lies_apart_from(image):
        raise FlowtexError(
            f"{labels.name} lies elsewhere on the map than {image.name}, or has another CRS. "
            "Warp it onto the image's grid by nearest neighbour."
        )


@dataclass(frozen=True, eq=False)
class MaskSource:
    mask: RasterSource
    info: ImageInfo
    colours: np.ndarray | None
    """Sorted codes, or None if the mask holds ids."""
    ids: np.ndarray
    """One for each of `colours`."""

    def fingerprint(self) -> str:
        return digest(self.mask.fingerprint(), self.ids.tolist())

    def read(self, box: Box) -> Patch:
        return self._ids(self.mask.read(box))

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        return ((box, self._ids(patch)) for box, patch in self.mask.pieces(rows))

    def _ids(self, patch: Patch) -> Patch:
        pixels, valid = patch
        ids = np.empty(pixels.shape[1:], self.info.dtype)
        # In bands, as a colour takes 20 bytes a pixel on its way to an id.
        for box in row_bands(Box.of(ids.shape), 2**18 // ids.shape[1] + 1):
            band = Patch(pixels[:, *box.slices], None if valid is None else valid[box.slices])
            values = codes(self.info.name, band)
            if self.colours is not None:
                values = self.ids[np.searchsorted(self.colours, values)]
            ids[box.slices] = values
        return Patch(ids[None], None)
