"""Read a label image as the numbers that it stores, with its no data and its class names."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import psutil

from flowtex.contract.object_ids import CLASS_BASE
from flowtex.errors import FlowtexError, size_text
from flowtex.io.converted import Converted
from flowtex.io.image import (
    Class,
    Colour,
    ImageInfo,
    Legend,
    Patch,
    ReadOptions,
    Source,
    sample_boxes,
)
from flowtex.io.runs import totals
from flowtex.io.sources import open_source
from flowtex.io.sources.raster import LARGEST_WINDOWED_CHUNK, Raster
from flowtex.io.sources.source import RasterSource

MOST_COLOURS = 256
DARKEST_COLOUR = 32
"""Three bands that all stay below this hold ids, since nobody paints in such dark colours."""
HOW_TO_SAVE = (
    "Draw with a hard pencil, resize by nearest neighbour only, and save as PNG or TIFF "
    "from the original drawing."
)

NodataAsLabel = Literal["nothing", "zero", "all"]
"""This says which of a file's no-data values count as labels: none of them, only 0, or all."""


def open_stored(labels: Any, reading: ReadOptions) -> RasterSource:
    """Open a file or array without applying any palette, scale or offset."""
    source = open_source(labels, replace(reading, ids=True))
    if source.raster.lossy:
        raise FlowtexError(
            f"{source.name}: JPEG is lossy, and its false shades would be read as labels. "
            f"{HOW_TO_SAVE}"
        )
    return source


def as_classes(source: RasterSource) -> Source:
    """Return the source itself or, if it holds classified objects, their classes."""
    classified = source.raster.numbered and source.raster.legend
    return Converted.of([source], _class_ids) if classified else source


def _class_ids(patch: Patch) -> Patch:
    return Patch(patch.pixels % CLASS_BASE, patch.valid)


