"""From pairs of images and labels to a trained model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from flowtex.api.binding import inputs_of, session_for
from flowtex.api.drift import behaviours
from flowtex.api.expectations import expects_of, opened_for_training
from flowtex.api.opening import Images, local_files
from flowtex.api.options import MASK, Options
from flowtex.compute.probe import Probe
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Graph
from flowtex.graph.model import Model
from flowtex.io import pairs as pairs_files
from flowtex.io.class_list import Classes
from flowtex.io.image import Class
from flowtex.io.labels import check_by_plane, open_labels
from flowtex.io.legend import file_id
from flowtex.learn import training
from flowtex.learn.findings import Training
from flowtex.plan.plan import Plan, make_plan
from flowtex.plan.stages import Layout
from flowtex.plan.steps import needs
from flowtex.run import stack
from flowtex.run.job import Job
from flowtex.run.session import Session
from flowtex.store.inputs import Input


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
    if not graph.trainable:
        raise FlowtexError(
            f"{graph.name} has nothing to train: none of its nodes has `fit: training`. "
            "Use `run`, or train a graph such as classify."
        )
    given = [(pair[0], options_of(pair, graph, options)) for pair in pairs]
    stacks = opened_for_training(graph, given, options)
    for pair, planes in zip(pairs, stacks, strict=True):
        if planes[0].info.stack:
            check_by_plane(pair[1], planes[0].info, options.reading)
    places = [(n, plane) for n, planes in enumerate(stacks) for plane in range(len(planes))]
    items = [(pairs[n][1], stacks[n][plane].info) for n, plane in places]
    sources, legend = open_labels(
        items, class_field=class_field, names=names, unlabelled=unlabelled, reading=options.reading
    )
    # Each labelled plane is a training image. With none, training says what is wrong.
    labels = {
        (n, plane): source
        for (n, plane), source in zip(places, sources, strict=True)
        if len(stacks[n]) == 1 or any(patch.pixels.any() for _, patch in source.pieces(256))
    } or {places[0]: sources[0]}
    images = [stacks[n][plane] for n, plane in labels]
    layout = Layout.of([each.info.box.shape for each in images])
    untaught = Model(graph, legend=legend)
    plan = make_plan(untaught, Probe.on_noise(images[0].channels), {}).only([], layout)
    with session_for(options) as session:
        fitted = [_fitted_as_one(session, plan, planes) for planes in stacks]
        jobs = [
            replace(
                job := fitted[n][plane],
                plan=plan,
                files=(*job.files, *local_files([pairs[n][1]])),
                labels=Input.of(source, session.cache),
            )
            for (n, plane), source in labels.items()
        ]
        learned, found = training.train(session, jobs, legend, holdout=holdout)
    spread = (each for planes in stacks if planes[1:] for each in planes[:: len(planes) // 8 + 1])
    expects = expects_of([*images, *spread], options)
    ids = sorted({*legend, *found.pixels}, key=lambda label: file_id(label, legend))
    legend = {label: legend.get(label, Class(str(label))) for label in ids}
    trained = Model(graph, learned, legend, expects)
    return replace(trained, behaviours=behaviours(trained)), found


def options_of(pair: tuple[Any, ...], graph: Graph, options: Options) -> Options:
    """With the pair's own further inputs and mask."""
    own = dict(pairs_files.own_inputs(pair))
    if pairs_files.MASK in own.keys() - set(graph.inputs):
        own[MASK] = own.pop(pairs_files.MASK)
    return options.for_image(pair[0], own)


def _fitted_as_one(session: Session, plan: Plan, planes: Sequence[Images]) -> list[Job]:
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
    passes = stack.passes_by_plane(jobs, {ref: None for fit in fits for ref in fit.step.outputs})
    session.admit(session.forecast(jobs[0], stack.summed(jobs, passes)), jobs)
    stack.run(session, jobs, passes)
    return jobs
