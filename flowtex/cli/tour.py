"""What the demo does: two runs of each paper's graph, through the public interface."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from flowtex.api import Pipeline, load
from flowtex.cli import samples
from flowtex.scores import Confusion
from flowtex.view import files, pictures, report
from flowtex.view.strip import Panels, strips

_PANEL = 320


def _by_orientation(raster: xr.DataArray) -> np.ndarray:
    return pictures.oriented(raster.sum("scale").data)


def _by_size(raster: xr.DataArray) -> np.ndarray:
    plane = raster.data.reshape(-1, *raster.shape[-2:]).sum(0)
    return pictures.shaded(plane, pictures.value_range(plane))


def _by_id(raster: xr.DataArray) -> np.ndarray:
    return pictures.coloured(raster.data, {})[..., :3]


_STAGES: Mapping[str, Mapping[str, tuple[str, Callable[[xr.DataArray], np.ndarray]]]] = {
    "som": {
        "features.energy": ("Gabor energy; hue is orientation", _by_orientation),
        "features.grating_cells": ("grating cells", _by_orientation),
        "units": ("best matching unit of the map", _by_id),
    },
    "chromartex": {
        "bcs.complex2": ("complex cells; hue is orientation", _by_orientation),
        "contours": ("contours", _by_size),
        "red_green": ("red against green, filled in", _by_size),
    },
}
"""By graph and node: a caption, and how to draw it."""


@dataclass(frozen=True)
class _Example:
    graph: str
    image: str
    title: str
    classes: int | None = None
    """For a graph that finds segments by itself."""
    pair: tuple[str, str] | None = None
    """For one that is trained: an image and its labels."""
    names: tuple[str, ...] = ()
    truth: str | None = None

    @property
    def name(self) -> str:
        return f"{self.graph}-{Path(self.image).stem}"


_EXAMPLES = (
    _Example("som", "mosaic.png", "five textures, with no labels", 5, truth="mosaic-truth.png"),
    _Example("som", "tissue.png", "stained tissue, with no labels", 2),
    _Example(
        "chromartex",
        "mosaic.png",
        "trained on other parts of the same photographs",
        pair=("training.png", "training-labels.png"),
        names=tuple(samples.MATERIALS),
        truth="mosaic-truth.png",
    ),
    _Example(
        "chromartex",
        "cup.png",
        "trained on the dabs at the left",
        pair=("cup.png", "cup-dabs.png"),
        names=tuple(samples.DABS),
    ),
)


def tour(folder: Path, *, overwrite: bool) -> None:
    summary = folder / "overview.png"
    files.check(summary, [".png"], overwrite=overwrite)
    inputs = {"tissue.png": samples.tissue()}
    inputs["mosaic.png"], inputs["mosaic-truth.png"] = samples.mosaic(training=False)
    inputs["training.png"], inputs["training-labels.png"] = samples.mosaic(training=True)
    inputs["cup.png"], inputs["cup-dabs.png"] = samples.cup()
    for name, pixels in inputs.items():
        files.save(folder / "inputs" / name, pictures.encoded(pixels, "png"), overwrite=overwrite)
    print("The first run of a graph compiles its kernels, which takes a few seconds.", flush=True)
    rows = dict(_shown(example, inputs, folder, overwrite) for example in _EXAMPLES)
    files.save(summary, pictures.encoded(strips(rows, _PANEL), "png"), overwrite=overwrite)
    print(f"\nOpen {summary} for the inputs, stages and results, and the pages beside it for more.")


def _say(*words: object) -> None:
    """The command that does what the demo is about to."""
    print(f"  flowtex {shlex.join(map(str, words))}", flush=True)


def _prepared(example: _Example, folder: Path, overwrite: bool) -> tuple[Pipeline, list[object]]:
    """The pipeline, and the words that name it after `flowtex run`."""
    if not example.pair:
        words: list[object] = [example.graph, "--set", f"classes={example.classes}"]
        return load(example.graph, {"classes": example.classes}), words
    image, labels = (folder / "inputs" / name for name in example.pair)
    model, names = folder / f"{example.name}.ftx", ",".join(example.names)
    _say(
        "train",
        example.graph,
        "--image",
        image,
        "--labels",
        labels,
        "--classes",
        names,
        "-o",
        model,
    )
    pipeline = load(example.graph)
    pipeline.train([(image, labels)], classes=example.names, holdout=False, cache=False)
    pipeline.save(model, overwrite=overwrite)
    return pipeline, [model]


def _shown(
    example: _Example, inputs: Mapping[str, np.ndarray], folder: Path, overwrite: bool
) -> tuple[str, Panels]:
    """Run an example, write its files, and give its title and pictures."""
    title = f"{example.graph}: {example.title}"
    print(f"\n{title}")
    pipeline, words = _prepared(example, folder, overwrite)
    image, out = folder / "inputs" / example.image, folder / f"{example.name}-labels.png"
    page = folder / f"{example.name}.html" if example.truth else None
    _say("run", *words, image, "-o", out, *(["--report", page] if page else []))
    stages = _STAGES[example.graph]
    with pipeline.start(image, ["labels"], out, overwrite=overwrite, cache=False) as run:
        run.write("labels", out, overwrite=overwrite)
        if page:
            report.of_run(run, "labels", page, overwrite=overwrite)
        rasters = run.peek([*stages, "labels"], run.images.region)

    pixels, labels, result = inputs[example.image], rasters["labels"].data, "result"
    if example.truth:
        table = Confusion.of(labels, inputs[example.truth])
        result = f"result: {(table if example.pair else table.matched()).accuracy:.1%} right"
        print(f"  {result}")
    panels = {"input": pixels}
    if example.pair and example.pair[0] == example.image:
        panels["input"] = pictures.overlaid(pixels, inputs[example.pair[1]], {}, 0.9)
    panels |= {caption: draw(rasters[node]) for node, (caption, draw) in stages.items()}
    panels[result] = pictures.overlaid(pixels, labels, {}, 0.55)
    large = pictures.encoded(strips({title: panels}, pixels.shape[1]), "png")
    files.save(folder / f"{example.name}.png", large, overwrite=overwrite)
    return title, panels
