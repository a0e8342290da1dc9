"""This module fits a graph again and again on the same images, as their labels change."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr

from flowtex.api import training
from flowtex.api.binding import cache_of, find_plane, layout_of
from flowtex.api.datasets import as_array, as_dataset
from flowtex.api.expectations import opened_for_training
from flowtex.api.opening import OpenedInputs, region_of
from flowtex.api.options import Options
from flowtex.api.planner import Outputs, Planner
from flowtex.api.writing import result_info
from flowtex.compute.evaluate import Cells
from flowtex.compute.probe import planned
from flowtex.contract.window import BLOCK, CUBE, Box, Cuboid, Size
from flowtex.errors import FlowtexError, size_text
from flowtex.graph.graph import Graph, Ref
from flowtex.graph.model import Model
from flowtex.io.class_list import Classes, ClassList, class_list
from flowtex.io.image import planes_of
from flowtex.io.labels.sparse import from_large
from flowtex.io.labels.stroke_files import is_strokes, read_strokes
from flowtex.io.memory import LRUCache
from flowtex.io.volume import depth_axis
from flowtex.learn.findings import TrainingReport
from flowtex.learn.labelled import LABELS
from flowtex.learn.preview import Preview
from flowtex.learn.review import review
from flowtex.learn.training_set import TrainingSet
from flowtex.plan.lengths import with_lengths_in_pixels
from flowtex.plan.plan import Plan
from flowtex.plan.stages import Layout
from flowtex.run.budget import PROCESS_BYTES, default_memory
from flowtex.run.job import Job, after_features
from flowtex.run.run import Run, split_box
from flowtex.run.session import Session
from flowtex.store.cache import scratch_cache

FEATURE_BYTES = 600_000_000
"""The most that kept features take, however much memory there is."""

Roi = Sequence[int] | str | Box | None
PlanePosition = Mapping[str, int] | None


@dataclass
class _LastFit:
    """The labels that the last `fit` was given, and what has been computed from them."""

    by_image: Mapping[int, Any]
    reading: Mapping[str, Any]
    preview: Preview
    fitted: TrainingSet
    found: TrainingReport | None = None
    trained: Any = None


class Interactive(ExitStack):
    """A graph with its images held open, to fit and predict again as fast as labels are painted.

    `Pipeline.interactive` makes one. Call it from one thread at a time, and close it when done.
    """

    def __init__(
        self,
        pipeline: Planner,
        images: Sequence[Any],
        options: dict[str, Any],
        as_pipeline: Callable[[Model], Any],
    ) -> None:
        super().__init__()
        if not images:
            raise FlowtexError("interactive takes an image, or a list of one or more")
        if not pipeline.model.learned:
            _refuse_outlines(pipeline.graph)
        self._pipeline, self._images, self._keywords = pipeline, list(images), options
        self._options = chosen = Options.of(**options)
        if chosen.roi:
            raise FlowtexError("interactive takes no roi. Give one to `predict`.")
        cache = cache_of(chosen) or self.enter_context(scratch_cache())
        memory = chosen.memory or default_memory()
        kept = min(max(memory - PROCESS_BYTES, 0) // 3, FEATURE_BYTES)
        features, samples = LRUCache(kept - kept // 4), LRUCache(kept // 4)
        self.callback(features.resize, 0)
        self.callback(samples.resize, 0)
        self._cache = replace(cache, features=features, samples=samples)
        self._memory, self._as_pipeline = memory - kept, as_pipeline
        self._stacks: list[list[OpenedInputs]] = []
        self._frames: list[list[Job]] = []
        self._previews: dict[tuple[int, ...], Preview] = {}
        self._last_fit: _LastFit | None = None
        self._as_loaded: dict[tuple[Any, ...], list[Job]] = {}

    def prepare(self, roi: Roi = None, *, image: int = 0, plane: PlanePosition = None) -> None:
        """Compute a crop's features before there are labels, so that the first fit is quick too.

        Parameters
        ----------
        roi, image, plane
            These are as for `predict`.
        """
        with self._session() as session:
            last = self._last_fit
            preview = last.preview if last else self._preview(session, [self._number(image)])
            job, box = _crop(self._frames[self._number(image)], plane, roi)
            plan = (job := preview.job_for(job, (), None)).plan
            program = plan.program_for([ref for ref in plan.outputs.values() if ref in plan.specs])
            features = plan.program_for(
                list(plan.features.intersection(after_features(plan, program).sources))
            )
            Run(session, [job], quiet=True).execute_over(
                "filtering the image",
                features,
                lambda job, _, window: job.keep_features(program, window),
                _windows(box),
                id,
            )

    def fit(
        self,
        labels: Any,
        *,
        classes: Classes = None,
        class_field: str | None = None,
        unlabelled: Any = None,
        quick: bool = False,
    ) -> Self:
        """Learn from all the labels so far. If this fails, the last fit still holds.

        Parameters
        ----------
        labels
            One image's labels, or a list with an item for each image and None where there are none.
        classes, class_field, unlabelled
            These are as for `Pipeline.train`.
        quick
            The slowest learners are usually fitted again once a class's labels have changed by
            half. With `quick` they wait for `score`, unless a class has come or gone.
        """
        names = class_list(classes)
        usual = unlabelled in (None, 0) and self._options.orientation is None
        by_image = {n: _snapshot(each, names, usual) for n, each in self._by_image(labels).items()}
        with self._session() as session:
            preview = self._preview(session, by_image)
            in_volume = self._frames[0][0].plan.in_volume
            sources, legend = training.labelled_frames(
                self._stacks, by_image, in_volume, names, class_field, unlabelled, self._options
            )
            jobs = [
                training.with_labels(
                    self._frames[n][frame], own, None, local=isinstance(by_image[n], np.ndarray)
                )
                for (n, frame), own in sources.items()
            ]
            fitted = preview.fit(session, jobs, legend, quick=quick)
        reading = {"classes": names, "class_field": class_field, "unlabelled": unlabelled}
        self._last_fit = _LastFit(by_image, reading, preview, fitted)
        return self

    def predict(
        self,
        roi: Roi = None,
        output: Outputs = None,
        *,
        image: int = 0,
        plane: PlanePosition = None,
    ) -> Any:
        """Return a crop of the result as a DataArray, or as a Dataset if `output` is a list.

        Parameters
        ----------
        roi
            X,Y,W,H as for `run`, or a `Box` of the pixels as they are read. By default it is the
            whole plane. A box with depth, `box.through(front, back)`, gives those planes.
        output
            The name of an output or inner node, or a list of them. The default is the first.
        image
            The image's position in the list, from 0.
        plane
            The position along each axis of a stack, such as `{"z": 3}`. A box's depth replaces z.
        """
        names = self._pipeline.output_names(output)
        if tables := list(filter(self._pipeline.graph.is_table, names)):
            raise FlowtexError(f"'{tables[0]}' is a table, which has no crops. Use `table`.")
        image, last, parts = self._number(image), self._last_fit, []
        with self._session() as session:
            jobs = self._frames[image] if last else self._loaded(session, image, names)
            for job, box in _crops(jobs, plane, roi):
                job = last.preview.job_for(job, names, last.fitted) if last else job
                parts.append(_computed(session, job, [job.plan.outputs[n] for n in names], box))
        planes = roi.planes if isinstance(roi, Cuboid) else None
        arrays = [_as_array(job, name, box.plane, planes, parts) for name in names]
        several = not (output is None or isinstance(output, str))
        return as_dataset(arrays, job.main.info) if several else arrays[0]

    def adjust(self, pipeline: Planner) -> bool:
        """Switch to other settings of the same graph, and return True, if they need no new fit.

        Parameters
        ----------
        pipeline
            The graph as `flowtex.load` gives it with those settings.
        """
        if not self._frames or _fitted_part(pipeline.graph) != _fitted_part(self._pipeline.graph):
            return False
        self._pipeline, self._as_loaded = pipeline, {}
        plan = self._planned(self._previewed_graph())
        self._frames = [[replace(job, plan=plan) for job in jobs] for jobs in self._frames]
        for preview in self._previews.values():
            preview.adjust(plan)
        if last := self._last_fit:
            plan = last.preview.job_for(last.fitted.jobs[0], (), last.fitted).plan
            fitted = replace(last.fitted, jobs=[replace(j, plan=plan) for j in last.fitted.jobs])
            self._last_fit = replace(last, fitted=fitted, found=None, trained=None)
        return True

    def score(self) -> TrainingReport:
        """Complete the last fit. Return its held-out score and the classes that lack labels."""
        last = self._last()
        if last.found is None:
            with self._session() as session:
                last.fitted = fitted = last.preview.completed(session, last.fitted)
                last.found = replace(review(session, fitted, holdout=True), legend=fitted.legend)
        return last.found

    def notices(self, image: int = 0, plane: PlanePosition = None) -> list[str]:
        """Give the warnings that the last fit's model has for an image, and return them.

        `classify` says here that an image is unlike those that have labels.

        Parameters
        ----------
        image, plane
            These are as for `predict`.
        """
        last = self._last()
        job, _ = _crop(self._frames[self._number(image)], plane, None)
        with self._session() as session:
            run = Run(session, [last.preview.job_for(job, (), last.fitted)])
            fits = (fit.step for fit in run.plan.fits.values() if fit.step.fit == "image")
            return run.make(ref for step in fits for ref in step.outputs).tally.notices

    def train(self) -> Any:
        """Return the `Pipeline` that `Pipeline.train` makes of the last fit's labels."""
        last = self._last()
        if last.trained is None:
            for job in last.fitted.jobs:
                try:
                    job.inputs[LABELS].check_unchanged(thorough=True)
                except FlowtexError:
                    name = job.inputs[LABELS].info.name
                    raise FlowtexError(
                        f"{name} has changed since the last fit. Fit again."
                    ) from None
            pairs = [(self._images[n], labels) for n, labels in last.by_image.items()]
            fresh = self._as_pipeline(self._pipeline.model)
            last.trained = fresh.train(pairs, **last.reading, **self._keywords)
        return last.trained

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Train in full on the last fit's labels, and write the model.

        Parameters
        ----------
        path
            The file's name, which ends in `.ftx`.
        overwrite
            Whether to replace a file that flowtex did not write.
        """
        training.check_model_path(path, overwrite)
        self.train().save(path, overwrite=overwrite)

    def _session(self) -> Session:
        options = self._options
        return Session(self._cache, options.workers, self._memory, "threads", options.progress)

    def _preview(self, session: Session, images: Iterable[int]) -> Preview:
        """Return the preview that learns from these images alone, as the saved model will."""
        if not self._frames:
            training.check_trainable(graph := self._previewed_graph())
            _refuse_outlines(graph)
            given = [(image, self._options.for_image(image)) for image in self._images]
            self._stacks = opened_for_training(graph, given, self._options)
            plan = self._planned(graph)
            self._frames = [training.fitted_as_stack(session, plan, each) for each in self._stacks]
        if (key := tuple(images)) not in self._previews:
            standing = [
                job for image in key for job in training.representative_planes(self._frames[image])
            ]
            self._previews = {key: Preview(session, standing)}
        return self._previews[key]

    def _previewed_graph(self) -> Graph:
        options = self._options.for_image(self._images[0])
        return self._pipeline.adapted(None, options).graph.by_plane(False).previewed()

    def _planned(self, graph: Graph) -> Plan:
        first, aspect = self._stacks[0], training.aspect_of_all(graph, self._stacks, self._options)
        model = Model(with_lengths_in_pixels(graph, first[0].info))
        plan = planned(model, first[0].channels, graph.outputs, aspect=aspect)
        volume = layout_of(first, plan.in_volume).volume
        return replace(plan, layout=Layout(volume=volume, early=True, keeps_features=True))

    def _loaded(self, session: Session, image: int, names: Sequence[str]) -> list[Job]:
        """Return an image's jobs for outputs that need no fit to the labels."""
        if (key := (image, *names)) not in self._as_loaded:
            pipeline = self._pipeline.adapted(names, self._options)
            if pipeline.untrained(names):
                raise FlowtexError(f"'{names[0]}' needs labels. Call `fit` first.")
            jobs = pipeline.jobs(self._images[image], names, session, self._options)
            run = Run.of_stack(session, jobs)
            run.make(ref for name in run.together for ref in run.plan.steps[name].outputs)
            plan = replace(run.plan, layout=replace(run.plan.layout, keeps_features=True))
            self._as_loaded[key] = [replace(job, plan=plan) for job in run.jobs]
        return self._as_loaded[key]

    def _by_image(self, labels: Any) -> dict[int, Any]:
        given = labels if isinstance(labels, list | tuple) else [labels]
        if len(given) != len(self._images) or all(each is None for each in given):
            raise FlowtexError(
                f"fit takes labels for each of the {len(self._images)} images, in a list if there "
                "are several. Give None for one that has none, but not for all."
            )
        return {n: each for n, each in enumerate(given) if each is not None}

    def _number(self, image: int) -> int:
        if image not in range(len(self._images)):
            raise FlowtexError(
                f"there is no image {image}: they count 0 to {len(self._images) - 1}"
            )
        return image

    def _last(self) -> _LastFit:
        if self._last_fit is None:
            raise FlowtexError("there are no labels yet. Call `fit` first.")
        return self._last_fit


