"""`flowtex run`: one image or a batch."""

import re
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from flowtex.cli import options as o
from flowtex.errors import FlowtexError, NodeError

STEM = "{stem}"


def run(
    context: typer.Context,
    graph: o.Graph,
    images: Annotated[list[str], typer.Argument(metavar="IMAGE...", help="Paths or URLs.")],
    out: Annotated[
        str,
        typer.Option(
            "-o",
            "--out",
            metavar="OUT",
            help="Ends in .png, .tif, .zarr, .ome.tif, .ome.zarr, .geojson or .csv. "
            "{stem} stands for each image's name.",
        ),
    ],
    settings: o.Settings = None,
    output: o.Output = None,
    plugins: o.Plugins = None,
    report: o.Report = None,
    overwrite: o.Overwrite = False,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="In a batch, go on after an image fails.")
    ] = False,
    tile: o.Tile = None,
    workers: o.Workers = None,
    memory: o.Memory = None,
    scheduler: o.Scheduler = None,
    cache: o.Cache = None,
    no_cache: o.NoCache = False,
    cache_limit: o.CacheLimit = None,
    inputs: o.Inputs = None,
    roi: o.Roi = None,
    bands: o.Bands = None,
    level: o.Level = None,
    pixel_size: o.PixelSize = None,
    plane: o.Plane = None,
    axes: o.Axes = None,
    range: o.Range = None,
) -> None:
    """Run a graph or a trained model on images of any size."""
    from flowtex.api.binding import refuse_replacing
    from flowtex.api.opening import local_files
    from flowtex.api.options import Options
    from flowtex.api.session import Session

    outs = _named(out, images)
    pages = _named(str(report), images) if report else {}
    options = Options.of(**o.chosen(context))
    refuse_replacing(
        local_files([*images, graph, *options.inputs.values()]), *outs.values(), *pages.values()
    )
    if pages:
        from flowtex.view import report as reports

        for page in pages.values():
            reports.check(page, overwrite=overwrite)
    pipeline = o.loaded(graph, settings, plugins)
    name = output or next(iter(pipeline.graph.outputs))
    pipeline.require_trained([name])
    failures: dict[str, Exception] = {}
    with Session(options) as session:
        for image in images if len(images) > 1 and not keep_going else ():
            pipeline.vouch_for(image, outs[image], name, overwrite, options)
        for image, target in outs.items():
            began = time.monotonic()
            try:
                with pipeline.start(
                    image, [name], target, overwrite=overwrite, session=session
                ) as job:
                    job.write(name, target, overwrite=overwrite)
                    summary = f"wrote {target} in {time.monotonic() - began:.1f} s"
                    print(
                        f"{summary}; {job.runner.tally}" if options.cache else summary, flush=True
                    )
                    if pages:
                        reports.of_run(job, name, pages[image], overwrite=overwrite)
                        print(f"wrote {pages[image]}")
            except (FlowtexError, NodeError) as error:
                if not keep_going:
                    raise
                failures[image] = error
                print(f"error: {error}", file=sys.stderr)
    if len(images) > 1 or failures:
        print(f"{len(images) - len(failures)} of {len(images)} images done, {len(failures)} failed")
    for image in failures:
        print(f"failed: {image}")
    if failures:
        raise typer.Exit(1 if any(isinstance(e, NodeError) for e in failures.values()) else 2)


def _named(pattern: str, images: list[str]) -> dict[str, str]:
    """Each image's own file name. Names that differ only in case are one name on many disks."""
    if field := re.search(r"\{\w*\}", pattern.replace(STEM, "")):
        raise FlowtexError(f"{pattern}: a name may hold only {STEM}, not {field[0]}")
    names: dict[str, str] = {}
    owners: dict[str, str] = {}
    for image in images:
        stem = Path(image.partition("?")[0] if "://" in image else image).stem.removesuffix(".ome")
        name = names[image] = pattern.replace(STEM, stem)
        if (other := owners.get(name.casefold())) is not None:
            way_out = (
                "Rename one, or run them apart" if STEM in pattern else f"Put {STEM} in the name"
            )
            raise FlowtexError(f"{other} and {image} would both be written to {name}. {way_out}.")
        owners[name.casefold()] = image
    return names
