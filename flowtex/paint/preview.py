"""This module computes what the window asks to show, the most urgent results first.

`Previewer.answer` runs on a worker. A newer request interrupts it, and reuses what it has computed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from flowtex.contract.window import Box, cells
from flowtex.io.labels.strokes import PlaneIndex, Strokes
from flowtex.paint import doubt
from flowtex.paint.graphs import viewable_names
from flowtex.paint.objects import ObjectFinder, ObjectQuery
from flowtex.paint.predictor import Predictor, Setup, pixels_of
from flowtex.paint.sections import XY, Section, Subimage
from flowtex.paint.worker import Activity, Updates, Worker

LARGEST_VIEW = 5120**2
"""A view of up to this many pixels is predicted whole, which is enough for a photograph."""
CENTRAL_SIDE = 2048
"""A larger view is predicted only within a square of this side."""
LATTICE = 32
"""Predicted regions start at multiples of this, so that a slight pan needs no new prediction."""
PIECE = 1024
"""A region is predicted and shown in pieces of at most this side."""
PIECES_BEFORE_SCORE = 4
PAUSE = 0.7
"""Scoring waits for this many seconds without a stroke, so that it does not delay the next one."""


@dataclass(frozen=True)
class LayerSource:
    """This names the output or inner node that a layer shows, and picks one raster of it."""

    name: str
    position: Mapping[str, int] = field(default_factory=dict)
    """The index along each further dim, which is 0 where none is given."""
    class_id: int | None = None
    """This picks the plane of a class. The id is the one that outputs have."""


@dataclass(frozen=True)
class Request:
    """A request describes everything that the window wants to show."""

    setup: Setup
    strokes: tuple[Strokes, ...]
    image: int
    section: Section
    plane: PlaneIndex
    region: Box
    layers: Mapping[str, LayerSource]
    objects: ObjectQuery | None = None
    volume: tuple[Subimage, int] | None = None
    """The 3-D view needs this part of the volume, and shows the class with this id."""
    visited: tuple[doubt.DoubtfulPlace, ...] | None = None
    """The search for the most doubtful place skips these. None means that no search is wanted."""
    focus: Box | None = field(default=None, compare=False)
    """The last stroke was made here."""


class LayerPart(NamedTuple):
    """This is one piece of a layer's content."""

    layer: str
    box: Box
    values: np.ndarray
    """This 2-D array holds the box's pixels. If they are labels, they have the strokes' ids."""
    dims: dict[str, list[str]]
    """The result's dims other than z, y and x, each with the captions for its slider."""
    classes: tuple[int, ...]
    """The ids of its labels, if they stand for classes."""


class EmptyLayers(NamedTuple):
    """These layers have nothing to show until two classes are painted."""

    layers: list[str]


class VolumeData(NamedTuple):
    """This holds the pixels and the prediction of a part of a volume, for the 3-D view."""

    part: Subimage
    pixels: np.ndarray
    """The displayed bands, as `(band, z, y, x)`."""
    labels: np.ndarray | None


class ImageWarnings(NamedTuple):
    """These are the model's warnings about an image that has no strokes."""

    image: str
    notices: list[str]


