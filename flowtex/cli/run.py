"""`flowtex run`: one image or a batch."""

import re
import sys
import time
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowtex.cli import options as o
from flowtex.errors import FlowtexError, NodeError

if TYPE_CHECKING:
    from flowtex.run.job import Job
    from flowtex.run.session import Session

STEM = "{stem}"
Outputs = Annotated[
    list[str] | None,
    typer.Option(
        "--output",
        metavar="NAME",
        help="An output or inner node. Repeatable. Default: the first output.",
        show_default=False,
    ),
]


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
            help="Ends in .png, .tif, .zarr, .ome.tif, .ome.zarr, .geojson, .gpkg or .csv. "
            "{stem} stands for each image's name, and {output} for each output's.",
        ),
    ],
    settings: o.Settings = None,
    outputs: Outputs = None,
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
    stated_pixel_size: o.StatedPixelSize = None,
    nodata: o.NoData = None,
    mask: o.Mask = None,
    orientation: o.Orientation = None,
    plane: o.Plane = None,
    axes: o.Axes = None,
    range: o.Range = None,
    min_area: o.MinArea = None,
    leave_out: o.LeaveOut = None,
) -> None:
    """Run a graph or a trained model on images of any size."""
    from flowtex.api.binding import session_for
    from flowtex.api.opening import local_files
    from flowtex.api.options import Options
    from flowtex.api.writing import Destinations, files_for, refuse_replacing

    outs = _named(out, images, "{output}")
    pages = _named(str(report), images) if report else {}
    chosen = o.chosen(context)
    options = Options.of(**chosen)
    pipeline = o.loaded(graph, settings, plugins).adapted(outputs, options)
    names = pipeline.output_names(outputs)
    written = {image: list(files_for(target, names)) for image, target in outs.items()}
    read = local_files([*images, graph, options.mask, *options.inputs.values()])
    refuse_replacing(read, *chain(*written.values()), *pages.values())
    if pages:
        from flowtex.view import report as reports

        for page in pages.values():
            reports.check(page, overwrite=overwrite)
    pipeline.require_trained(names)
    if pages and pipeline.graph.is_table(names[0]):
        raise FlowtexError(f"--report shows an image, and '{names[0]}' is a table")

    def finished(session: "Session", job: "Job") -> None:
        summary = f"wrote {', '.join(written[image])} in {time.monotonic() - began:.1f} s"
        print(f"{summary}; {job.tally}" if options.cache else summary, flush=True)
        if pages:
            reports.of_run(session, job, path=pages[image], overwrite=overwrite)
            print(f"wrote {pages[image]}")

    failures: dict[str, Exception] = {}
    with session_for(options) as session:
        for image in images if len(images) > 1 and not keep_going else ():
            job = pipeline.job(image, names, session, options)
            Destinations.checked(job, outs[image], overwrite=overwrite)
        for image, target in outs.items():
            began = time.monotonic()
            try:
                pipeline.write(
                    image,
                    target,
                    names,
                    overwrite=overwrite,
                    session=session,
                    then=finished,
                    **chosen,
                )
            except (FlowtexError, NodeError) as error:
                if not keep_going:
                    raise
                failures[image] = error
                print(f"error: {error}", file=sys.stderr)
    if len(images) > 1 or failures:
        print(f"{len(images) - len(failures)} of {len(images)} images done, {len(failures)} failed")
    for image in failures:
        print(f"failed: {_shown(image)}")
    if failures:
        raise typer.Exit(1 if any(isinstance(e, NodeError) for e in failures.values()) else 2)


def _named(pattern: str, images: list[str], *fields: str) -> dict[str, str]:
    """Each image's own file name. Names that differ only in case are one name on many disks."""
    if unknown := [each for each in re.findall(r"\{\w*\}", pattern) if each not in (STEM, *fields)]:
        allowed = " and ".join((STEM, *fields))
        raise FlowtexError(f"{pattern}: a name may hold only {allowed}, not {unknown[0]}")
    names: dict[str, str] = {}
    owners: dict[str, str] = {}
    for image in images:
        stem = Path(image.partition("?")[0] if "://" in image else image).stem.removesuffix(".ome")
        name = names[image] = pattern.replace(STEM, stem)
        if (other := owners.get(name.casefold())) is not None:
            way_out = (
                "Rename one, or run them apart" if STEM in pattern else f"Put {STEM} in the name"
            )
            raise FlowtexError(
                f"{_shown(other)} and {_shown(image)} would both be written to {name}. {way_out}."
            )
        owners[name.casefold()] = image
    return names


def _shown(image: str) -> str:
    """Without a URL's signature."""
    from flowtex.io.sources.location import Location

    return Location.of(image).name
