"""This module runs `measure` on the prediction, so that objects can be seen while painting."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from skimage.segmentation import find_boundaries

from flowtex.api.pipeline import Pipeline, load
from flowtex.contract.window import Box
from flowtex.io.labels.strokes import SIDE, PlaneIndex, Strokes
from flowtex.paint.crops import Crop
from flowtex.paint.predictor import Predictor
from flowtex.paint.project_file import READING_OPTIONS, ObjectSettings
from flowtex.paint.sections import Section, Subimage
from flowtex.view.distributions import Chart, diameter_chart

MOST_VOXELS = 2**23
"""A frame of up to this size is measured whole. In a larger one, only a part around the view is."""
UNSORTED = 2**16 - 1
"""This is the kind of every object until two kinds have been clicked."""


@dataclass(frozen=True)
class ObjectQuery:
    """This asks for the objects in a part of an image. `clicks` has an item for each image."""

    settings: ObjectSettings
    part: Subimage
    clicks: tuple[Strokes, ...] = ()


@dataclass(frozen=True, eq=False)
class FoundObjects:
    part: Subimage
    numbers: np.ndarray
    """Each voxel of the part has the `id` of its object's row, or 0."""
    table: pd.DataFrame
    kinds: np.ndarray
    """`kinds[id]` is the kind of the object with that `id`."""
    is_whole: bool
    """Whether the part is the whole frame."""

    @property
    def is_sorted(self) -> bool:
        return UNSORTED not in self.counts

    @cached_property
    def diameter_chart(self) -> Chart | None:
        """The report's histogram of diameters, which leaves out the objects that an edge cuts."""
        return diameter_chart(self.table)

    def place_of(self, number: int) -> tuple[tuple[int, ...], int]:
        """Return the z, y and x of an object's middle, and the radius of a ring around it."""
        voxels = np.argwhere(self.numbers == number)
        middle, box = voxels.mean(0).round().astype(int), self.part.box
        radius = np.hypot(*(voxels - middle).T[1:]).max()
        return tuple(np.add(middle, (box.front, box.top, box.left)).tolist()), int(radius) + 4

    def outlines(self, section: Section, plane: PlaneIndex) -> tuple[Crop, np.ndarray] | None:
        """Return a crop of a plane, and an array of the objects' outlines there, labelled by kind.

        Return None if the plane misses the part that was measured.
        """
        cut = section.subimage(plane, section.box)
        shared = cut.box & self.part.box
        if cut.frame != self.part.frame or not shared.area:
            return None
        numbers = section.flat(self.numbers[shared.within(self.part.box)])
        _, corner = section.locate(cut.frame, (shared.planes.start, shared.top, shared.left))
        edges = find_boundaries(numbers, mode="inner")
        return Crop(Box.of(numbers.shape).moved(*corner)), self.kinds[numbers] * edges

    @cached_property
    def counts(self) -> dict[int, int]:
        """The number of objects of each kind."""
        kinds, counts = np.unique(self.kinds[self.table["id"].to_numpy(int)], return_counts=True)
        return dict(zip(kinds.tolist(), counts.tolist(), strict=True))


def measure_settings(settings: ObjectSettings) -> dict[str, Any]:
    """Return the parameters of `measure`. Without a class, the map numbers its objects already."""
    if settings.class_id is None:
        return {"numbered": True}
    return {"classes": [settings.class_id], "numbered": False, "split": settings.split}