def predicted_region(view: Box, whole: Box) -> Box:
    """Return the part of a view to predict. A huge view would take hours, so take its middle."""
    if view.area > LARGEST_VIEW:
        y, x = (view.top + view.bottom) // 2, (view.left + view.right) // 2
        view &= Box(y, x, y, x).grown(CENTRAL_SIDE // 2)
    return view.aligned(LATTICE) & whole


def split_region(region: Box, focus: Box | None = None) -> list[Box]:
    """Cut a region into pieces of about equal size, sorted by their distance from `focus`."""
    if not region.area:
        return []
    near = focus if focus and (focus & region).area else region

    def spans(part: slice) -> list[tuple[int, int]]:
        size = part.stop - part.start
        side = cells(size, cells(size, PIECE) * LATTICE) * LATTICE
        return [
            (start, min(start + side, part.stop)) for start in range(part.start, part.stop, side)
        ]

    def distance(box: Box) -> float:
        down = box.top + box.bottom - near.top - near.bottom
        return np.hypot(down, box.left + box.right - near.left - near.right)

    rows, columns = map(spans, region.slices)
    boxes = (Box(top, left, bottom, right) for top, bottom in rows for left, right in columns)
    return sorted(boxes, key=distance)


class Previewer:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._predictor = worker, Predictor(worker)
        self._objects = ObjectFinder(self._predictor)
        self._checked_images: set[tuple[Any, ...]] = set()

    def close(self) -> None:
        self._predictor.close()

    def answer(self, request: Request) -> Updates:
        """Yield the loaded pipeline, and then each result as soon as it is computed.

        The layers near the last stroke come first. The score, the rest of the layers, the objects
        and the warnings about other images follow.
        """
        predictor = self._predictor
        predictor.load(request.setup)
        yield predictor.chosen
        graph = predictor.pipeline.graph
        painted = {label for strokes in request.strokes for label in strokes.pixels}
        learns_from_strokes = bool(graph.trainable) and not graph.learns_objects
        can_fit = learns_from_strokes and len(painted) >= 2
        if not can_fit:
            predictor.drop_fit()
        elif predictor.needs_fit(request.strokes):
            yield Activity("learning from the strokes")
            predictor.fit(request.strokes)
        if request.visited is not None and predictor.can_predict(doubt.OUTPUT):
            yield from doubt.search(predictor, request.strokes, request.visited)

        known = viewable_names(graph)
        layers = {key: each for key, each in request.layers.items() if each.name in known}
        empty = [key for key, each in layers.items() if not predictor.can_predict(each.name)]
        yield EmptyLayers(empty)
        layers = {key: each for key, each in layers.items() if key not in empty}
        boxes = split_region(request.region, request.focus)
        if can_fit and not predictor.score:
            yield from self._layers(request, boxes[:PIECES_BEFORE_SCORE], layers)
            yield Activity("")
            self._worker.sleep(PAUSE)
            predictor.complete_fit()
        yield predictor.score
        yield from self._layers(request, boxes, layers)

        has_map = predictor.can_predict(first := next(iter(graph.outputs))) and first in known
        if request.volume:
            yield self._volume_data(request, request.volume[0], first if has_map else None)
        if request.objects and has_map:
            yield Activity("finding the objects")
            yield self._objects.find(request.image, request.objects)
        yield Activity("")
        if can_fit:
            yield from self._image_warnings(request)
        elif learns_from_strokes and request.section.name == XY:  # Get ready for the first fit.
            for box in boxes[:PIECES_BEFORE_SCORE]:
                predictor.prepare(request.image, request.section.subimage(request.plane, box))
                yield None

    def _layers(
        self, request: Request, boxes: list[Box], layers: Mapping[str, LayerSource]
    ) -> Iterator[Activity | LayerPart]:
        names, section = sorted({each.name for each in layers.values()}), request.section
        for count, box in enumerate(boxes if layers else ()):
            yield Activity("predicting", count, len(boxes))
            part = section.subimage(request.plane, box)
            found = self._predictor.predict(request.image, part, names)
            for layer, source in layers.items():
                array = found[source.name]
                further = map(str, array.dims[section.is_volume : -2])
                dims = {dim: list(map(_caption, array[dim].values)) for dim in further}
                classes = tuple(n or array.attrs["nodata"] for n in array.attrs.get("classes", ()))
                values = pixels_of(_raster(array, list(dims), source), part)
                yield LayerPart(layer, box, section.flat(values), dims, classes)

    def _volume_data(self, request: Request, part: Subimage, output: str | None) -> VolumeData:
        reader = request.setup.images[request.image]
        pixels = part.read(lambda plane, box: reader.read(plane, box)[reader.bands[:3]])
        if not output:
            return VolumeData(part, pixels, None)
        array = self._predictor.predict(request.image, part, [output])[output]
        return VolumeData(part, pixels, pixels_of(array, part) if array.dtype.kind == "u" else None)

    def _image_warnings(self, request: Request) -> Iterator[ImageWarnings]:
        """Yield the model's warnings about each image that has no strokes.

        An image is checked again only when the set of painted images has changed.
        """
        images = request.setup.images
        painted = tuple(
            e.name for e, own in zip(images, request.strokes, strict=True) if own.planes
        )
        for index in dict.fromkeys([request.image, *range(len(images))]):
            case = painted, images[index]
            if not request.strokes[index].planes and case not in self._checked_images:
                with self._worker.muted():
                    notices = self._predictor.warnings_about(index)
                self._checked_images = {
                    each for each in self._checked_images if each[0] == painted
                } | {case}
                yield ImageWarnings(images[index].name, notices)


def _caption(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, np.floating) else str(value)


def _raster(array: xr.DataArray, further: list[str], source: LayerSource) -> xr.DataArray:
    """Pick a position along each of the `further` dims."""
    position = {dim: min(source.position.get(dim, 0), array.sizes[dim] - 1) for dim in further}
    ids = next((each for name, each in array.coords.items() if "class_id" in str(name)), None)
    if source.class_id is not None and ids is not None:
        if source.class_id not in ids:  # It has no strokes yet.
            return xr.zeros_like(array.isel(position))
        position[str(ids.dims[0])] = ids.values.tolist().index(source.class_id)
    return array.isel(position)
