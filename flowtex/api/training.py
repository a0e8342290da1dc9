"""From pairs of images and labels to a trained model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from flowtex.api.binding import inputs_of, session_for
from flowtex.api.drift import behaviours
from flowtex.api.expectations import expects_of, opened_for_training
from flowtex.api.opening import Images, local_files
from flowtex.api.options import MASK, Options
from flowtex.compute.probe import Probe
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Graph
from flowtex.graph.model import SUFFIX, Model
from flowtex.io import pairs as pairs_files
from flowtex.io.class_list import Classes
from flowtex.io.image import Class, Legend, Source
from flowtex.io.labels import check_by_plane, open_labels
from flowtex.io.legend import file_id
from flowtex.io.sinks.publish import check_place
from flowtex.learn import training
from flowtex.learn.effort import FULL
from flowtex.learn.findings import Training
from flowtex.learn.review import review
from flowtex.learn.training_set import plan_for_classes, training_set
from flowtex.plan.plan import Plan, make_plan
from flowtex.plan.stages import Layout
from flowtex.plan.steps import needs
from flowtex.run import stack
from flowtex.run.job import Job
from flowtex.run.session import Session
from flowtex.store.inputs import Input

T = TypeVar("T")
Place = tuple[int, int]
"""One of the images, and one of its planes."""


def train(
    model: Model,
    pairs: Sequence[tuple[Any, ...]],
    names: Classes,
    class_field: str | None,
    unlabelled: Any,
    holdout: bool,
    options: Options,
) -> tuple[Model, Training]:
    graph = model.graph
    check_trainable(graph)
    given = [(pair[0], options_of(pair, graph, options)) for pair in pairs]
    stacks = opened_for_training(graph, given, options)
    files = {n: pair[1] for n, pair in enumerate(pairs)}
    labels, legend = labelled_planes(stacks, files, names, class_field, unlabelled, options)
    images = [stacks[n][plane] for n, plane in labels]
    layout = Layout.of([each.info.box.shape for each in images])
    empty = empty_plan(Model(graph, legend=legend), images[0], layout)
    with session_for(options) as session:
        fitted = [fitted_as_one(session, empty, planes) for planes in stacks]
        jobs = [
            replace(
                job := fitted[n][plane],
                plan=empty,
                files=(*job.files, *local_files([pairs[n][1]])),
                labels=Input.of(source, session.cache),
            )
            for (n, plane), source in labels.items()
        ]
        ready = training_set(session, jobs, legend, partial(plan_for_classes, empty), FULL)
        taught = training.fit(session, ready)
        found = review(session, ready, taught, holdout=holdout)
    learned = {ready.plan.steps[ref.name].slot: value for ref, value in taught.items()}
    further = (each for planes in stacks if planes[1:] for each in spread(planes))
    expects = expects_of([*images, *further], options)
    ids = sorted({*legend, *found.pixels}, key=lambda label: file_id(label, legend))
    legend = {label: legend.get(label, Class(str(label))) for label in ids}
    trained = Model(graph, learned, legend, expects)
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


def labelled_planes(
    stacks: Sequence[Sequence[Images]],
    labels: Mapping[int, Any],
    names: Classes,
    class_field: str | None,
    unlabelled: Any,
    options: Options,
) -> tuple[dict[Place, Source], Legend]:
    """The training images that the `labels` of some of the `stacks` make, and their classes."""
    for n, given in labels.items():
        if stacks[n][0].info.stack:
            check_by_plane(given, stacks[n][0].info, options.reading)
    places = [(n, plane) for n in labels for plane in range(len(stacks[n]))]
    items = [(labels[n], stacks[n][plane].info) for n, plane in places]
    sources, legend = open_labels(
        items, class_field=class_field, names=names, unlabelled=unlabelled, reading=options.reading
    )
    found = {
        (n, plane): source
        for (n, plane), source in zip(places, sources, strict=True)
        if len(stacks[n]) == 1 or _has_labels(source)
    }
    # With no labelled plane, training says what is wrong.
    return found or {places[0]: sources[0]}, legend


def _has_labels(source: Source) -> bool:
    if (boxes := source.occupied()) is None:
        return any(patch.pixels.any() for _, patch in source.pieces(256))
    return any(source.read(box).pixels.any() for box in boxes)


def empty_plan(model: Model, images: Images, layout: Layout) -> Plan:
    """Of no outputs, as training begins with."""
    return make_plan(model, Probe.on_noise(images.channels), {}).only([], layout)


def spread(planes: Sequence[T]) -> Sequence[T]:
    """Up to eight that stand for a stack."""
    return planes[:: len(planes) // 8 + 1]


def options_of(pair: tuple[Any, ...], graph: Graph, options: Options) -> Options:
    """With the pair's own further inputs and mask."""
    own = dict(pairs_files.own_inputs(pair))
    if pairs_files.MASK in own.keys() - set(graph.inputs):
        own[MASK] = own.pop(pairs_files.MASK)
    return options.for_image(pair[0], own)


def fitted_as_one(session: Session, plan: Plan, planes: Sequence[Images]) -> list[Job]:
    """What a run will fit to a whole stack is so fitted now, unless it follows what is learned."""

    def jobs_of(plan: Plan) -> list[Job]:
        return [Job(plan, inputs_of(e, session.cache), e.info.box, e.files) for e in planes]

    graph = plan.graph
    above = graph.needed_for(ref for use in graph.trainable for ref in use.inputs.values())
    if len(planes) == 1 or not any(use.fit == "image" for use in above):
        return jobs_of(plan)
    layout = Layout.of([each.info.box.shape for each in planes])
    whole = make_plan(plan.model, Probe.on_noise(planes[0].channels), graph.outputs)
    jobs = jobs_of(replace(whole, layout=layout))
    steps = jobs[0].plan.steps
    fits = [
        fit
        for fit in stack.shared_fits(jobs[0].plan)
        if all(steps[name].fit != "training" for name in needs(steps, fit.step.outputs, {}))
    ]
    jobs = stack.as_stack(jobs, fits)
    stack.fit_shared(session, jobs, fits)
    return jobs
