"""All the slow work behind the window, as generators for one worker at a time.

A worker that is no longer wanted is dropped between two steps, and the next goes on from there.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from flowtex.api.expectations import opened_for_training
from flowtex.api.interactive import Interactive
from flowtex.api.options import Options
from flowtex.api.pipeline import Pipeline
from flowtex.api.training import aspect_of_all
from flowtex.contract.window import Box, cells
from flowtex.graph.graph import Graph
from flowtex.io.image import Legend
from flowtex.io.labels.strokes import Strokes
from flowtex.io.legend import traded
from flowtex.learn.findings import Training
from flowtex.paint.frames import Frame
from flowtex.paint.graphs import GraphChoice, showable
from flowtex.run.progress import Progress

LARGEST_VIEW = 5120**2
"""The pixels in view up to which all are predicted: enough for a camera's photograph."""
MIDDLE = 2048
"""The side of what is predicted of a larger view."""
LATTICE = 32
PIECE = 1024
PIECES_BEFORE_SCORE = 4
PAUSE = 1.0
"""Seconds without a stroke before scoring begins, as the next stroke would have to wait for it."""
KEPT_BYTES = 128_000_000


class Cancelled(BaseException):
    """No `Exception`, so that nothing on its way out takes it for a node's fault."""


class Step(NamedTuple):
    """What the work has come to."""

    text: str
    done: int = 0
    total: int = 0


class Watch(Progress):
    """Keeps what is going on for another thread to look at, and lets that thread stop it."""

    def __init__(self) -> None:
        self.doing: Step | None = None
        self.warnings: list[str] = []
        self.cancelled = False
        self.outdated = False
        """Whether other work waits. That stops only what is `expendable`."""
        self.expendable = False

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def check(self) -> None:
        if self.cancelled or (self.outdated and self.expendable):
            raise Cancelled

    @contextmanager
    def task(self, title: str, total: int) -> Iterator[Callable[[], None]]:
        done = 0

        def advance() -> None:
            nonlocal done
            self.doing = Step(title, done := done + 1, total)
            self.check()

        self.check()
        self.doing = Step(title, 0, total)
        try:
            yield advance
        finally:
            self.doing = None


@dataclass(frozen=True)
class Shown:
    """What a layer shows: one plane of an output or inner node."""

    name: str
    position: Mapping[str, int] = field(default_factory=dict)
    """The index along each further dim, which is 0 where none is given."""
    class_id: int | None = None
    """Picks along `class`, by the id that files have."""


@dataclass(frozen=True)
class Request:
    """What the window would like to show."""

    graph: GraphChoice
    strokes: tuple[Strokes, ...]
    image: int
    plane: Mapping[str, int]
    region: Box
    layers: Mapping[str, Shown]
    focus: Box | None = field(default=None, compare=False)
    """Where the last stroke was made."""


class Piece(NamedTuple):
    layer: str
    frame: Frame
    values: np.ndarray
    """`(y, x)`. Labels have the ids that are painted."""
    dims: dict[str, list[str]]
    """The further dims of what it was cut from, each with its coordinates."""
    classes: tuple[int, ...]
    """The ids of its labels, if they stand for classes."""


class Untaught(NamedTuple):
    """The layers that have nothing to show until two classes are painted."""

    layers: list[str]


News = Graph | Step | Untaught | Piece | Training | None