def _refuse_outlines(graph: Graph) -> None:
    if graph.learns_objects:
        raise FlowtexError(
            f"{graph.name} learns from outlined objects, which is too slow to follow the brush. "
            "Train it with `train`."
        )


def _snapshot(labels: Any, names: ClassList, usual: bool) -> Any:
    """Copy labels, so that the caller may go on painting them.

    If no option changes how they are read (`usual`), a large array is copied as sparse strokes.
    """
    if is_strokes(labels):
        return read_strokes(labels)
    if usual and isinstance(labels, np.ndarray) and (strokes := from_large(labels, names)):
        return strokes
    return labels.copy() if isinstance(labels, np.ndarray | xr.DataArray) else labels


def _crop(jobs: Sequence[Job], plane: PlanePosition, roi: Roi) -> tuple[Job, Box]:
    """Return the job that has a plane, and the box of that job which `roi` means on it."""
    info, place = jobs[0].main.planes[0].info, dict(Options.of(plane=plane).plane)
    if place not in (places := planes_of(info.stack)):
        sizes = " and ".join(f"{axis.size} along {axis.name}" for axis in info.stack) or "one"
        raise FlowtexError(
            f"{info.name}: its planes are {sizes}, so `plane` cannot be {plane}. "
            f"Give such as plane={places[0] or None}."
        )
    box = roi if isinstance(roi, Box) else region_of(info, Options.of(roi=roi).roi)
    if not box.area or box & info.box != box:
        raise FlowtexError(f"{box} is no crop of {info.name}, which has {info.box}.")
    job, z = find_plane(jobs, place)
    return job, job.main.info.box & box.through(z, z + 1)


