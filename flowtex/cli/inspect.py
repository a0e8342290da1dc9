"""`flowtex check`, `plan` and `verify`: questions about a graph, short of running it."""

from typing import Annotated

import typer

from flowtex.cli import options as o
from flowtex.summary import as_text


def check(graph: o.Graph, settings: o.Settings = None, plugins: o.Plugins = None) -> None:
    """Check a graph's wiring, parameters and dims, with no image.

    For a model, also tell the bands and pixel size that it takes, its learners, classes and
    scores, and what must be installed to run it.
    """
    from flowtex.graph.card import card
    from flowtex.plan.legends import check_class_factors
    from flowtex.plan.local import unset_parameters

    pipeline = o.load_pipeline(graph, settings, plugins)
    plan = pipeline.check()
    check_class_factors(plan.model, plan.steps, plan.specs)
    tested = sorted(line for asset in plan.assets for line in asset.self_test())
    unset = sorted({f"Before a run: {mistake}" for mistake in unset_parameters(plan)})
    print(plan, *tested, *unset, sep="\n")
    if pipeline.graph.trainable and not pipeline.model.learned:
        print("It learns from labels: `flowtex train` makes a model of it.")
    if pipeline.model.expects:
        print(as_text(["", *card(pipeline.model)]))


@o.takes(o.TILES, o.RESOURCES, o.SCHEDULER, o.ROI, o.READING, o.CLEAN_UP)
def plan(
    context: typer.Context,
    graph: o.Graph,
    image: o.Image,
    out: Annotated[
        str | None, typer.Option("-o", "--out", metavar="OUT", help="Default: a TIFF.")
    ] = None,
    settings: o.Settings = None,
    outputs: o.Outputs = None,
    plugins: o.Plugins = None,
    steps: Annotated[bool, typer.Option("--steps", help="List each step's halo and grid.")] = False,
) -> None:
    """Show a run's stages, halos, memory, disk and cache use."""
    pipeline = o.load_pipeline(graph, settings, plugins)
    ahead = pipeline.plan(image, out, outputs, **o.run_options(context))
    print(as_text(ahead.summary(steps=steps)))
    ahead.check()


@o.takes(o.ROI, o.READING)
def verify(
    context: typer.Context,
    graph: o.Graph,
    image: o.Image,
    settings: o.Settings = None,
    plugins: o.Plugins = None,
) -> None:
    """Compare tiled with whole, and name the first node at fault."""
    pipeline = o.load_pipeline(graph, settings, plugins)
    pipeline.verify(image, **o.run_options(context))
    print(f"{pipeline.graph.name}: ok, tiles agree with the whole image in every node")
