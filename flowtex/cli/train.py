"""`flowtex train`: from labelled images to a model file."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from flowtex.cli import options as o
from flowtex.errors import FlowtexError


@o.takes(o.RESOURCES, o.SCHEDULER, o.READING)
def train(
    context: typer.Context,
    graph: Annotated[
        str,
        typer.Argument(
            metavar="GRAPH", help="A graph file, a shipped graph's name, or a PROJECT.flowtex."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            "-o", "--out", metavar="MODEL.ftx", help="The model to write. A project names its own."
        ),
    ] = None,
    pairs: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="With the columns image,labels, and any for inputs."),
    ] = None,
    images: Annotated[
        list[str] | None, typer.Option("--image", metavar="I", help="A training image. Repeatable.")
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option("--labels", metavar="L", help="Its mask or shapes."),
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|A,B,C",
            help="Names for the ids. Default: classes.txt beside the pairs.",
        ),
    ] = None,
    class_field: o.ClassField = None,
    unlabelled: o.Unlabelled = None,
    holdout: Annotated[
        bool, typer.Option(help="Score a trial fit on labels that it did not see.")
    ] = True,
    settings: o.Settings = None,
    plugins: o.Plugins = None,
    report: o.Report = None,
    overwrite: o.Overwrite = False,
    tile: Annotated[int | None, typer.Option(hidden=True)] = None,  # Fits never depend on it.
) -> None:
    """Make a model file from labelled images or scribbles."""
    from flowtex.api.opening import local_files
    from flowtex.api.options import Options
    from flowtex.api.pipeline import check_model_path, load
    from flowtex.api.training import options_of
    from flowtex.api.writing import refuse_replacing
    from flowtex.io.pairs import pairs_and_classes
    from flowtex.paint.project_file import is_project
    from flowtex.paint.training import training_of

    images, labels = images or [], labels or []
    if len(images) != len(labels) or not (images or pairs or is_project(graph)):
        raise FlowtexError("give --pairs FILE.csv, or one --labels for each --image")
    given: list[tuple[Any, ...]] = list(zip(images, labels, strict=True))
    params, options, fingerprint = o.parse_settings(settings), o.run_options(context), ""
    if is_project(graph):
        project = training_of(Path(graph), params, plugins or (), options)
        fingerprint = "" if given or pairs else project.fingerprint
        pipeline, options = project.pipeline, project.options
        given, out = project.pairs + given, out or project.model
    else:
        pipeline = load(graph, params, plugins=plugins or ())
    if not out:
        raise FlowtexError("give -o MODEL.ftx, the model to write")
    check_model_path(out, overwrite)
    found, legend = pairs_and_classes(pairs or given, classes, pipeline.graph.inputs[1:])
    found += given if pairs else []
    each = [options_of(pair, pipeline.graph, Options.of(**options)) for pair in found]
    further = (file for own in each for file in (own.mask, *own.inputs.values()))
    read = local_files([graph, pairs, classes, *further, *(n for pair in found for n in pair[:2])])
    refuse_replacing(read, *filter(None, (out, report)))
    if report:
        from flowtex.view import report as reports

        reports.check(report, overwrite=overwrite)
    pipeline.train(
        found,
        classes=legend,
        class_field=class_field,
        unlabelled=unlabelled,
        holdout=holdout,
        **options,
    )
    pipeline.model = replace(pipeline.model, project=fingerprint)
    pipeline.save(out, overwrite=overwrite)
    print(pipeline.training)
    print(f"wrote {out}")
    if report:
        options |= each[0].model_dump(include={"inputs", "input_options", "mask"})
        reports.of_training(pipeline, found[0][0], report, overwrite=overwrite, **options)
        print(f"wrote {report}")
