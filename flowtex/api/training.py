"""Training a model from pairs of images and labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from flowtex.api import outlines
from flowtex.api.binding import jobs_of, layout_of, session_for
from flowtex.api.clicks import clicked_classes
from flowtex.api.drift import behaviours
from flowtex.api.expectations import SCALE_RATIO, expects_of, opened_for_training
from flowtex.api.opening import OpenedInputs, local_files
from flowtex.api.options import MASK, Options
from flowtex.api.planes import aspect_for
from flowtex.compute.probe import planned
from flowtex.errors import FlowtexError
from flowtex.graph.edits import with_measured
from flowtex.graph.graph import Graph, Ref
from flowtex.graph.model import SUFFIX, Model
from flowtex.io import pairs as pairs_files
from flowtex.io.class_list import Classes
from flowtex.io.image import Class, Legend, Source
from flowtex.io.labels import check_by_plane, open_labels
from flowtex.io.legend import file_id
from flowtex.io.sinks.publish import check_place
from flowtex.io.volume import planes_by_frame
from flowtex.learn import training
from flowtex.learn.effort import FULL
from flowtex.learn.findings import TrainingReport
from flowtex.learn.labelled import LABELS
from flowtex.learn.outlines.fitting import fit_outlines
from flowtex.learn.review import review
from flowtex.learn.training_set import training_set
from flowtex.plan.lengths import with_lengths_in_pixels
from flowtex.plan.plan import Plan
from flowtex.plan.scopes import check_planes_can_join, shared_fits
from flowtex.plan.stages import Layout
from flowtex.plan.steps import dependencies
from flowtex.run.job import Job
from flowtex.run.run import Run
from flowtex.run.session import Session
from flowtex.store.inputs import PlaneInput, share_chunks
from flowtex.store.volumes import join_planes

T = TypeVar("T")
Stacks = Sequence[Sequence[OpenedInputs]]
"""The planes of each training image."""
Labelled = dict[tuple[int, int], list[Source]]
"""The labels of each plane, by the numbers of an image and of one of its pictures or volumes."""


def train(
    model: Model,
    pairs: Sequence[tuple[Any, ...]],
    names: Classes,
    class_field: str | None,
    unlabelled: Any,
    holdout: bool,
    options: Options,
) -> tuple[Model, TrainingReport]:
    check_trainable(graph := model.graph.by_plane(False))
    given = [(pair[0], options_of(pair, graph, options)) for pair in pairs]
    stacks = opened_for_training(graph, given, options)
    aspect, files = aspect_of_all(graph, stacks, options), dict(enumerate(e[1] for e in pairs))
    in_volume = aspect < math.inf
    legend: Legend = {}
    if graph.learns_objects:
        vouched = outlines.says_complete(names, class_field, unlabelled)
        labels = outlines.outlined_frames(stacks, files, in_volume, [own for _, own in given])
    else:
        labels, legend = labelled_frames(
            stacks, files, in_volume, names, class_field, unlabelled, options, thorough=True
        )
    shapes = [(len(own), *own[0].info.box.shape)[not in_volume :] for own in labels.values()]

    def plan_of(graph: Graph, classes: tuple[int, ...] = (1, 2)) -> Plan:
        first = stacks[0][0]
        model = Model(with_lengths_in_pixels(graph, first.info), legend=legend)
        plan = planned(model, first.channels, graph.outputs, classes, aspect=aspect)
        check_planes_can_join(plan := replace(plan, layout=Layout.of(shapes)))
        return plan

    def jobs_for(plan: Plan) -> list[Job]:
        frames = [fitted_as_stack(session, plan, planes) for planes in stacks]
        return [with_labels(frames[n][frame], own, files[n]) for (n, frame), own in labels.items()]

    # The labels usually hold exactly the classes that they name, and then this plan is reused.
    plan_for = cache(partial(plan_of, graph))
    plan = plan_for(tuple(sorted(legend)) if 2 <= len(legend) <= 64 else (1, 2))
    found: TrainingReport
    with session_for(options) as session:
        jobs = jobs_for(plan)
        if graph.learns_objects:
            # One flat mask may serve all the planes of a stack, of which only some are outlined.
            masked = (given[n][1].mask is not None and not stacks[n][1:] for n, _ in labels)
            complete = [vouched or each for each in masked]
            blocks, diameter = outlines.complete_blocks(session, jobs, complete)
            jobs = jobs_for(plan_of(graph := with_measured(graph, "diameter", diameter)))
            ready, found = fit_outlines(session, jobs, blocks, diameter, holdout)
        else:
            ready = training_set(session, jobs, legend, plan_for, FULL)
            if clicked := clicked_classes(ready):
                session.progress.note(f"the objects are the regions of {' and '.join(clicked)}")
                graph = with_measured(graph, "classes", clicked)
                plan = plan_of(graph, tuple(ready.pixels))
                ready = replace(ready, jobs=[replace(job, plan=plan) for job in ready.jobs])
            ready = training.fit(session, ready)
            found = review(session, ready, holdout=holdout)
        for job in {n: job for (n, _), job in zip(labels, jobs, strict=True)}.values():
            job.check_unchanged(thorough=True)
    learned = {ready.plan.steps[ref.name].slot: value for ref, value in ready.learned.items()}
    images = [stacks[n][frame] for n, frame in labels if not in_volume]
    further = (each for planes in stacks if planes[1:] for each in representative_planes(planes))
    expects = expects_of([*images, *further], options)
    if in_volume:
        expects[graph.inputs[0]] = replace(expects[graph.inputs[0]], aspect=aspect)
    ids = sorted({*legend, *found.pixels}, key=lambda label: file_id(label, legend))
    named = {label: legend.get(label, Class(str(label))) for label in ids}
    found = replace(found, legend=named)
    caveats = [f"the score rests on {found.caveat}"] if found.held_out and found.caveat else []
    scores = [*found.summary(), *caveats]
    trained = Model(graph.by_plane(not in_volume), learned, named, expects, scores=scores)
    return replace(trained, behaviours=behaviours(trained)), found


def check_model_path(path: str | Path, overwrite: bool) -> None:
    if Path(path).suffix.lower() != SUFFIX:
        raise FlowtexError(f"{path}: a model's name ends in {SUFFIX}")
    check_place(path, str.encode, overwrite=overwrite)


def check_trainable(graph: Graph) -> None:
    if not graph.trainable:
        raise FlowtexError(
            f"{graph.name} has nothing to train: none of its nodes has `fit: training`. "
            "Use `run`, or train a graph such as classify."
        )


def aspect_of_all(graph: Graph, stacks: Stacks, options: Options) -> float:
    """Return the aspect of the first image's voxels, which the others must roughly share."""
    infos, outputs = [planes[0].info for planes in stacks], graph.outputs.values()
    first, *others = (aspect_for(Model(graph), outputs, info, options) for info in infos)
    for info, aspect in zip(infos[1:], others, strict=True):
        if max(aspect, first) > SCALE_RATIO * min(aspect, first):
            one, other = (
                f"has voxels {each:.3g} times as deep as wide"
                if each < math.inf
                else "is no volume"
                for each in (aspect, first)
            )
            raise FlowtexError(
                f"{info.name} {one}, but {infos[0].name} {other}. Train on volumes that are alike, "
                "or on single planes with --by-plane."
            )
    return first


