"""One self-contained page about a run: the result over the image, the graph, and every stage."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from flowtex.api import Pipeline
from flowtex.api.run import Run
from flowtex.contract.window import Box
from flowtex.graph.graph import Graph
from flowtex.graph.params import Setting, substitute
from flowtex.io.image import Legend
from flowtex.io.sinks.format import plane_names
from flowtex.io.sinks.palette import hex_colour
from flowtex.run.runner import Tally
from flowtex.run.training import Training
from flowtex.version import VERSION
from flowtex.view import files, pictures
from flowtex.view.diagram import diagram, picture
from flowtex.view.stages import Stage, affordable, stages

OVERVIEW = 1600
"""The longest side at which the image and the result are kept in the page."""
DETAIL = 512
"""The side of the window that the stages show, unless the image is hardly larger."""
TRIED = 2048
"""How much of a training image the model is tried on, each way."""
_MOST_CLASSES = 60
_SHOWN = 860, 640
"""The most that the result takes of the page's width and height."""


@dataclass(frozen=True)
class Result:
    name: str
    image: str
    overlay: str
    width: int
    shares: dict[int, float]
    detail: str
    """The style that frames the stages' window, if that is not the whole image."""
    notes: list[str]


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
    box = _around(whole.bottom // 2, whole.right // 2, TRIED, whole)
    options["roi"] = box.left, box.top, *box.shape[::-1]
    with pipeline.start(image, [name], **options) as run:
        files.save(path, _page(run, name, pipeline.training).encode(), overwrite=overwrite)


def _page(run: Run, name: str, training: Training | None) -> str:
    graph, info, tally = run.model.graph, run.job.main.info, run.runner.tally
    if not tally.tiles + tally.tiles_reused:
        run.result(name)
    # What the page itself reads and computes is not the run's doing.
    run = replace(run, runner=replace(run.runner.quietly(), tally=Tally()))
    result, window, legend = _result(run, name)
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
        name=lambda label: names[label].name if label in names else str(label),
        colour=lambda label: hex_colour(label, names),
    )


def _file_name(name: str) -> str:
    """Pages get passed around, and a URL's query or a path's folders may be private."""
    return Path(name.partition("?")[0] if "://" in name else name).name


def _result(run: Run, name: str) -> tuple[Result, Box, Legend]:
    info, read = run.result(name)
    region, main = run.images.region, run.job.main
    run.runner.prepare(run.job)

    def pixels(box: Box) -> np.ndarray:
        channels, valid = main.read(box)
        return np.where(True if valid is None else valid, channels[:3], np.float32(np.nan))

    image = pictures.overview(region, pixels, OVERVIEW).astype(np.float32)
    first = (0,) * (len(info.shape) - 2)
    plane = pictures.overview(Box.of(info.shape), lambda box: read(box)[first], OVERVIEW)
    notes = [f"Of its planes, this is {plane_names(info)[0]}."] if first else []
    if image.shape[1:] != region.shape:
        notes.append(f"Shown and counted on 1 pixel in {region.area / image[0].size:.0f}.")
    shares: dict[int, float] = {}
    if info.labels:
        overlay = pictures.embedded(pictures.coloured(plane, info.legend), exact=True)
        ids, counts = np.unique(plane[plane != 0], return_counts=True)
        for index in np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES]):
            shares[int(ids[index])] = counts[index] / counts.sum()
        if len(ids) > _MOST_CLASSES:
            notes.append(f"These are the largest {_MOST_CLASSES} of {len(ids):,}.")
    else:
        limits = pictures.value_range(plane)
        overlay = pictures.embedded(pictures.shaded(plane, limits))
        notes.append("The colours run from {:.3g} to {:.3g}.".format(*limits))

    window, (height, width) = _window(region, plane), region.shape
    frame = {
        "top": (window.top - region.top) / height,
        "left": (window.left - region.left) / width,
        "height": window.shape[0] / height,
        "width": window.shape[1] / width,
    }
    detail = "" if window == region else "; ".join(f"{k}: {v:.3%}" for k, v in frame.items())
    across = max(min(_SHOWN[0], _SHOWN[1] * width // height), 32)
    photograph = pictures.embedded(pictures.photograph(image))
    return Result(name, photograph, overlay, across, shares, detail, notes), window, info.legend


def _window(region: Box, plane: np.ndarray) -> Box:
    """Where the result has data and changes most."""
    from scipy import ndimage

    if region.area <= 1.5 * DETAIL**2:
        return region
    scale = max(region.shape) / max(plane.shape)
    valid = np.isfinite(plane) if plane.dtype.kind == "f" else plane != 0
    changes = valid.astype(np.float32)
    changes[1:, 1:] *= 1 + (plane[1:, 1:] != plane[:-1, :-1])
    interest = ndimage.uniform_filter(changes, max(1, round(DETAIL / scale)), mode="constant")
    row, column = (int(n * scale) for n in np.unravel_index(interest.argmax(), plane.shape))
    return _around(region.top + row, region.left + column, DETAIL, region)


def _around(row: int, column: int, side: int, whole: Box) -> Box:
    top = max(min(row - side // 2, whole.bottom - side), whole.top)
    left = max(min(column - side // 2, whole.right - side), whole.left)
    return Box(top, left, top + side, left + side) & whole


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
