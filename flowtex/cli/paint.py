"""`flowtex paint`: label, see and correct in napari."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from flowtex.cli import options as o
from flowtex.cli.evaluate import Unlabelled


def paint(
    context: typer.Context,
    images: Annotated[
        list[str], typer.Argument(metavar="IMAGE...", help="Several train one model.")
    ],
    graph: Annotated[
        str, typer.Option("--graph", metavar="GRAPH", help="A graph file, or a shipped graph.")
    ] = "classify",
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
    class_field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The polygons' property that is the class.")
    ] = None,
    unlabelled: Unlabelled = None,
    settings: o.Settings = None,
    plugins: o.Plugins = None,
    overwrite: o.Overwrite = False,
    workers: o.Workers = None,
    memory: o.Memory = None,
    cache: o.Cache = None,
    no_cache: o.NoCache = False,
    cache_limit: o.CacheLimit = None,
    inputs: o.Inputs = None,
    bands: o.Bands = None,
    level: o.Level = None,
    pixel_size: o.PixelSize = None,
    stated_pixel_size: o.StatedPixelSize = None,
    nodata: o.NoData = None,
    mask: o.Mask = None,
    mask_values: o.MaskValues = None,
    orientation: o.Orientation = None,
    plane: o.Plane = None,
    by_plane: o.ByPlane = False,
    axes: o.Axes = None,
    range: o.Range = None,
) -> None:
    """Paint strokes in napari, see the result at once, and save the model."""
    from flowtex.paint.screen import check_screen

    check_screen()

    from flowtex.api.training import check_model_path
    from flowtex.paint.graphs import GraphChoice
    from flowtex.paint.preview import Previewer
    from flowtex.paint.project import Project

    if out:
        check_model_path(out, overwrite)
    options = o.chosen(context)
    choice = GraphChoice(graph, o.parsed(settings), tuple(plugins or ())).current()
    how = {"classes": classes, "class_field": class_field, "unlabelled": unlabelled}
    with closing(Previewer(images, options)) as previewer:
        previewer.load(choice)
        known = previewer.model_classes
        with Project(images, labels or (), model_classes=known, **how, **options) as project:
            from flowtex.paint.window.start import show

            for sheet in project.sheets:
                options["progress"].note(f"the strokes are kept in {sheet.store.path}")
            show(project, previewer, choice, out, overwrite)
