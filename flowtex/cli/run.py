"""`flowtex run`: one image or a batch."""

import glob
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, nullcontext, suppress
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from flowtex.cli import options as o
from flowtex.errors import FlowtexError, NodeError

if TYPE_CHECKING:
    from flowtex.run.run import Run

STEM = "{stem}"


@o.takes(o.TILES, o.RESOURCES, o.SCHEDULER, o.ROI, o.READING, o.CLEAN_UP)
def run(
    context: typer.Context,
    graph: o.Graph,
    images: Annotated[
        list[str], typer.Argument(metavar="IMAGE...", help="Paths or URLs. A+B joins band files.")
    ],
    out: Annotated[
        list[str],
        typer.Option(
            "-o",
            "--out",
            metavar="OUT",
            help="Ends in .png, .tif, .zarr, .ome.tif, .ome.zarr, .geojson, .gpkg or .csv. "
            "{stem} stands for each image's name, and {output} for each output's. Repeatable: "
            "once for each --output, or for several formats of one.",
        ),
    ],
    settings: o.Settings = None,
    outputs: o.Outputs = None,
    plugins: o.Plugins = None,
    report: o.Report = None,
    overwrite: o.Overwrite = False,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="In a batch, go on after an image fails.")
    ] = False,
) -> None:
    """Run a graph or a trained model on images of any size."""
    from flowtex.api.binding import session_for
    from flowtex.api.opening import local_files
    from flowtex.api.options import Options
    from flowtex.api.writing import Destinations, is_csv, refuse_replacing
    from flowtex.io.sinks.gathered import gathering
    from flowtex.io.sources.joined import display_name

    images = [each for image in images for each in _with_band_files(image)]
    is_batch, keywords = len(images) > 1, o.run_options(context)
    options = Options.of(**keywords)

    # Name every file that will be written. With no {stem}, a batch shares one table and one report.
    shared = [each for each in out if is_batch and is_csv(each) and "{stem" not in each]
    by_pattern = [_named(each, images, "{output}", shared=each in shared) for each in out]
    outs = {image: [each[image] for each in by_pattern] for image in images}
    pipeline = o.load_pipeline(graph, settings, plugins)
    pipeline, _, names = pipeline.for_files(outs[images[0]], outputs, options)
    one_page = any(map(pipeline.graph.is_table, names)) and "{stem" not in str(report)
    pages = _named(str(report), images, shared=one_page) if report else {}
    written = {
        image: pipeline.for_files(paths, outputs, options)[1] for image, paths in outs.items()
    }
    in_all = (path for path in written[images[0]] if is_batch and path in written[images[1]])
    tables = list(filter(is_csv, in_all))
    own_files = (path for path in chain(*written.values()) if path not in tables)
    targets = [*tables, *own_files, *dict.fromkeys(pages.values())]

    # Check that none of them is an input, or a file that flowtex may not replace.
    by_image = (options.for_image(image) for image in images)
    further_inputs = (file for each in by_image for file in (each.mask, *each.inputs.values()))
    read = local_files([*images, graph, *further_inputs])
    refuse_replacing(read, *targets)
    if pages:
        from flowtex.view import report as reports
        from flowtex.view.tables import TableReport

        gathered = TableReport(len(images) if one_page else 1)
        for page in set(pages.values()):
            reports.check(page, overwrite=overwrite)
    pipeline.require_trained(names)

    def finished(done: "Run") -> None:
        own = ", ".join(path for path in written[image] if path not in tables)
        what = f"wrote {own}" if own else f"measured {display_name(image)}"
        summary = f"{what} in {time.monotonic() - began:.1f} s"
        print(f"{summary}; {done.tally}" if options.cache else summary, flush=True)
        if pages and one_page:
            gathered.add(done)
        elif pages:
            reports.of_run(done, path=pages[image], overwrite=overwrite)
            print(f"wrote {pages[image]}")

    failures: dict[str, Exception] = {}
    with session_for(options) as session, ExitStack() as opened:
        pipeline.warn_of_idle_settings(names, session.progress)
        for warning in _unpaired_inputs(options.inputs) if is_batch else ():
            session.progress.warn(warning)
        for image in images if is_batch else ():  # Find any mistake before the first image runs.
            with suppress(FlowtexError, NodeError) if keep_going else nullcontext():
                jobs = pipeline.jobs(image, names, session, options)
                read += jobs[0].files
                Destinations.checked(jobs, written[image], overwrite=overwrite)
        refuse_replacing(read, *targets)  # `read` now has the files that the images refer to.
        batch = {
            path: opened.enter_context(gathering(path, overwrite=overwrite)) for path in tables
        }
        for image, target in outs.items():
            began = time.monotonic()
            try:
                pipeline.write(
                    image,
                    target,
                    outputs,
                    overwrite=overwrite,
                    session=session,
                    then=finished,
                    batch=batch,
                    **keywords,
                )
            except (FlowtexError, NodeError) as error:
                if not keep_going:
                    raise
                failures[image] = error
                print(f"error: {error}", file=sys.stderr)
                for table in batch.values():
                    table.discard(image=display_name(image))
        if batch and len(failures) == len(images):
            raise FlowtexError(f"all {len(images)} images failed, so {tables[0]} is not written")
    for path in tables:
        print(f"wrote {path}")
    if pages and one_page and len(failures) < len(images):
        gathered.save(pages[images[0]], overwrite=overwrite)
        print(f"wrote {pages[images[0]]}")
    if is_batch or failures:
        print(f"{len(images) - len(failures)} of {len(images)} images done, {len(failures)} failed")
    for image in failures:
        print(f"failed: {display_name(image)}")
    if failures:
        raise typer.Exit(1 if any(isinstance(e, NodeError) for e in failures.values()) else 2)