def region_for(view: Box, whole: Box) -> Box:
    """What is predicted of a view. A slide that is seen whole would take hours."""
    if view.area > LARGEST_VIEW:
        y, x = (view.top + view.bottom) // 2, (view.left + view.right) // 2
        view &= Box(y, x, y, x).grown(MIDDLE // 2)
    return view.aligned(LATTICE) & whole


def pieces_of(region: Box, focus: Box | None = None) -> list[Box]:
    """Even parts of a region, the nearest to `focus` first."""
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


def classes_painted(strokes: Sequence[Strokes]) -> int:
    return len({label for each in strokes for label in each.pixels})


class Previewer:
    def __init__(self, images: Sequence[str], options: Mapping[str, Any]) -> None:
        self.watch = Watch()
        self._images, self._options = list(images), {**options, "progress": self.watch}
        self._in_use = len(images)
        """How many of the images the work in hand knows. Others may have been added since."""
        self._choice: GraphChoice | None = None
        self._pipeline: Pipeline
        self._live: Interactive
        self._fitted: tuple[Strokes, ...] = ()
        self._score: Training | None = None
        self._checked: tuple[Any, ...] = ()
        self._made: dict[tuple[Any, ...], xr.Dataset] = {}
        """Kept so that a slider or another class needs no new prediction."""

    @property
    def model_classes(self) -> Legend:
        """The classes of the loaded graph if it is a trained model, and otherwise none."""
        return self._pipeline.model.legend

    def close(self) -> None:
        if self._choice:
            self._choice, self._fitted, self._score, self._made = None, (), None, {}
            self._live.close()

    def load(self, choice: GraphChoice) -> Graph:
        if choice != self._choice:
            self.close()
            self._pipeline = choice.load()
            self._live = self._pipeline.interactive(self._images[: self._in_use], **self._options)
            self._choice = choice
        return self._pipeline.graph

    def check_joins(self, image: str) -> None:
        """Refuse an image that cannot train one model with the others. Any thread may call it."""
        if self._pipeline.graph.trainable:
            options = Options.of(**self._options)
            given = [(each, options.for_image(each)) for each in (*self._images, image)]
            graph = self._pipeline.adapted(None, given[0][1]).graph.by_plane(False)
            aspect_of_all(graph, opened_for_training(graph, given, options), options)

    def add(self, image: str) -> None:
        """Add an image, for the first work that brings its strokes. Any thread may call it."""
        self._images.append(image)

    def follow(self, request: Request) -> Iterator[News]:
        """Bring the layers and the score up to date."""
        self._use_images(len(request.strokes))
        if self._fitted and self._pipeline.model.learned and classes_painted(request.strokes) < 2:
            self.close()  # A model that was opened as the graph has its own answer again.
        yield (graph := self.load(request.graph))
        taught = bool(graph.trainable) and classes_painted(request.strokes) >= 2
        if taught and [e.planes for e in request.strokes] != [e.planes for e in self._fitted]:
            yield Step("Learning from the strokes")
            self._fit(request.strokes)
        known = showable(graph)
        layers = {key: each for key, each in request.layers.items() if each.name in known}
        untrained = self._pipeline.untrained
        waiting = [] if taught else [key for key in layers if untrained([layers[key].name])]
        yield Untaught(waiting)
        layers = {key: each for key, each in layers.items() if key not in waiting}
        boxes = pieces_of(request.region, request.focus) if request.region.area else []
        if taught and self._score is None:  # Scoring completes the fit, so these are made again.
            for box in boxes[:PIECES_BEFORE_SCORE] if layers else ():
                yield Step("Predicting")
                yield from self._pieces(request, box, layers)
            yield Step("")
            yield from self._scoring()
        yield self._score if taught else None
        for count, box in enumerate(boxes if layers else ()):
            yield Step("Predicting" if taught else "Computing", count, len(boxes))
            yield from self._pieces(request, box, layers)
        yield Step("")
        if taught and not request.strokes[request.image].planes:
            self._check(request)
        for box in boxes[:PIECES_BEFORE_SCORE] if graph.trainable and not taught else ():
            self._live.prepare(box, image=request.image, plane=request.plane or None)
            yield None

    def save(
        self, choice: GraphChoice, strokes: tuple[Strokes, ...], path: Path, overwrite: bool
    ) -> Iterator[News]:
        yield Step("Training the full model")
        self._use_images(len(strokes))
        self.load(choice)
        if strokes != self._fitted:  # Even if only a name or a colour differs.
            self._fit(strokes)
        self._live.save(path, overwrite=overwrite)

    def run(self, choice: GraphChoice, image: int, out: Path, overwrite: bool) -> Iterator[News]:
        """Write the result for a whole image. If the graph learns, call `save` first."""
        yield Step("Running on the whole image")
        self.load(choice)
        pipeline = self._live.train() if self._fitted else self._pipeline
        pipeline.write(self._images[image], out, overwrite=overwrite, **self._options)

    def _use_images(self, count: int) -> None:
        if count != self._in_use:
            self.close()
            self._in_use = count

    def _fit(self, strokes: tuple[Strokes, ...]) -> None:
        self._fitted, self._score, self._made = (), None, {}
        self._live.fit([each if each.planes else None for each in strokes])
        self._fitted = strokes

    def _check(self, request: Request) -> None:
        """Warn if an image without strokes is unlike those with, once for each set of those."""
        case = request.graph, request.image, [bool(each.planes) for each in request.strokes]
        if case != self._checked:
            self._checked = case
            self._live.notices(request.image, request.plane or None)

    def _pieces(self, request: Request, box: Box, layers: Mapping[str, Shown]) -> Iterator[Piece]:
        names = sorted({each.name for each in layers.values()})
        key = request.image, *request.plane.items(), box, *names
        if (found := self._made.pop(key, None)) is None:
            found = self._live.predict(box, names, image=request.image, plane=request.plane or None)
        self._made[key] = found
        while sum(each.nbytes for each in self._made.values()) > KEPT_BYTES:
            del self._made[next(iter(self._made))]
        for layer, shown in layers.items():
            # A Dataset cannot name a variable as one of its dims.
            array = found[shown.name if shown.name in found.data_vars else f"{shown.name}_values"]
            stride = array.attrs["stride"]
            dims = {str(dim): list(map(_tick, array[dim].values)) for dim in array.dims[:-2]}
            classes = tuple(n or array.attrs["nodata"] for n in array.attrs.get("classes", ()))
            frame = Frame(box.coarsened(stride), stride)
            yield Piece(layer, frame, _plane(array, shown), dims, classes)

    def _scoring(self) -> Iterator[None]:
        for _ in range(round(PAUSE / 0.02)):
            time.sleep(0.02)
            yield None
        self.watch.expendable, self._made = True, {}
        try:
            self._score = self._live.score()
        finally:
            self.watch.expendable = False


def _tick(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, np.floating) else str(value)


def _plane(array: xr.DataArray, shown: Shown) -> np.ndarray:
    further = map(str, array.dims[:-2])
    position = {dim: min(shown.position.get(dim, 0), array.sizes[dim] - 1) for dim in further}
    ids = next((each for name, each in array.coords.items() if "class_id" in str(name)), None)
    if shown.class_id is not None and ids is not None:
        if shown.class_id not in ids:  # It has no strokes yet.
            return np.zeros(array.shape[-2:], array.dtype)
        position[str(ids.dims[0])] = ids.values.tolist().index(shown.class_id)
    values = array.isel(position).values
    return traded(values, array.attrs.get("nodata", 0)) if values.dtype.kind == "u" else values
