"""Running the demo's examples through the public interface, and drawing their stages."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from flowtex.api.pipeline import Pipeline, load
from flowtex.cli import samples
from flowtex.cli.examples import EXAMPLES, Demonstration
from flowtex.scores import Confusion
from flowtex.shell import command_line
from flowtex.view import files, pictures, report
from flowtex.view.strip import Panels, strips

_PANEL = 320


def tour(folder: Path, *, overwrite: bool) -> None:
    summary = folder / "overview.png"
    files.check(summary, [".png"], overwrite=overwrite)
    inputs = samples.files()
    for name, pixels in inputs.items():
        files.save(folder / "inputs" / name, pictures.encoded(pixels, "png"), overwrite=overwrite)
    print("The first run of a graph compiles its kernels, which takes a few seconds.", flush=True)
    rows = dict(_run_example(example, inputs, folder, overwrite) for example in EXAMPLES)
    files.save(summary, pictures.encoded(strips(rows, _PANEL), "png"), overwrite=overwrite)
    print(f"\nOpen {summary} for the inputs, stages and results, and the pages beside it for more.")


def _print_command(*words: object) -> None:
    """Print the command that does what the demo is about to do."""
    print(f"  flowtex {command_line(words)}", flush=True)


def _trained_pipeline(
    example: Demonstration, folder: Path, overwrite: bool
) -> tuple[Pipeline, list[str]]:
    """Return the pipeline, trained if need be, and the arguments that name it to `flowtex run`."""
    pipeline = load(example.graph, example.params)
    words = [example.graph]
    for name, value in example.params.items():
        words += ["--set", f"{name}={value}"]
    if not example.pair:
        return pipeline, words
    image, labels = (folder / "inputs" / name for name in example.pair)
    model, classes = folder / f"{example.name}.ftx", ",".join(example.classes)
    _print_command(
        "train", *words, "--image", image, "--labels", labels, "--classes", classes, "-o", model
    )
    pipeline.train([(image, labels)], classes=example.classes, holdout=False, cache=False)
    pipeline.save(model, overwrite=overwrite)
    return pipeline, [str(model)]


def _run_example(
    example: Demonstration, inputs: Mapping[str, np.ndarray], folder: Path, overwrite: bool
) -> tuple[str, Panels]:
    """Run an example, write its files, and give its title and pictures."""
    title = f"{example.graph}: {example.title}"
    print(f"\n{title}")
    pipeline, words = _trained_pipeline(example, folder, overwrite)
    image, out = folder / "inputs" / example.image, folder / f"{example.name}-labels.png"
    page = folder / f"{example.name}.html" if example.truth else None
    _print_command("run", *words, image, "-o", out, *(["--report", page] if page else []))
    stages = example.stages
    with TemporaryDirectory() as cache:
        reporting = partial(report.of_run, path=page, overwrite=overwrite) if page else None
        pipeline.write(image, out, "labels", overwrite=overwrite, cache=cache, then=reporting)
        rasters = {n: pipeline.run(image, n, cache=cache)[n].compute() for n in (*stages, "labels")}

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