def _unpaired_inputs(inputs: Mapping[str, object]) -> Iterator[str]:
    """Yield a warning if a batch shares a file that is usually each image's own."""
    for name in ("image", "objects"):
        if name in inputs and "{stem" not in str(inputs[name]):
            yield (
                f"every image of the batch is paired with the same file, {inputs[name]}. To give "
                f"each its own, put {STEM} or {{stem:OLD=NEW}} in --input {name}=."
            )


def _with_band_files(image: str) -> list[str]:
    """Expand a name like `*_dapi.tif+{stem:dapi=gfp}.tif` into an image for each first file."""
    from flowtex.io.sources.joined import with_stem

    first, _, others = image.partition("+")
    if "{stem" not in others:
        return [image]
    files = sorted(glob.glob(first)) or [first]  # noqa: PTH207
    return [f"{file}+{with_stem(others, file)}" for file in files]


def _named(pattern: str, images: list[str], *fields: str, shared: bool = False) -> dict[str, str]:
    """Return the name of each image's output. Names that differ only in case count as a clash."""
    from flowtex.io.sources.joined import display_name, with_stem

    if unknown := [each for each in re.findall(r"\{\w*\}", pattern) if each not in (STEM, *fields)]:
        allowed = " and ".join((STEM, *fields))
        raise FlowtexError(f"{pattern}: a name may hold only {allowed}, not {unknown[0]}")
    names: dict[str, str] = {}
    owners: dict[str, str] = {}
    for image in images:
        if image in names:
            raise FlowtexError(f"{display_name(image)} is given twice. Give it once.")
        name = names[image] = with_stem(pattern, image)
        if (other := owners.get(name.casefold())) is not None and not shared:
            way_out = (
                "Rename one, or run them apart" if STEM in pattern else f"Put {STEM} in the name"
            )
            raise FlowtexError(
                f"{display_name(other)} and {display_name(image)} would both be written to "
                f"{name}. {way_out}."
            )
        owners[name.casefold()] = image
    return names
