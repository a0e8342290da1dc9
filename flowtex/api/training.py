"""From pairs of images and labels to a trained model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from flowtex.api.binding import inputs_of, session_for
from flowtex.api.drift import behaviours
from flowtex.api.expectations import expects_of, opened_for_training
from flowtex.api.opening import local_files
from flowtex.api.options import Options
from flowtex.compute.probe import Probe
from flowtex.errors import FlowtexError
from flowtex.graph.model import Model
from flowtex.io.class_list import Classes
from flowtex.io.image import Class
from flowtex.io.labels import open_labels
from flowtex.io.legend import file_id
from flowtex.learn import training
from flowtex.learn.findings import Training
from flowtex.plan.plan import make_plan
from flowtex.plan.stages import Layout
from flowtex.run.job import Job
from flowtex.store.inputs import Input


def train(
    model: Model,
    pairs: Sequence[tuple[Any, Any]],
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
    if options.inputs and len(pairs) > 1:
        raise FlowtexError("--input belongs to one image, so training with it takes one pair")
    images = opened_for_training(graph, [image for image, _ in pairs], options)
    items = [(labels, each.info) for (_, labels), each in zip(pairs, images, strict=True)]
    labels, legend = open_labels(
        items, class_field=class_field, names=names, unlabelled=unlabelled, reading=options.reading
    )
    layout = Layout.of([each.info.box.shape for each in images])
    untaught = Model(graph, legend=legend)
    plan = make_plan(untaught, Probe.on_noise(images[0].channels), {}).only([], layout)
    with session_for(options) as session:
        jobs = [
            Job(
                plan,
                inputs_of(each, session.cache),
                each.info.box,
                (*each.files, *local_files([pair[1]])),
                Input.of(source, session.cache),
            )
            for each, source, pair in zip(images, labels, pairs, strict=True)
        ]
        learned, found = training.train(session, jobs, legend, holdout=holdout)
    expects = expects_of(images, options)
    ids = sorted({*legend, *found.pixels}, key=lambda label: file_id(label, legend))
    legend = {label: legend.get(label, Class(str(label))) for label in ids}
    trained = Model(graph, learned, legend, expects)
    return replace(trained, behaviours=behaviours(trained)), found
