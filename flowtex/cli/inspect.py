"""`flowtex check`, `plan` and `verify`: questions about a graph, short of running it."""

from typing import Annotated

import typer

from flowtex.cli import options as o
from flowtex.cli.run import Outputs
from flowtex.cli.tables import print_table
from flowtex.errors import size_text


def check(graph: o.Graph, settings: o.Settings = None, plugins: o.Plugins = None) -> None:
    """Check a graph's wiring, parameters and dims, with no image."""
    from flowtex.graph.graph import Ref

    pipeline = o.loaded(graph, settings, plugins)
    plan = pipeline.check()
    main = plan.specs[Ref(pipeline.graph.inputs[0])]
    kind = "label" if main.labels else f"{main.planes}-channel"
    print(f"{pipeline.graph.name}: ok for a {kind} image")
    for name, ref in pipeline.graph.outputs.items():
        if plan.dims[ref] is None:
            print(f"  {name}: a table")
            continue
        dims = [f"{dim} {size}" for dim, size in (plan.dims[ref] or {}).items()]
        kind = "labels" if plan.specs[plan.outputs[name]].labels else "float32"
        print(f"  {name}: {kind} ({', '.join([*dims, 'y', 'x'])})")
    for line in sorted(line for asset in plan.assets for line in asset.self_test()):
        print(line)
    if pipeline.graph.trainable and not pipeline.model.learned:
        print("It learns from labels: `flowtex train` makes a model of it.")


def plan(
    context: typer.Context,
    graph: o.Graph,
    image: o.Image,
    out: Annotated[
        str | None, typer.Option("-o", "--out", metavar="OUT", help="Default: a TIFF.")
    ] = None,
    settings: o.Settings = None,
    outputs: Outputs = None,
    plugins: o.Plugins = None,
    steps: Annotated[bool, typer.Option("--steps", help="List each step's halo and grid.")] = False,
    tile: o.Tile = None,
    workers: o.Workers = None,
    memory: o.Memory = None,
    scheduler: o.Scheduler = None,
    cache: o.Cache = None,
    no_cache: o.NoCache = False,
    inputs: o.Inputs = None,
    roi: o.Roi = None,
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
    min_area: o.MinArea = None,
    leave_out: o.LeaveOut = None,
) -> None:
    """Show a run's stages, halos, memory, disk and cache use."""
    pipeline = o.loaded(graph, settings, plugins)
    ahead = pipeline.plan(image, out, outputs, **o.chosen(context))
    info, budget = ahead.image, ahead.budget
    size = (
        f"{info.width:,} x {info.height:,} pixels, {len(info.channels)}-channel {info.dtype.name}"
    )
    size += "".join(f", {axis.size:,} planes along {axis.name}" for axis in info.stack)
    print(f"{pipeline.graph.name} on {info.name}: {size}\n")

    def sides(side: int, depth: int) -> str:
        return f"{depth}x{side}x{side}" if ahead.job.plan.in_volume else str(side)

    rows: list[tuple[object, ...]] = []
    for each in (each for each in ahead.passes if each.tasks and each.peak):
        tiling = ahead.tiling(each)
        tiled = ("",) * 3
        if tiling and each.size:
            tiled = sides(*each.size), sides(*tiling.halo), f"{tiling.redundancy - 1:.0%}"
        at_once = min(budget.at_once(each.peak, each.held), each.tasks)
        counts = (f"{each.tasks:,}", f"{each.cached:,}", size_text(each.peak + each.held), at_once)
        rows.append((each.title, *tiled, *counts, size_text(each.disk) if each.disk else ""))
        for step in tiling.steps if tiling and steps else ():
            halo = sides(step.halo * step.grid, step.along_z.halo * step.z.grid)
            rows.append((f"  {step.name}, on a grid of {sides(*step.cell)}", "", halo, *[""] * 6))
    header = "pass|>tile|>halo|>redundant|>tasks|>cached|>memory|>at once|>disk"
    print_table(header.split("|"), rows)
    print(f"\npeak memory: {size_text(ahead.memory)} of {size_text(budget.memory)} allowed")
    print(f"cache disk: {size_text(ahead.cache_disk)}")
    usual = sum(needs.disk for needs in ahead.outputs.values())
    most = sum(needs.most_disk or needs.disk for needs in ahead.outputs.values())
    smooth = f" (about {size_text(usual)} if the regions are smooth)" if most > usual else ""
    if most:
        print(f"output disk: at most {size_text(most)}{smooth}")
    ahead.check()


def verify(
    context: typer.Context,
    graph: o.Graph,
    image: o.Image,
    settings: o.Settings = None,
    plugins: o.Plugins = None,
    inputs: o.Inputs = None,
    roi: o.Roi = None,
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
    """Compare tiled with whole, and name the first node at fault."""
    pipeline = o.loaded(graph, settings, plugins)
    pipeline.verify(image, **o.chosen(context))
    print(f"{pipeline.graph.name}: ok, tiles agree with the whole image in every node")
