"""This module answers the window's requests: it says what is computed, and in which order.

`Previewer.answer` runs on a worker. A newer request interrupts it, and goes on from there.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from flowtex.contract.window import Box, cells
from flowtex.io.labels.strokes import PlaneIndex, Strokes
from flowtex.paint import doubt
from flowtex.paint.crops import Crop
from flowtex.paint.graphs import showable
from flowtex.paint.objects import ObjectFinder, ObjectQuery
from flowtex.paint.predictor import Predictor, Setup, pixels_of, voxels_of
from flowtex.paint.sections import XY, Section, Subimage
from flowtex.paint.worker import Activity, Updates, Worker

LARGEST_VIEW = 5120**2
"""A view of up to this many pixels is predicted whole, which is enough for a photograph."""
MIDDLE = 2048
"""A larger view is predicted only within a square of this side."""
LATTICE = 32
PIECE = 1024
PIECES_BEFORE_SCORE = 4
PAUSE = 0.7
"""Scoring waits for this many seconds without a stroke, so that it does not delay the next one."""


@dataclass(frozen=True)
class LayerSource:
    """A layer shows one raster of an output or inner node."""

    name: str
    position: Mapping[str, int] = field(default_factory=dict)
    """The index along each further dim, which is 0 where none is given."""
    class_id: int | None = None
    """This picks along `class`, by the id that files have."""


@dataclass(frozen=True)
class Request:
    """A request says all that the window would like to show."""

    setup: Setup
    strokes: tuple[Strokes, ...]
    image: int
    section: Section
    plane: PlaneIndex
    region: Box
    layers: Mapping[str, LayerSource]
    objects: ObjectQuery | None = None
    solid: tuple[Subimage, int] | None = None
    """This part of a volume is wanted for the view in 3-D, which shows this class."""
    visited: tuple[doubt.Place, ...] | None = None
    """Giving this asks for the most doubtful place that is not among these."""
    focus: Box | None = field(default=None, compare=False)
    """The last stroke was made here."""


class LayerPart(NamedTuple):
    """This is a part of what a layer should show."""

    layer: str
    crop: Crop
    values: np.ndarray
    """It has rows and columns. Labels have the ids that are painted."""
    dims: dict[str, list[str]]
    """The further dims of what it was cut from, each with its coordinates."""
    classes: tuple[int, ...]
    """The ids of its labels, if they stand for classes."""


class EmptyLayers(NamedTuple):
    """These layers have nothing to show until two classes are painted."""

    layers: list[str]


class Solid(NamedTuple):
    """This is a part of a volume, for the view in 3-D."""

    part: Subimage
    pixels: np.ndarray
    """The bands that are displayed, ahead of z, y and x."""
    labels: np.ndarray | None


class Suitability(NamedTuple):
    """These are the model's warnings about an image that has no strokes."""

    image: str
    notices: list[str]


def region_for(view: Box, whole: Box) -> Box:
    """Return what is predicted of a view. A slide that is seen whole would take hours."""
    if view.area > LARGEST_VIEW:
        y, x = (view.top + view.bottom) // 2, (view.left + view.right) // 2
        view &= Box(y, x, y, x).grown(MIDDLE // 2)
    return view.aligned(LATTICE) & whole


def pieces_of(region: Box, focus: Box | None = None) -> list[Box]:
    """Cut a region into even parts, and put the nearest to `focus` first."""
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
        self._checked: set[tuple[Any, ...]] = set()

    def close(self) -> None:
        self._predictor.close()

    def answer(self, request: Request) -> Updates:
        """Yield the pipeline, then what the user waits for, and then what can wait."""
        predictor = self._predictor
        predictor.load(request.setup)
        yield predictor.chosen
        graph = predictor.pipeline.graph
        painted = {label for strokes in request.strokes for label in strokes.pixels}
        follows_brush = bool(graph.trainable) and not graph.learns_objects
        learns = follows_brush and len(painted) >= 2
        if not learns:
            predictor.unlearn()
        elif predictor.needs_fit(request.strokes):
            yield Activity("learning from the strokes")
            predictor.fit(request.strokes)
        if request.visited is not None and predictor.can_predict(doubt.OUTPUT):
            yield from doubt.search(predictor, request.strokes, request.visited)

        known = showable(graph)
        layers = {key: each for key, each in request.layers.items() if each.name in known}
        empty = [key for key, each in layers.items() if not predictor.can_predict(each.name)]
        yield EmptyLayers(empty)
        layers = {key: each for key, each in layers.items() if key not in empty}
        boxes = pieces_of(request.region, request.focus)
        if learns and not predictor.score:
            yield from self._layers(request, boxes[:PIECES_BEFORE_SCORE], layers)
            yield Activity("")
            self._worker.sleep(PAUSE)
            predictor.complete()
        yield predictor.score
        yield from self._layers(request, boxes, layers)

        has_map = predictor.can_predict(first := next(iter(graph.outputs))) and first in known
        if request.solid:
            yield self._solid(request, request.solid[0], first if has_map else None)
        if request.objects and has_map:
            yield Activity("finding the objects")
            yield self._objects.found(request.image, request.objects)
        yield Activity("")
        if learns:
            yield from self._suitability(request)
        elif follows_brush and request.section.name == XY:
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
                dims = {dim: list(map(_tick, array[dim].values)) for dim in further}
                classes = tuple(n or array.attrs["nodata"] for n in array.attrs.get("classes", ()))
                raster = _raster(array, list(dims), source)
                stride = array.attrs["stride"] if section.name == XY else 1
                values = (voxels_of if section.name == XY else pixels_of)(raster, part)
                crop = Crop(box.coarsened(stride), stride)
                yield LayerPart(layer, crop, section.flat(values), dims, classes)

    def _solid(self, request: Request, part: Subimage, output: str | None) -> Solid:
        reader = request.setup.images[request.image]
        pixels = part.read(lambda plane, box: reader.read(plane, box)[reader.bands[:3]])
        if not output:
            return Solid(part, pixels, None)
        array = self._predictor.predict(request.image, part, [output])[output]
        return Solid(part, pixels, pixels_of(array, part) if array.dtype.kind == "u" else None)

    def _suitability(self, request: Request) -> Iterator[Suitability]:
        """Check each image without strokes, once for each set of those with strokes."""
        images = request.setup.images
        painted = tuple(
            e.name for e, own in zip(images, request.strokes, strict=True) if own.planes
        )
        for index in dict.fromkeys([request.image, *range(len(images))]):
            case = painted, images[index]
            if not request.strokes[index].planes and case not in self._checked:
                with self._worker.muted():
                    notices = self._predictor.notices(index)
                self._checked = {each for each in self._checked if each[0] == painted} | {case}
                yield Suitability(images[index].name, notices)


def _tick(value: Any) -> str:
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
