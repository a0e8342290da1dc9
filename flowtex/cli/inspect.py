"""`flowtex check`, `plan` and `verify`: questions about a graph, short of running it."""

from typing import Annotated

import typer

from flowtex.cli import options as o
from flowtex.cli.tables import print_table
from flowtex.errors import size_text


def check(graph: o.Graph, settings: o.Settings = None, plugins: o.Plugins = None) -> None:
    """Check a graph's wiring, parameters and dims, with no image."""
    pipeline = o.loaded(graph, settings, plugins)
    plan = pipeline.check()
    channels = plan.channels[pipeline.graph.inputs[0]]
    print(f"{pipeline.graph.name}: ok for a {len(channels)}-channel image")
    for name, ref in pipeline.graph.outputs.items():
        dims = [f"{dim} {size}" for dim, size in (plan.dims[ref] or {}).items()]
        kind = "labels" if plan.specs[plan.outputs[name]].labels else "float32"
        print(f"  {name}: {kind} ({', '.join([*dims, 'y', 'x'])})")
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
    output: o.Output = None,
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
    plane: o.Plane = None,
    axes: o.Axes = None,
    range: o.Range = None,
) -> None:
    """Show a run's stages, halos, memory, disk and cache use."""
    pipeline = o.loaded(graph, settings, plugins)
    ahead = pipeline.plan(image, out, output, **o.chosen(context))
    info, budget = ahead.image, ahead.budget
    size = (
        f"{info.width:,} x {info.height:,} pixels, {len(info.channels)}-channel {info.dtype.name}"
    )
    print(f"{pipeline.graph.name} on {info.name}: {size}\n")
    rows = []
    for each in ahead.passes:
        tiled = (
            (each.side, each.halo, f"{each.redundancy - 1:.0%}") if each.redundancy else ("",) * 3
        )
        at_once = min(budget.at_once(each.peak), each.tasks)
        counts = (f"{each.tasks:,}", f"{each.cached:,}", size_text(each.peak), at_once)
        rows.append((each.title, *tiled, *counts, size_text(each.disk) if each.disk else ""))
        for name, (halo, step) in each.reach.items() if steps else ():
            rows.append((f"  {name}, on a grid of {step}", "", halo, *[""] * 6))
    header = "stage|>tile|>halo|>redundant|>tasks|>cached|>memory|>at once|>disk"
    print_table(header.split("|"), rows)
    cache_disk, output_disk = ahead.disk.values()
    print(f"\npeak memory: {size_text(ahead.memory)} of {size_text(budget.memory)} allowed")
    print(f"cache disk: {size_text(cache_disk)}\noutput disk: at most {size_text(output_disk)}")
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
    plane: o.Plane = None,
    axes: o.Axes = None,
    range: o.Range = None,
) -> None:
    """Compare tiled with whole, and name the first node at fault."""
    pipeline = o.loaded(graph, settings, plugins)
    pipeline.verify(image, **o.chosen(context))
    print(f"{pipeline.graph.name}: ok, tiles agree with the whole image in every node")