@dataclass(frozen=True, eq=False)
class LabelImage:
    """This is one plane of a label image. A pixel's value is its id or, in RGB, `0xRRGGBB`."""

    values: Source
    raster: Raster
    """The file's header."""
    coloured: bool
    is_result: bool
    """Whether flowtex wrote the file as labels, and so recorded its classes and its no data."""

    @classmethod
    def of(
        cls, labels: Any, reading: ReadOptions, keeps: NodataAsLabel = "nothing"
    ) -> "LabelImage":
        """Open one plane. NaN, negative values and a model's own no data are never labels."""
        source = open_stored(labels, reading)
        info, raster, coloured = source.info, source.raster, len(source.info.channels) == 3
        if len(info.channels) not in (1, 3):
            raise FlowtexError(
                f"{info.name}: labels are one band of ids or three of colour, and this has "
                f"{len(info.channels)}. Pick one with --bands, or save it as a file of its own."
            )
        is_result = raster.ours and not coloured and info.dtype.kind == "u"
        overruled = keeps == "all" or (keeps == "zero" and raster.nodata == (0,) and not is_result)
        dtype = np.dtype("u4" if coloured else "i8" if info.dtype.kind == "f" else info.dtype)
        arguments = info.name, overruled and not (is_result and raster.legend)
        given = [as_classes(source)]
        values = Converted.of(given, _values, *arguments, channels=("labels",), dtype=dtype)
        return cls(values, raster, coloured, is_result)

    @property
    def name(self) -> str:
        return self.values.info.name

    @property
    def has_holes(self) -> bool:
        return self.areas.total() < self.values.info.box.area

    @cached_property
    def areas(self) -> Counter[int]:
        """The number of valid pixels of each value.

        A result that records its classes is not read, and each class counts as 1.
        """
        if self.is_result and self.raster.legend:
            return Counter(self.raster.legend.keys())
        areas: Counter[int] = Counter()
        for patch in self.patches():
            areas.update(totals(patch.valid_values()))
            if self.coloured and len(areas.keys() - {0}) > MOST_COLOURS:
                raise FlowtexError(
                    f"{self.name}: it has over {MOST_COLOURS} colours. If it is a photograph, give "
                    "the labels in its place. If it is a mask, it was anti-aliased or saved with "
                    f"loss. {HOW_TO_SAVE}"
                )
        colours = np.array([unpack_colour(value) for value in areas] if self.coloured else [[0]])
        if colours.size and colours.max() < DARKEST_COLOUR and np.ptp(colours, axis=1).any():
            raise FlowtexError(
                f"{self.name}: its three bands hold ids and not colours. If they are planes, give "
                "--axes zyx. Otherwise pick one with --bands, or save it as a file of its own."
            )
        return areas

    def patches(self) -> Iterator[Patch]:
        """Yield all the values, in pieces that are cheap to read."""
        values, info = self.values, self.values.info
        if info.chunk_bytes > psutil.virtual_memory().available:
            raise FlowtexError(
                f"{info.name}: decoding it takes {size_text(info.chunk_bytes)}, more than is free. "
                "Convert it to a tiled TIFF or zarr."
            )
        if info.windowed:
            return map(values.read, info.box.tiles(1024))
        return (patch for _, patch in values.pieces(2**20 // info.width + 8))

    def shown(self, value: int) -> Colour | None:
        """Return a value's colour in an RGB image or in the palette."""
        if self.coloured:
            return unpack_colour(value)
        palette = self.raster.palette
        if palette is None or not 0 <= value < len(palette):
            return None
        red, green, blue = (palette[value, :3] >> 8 * (palette.itemsize - 1)).tolist()
        return red, green, blue

    def legend(self, values: Iterable[int]) -> Legend:
        """Return the names and colours that the file gives to those values."""
        legend = {n: self.raster.legend.get(n, Class(str(n))) for n in values if not self.coloured}
        return {n: Class(each.name, self.shown(n) or each.colour) for n, each in legend.items()}


def unpack_colour(value: int) -> Colour:
    return value >> 16, value >> 8 & 255, value & 255


def numbers_objects(areas: Counter[int]) -> bool:
    """Tell whether there are too many ids to be classes, so that they must number objects."""
    return len(areas) > 256 or (len(areas) > 32 and areas.most_common(1)[0][0] == 0)


def sample_values(source: Source) -> list[np.ndarray]:
    """Return the valid values of a few squares of the first band, if those are cheap to read."""
    if not is_cheap(source.info):
        return []
    return [source.read(box).valid_values() for box in sample_boxes(source.info.box, 128, 4)]


def is_cheap(info: ImageInfo) -> bool:
    """Return whether a window can be read without decoding much more."""
    return info.windowed or info.box.area <= LARGEST_WINDOWED_CHUNK


def _values(name: str, keeps_no_data: bool, patch: Patch) -> Patch:
    pixels, valid = patch
    if keeps_no_data and valid is not None:
        valid = valid | ((pixels >= 0) & (pixels < 2**32)).all(0)
    if pixels.dtype.kind in "iu" and len(pixels) == 1:
        return Patch(pixels, valid)
    pixels = pixels if valid is None else np.where(valid, pixels, 0)
    if len(pixels) == 1:
        with np.errstate(invalid="ignore"):
            ids = pixels.astype(np.int64)
        if (wrong := pixels[ids != pixels]).size:
            raise FlowtexError(
                f"{name}: labels are whole numbers, and this holds {wrong[0]:g}. "
                "If it was resized, use nearest neighbour."
            )
        return Patch(ids, valid)
    eight = pixels
    if pixels.dtype == np.uint16:  # A colour of 16 bits is one of 8 bits times 257, or times 256.
        eight = np.where((pixels % 257 == 0) | (pixels % 256 == 0), pixels >> 8, pixels)
    if pixels.dtype.kind == "f" or eight.max() > 255 or eight.min() < 0:
        raise FlowtexError(
            f"{name}: labels are one band of ids, or colours in 8 or 16 bits, and this is three "
            f"bands of {pixels.dtype}. If they are planes, give --axes zyx."
        )
    red, green, blue = eight.astype(np.uint32)
    return Patch((red << 16 | green << 8 | blue)[None], valid)


def renumbered(
    values: Source, ids: Mapping[int, int], unlabelled: Iterable[int], option: str = "--unlabelled"
) -> Converted:
    """Return a source of unsigned ids, which is no data at the values that are `unlabelled`.

    `ids` maps values to ids, and any other value is its own id. If a value cannot be an id, the
    error suggests `option` for marking it as no label.
    """
    changes = sorted((value, label) for value, label in ids.items() if value != label)
    width = values.info.dtype.itemsize
    if ids:  # A few classes need no wide type.
        width = max(np.min_scalar_type(max(ids.values())).itemsize, width if width <= 2 else 1)
    dtype, unlabelled = np.dtype(f"u{min(width, 4)}"), sorted(unlabelled)
    arguments = changes, unlabelled, dtype, values.info.name, option
    source = Converted.of([values], _renumbered, *arguments, dtype=dtype, maskable=True)
    return replace(source, labels_everywhere=0 not in unlabelled)


def _renumbered(
    changes: list[tuple[int, int]],
    unlabelled: list[int],
    dtype: np.dtype,
    name: str,
    option: str,
    patch: Patch,
) -> Patch:
    values, valid = patch.pixels[0], patch.valid
    for value in unlabelled:
        valid = values != value if valid is None else valid & (values != value)
    if values.dtype.kind == "i" or values.itemsize > 4:
        held = values if valid is None else values * valid
        check_ids(name, int(held.min()), int(held.max()), 2**32 - 1, option)
    ids = values.astype(dtype, copy=bool(changes))
    if len(changes) <= 8:
        for value, label in changes:
            np.putmask(ids, values == value, label)
    else:
        known, labels = np.array(changes).T
        places = np.searchsorted(known, values).clip(max=len(known) - 1)
        ids = np.where(known[places] == values, labels.astype(dtype)[places], ids)
    return Patch(ids[None], valid)


def check_ids(name: str, lowest: int, highest: int, limit: int, option: str) -> None:
    if lowest < 0 or highest > limit:
        wrong = lowest if lowest < 0 else highest
        raise FlowtexError(
            f"{name}: it holds {wrong:,}, and no label has an id below 0 or above {limit:,}. If "
            f"that value means no label, give {option} {wrong}. Otherwise number the labels from 1."
        )
