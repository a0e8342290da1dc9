"""Write the HTML report on a run, with the result over the image, the graph and every stage."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flowtex.api.binding import session_for
from flowtex.api.options import Options
from flowtex.api.pipeline import Pipeline
from flowtex.graph.graph import Graph
from flowtex.graph.params import Setting, substitute
from flowtex.io.legend import file_id
from flowtex.io.sinks.palette import hex_colour, name_of
from flowtex.learn.findings import TrainingReport
from flowtex.run.progress import Tally
from flowtex.run.run import Run
from flowtex.version import VERSION
from flowtex.view import files, pictures
from flowtex.view.diagram import diagram, picture
from flowtex.view.result import around, middle_plane, overlay_of
from flowtex.view.sections import NodeSection, outputs_without_further_fits, sections, with_views
from flowtex.view.tables import TableReport

TRIAL_SIDE = 2048
"""A model that was just trained is tried on a square of this side."""


@dataclass(frozen=True)
class NodeTime:
    name: str
    anchor: str
    seconds: float
    cache: str


def check(path: str | Path, *, overwrite: bool = False) -> None:
    """Raise now if the page could not be written later."""
    files.check(path, files.PAGES, overwrite=overwrite)


def of_run(run: Run, *, path: str | Path, overwrite: bool = False) -> None:
    """Write the page for a run that has been executed.

    It shows the first output that is a table or, with none, the first output on its middle plane.
    """
    if any(map(run.plan.graph.is_table, run.plan.outputs)):
        (report := TableReport()).add(run)
        report.save(path, overwrite=overwrite)
    else:
        files.save(path, _page(run, None).encode(), overwrite=overwrite)


def of_training(
    pipeline: Pipeline, image: Any, path: str | Path, *, overwrite: bool = False, **options: Any
) -> None:
    """Write the page for a pipeline that was just trained, tried on the middle of `image`."""
    chosen = Options.of(**options)
    with session_for(chosen) as session:
        names = pipeline.output_names(None)
        jobs = pipeline.jobs(image, names, session, pipeline.at_middle(image, chosen))
        job = jobs[len(jobs) // 2]
        whole, z = job.main.info.box, middle_plane(job)
        region = around(whole.bottom // 2, whole.right // 2, TRIAL_SIDE, whole.plane)
        run = Run(session, [replace(job, region=whole & region.through(z, z + 1))]).make()
        files.save(path, _page(run, pipeline.training).encode(), overwrite=overwrite)


def _page(run: Run, training: TrainingReport | None) -> str:
    session, ran = run.session, run.jobs[len(run.jobs) // 2]
    graph, info, name = ran.plan.graph, ran.main.info, next(iter(ran.plan.outputs))
    result, window, legend = overlay_of(session, ran, name)
    outputs = outputs_without_further_fits(graph, name)
    job = with_views(session, ran, outputs)
    shown = sections(session, job, outputs, window)
    names = {**job.plan.model.legend, **legend} if training else legend
    trained = [part for each in shown if each.use.fit == "training" for part in each.parts]
    facts = [
        f"{info.width:,} x {info.height:,} pixels, {len(info.channels)}-channel {info.dtype.name}",
        f"flowtex {VERSION}",
    ]
    if job.region.plane != info.box.plane:
        facts.insert(1, f"cropped to {job.region.plane}")
    return files.template("report.html").render(
        title=f"{Path(graph.name).name} on {files.bare_name(info.name)}",
        graph=graph,
        facts=facts,
        scores=training,
        advice=training.advice(names) if training else [],
        maps=[[], *(part.lattices for part in trained if part.lattices)][-1],
        result=result,
        diagram=pictures.data_url(picture(diagram(job.plan, outputs), "svg"), "image/svg+xml"),
        times=_times(shown, run.tally),
        stages=shown,
        settings=lambda written: _settings(written, graph),
        name=lambda label: name_of(label, names),
        number=lambda label: file_id(label, names),
        colour=lambda label: hex_colour(label, names),
    )


def _times(shown: list[NodeSection], tally: Tally) -> list[NodeTime]:
    times = []
    for section in shown:
        name = section.use.name
        reused = "partly reused" if name in tally.seconds else "reused"
        idle = "in the model" if section.use.fit == "training" else "not needed"
        computed = "computed" if name in tally.seconds else idle
        cache = reused if name in tally.reused else computed
        times.append(NodeTime(name, section.anchor, tally.seconds[name], cache))
    own = sum(tally.seconds.values()) - sum(time.seconds for time in times)
    return [*times, NodeTime("resampling and masking", "", max(own, 0), "")]


def _settings(written: Mapping[str, Any], graph: Graph) -> str:
    """Format parameters as a graph file would give them, with each `$name` filled in."""
    known = {name: Setting(value, "") for name, value in graph.params.items()}
    values = substitute(Setting(dict(written), ""), known).value
    return ", ".join(f"{key}: {json.dumps(values[key], ensure_ascii=False)}" for key in values)
