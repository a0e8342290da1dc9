"""Drawing a random sample of a map's pixels, with the map's classes as strata."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flowtex.cli.survey.class_map import (
    NO_DATA,
    ClassMap,
    MapWindow,
    check_class_count,
)
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Source


@dataclass(frozen=True)
class Avoided:
    """No point is drawn on these labels, or within `margin` rows and columns of them."""

    labels: Sequence[Source] = ()
    margin: int = 0

    def removed_from(self, window: MapWindow) -> MapWindow:
        for source in self.labels:
            around = window.box.grown(self.margin) & source.info.box
            pixels, valid = source.read(around)
            near = pixels[0] > 0 if valid is None else valid
            if near.any():
                from scipy import ndimage

                near = ndimage.maximum_filter(near, 2 * self.margin + 1)[window.box.within(around)]
                window = replace(window, ids=np.where(near, NO_DATA, window.ids))
        return window


@dataclass(frozen=True)
class SamplingFrame:
    """A sample is drawn from its frame: the pixels that have a class and are not avoided."""

    classes: ClassMap
    avoided: Avoided
    mapped: Mapping[int, float]
    """The area of each class on the whole map."""
    areas: Mapping[int, float]
    """The area of each class within the frame."""
    pixels: Mapping[int, int]
    by_window: Mapping[Box, Mapping[int, float]]

    @classmethod
    def of(cls, classes: ClassMap, avoided: Avoided) -> Self:
        mapped, areas, pixels = Counter[int](), Counter[int](), Counter[int]()
        by_window = {}
        for window in classes.windows():
            totals, free = window.totals(), avoided.removed_from(window)
            counts, by_window[window.box] = totals if free is window else free.totals()
            mapped.update(totals[1])
            areas.update(by_window[window.box])
            pixels.update(counts)
            check_class_count(mapped)
        if not areas:
            cause = "all of it is avoided" if mapped else "no pixel has a class"
            raise FlowtexError(f"{classes.info.name}: {cause}, so there is nothing to sample.")
        return cls(classes, avoided, dict(sorted(mapped.items())), areas, pixels, by_window)

    def allocation(self, standard_error: float, accuracy: float, least: int) -> dict[int, int]:
        """Return how many points each class gets: its share by area, but at least `least`.

        The total is equation 13 of Olofsson and others, with one expected accuracy for all classes.
        """
        density = accuracy * (1 - accuracy) / standard_error**2 / sum(self.mapped.values())
        return {
            label: min(max(math.ceil(round(density * area, 6)), least), self.pixels[label])
            for label, area in self.mapped.items()
        }

    def draw(self, counts: Mapping[int, int], seed: int) -> np.ndarray:
        """Return the class, row and column of each point, in a random order.

        A class's pixels are laid end to end, each as long as its area. That line is cut into as
        many equal parts as there are pixels, and different parts are drawn. So a pixel's chance
        follows its area, and among pixels of one size none is drawn twice.
        """
        random = np.random.default_rng(seed)
        wanted: defaultdict[Box, dict[int, np.ndarray]] = defaultdict(dict)
        boxes = list(self.by_window)
        for label in (label for label, count in counts.items() if count):
            parts = random.choice(self.pixels[label], counts[label], replace=False)
            starts = np.cumsum([0, *(areas[label] for areas in self.by_window.values())])
            within_part = random.uniform(1e-3, 1 - 1e-3, len(parts))  # Clear of rounding errors.
            places = (parts + within_part) * starts[-1] / self.pixels[label]
            windows = starts.searchsorted(places, "right") - 1
            for number in np.unique(windows).tolist():
                wanted[boxes[number]][label] = places[windows == number] - starts[number]
        points = [
            _located(window, label, places)
            for window in map(self.avoided.removed_from, self.classes.windows(wanted))
            for label, places in wanted[window.box].items()
        ]
        return random.permutation(np.concat(points))


def _located(window: MapWindow, label: int, places: np.ndarray) -> np.ndarray:
    """Find the pixels at `places` along the line of all that the window holds of a class."""
    own = np.flatnonzero(window.ids == label)
    if isinstance(window.pixel_areas, np.ndarray):
        found = np.cumsum(window.pixel_areas.ravel()[own]).searchsorted(places, "right")
    else:
        found = (places / window.pixel_areas).astype(int)
    rows, columns = np.unravel_index(own.take(found, mode="clip"), window.box.shape)
    labels = np.full(len(places), label)
    return np.column_stack([labels, rows + window.box.top, columns + window.box.left])
