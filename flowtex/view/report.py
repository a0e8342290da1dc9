"""One self-contained page about a run: the result over the image, the graph, and every stage."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2

from flowtex.api import Pipeline
from flowtex.api.run import Run
from flowtex.graph.graph import Graph
from flowtex.graph.params import Setting, substitute
from flowtex.io.sinks.palette import hex_colour, name_of
from flowtex.run.runner import Tally
from flowtex.run.training import Training
from flowtex.version import VERSION
from flowtex.view import files, pictures
from flowtex.view.diagram import diagram, picture
from flowtex.view.result import around, result_of
from flowtex.view.stages import Stage, affordable, stages

TRIED = 2048
"""How much of a training image the model is tried on, each way."""


@dataclass(frozen=True)
class Time:
    name: str
    anchor: str
    seconds: float
    cache: str


def check(path: str | Path, *, overwrite: bool = False) -> None:
    """Raise now if the page could not be written later."""
    files.check(path, (".html", ".htm"), overwrite=overwrite)


def of_run(run: Run, name: str, path: str | Path, *, overwrite: bool = False) -> None:
    """Write the page for the output `name`, computing it if the run has not."""
    files.save(path, _page(run, name, None).encode(), overwrite=overwrite)


def of_training(
    pipeline: Pipeline, image: Any, path: str | Path, *, overwrite: bool = False, **options: Any
) -> None:
    """Write the page for a pipeline that was just trained, tried on the middle of `image`."""
    name = next(iter(pipeline.graph.outputs))
    whole = pipeline.plan(image, **options).image.box
    box = around(whole.bottom // 2, whole.right // 2, TRIED, whole)
    options["roi"] = box.left, box.top, *box.shape[::-1]
    with pipeline.start(image, [name], **options) as run:
        files.save(path, _page(run, name, pipeline.training).encode(), overwrite=overwrite)


def _page(run: Run, name: str, training: Training | None) -> str:
    graph, info, tally = run.model.graph, run.job.main.info, run.runner.tally
    if not tally.tiles + tally.tiles_reused:
        run.result(name)
    # What the page itself reads and computes is not the run's doing.
    run = replace(run, runner=replace(run.runner.quietly(), tally=Tally()))
    result, window, legend = result_of(run, name)
    outputs = affordable(run, name)
    plan = run.planner(list(outputs))
    shown = stages(run, plan, window)
    names = {**run.model.legend, **legend} if training else legend
    trained = [part for stage in shown if stage.use.fit == "training" for part in stage.parts]
    facts = [
        f"{info.width:,} x {info.height:,} pixels, {len(info.channels)}-channel {info.dtype.name}",
        f"flowtex {VERSION}",
    ]
    if run.images.region != info.box:
        facts.insert(1, f"cropped to {run.images.region}")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("flowtex.view", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        title=f"{Path(graph.name).name} on {_file_name(info.name)}",
        graph=graph,
        facts=facts,
        scores=training,
        maps=[[], *(part.lattices for part in trained if part.lattices)][-1],
        result=result,
        diagram=pictures.data_url(picture(diagram(plan, outputs), "svg"), "image/svg+xml"),
        times=_times(shown, tally),
        stages=shown,
        settings=lambda written: _settings(written, graph),
        name=lambda label: name_of(label, names),
        colour=lambda label: hex_colour(label, names),
    )


def _file_name(name: str) -> str:
    """Pages get passed around, and a URL's query or a path's folders may be private."""
    return Path(name.partition("?")[0] if "://" in name else name).name


def _times(shown: list[Stage], tally: Tally) -> list[Time]:
    times = []
    for stage in shown:
        name = stage.use.name
        reused = "partly reused" if name in tally.seconds else "reused"
        idle = "in the model" if stage.use.fit == "training" else "not needed"
        computed = "computed" if name in tally.seconds else idle
        cache = reused if name in tally.reused else computed
        times.append(Time(name, stage.anchor, tally.seconds[name], cache))
    own = sum(tally.seconds.values()) - sum(time.seconds for time in times)
    return [*times, Time("resampling and masking", "", max(own, 0), "")]


def _settings(written: Mapping[str, Any], graph: Graph) -> str:
    """Parameters as a graph file would give them, with each `$name` filled in."""
    known = {name: Setting(value, "") for name, value in graph.params.items()}
    values = substitute(Setting(dict(written), ""), known).value
    return ", ".join(f"{key}: {json.dumps(values[key], ensure_ascii=False)}" for key in values)
