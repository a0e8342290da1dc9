"""From pairs of images and labels to a trained model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flowtex.api.binding import inputs_of
from flowtex.api.drift import behaviours
from flowtex.api.expectations import check_alike, expectations
from flowtex.api.opening import local_files, open_images
from flowtex.api.options import Options
from flowtex.api.run import vet
from flowtex.api.session import Session, cache_for
from flowtex.errors import FlowtexError
from flowtex.graph.model import Model
from flowtex.io.image import Class
from flowtex.io.labels import open_labels
from flowtex.io.pairs import read_classes, read_pairs
from flowtex.plan.plan import make_plan
from flowtex.run import estimate, labelled, training
from flowtex.run.inputs import Input
from flowtex.run.job import Job
from flowtex.run.training import Training

Pairs = str | Path | Iterable[tuple[Any, Any]]
Classes = str | Path | Sequence[str] | Mapping[int, str] | None
CLASS_LIST = "classes.txt"


def listed(pairs: Pairs, classes: Classes) -> tuple[list[tuple[Any, Any]], dict[int, str]]:
    """The pairs and the class names, from files or as given."""
    if isinstance(pairs, str | Path):
        beside = Path(pairs).with_name(CLASS_LIST)
        pairs, classes = read_pairs(pairs), classes or (beside if beside.is_file() else None)
    if isinstance(classes, str) and "," in classes and not Path(classes).is_file():
        classes = [name.strip() for name in classes.split(",")]
    if isinstance(classes, str | Path):
        classes = read_classes(classes)
    names = dict(classes) if isinstance(classes, Mapping) else dict(enumerate(classes or (), 1))
    pairs = list(pairs)
    if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise FlowtexError("training takes a pairs file, or a list of (image, labels) pairs")
    return pairs, names


def train(
    model: Model,
    pairs: Sequence[tuple[Any, Any]],
    names: Mapping[int, str],
    class_field: str | None,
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
    images = [open_images(graph, image, options) for image, _ in pairs]
    check_alike(images, options)
    items = [(labels, each.info) for (_, labels), each in zip(pairs, images, strict=True)]
    labels, legend = open_labels(
        items, class_field=class_field, names=names, reading=options.reading
    )
    untrained = Model(graph)
    plan = make_plan(untrained, images[0].channels, graph.outputs)
    files = local_files([each for pair in pairs for each in pair])
    with Session(options) as session, cache_for(options) as cache:
        jobs = [
            Job(plan, inputs_of(each, cache), cache, {}, {}, Input.of(source, cache))
            for each, source in zip(images, labels, strict=True)
        ]
        passes = estimate.training_passes(jobs, labelled.BLOCK)
        peak = max(each.peak for each in passes)
        if not session.remote:
            estimate.check_memory(passes, session.budget(peak), "training")
        vet(plan, untrained, cache, images[0].info)
        with session.runner(cache, plan, files, peak) as runner:
            learned, found = training.train(runner, jobs, legend, holdout=holdout)
    expects = expectations(images[0], found.brightest, options)
    legend = {n: legend.get(n, Class(str(n))) for n in sorted({*legend, *found.pixels})}
    trained = Model(graph, learned, legend, expects)
    return replace(trained, behaviours=behaviours(trained)), found
