"""Label, look, correct: a graph that is fitted again and again on the same images."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from flowtex.api import training
from flowtex.api.binding import cache_of
from flowtex.api.datasets import as_array, as_dataset
from flowtex.api.expectations import opened_for_training
from flowtex.api.opening import Images, region_of
from flowtex.api.options import Options
from flowtex.api.writing import described
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.graph.model import Model
from flowtex.io.class_list import Classes, ClassList, class_list
from flowtex.io.image import ImageInfo, Source, planes_of
from flowtex.io.labels.sparse import from_large
from flowtex.io.labels.stroke_files import is_strokes, read_strokes
from flowtex.learn.findings import Training
from flowtex.learn.preview import Fitted, Preview
from flowtex.learn.review import review
from flowtex.plan.stages import Layout
from flowtex.run import crops, stack
from flowtex.run.budget import PROCESS_BYTES, default_memory
from flowtex.run.features import KeptFeatures
from flowtex.run.job import Job
from flowtex.run.session import Session
from flowtex.store.cache import scratch_cache
from flowtex.store.inputs import Input

if TYPE_CHECKING:
    from flowtex.api.pipeline import Outputs, Pipeline

FEATURE_BYTES = 600_000_000
"""The most that kept features take, however much memory there is."""

Roi = Sequence[int] | str | Box | None
Plane = Mapping[str, int] | None


@dataclass
class _Labels:
    """What the last `fit` was given, and what has been made of it."""

    by_image: Mapping[int, Any]
    reading: Mapping[str, Any]
    fitted: Fitted
    found: Training | None = None
    trained: "Pipeline | None" = None


class Interactive(ExitStack):
    """What `Pipeline.interactive` gives. Call it from one thread at a time."""

    def __init__(
        self, pipeline: "Pipeline", images: Sequence[Any], options: dict[str, Any]
    ) -> None:
        super().__init__()
        if not images:
            raise FlowtexError("interactive takes an image, or a list of one or more")
        self._pipeline, self._images, self._keywords = pipeline, list(images), options
        self._options = chosen = Options.of(**options)
        if chosen.roi:
            raise FlowtexError("interactive takes no roi. Give one to `predict`.")
        self._cache = cache_of(chosen) or self.enter_context(scratch_cache())
        memory = chosen.memory or default_memory()
        kept = min(max(memory - PROCESS_BYTES, 0) // 3, FEATURE_BYTES)
        self._features, self._memory = KeptFeatures(kept), memory - kept
        self.callback(self._features.clear)
        self._stacks: list[list[Images]] = []
        self._planes: list[list[Job]] = []
        self._preview: Preview | None = None
        self._labels: _Labels | None = None
        self._as_loaded: dict[tuple[Any, ...], list[Job]] = {}

    def __enter__(self) -> Self:
        return self

    def prepare(self, roi: Roi = None, *, image: int = 0, plane: Plane = None) -> None:
        """Compute a crop's features before there are labels, so that the first fit is quick too."""
        with self._session() as session:
            preview = self._opened(session)
            job = preview.job_for(_at(self._planes[self._number(image)], plane), (), None)
            crops.keep_features(session, job, _box(job.main.info, roi))

    def fit(
        self,
        labels: Any,
        *,
        classes: Classes = None,
        class_field: str | None = None,
        unlabelled: Any = None,
    ) -> Self:
        """Learn from all the labels so far: one image's, or a list with None where there are none.

        They and the keywords are as for `train`. If this fails, the last fit still holds.
        """
        names = class_list(classes)
        usual = unlabelled in (None, 0) and self._options.orientation is None
        by_image = {n: _as_now(each, names, usual) for n, each in self._by_image(labels).items()}
        with self._session() as session:
            preview = self._opened(session)
            sources, legend = training.labelled_planes(
                self._stacks, by_image, names, class_field, unlabelled, self._options
            )
            jobs = [
                replace(self._planes[n][plane], labels=self._input(source, by_image[n]))
                for (n, plane), source in sources.items()
            ]
            fitted = preview.fit(session, jobs, legend)
        reading = {"classes": names, "class_field": class_field, "unlabelled": unlabelled}
        self._labels = _Labels(by_image, reading, fitted)
        return self

    def predict(
        self, roi: Roi = None, output: "Outputs" = None, *, image: int = 0, plane: Plane = None
    ) -> Any:
        """A crop of the first output, or of any output or node. A list of them gives a Dataset.

        `roi` is X,Y,W,H as for `run`, or a `Box` of the pixels as they are read.
        """
        names = self._pipeline.output_names(output)
        if tables := list(filter(self._pipeline.graph.is_table, names)):
            raise FlowtexError(f"'{tables[0]}' is a table, which has no crops. Use `table`.")
        with self._session() as session:
            if self._labels and self._preview:
                job = _at(self._planes[self._number(image)], plane)
                job = self._preview.job_for(job, names, self._labels.fitted)
            else:
                job = _at(self._loaded(session, self._number(image), names), plane)
            box = _box(job.main.info, roi)
            made = crops.compute(session, job, [job.plan.outputs[name] for name in names], box)
        arrays = [_as_array(job, name, box, made[job.plan.outputs[name]]) for name in names]
        several = not (output is None or isinstance(output, str))
        return as_dataset(arrays, job.main.info) if several else arrays[0]

    def score(self) -> Training:
        """The held-out score, and the classes that need more labels. It completes a quick fit."""
        last = self._last()
        if last.found is None:
            with self._session() as session:
                last.fitted = fitted = self._opened(session).completed(session, last.fitted)
                last.found = review(session, fitted.given, fitted.taught, holdout=True)
        return last.found

    def train(self) -> "Pipeline":
        """The model that `Pipeline.train` makes of the last fit's labels."""
        last = self._last()
        if last.trained is None:
            pairs = [(self._images[n], labels) for n, labels in last.by_image.items()]
            fresh = type(self._pipeline)(self._pipeline.model)
            last.trained = fresh.train(pairs, **last.reading, **self._keywords)
        return last.trained

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write that model to one file, `*.ftx`."""
        training.check_model_path(path, overwrite)
        self.train().save(path, overwrite=overwrite)

    def _session(self) -> Session:
        options = self._options
        return Session(self._cache, options.workers, self._memory, "threads", options.progress)

    def _opened(self, session: Session) -> Preview:
        if self._preview is None:
            given = [(image, self._options.for_image(image)) for image in self._images]
            graph = self._pipeline.adapted(None, given[0][1]).graph
            training.check_trainable(graph)
            self._stacks = opened_for_training(graph, given, self._options)
            empty = training.empty_plan(
                Model(graph.previewed()), self._stacks[0][0], Layout(early=True)
            )
            fitted = (training.fitted_as_one(session, empty, planes) for planes in self._stacks)
            self._planes = [
                [replace(job, plan=empty, features=self._features) for job in jobs]
                for jobs in fitted
            ]
            standing = [job for jobs in self._planes for job in training.spread(jobs)]
            self._preview = Preview(session, standing)
        return self._preview

    def _loaded(self, session: Session, image: int, names: Sequence[str]) -> list[Job]:
        """The planes of an image, for outputs that the graph or model gives as it is."""
        if (key := (image, *names)) not in self._as_loaded:
            pipeline = self._pipeline.adapted(names, self._options)
            if pipeline.untrained(names):
                raise FlowtexError(f"'{names[0]}' needs labels. Call `fit` first.")
            jobs = pipeline.jobs(self._images[image], names, session, self._options)
            if jobs[1:]:
                stack.fit_shared(session, jobs, stack.shared_fits(jobs[0].plan))
            self._as_loaded[key] = [replace(job, features=self._features) for job in jobs]
        return self._as_loaded[key]

    def _by_image(self, labels: Any) -> dict[int, Any]:
        given = labels if isinstance(labels, list | tuple) else [labels]
        if len(given) != len(self._images) or all(each is None for each in given):
            raise FlowtexError(
                f"fit takes labels for each of the {len(self._images)} images, in a list if there "
                "are several. Give None for one that has none, but not for all."
            )
        return {n: each for n, each in enumerate(given) if each is not None}

    def _input(self, source: Source, labels: Any) -> Input:
        return replace(Input.of(source, self._cache), stays=isinstance(labels, np.ndarray))

    def _number(self, image: int) -> int:
        if image not in range(len(self._images)):
            raise FlowtexError(
                f"there is no image {image}: they count 0 to {len(self._images) - 1}"
            )
        return image

    def _last(self) -> _Labels:
        if self._labels is None:
            raise FlowtexError("there are no labels yet. Call `fit` first.")
        return self._labels


def _as_now(labels: Any, names: ClassList, usual: bool) -> Any:
    """Labels that their owner can paint on no more. `usual` is whether no option bears on them."""
    if is_strokes(labels):
        return read_strokes(labels)
    if usual and isinstance(labels, np.ndarray) and (strokes := from_large(labels, names)):
        return strokes
    return labels.copy() if isinstance(labels, np.ndarray | xr.DataArray) else labels


def _at(planes: Sequence[Job], plane: Plane) -> Job:
    info, place = planes[0].main.info, dict(Options.of(plane=plane).plane)
    if place not in (places := planes_of(info.stack)):
        sizes = " and ".join(f"{axis.size} along {axis.name}" for axis in info.stack) or "one"
        raise FlowtexError(
            f"{info.name}: its planes are {sizes}, so `plane` cannot be {plane}. "
            f"Give such as plane={places[0] or None}."
        )
    return planes[places.index(place)]


def _box(info: ImageInfo, roi: Roi) -> Box:
    if not isinstance(roi, Box):
        return region_of(info, Options.of(roi=roi).roi)
    if not roi.area or roi & info.box != roi:
        raise FlowtexError(f"{roi} is no crop of {info.name}, which has {info.box}.")
    return roi


def _as_array(job: Job, name: str, box: Box, data: np.ndarray) -> xr.DataArray:
    ref = job.plan.outputs[name]
    info = described(job.plan, name, job.specs[ref], job.legend_of(ref), job.main.info, box)
    return as_array(info, data).assign_attrs(stride=info.stride)
