"""`flowtex paint`: label, see and correct in napari."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from flowtex.cli import options as o


@o.takes(o.RESOURCES, o.READING)
def paint(
    context: typer.Context,
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PROJECT.flowtex] [IMAGE...]",
            help="The images join the project, which is made if it is new. With neither, the "
            "window asks.",
            show_default=False,
        ),
    ] = None,
    graph: Annotated[
        str | None,
        typer.Option("--graph", metavar="GRAPH", help="A graph or a model. Default: classify."),
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--labels",
            metavar="L",
            help="For each image: a mask or shapes to start from, which stay as they are, or a "
            "NAME.strokes.zarr to keep the strokes in. Default: IMAGE.strokes.zarr.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="MODEL.ftx", help="The model to save.")
    ] = None,
    classes: Annotated[
        str | None, typer.Option(metavar="FILE|A,B,C", help="Names for the ids.")
    ] = None,
    class_field: o.ClassField = None,
    unlabelled: o.Unlabelled = None,
    settings: o.Settings = None,
    plugins: o.Plugins = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Paint strokes in napari, see the result and its objects, and run the model on all images."""
    from flowtex.paint.screen import check_screen

    check_screen()

    from flowtex.paint.opening import open_project

    options: dict[str, Any] = {
        "graph": graph,
        "settings": o.parse_settings(settings),
        "plugins": plugins or (),
        "model": out,
        "overwrite": overwrite,
        "classes": classes,
        "class_field": class_field,
        "unlabelled": unlabelled,
        **o.run_options(context),
    }
    opened = open_project(files or (), labels or (), **options) if files or labels else None
    with opened or nullcontext() as project:
        # napari takes seconds to import, so any mistake in the arguments is reported first.
        from flowtex.paint.window.start import show

        show(project, options)
