"""A predictor keeps `Interactive` in step with the window's graph, images and strokes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from flowtex.api.adapting import adapted
from flowtex.api.expectations import opened_for_training
from flowtex.api.interactive import Interactive
from flowtex.api.options import Options
from flowtex.api.pipeline import Pipeline
from flowtex.api.training import aspect_of_all
from flowtex.graph.graph import Graph
from flowtex.io.labels.strokes import Strokes
from flowtex.io.legend import swap_with_zero
from flowtex.io.memory import LRUCache
from flowtex.learn.findings import TrainingReport
from flowtex.paint.crops import Crop
from flowtex.paint.graphs import GraphChoice
from flowtex.paint.reader import ImageReader
from flowtex.paint.sections import Subimage
from flowtex.paint.worker import Worker

CACHE_BYTES = 128_000_000


@dataclass(frozen=True)
class Setup:
    """A setup holds everything that a prediction depends on, except the strokes."""

    graph: GraphChoice
    images: tuple[ImageReader, ...]
    options: Mapping[str, Any]
    model: GraphChoice | None = None
    """This saved model predicts in place of a graph that is too slow to train after each stroke."""


class Predictor:
    """A predictor fits the graph to the strokes, and predicts parts of the images.

    Call it from one thread at a time. Any call may be interrupted, and can then be made again.
    """

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.setup: Setup | None = None
        self.score: TrainingReport | None = None
        """The score of the present fit, once `complete_fit` has been called."""
        self.strokes: tuple[Strokes, ...] = ()
        """The present fit learned from these strokes. It is empty if there is no fit."""
        self.results = LRUCache(CACHE_BYTES)
        """This caches what was computed from the present fit."""
        self.chosen: Pipeline
        """This is the graph that the user chose."""
        self.pipeline: Pipeline
        """This makes the predictions. It is `chosen`, unless the setup has a saved model."""
        self._opened: Interactive | None = None

    @property
    def images(self) -> tuple[ImageReader, ...]:
        return self.setup.images if self.setup else ()

    @property
    def options(self) -> dict[str, Any]:
        return {**(self.setup.options if self.setup else {}), "progress": self.worker}

    def close(self) -> None:
        if self.setup:
            self.setup, self.strokes = None, ()
            self._clear_results()
        if self._opened:
            self._opened.close()
            self._opened = None

    def load(self, setup: Setup) -> None:
        """Load the graph if the setup has changed. Keep the fit if the change allows it."""
        if setup == (old := self.setup):
            return
        chosen = setup.graph.load()
        pipeline = setup.model.load() if setup.model else chosen
        with_new_settings = old and replace(
            old, graph=replace(old.graph, settings=setup.graph.settings)
        )
        if setup == with_new_settings and self._opened and self._opened.adjust(pipeline):
            self._clear_results()
        else:
            self.close()
        self.setup, self.chosen, self.pipeline = setup, chosen, pipeline

    def needs_fit(self, strokes: Sequence[Strokes]) -> bool:
        return [each.planes for each in strokes] != [each.planes for each in self.strokes]

    def fit(self, strokes: tuple[Strokes, ...]) -> None:
        self._interactive.fit([each if each.planes else None for each in strokes], quick=True)
        self.strokes = strokes
        self._clear_results()

    def drop_fit(self) -> None:
        """Drop the fit, so that a model which was given as `--graph` predicts again."""
        if self.strokes and (setup := self.setup):
            self.strokes = ()
            self._clear_results()
            if self.pipeline.model.learned:
                self.close()
                self.load(setup)

    def complete_fit(self) -> None:
        """Fit the slow learners that a quick fit skips, and score the result."""
        self._clear_results()
        self.score = self._interactive.score()

    def can_predict(self, name: str) -> bool:
        if self.pipeline.graph.learns_objects:
            return bool(self.pipeline.model.learned)
        return bool(self.strokes) or not self.pipeline.untrained([name])

    def predict(self, image: int, part: Subimage, names: Sequence[str]) -> dict[str, xr.DataArray]:
        """Return outputs or inner nodes on a part of an image. In a volume, z comes first."""
        if (found := self.results.get(key := (image, part, *names))) is None:
            roi = part.box.plane if part.z_axis is None else part.box
            made = self._interactive.predict(
                roi, names, image=image, plane=self._plane_option(image, part)
            )
            # A Dataset cannot name a variable as one of its dims.
            found = {n: made[n if n in made.data_vars else f"{n}_values"] for n in names}
            self.results.put(key, found, made.nbytes)
        return found

    def prepare(self, image: int, part: Subimage) -> None:
        """Compute the features of a part of one plane ahead of time, to speed up the first fit."""
        (plane,), stack = part.planes(), self.images[image].info.stack
        position = {axis.name: n for axis, n in zip(stack, plane, strict=True)}
        self._interactive.prepare(part.box.plane, image=image, plane=position or None)

    def warnings_about(self, image: int) -> list[str]:
        """Return the fit's warnings about the middle of an image."""
        position = {axis.name: axis.size // 2 for axis in self.images[image].info.stack}
        return self._interactive.notices(image, position or None)

    @property
    def _interactive(self) -> Interactive:
        if not self._opened:
            names = [image.name for image in self.images]
            self._opened = self.pipeline.interactive(names, **self.options)
        return self._opened

    def _plane_option(self, image: int, part: Subimage) -> dict[str, int] | None:
        axes = enumerate(self.images[image].info.stack)
        return {axis.name: part.frame[n] for n, axis in axes if n != part.z_axis} or None

    def _clear_results(self) -> None:
        self.score, self.results = None, LRUCache(CACHE_BYTES)


def pixels_of(array: xr.DataArray, part: Subimage) -> np.ndarray:
    """Return one raster of a prediction as `(z, y, x)`, at the image's resolution.

    A class 0 is given the spare id that it has in the strokes.
    """
    values = array.values.reshape(len(part.box.planes), *array.shape[-2:])
    if values.dtype.kind == "u":
        values = swap_with_zero(values, array.attrs.get("nodata", 0))
    box, stride = part.box.plane, array.attrs["stride"]
    return (
        values if stride == 1 else Crop(box).resampled(Crop(box.coarsened(stride), stride), values)
    )


def check_compatible(graph: Graph, images: Sequence[str], options: Mapping[str, Any]) -> None:
    """Refuse images that cannot train one model together."""
    if graph.trainable:
        chosen = Options.of(**options)
        given = [(image, chosen.for_image(image)) for image in images]
        graph = adapted(graph, [], given[0][1]).by_plane(False)
        aspect_of_all(graph, opened_for_training(graph, given, chosen), chosen)