def part_around(frame: Subimage, voxel: tuple[int, ...]) -> Subimage:
    """Return the whole frame if it is small enough, and otherwise a part of it around a voxel.

    The parts lie at fixed positions, so a small move of the view gives the same part again.
    """
    if frame.box.area <= MOST_VOXELS:
        return frame
    depth = min(len(frame.box.planes), 128)
    half = math.isqrt(MOST_VOXELS // depth) // 2 // 32 * 32
    z, y, x = voxel
    # Parts overlap by half, so the voxel is never near a side that is not the image's.
    row, column, layer = round(y / half), round(x / half), round(2 * z / depth)
    front = max(min((layer - 1) * depth // 2, len(frame.box.planes) - depth), 0)
    square = Box(row - 1, column - 1, row + 1, column + 1).refined(half) & frame.box.plane
    return replace(frame, box=square.through(front, front + depth))


class ObjectFinder:
    """This measures objects, and caches them with the predictor's results until the fit changes."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def find(self, image: int, query: ObjectQuery) -> FoundObjects:
        """Return the objects in a part of an image, sorted into kinds if two have been clicked."""
        results = self._predictor.results
        if (found := results.get(key := ("objects", image, query))) is None:
            numbers, table = self._measured(image, query.part, query.settings)
            ids = numbers.values.reshape(query.part.box.shape)
            kinds = np.full(ids.max() + 1, UNSORTED, np.uint16)
            if len(table) and (model := self._kinds_model(query)):
                pixels, inputs = self._pixels(image, query.part, numbers), {"objects": numbers}
                labels = self._raster(model, pixels, "labels", query.part, inputs=inputs)
                kinds[ids] = labels.values.reshape(ids.shape)
            kinds[0] = 0
            is_whole = query.part.box == self._predictor.images[image].section.whole
            found = FoundObjects(query.part, ids, table, kinds, is_whole)
            results.put(key, found, ids.nbytes)
        return found

    def _measured(
        self, image: int, part: Subimage, settings: ObjectSettings
    ) -> tuple[xr.DataArray, pd.DataFrame]:
        """Return the numbered objects in a part of an image, and their table."""
        predictor, key = self._predictor, ("measured", image, part, settings)
        if (found := predictor.results.get(key)) is None:
            first = next(iter(predictor.pipeline.graph.outputs))
            labels = predictor.predict(image, part, [first])[first]
            measure, least = load("measure", measure_settings(settings)), settings.min_area
            with predictor.worker.muted():  # Its warnings would name an array, and not a file.
                table = measure.table(labels, "objects", min_area=least, **self._options)
                found = self._raster(measure, labels, "numbers", part, min_area=least), table
            predictor.results.put(key, found, found[0].nbytes)
        return found

    def _kinds_model(self, query: ObjectQuery) -> Pipeline | None:
        """Train `classify-objects` on the parts of the images that have clicks."""
        clicked = {kind for clicks in query.clicks for kind in clicks.pixels}
        if not query.settings.sort or len(clicked) < 2:
            return None
        results, key = self._predictor.results, ("kinds", query.settings, query.clicks)
        if (model := results.get(key)) is None:
            pairs = []
            for image, clicks in enumerate(query.clicks):
                for part in dict.fromkeys(self._parts_with(image, clicks)):
                    numbers, _ = self._measured(image, part, query.settings)
                    ids = numbers.copy(data=part.read(clicks.read).reshape(numbers.shape))
                    pixels = self._pixels(image, part, numbers)
                    pairs.append((pixels, ids.drop_attrs(deep=False), {"objects": numbers}))
            model = load("classify-objects").train(pairs, holdout=False, **self._options)
            results.put(key, model, 1)
        return model

    def _parts_with(self, image: int, clicks: Strokes) -> Iterator[Subimage]:
        section = self._predictor.images[image].section
        for plane, squares in clicks.planes.items():
            z = section.subimage(plane, section.box).box.front
            for row, column in squares:
                voxel = z, row * SIDE + SIDE // 2, column * SIDE + SIDE // 2
                yield part_around(section.frame(plane), voxel)

    def _pixels(self, image: int, part: Subimage, like: xr.DataArray) -> xr.DataArray:
        reader = self._predictor.images[image]
        pixels = part.read(reader.read).reshape(-1, *like.shape)
        coords = {**like.coords, "channel": list(reader.info.channels)}
        return xr.DataArray(pixels, coords, ("channel", *like.dims))

    def _raster(
        self, pipeline: Pipeline, given: xr.DataArray, output: str, part: Subimage, **options: Any
    ) -> xr.DataArray:
        box = Box(0, 0, *given.shape[-2:])
        roi = box if part.z_axis is None else box.through(0, len(part.box.planes))
        with pipeline.interactive(given, **options, **self._options) as live:
            return live.predict(roi, output)

    @property
    def _options(self) -> dict[str, Any]:
        """The options without those for reading, which have been applied to the arrays already."""
        return {k: v for k, v in self._predictor.options.items() if k not in READING_OPTIONS}