def _crops(jobs: Sequence[Job], plane: PlanePosition, roi: Roi) -> list[tuple[Job, Box]]:
    """Return the jobs that a crop lies in, each with its box. Only a cuboid can lie in several."""
    if not isinstance(roi, Cuboid):
        return [_crop(jobs, plane, roi)]
    info = jobs[0].main.planes[0].info
    if not (axis := depth_axis(info)) or not roi.area:
        raise FlowtexError(f"{roi} is no crop of {info.name}. A box with depth needs a volume.")
    crops = [_crop(jobs, {**(plane or {}), axis.name: z}, roi.plane) for z in roi.planes]
    return [(crops[0][0], roi)] if jobs[0].plan.in_volume else crops


def _fitted_part(graph: Graph) -> list[tuple[Any, ...]]:
    """Describe the nodes that are trained, and all those that they depend on."""
    uses = graph.needed_for(Ref(use.name) for use in graph.trainable)
    return [(use.name, use.node, use.inputs, use.params) for use in uses]


def _windows(box: Box) -> list[tuple[int, Box]]:
    size = Size(BLOCK) if len(box.planes) == 1 else Size(2 * CUBE, CUBE)
    return [(0, piece) for piece in split_box(box, size)]


def _computed(session: Session, job: Job, refs: Sequence[Ref], box: Box) -> dict[Ref, np.ndarray]:
    """Return the cells of each raster that cover `box`. Its planes lie along the first axis."""
    program = job.plan.program_for(refs)
    held = int(box.area * sum(job.specs[ref].pixel_bytes for ref in program.targets))
    if held > session.budget.memory // 2:
        raise FlowtexError(
            f"{job.main.info.name}: that crop would take {size_text(held)} of memory. "
            "Give a smaller roi, or `write` the whole result to a file."
        )
    made: dict[Ref, np.ndarray] = {}

    def take(part: Mapping[Ref, Cells]) -> None:
        for ref, cells in part.items():
            (side, depth), data = job.specs[ref].cell, job.as_specified(ref, cells)
            window, own = box.plane.coarsened(side), cells.box
            if ref not in made:
                made[ref] = np.empty((len(box.planes), *cells.sizes, *window.shape), data.dtype)
            data = data.reshape(*cells.sizes, len(own.planes), *own.plane.shape)
            for index, z in enumerate(box.planes):
                if z // depth in own.planes:
                    plane = data[..., z // depth - own.planes.start, :, :]
                    made[ref][index][..., *own.plane.within(window)] = plane

    run = Run(session, [job], quiet=True)
    run.execute_over("predicting", program, Job.compute, _windows(box), take, held)
    job.check_unchanged()
    return made


def _as_array(
    job: Job, name: str, box: Box, planes: range | None, parts: Sequence[Mapping[Ref, np.ndarray]]
) -> xr.DataArray:
    """Join the parts of an output. It has a dim for depth only if `planes` were asked for."""
    ref = job.plan.outputs[name]
    info = result_info(job.plan, name, job.specs[ref], job.legend_of(ref), job.main.info, box)
    data = np.concatenate([part[ref] for part in parts]) if parts[1:] else parts[0][ref]
    if planes and (axis := depth_axis(job.main.info)):
        depths = np.multiply(planes, axis.step or 1), {"units": str(axis.unit)}
        array = as_array(replace(info, stack=(replace(axis, listed=depths),)), data)
    else:
        array = as_array(info, data[0])
    return array.assign_attrs(stride=info.stride)
