"""A map of classes of any size, which is read one window at a time."""

from collections import Counter
from collections.abc import Container, Iterator, Sized
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flowtex.api.options import Options
from flowtex.contract.window import BLOCK, Box
from flowtex.errors import FlowtexError
from flowtex.io.ground import Ground
from flowtex.io.image import Class, ImageInfo, Legend, Patch, Source, plane_example
from flowtex.io.labels import open_prediction
from flowtex.io.legend import has_names
from flowtex.io.runs import totals

NO_DATA = -1
MOST_CLASSES = 1000


@dataclass(frozen=True)
class MapWindow:
    """This is one rectangle of a map, with the ground area of its pixels."""

    box: Box
    ids: np.ndarray
    """The class of each pixel, or `NO_DATA`."""
    pixel_areas: np.ndarray | float

    def totals(self) -> tuple[Counter[int], Counter[int]]:
        """Return the number of pixels and the area of each class."""
        pixels = totals(self.ids.ravel())
        check_class_count(pixels)
        if isinstance(self.pixel_areas, np.ndarray):
            areas = totals(self.ids.ravel(), self.pixel_areas.ravel())
        else:
            areas = {label: count * float(self.pixel_areas) for label, count in pixels.items()}
        kept = [label for label in pixels if label != NO_DATA and areas[label] > 0]
        return Counter({n: pixels[n] for n in kept}), Counter({n: areas[n] for n in kept})


def check_class_count(classes: Sized) -> None:
    if len(classes) > MOST_CLASSES:
        raise FlowtexError(
            f"the map has over {MOST_CLASSES:,} different values. Give a map of classes, and not "
            "an image or numbered objects."
        )


@dataclass(frozen=True)
class ClassMap:
    source: Source
    legend: Legend
    ground: Ground
    fill: float | None
    """A value that is no data, although the file does not say so."""

    @classmethod
    def open(cls, path: str, options: Options) -> Self:
        reading = options.reading
        planes, legend, _ = open_prediction(path, reading, "nothing")
        info = planes[0].info
        if planes[1:]:
            raise FlowtexError(
                f"{path} is a stack. Pick one map, such as {plane_example(info.stack)}."
            )
        if not has_names(legend):
            check_class_count(legend)
        legend = {label: each for label, each in legend.items() if label != reading.fill}
        opened = cls(planes[0], legend, Ground(info.placement, info.box), reading.fill)
        for window in () if legend else opened.windows():  # A map of clusters lists no classes.
            legend |= {label: Class(str(label)) for label in window.totals()[0]}
            check_class_count(legend)
        return replace(opened, legend=legend)

    @property
    def info(self) -> ImageInfo:
        return self.source.info

    def windows(self, only: Container[Box] | None = None) -> Iterator[MapWindow]:
        """Yield windows that cover the map, or `only` some of them, always in the same order."""
        info = self.info
        if info.windowed:
            boxes = (box for box in info.box.tiles(BLOCK) if only is None or box in only)
            return (self._window(box, self.source.read(box)) for box in boxes)
        bands = self.source.pieces(BLOCK**2 // info.width + 1)
        return (self._window(*band) for band in bands if only is None or band[0] in only)

    def _window(self, box: Box, patch: Patch) -> MapWindow:
        ids = patch.pixels[0].astype(np.promote_types(patch.pixels.dtype, np.int8))
        if patch.valid is not None:
            np.putmask(ids, ~patch.valid, NO_DATA)
        if self.fill is not None:
            np.putmask(ids, ids == self.fill, NO_DATA)
        return MapWindow(box, ids, self.ground.areas(box))

    def area_unit(self) -> tuple[str, float]:
        """Return the unit in which areas are shown to people, and its size in the map's own."""
        return ("ha", 10_000) if self.info.placement.crs else (f"square {self.ground.unit}s", 1)