def labelled_frames(
    stacks: Stacks,
    labels: Mapping[int, Any],
    in_volume: bool,
    names: Classes,
    class_field: str | None,
    unlabelled: Any,
    options: Options,
    *,
    thorough: bool = False,
) -> tuple[Labelled, Legend]:
    """Open the `labels` of some images. Return those of each labelled frame, and the classes.

    If `thorough`, the images are read to tell a full mask from strokes.
    """
    for n, given in labels.items():
        if stacks[n][0].info.stack:
            check_by_plane(given, stacks[n][0].info, options.reading)
    places = [(n, plane) for n in labels for plane in range(len(stacks[n]))]
    items = [(labels[n], stacks[n][plane].info) for n, plane in places]
    pictures = [next(iter(stacks[n][plane].sources.values())) for n, plane in places if thorough]
    how = {"class_field": class_field, "names": names, "unlabelled": unlabelled}
    opened, legend = open_labels(items, reading=options.reading, pictures=pictures, **how)
    sources = dict(zip(places, opened, strict=True))
    frames = {
        (n, frame): [sources[n, plane] for plane in planes]
        for n in labels
        for frame, planes in enumerate(planes_by_frame(stacks[n][0].info, in_volume))
    }
    found = {
        (n, frame): own
        for (n, frame), own in frames.items()
        if len(own) == len(stacks[n]) or any(map(_has_labels, own))
    }
    # With no labelled plane, training says what is wrong.
    return found or dict(list(frames.items())[:1]), legend


def with_labels(job: Job, sources: Sequence[Source], given: Any, *, local: bool = False) -> Job:
    """Return a job that has the labels of each of its planes, which were opened from `given`."""
    planes = [replace(PlaneInput.of(source, job.cache), local=local) for source in sources]
    share_chunks(planes, job.plan.in_volume)
    inputs = {**job.inputs, LABELS: join_planes(planes, job.plan.in_volume)}
    return replace(job, inputs=inputs, files=(*job.files, *local_files([given])))


def _has_labels(source: Source) -> bool:
    if (boxes := source.occupied()) is None:
        return any(patch.pixels.any() for _, patch in source.pieces(256))
    return any(source.read(box).pixels.any() for box in boxes)


def representative_planes(planes: Sequence[T]) -> Sequence[T]:
    """Return up to eight planes that are spread evenly through a stack."""
    return planes[:: len(planes) // 8 + 1]


def options_of(pair: tuple[Any, ...], graph: Graph, options: Options) -> Options:
    """Return the options with the pair's own further inputs and mask."""
    own = dict(pairs_files.own_inputs(pair))
    if pairs_files.MASK in own.keys() - set(graph.inputs):
        own[MASK] = own.pop(pairs_files.MASK)
    return options.for_image(pair[0], own)


def fitted_as_stack(session: Session, plan: Plan, planes: Sequence[OpenedInputs]) -> list[Job]:
    """Return an image's jobs, after fitting the nodes that all its frames share.

    Nodes downstream of a learner are skipped, as nothing has been learned yet.
    """
    jobs = jobs_of(planes, plan, session.cache)
    above = {
        name: dependencies(plan.steps, [Ref(name)], plan.trained) for name in shared_fits(plan)
    }
    fits = [n for n, names in above.items() if all(plan.steps[e].fit != "training" for e in names)]
    if len(jobs) == 1 or not fits:
        return jobs
    whole = replace(jobs[0].plan, layout=layout_of(planes, plan.in_volume))
    run = Run.of_stack(session, [replace(job, plan=whole) for job in jobs], fits)
    run.make(ref for name in fits for ref in plan.steps[name].outputs)
    return [replace(job, plan=jobs[0].plan) for job in run.jobs]
