"""This module finds where the model is least sure, and so where a stroke would help most."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from flowtex.contract.window import Box, cells
from flowtex.io.labels.strokes import PlaneIndex, Strokes
from flowtex.paint.predictor import Predictor, pixels_of
from flowtex.paint.sections import Section, Subimage
from flowtex.paint.worker import Activity

OUTPUT = "confidence"
WINDOW, WINDOWS = 512, 24
"""One search looks at this many squares of this side, however large the images are."""
PATCH = 33
"""Doubt is averaged over a square of this side, as every border has a thin line of it."""
LEAST_DISTANCE = 96
"""A place lies at least this many pixels from those that were shown before."""


class DoubtfulPlace(NamedTuple):
    image: int
    frame: PlaneIndex
    voxel: tuple[int, int, int]
    """The z, y and x of the place within its frame."""
    doubt: float
    """This is 1 minus the mean confidence around the voxel."""


def search(
    predictor: Predictor, strokes: Sequence[Strokes], visited: Sequence[DoubtfulPlace]
) -> Iterator[Activity | DoubtfulPlace]:
    """Yield the search's progress, and then the most doubtful place.

    Places that are near a stroke, or near one of `visited`, are skipped.
    """
    random = np.random.default_rng([len(visited), sum(each.pixels.total() for each in strokes)])
    order = random.permutation(len(strokes)).tolist()
    by_image = ([(n, w) for w in _windows(predictor.images[n].section, random)] for n in order)
    windows = list(islice(filter(None, chain(*zip_longest(*by_image))), WINDOWS))
    places = []
    for count, (image, part) in enumerate(windows):
        yield Activity("looking for the place of most doubt", count, len(windows))
        confidence = pixels_of(predictor.predict(image, part, [OUTPUT])[OUTPUT], part)[0]
        doubt = ndimage.uniform_filter(np.nan_to_num(1 - confidence), PATCH, mode="constant")
        doubt[ndimage.maximum_filter(part.read(strokes[image].read)[0], PATCH) > 0] = 0
        for old in visited:
            z, y, x = old.voxel
            near = Box(y, x, y + 1, x + 1).grown(LEAST_DISTANCE) & part.box
            if (old.image, old.frame) == (image, part.frame) and z in part.box.planes and near.area:
                doubt[near.within(part.box)] = 0
        row, column = map(int, np.unravel_index(doubt.argmax(), doubt.shape))
        voxel = part.box.front, part.box.top + row, part.box.left + column
        places.append(DoubtfulPlace(image, part.frame, voxel, float(doubt[row, column])))
    yield max(places, key=lambda place: place.doubt)


def _windows(section: Section, random: np.random.Generator) -> Iterator[Subimage]:
    """Yield up to `WINDOWS` squares that do not overlap, picked at random from all the planes."""
    rows, columns = (cells(size, WINDOW) for size in section.box.shape)
    shape = (*(axis.size for axis in section.stack), rows, columns)
    count = int(np.prod(shape))
    for number in random.choice(count, min(count, WINDOWS), replace=False):
        *plane, row, column = map(int, np.unravel_index(number, shape))
        box = Box(row, column, row + 1, column + 1).refined(WINDOW) & section.box
        yield section.subimage(tuple(plane), box)
