"""Label images: grey or indexed ids, or a colour for each class."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Class, Colour, ImageInfo, Legend, Patch, ReadOptions, Source
from flowtex.io.labels.census import MEND, census, codes, labelled
from flowtex.io.labels.fit import check_fit, on_grid
from flowtex.io.labels.numbering import LARGEST_CLASS
from flowtex.io.labels.unlabelled import Unlabelled
from flowtex.io.legend import for_nodes, zero_id
from flowtex.io.sources import open_source
from flowtex.io.sources.axes import Following
from flowtex.io.sources.source import RasterSource, row_bands


@dataclass(frozen=True)
class Mask:
    """A label image before its values have ids."""

    source: RasterSource
    image: ImageInfo
    areas: Counter[int]
    """Pixels by id, or by colour as `0xRRGGBB`, leaving out what is declared to be no data."""
    as_stored: bool
    blank: frozenset[int] = field(default_factory=frozenset)
    """The values that are known to be no label."""

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def coloured(self) -> bool:
        return len(self.source.info.channels) == 3

    @property
    def is_result(self) -> bool:
        return _is_result(self.source)

    @property
    def has_holes(self) -> bool:
        return self.areas.total() < self.source.info.box.area

    @property
    def values(self) -> list[int]:
        """Those that may be classes."""
        return sorted(self.areas.keys() - self.blank)

    @property
    def colours(self) -> list[Colour]:
        return [_colour(code) for code in self.values] if self.coloured else []

    @property
    def legend(self) -> Legend:
        """What the file says of its ids."""
        legend = dict(self.source.raster.legend)
        for label in {*self.values, *legend}:
            if colour := self.shown(label):
                legend[label] = Class(legend[label].name if label in legend else str(label), colour)
        return {n: each for n, each in legend.items() if n not in self.blank}

    def shown(self, label: int) -> Colour | None:
        """An id's colour in the palette."""
        palette = self.source.raster.palette
        if palette is None or not 0 <= label < len(palette):
            return None
        red, green, blue = (palette[label, :3] >> 8 * (palette.itemsize - 1)).tolist()
        return red, green, blue

    def ids(self, colours: Mapping[Colour, int]) -> dict[int, int]:
        """The id of each of `values`."""
        return {code: colours[_colour(code)] if self.coloured else code for code in self.values}

    def tally(self, colours: Mapping[Colour, int]) -> Counter[int]:
        return Counter({label: self.areas[code] for code, label in self.ids(colours).items()})

    def without(self, choice: Unlabelled) -> "Mask":
        """With what `choice` names as no label. A grey is both a value and a colour."""

        def chosen(code: int) -> bool:
            if not self.coloured:
                return code in choice.values or (self.shown(code) or (code,) * 3) in choice.colours
            colour = _colour(code)
            return colour in choice.colours or (
                len(set(colour)) == 1 and colour[0] in choice.values
            )

        return replace(self, blank=self.blank | set(filter(chosen, self.areas)))

    def check_ids(self, any_ids: bool) -> None:
        values = [0] if self.coloured else self.values or [0]
        if values[0] < 0:
            raise FlowtexError(
                f"{self.name}: it holds {values[0]}, and no class has an id below 0. If that means "
                f"no label, give --unlabelled {values[0]}."
            )
        largest = np.iinfo(self.source.info.dtype).max if self.is_result else values[-1]
        if largest > (2**32 - 1 if any_ids else LARGEST_CLASS):
            raise FlowtexError(
                f"{self.name}: its ids reach {largest:,}, and a class's is at most "
                f"{LARGEST_CLASS:,}. Number the classes from 1, not each object."
            )

    def numbered(self, colours: Mapping[Colour, int], zero: int) -> Source:
        """The ids on the image's grid: 0 for no label, and `zero` for a class 0."""
        ids = {code: label or zero for code, label in self.ids(colours).items()}
        changes = dict.fromkeys(self.blank, 0) | {c: n for c, n in ids.items() if c != n}
        dtype = np.min_scalar_type(max(ids.values(), default=0))
        if self.is_result:
            dtype = np.promote_types(dtype, self.source.info.dtype)
        changes = {code: changes[code] for code in sorted(changes) if code != changes[code]}
        info = replace(self.source.info, channels=("labels",), dtype=dtype, maskable=False)
        return on_grid(MaskSource(self.source, info, changes, self.as_stored), self.image)


def _colour(code: int) -> Colour:
    return code >> 16, code >> 8 & 255, code & 255


def open_mask(
    labels: Any, image: ImageInfo | None, reading: ReadOptions, choice: Unlabelled | None
) -> Mask:
    source = open_source(labels, Following(image=reading), ids=True)
    info, raster = source.info, source.raster
    if raster.lossy:
        raise FlowtexError(
            f"{info.name}: JPEG is lossy, and its false shades would be read as classes. {MEND}"
        )
    if len(info.channels) not in (1, 3):
        raise FlowtexError(
            f"{info.name}: labels are one band of ids or three of colour, and this has "
            f"{len(info.channels)}."
        )
    if image:
        check_fit(info, image, reading)
    as_stored = bool(choice and choice.as_stored)
    if _is_result(source):
        # Its classes are on record and its speckle is true, so it needs no census.
        as_stored = as_stored and not raster.legend
        ids = {*raster.legend, *(choice.values if choice else ()), *([0] if as_stored else [])}
        blank = [] if as_stored else [zero_id(for_nodes(raster.legend))]
        return Mask(source, image or info, Counter(ids), as_stored, frozenset(blank))
    # A GIS declares 0 to be no data unasked, so naming another value overrules it.
    if choice and choice.values and 0 not in choice.values and raster.nodata == (0,):
        as_stored = True
    return Mask(source, image or info, census(source, as_stored), as_stored)


def _is_result(source: RasterSource) -> bool:
    info = source.info
    return source.raster.ours and len(info.channels) == 1 and info.dtype.kind == "u"


@dataclass(frozen=True, eq=False)
class MaskSource:
    mask: RasterSource
    info: ImageInfo
    changes: dict[int, int]
    """The id of each value that is not its own id."""
    as_stored: bool

    def fingerprint(self) -> str:
        return digest(self.mask.fingerprint(), list(self.changes.items()), self.as_stored)

    def read(self, box: Box) -> Patch:
        return self._ids(self.mask.read(box))

    def occupied(self) -> list[Box] | None:
        return None

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        return ((box, self._ids(patch)) for box, patch in self.mask.pieces(rows))

    def _ids(self, patch: Patch) -> Patch:
        pixels, valid = patch.pixels, labelled(patch, self.as_stored)
        ids = np.empty(pixels.shape[1:], self.info.dtype)
        # In bands, as a colour takes 20 bytes a pixel on its way to an id.
        for box in row_bands(Box.of(ids.shape), 2**18 // ids.shape[1] + 1):
            known = None if valid is None else valid[box.slices]
            ids[box.slices] = self._changed(codes(self.info.name, pixels[:, *box.slices], known))
        if valid is not None:
            ids *= valid
        return Patch(ids[None], None)

    def _changed(self, values: np.ndarray) -> np.ndarray:
        ids = values.astype(self.info.dtype)
        if len(self.changes) <= 8:
            for code, label in self.changes.items():
                np.putmask(ids, values == code, label)
            return ids
        known, labels = np.array(list(self.changes.items())).T
        places = np.searchsorted(known, values).clip(max=len(known) - 1)
        return np.where(known[places] == values, labels[places], ids)
