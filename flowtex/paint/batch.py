"""This module plans the commands that train a project's model and run it on many images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.graph import document
from flowtex.graph.graph import Graph
from flowtex.io.sinks.publish import publishing
from flowtex.io.sources.joined import files_in
from flowtex.paint import places, project_file
from flowtex.paint.commands import CommandLine, execute, flags
from flowtex.paint.graphs import GraphChoice
from flowtex.paint.objects import measure_settings
from flowtex.paint.project import Project
from flowtex.paint.worker import Updates

MAP_FORMATS = {"TIFF": ".tif", "OME-Zarr": ".ome.zarr", "PNG": ".png", "Outlines": ".geojson"}


@dataclass(frozen=True)
class Script:
    """A script is some commands, with the graph files that have to be written for them."""

    commands: Sequence[CommandLine]
    graphs: dict[Path, str]
    outcome: str
    """This tells the user what was written."""
    report: Path | None = None

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.commands))

    def run(self) -> Updates:
        for path, text in self.graphs.items():
            with publishing(path, lambda seal: f"# {seal}\n".encode(), overwrite=False) as draft:
                draft.write_text(text, encoding="utf-8")
        yield from execute(self.commands)


def training(project: Project) -> Script:
    """Plan to save the model. Strokes are not scored again, as the window has done that."""
    how = flags(replace(project.graph, settings={}), project.machine_options)
    words = ["train", _word(project.suggested_path), *how]
    words += [] if project.learns_objects else ["--no-holdout"]
    command = CommandLine("training the model", [*words, "-o", _word(project.model_path)])
    return Script([command], {}, f"wrote {project.model_path}")


def running(
    project: Project, graph: Graph, images: Sequence[str], folder: Path, suffix: str
) -> Script:
    """Plan to write the results for `images` into `folder`, with a map of each in `suffix`."""
    commands, choice = list[CommandLine](), project.graph
    if graph.trainable and project.strokes.can_teach:
        commands += training(project).commands
        choice = GraphChoice(_word(project.model_path), plugins=choice.plugins)
    maps, first = folder / f"{{stem}}{suffix}", next(iter(graph.outputs))
    if project.objects and not graph.is_table(first):
        return _measuring(project, graph, choice, commands, images, maps)
    outs: list[object] = ["-o", maps, "--report", folder / "{stem}.html"]
    if graph.is_table(first):
        outs = ["-o", folder / f"{first}.csv"]
    elif graph.trainable:
        outs += ["-o", folder / "areas.csv"]
    commands.append(_run("running the model", choice, images, project.options, outs))
    return Script(commands, {}, f"wrote the results to {folder}")


def images_in(folder: Path, like: Sequence[str]) -> list[str]:
    """List the files of a folder that have the suffix of one of the project's images."""
    suffixes = sorted({Path(files_in(name)[0]).suffix.lower() for name in like})
    found = [
        str(path)
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in suffixes
        and not (path.name[0] == "." or path.name.endswith(places.SUFFIXES))
    ]
    if not found:
        raise FlowtexError(f"{folder} has no {' or '.join(suffixes)} image.")
    return found


def _measuring(
    project: Project,
    graph: Graph,
    choice: GraphChoice,
    commands: list[CommandLine],
    images: Sequence[str],
    maps: Path,
) -> Script:
    """Chain the model, `measure` and any model of the kinds in one graph."""
    assert project.objects
    folder, main = maps.parent, graph.inputs[0]
    used = choice.name
    if used not in document.shipped():
        used = project_file.relative(used, folder)
    nodes: dict[str, Any] = {
        "map": {"use": used, "in": {name: name for name in graph.inputs}},
        "found": {
            "use": "measure",
            "in": {"map": "map", "image": main},
            "with": measure_settings(project.objects),
        },
    }
    settings = {f"map.{name}": value for name, value in choice.settings.items()}
    choice = GraphChoice(_word(path := folder / "objects.yaml"), settings, choice.plugins)
    options = project.options | {"min_area": project.objects.min_area}
    graphs, measured = {path: _graph_text(graph, nodes, "found")}, "found"
    if project.objects.sort and project.clicks.can_teach:
        kinds = folder / "kinds.ftx"
        commands += _training_kinds(project, choice, options, kinds)
        nodes["kinds"] = {"use": kinds.name, "in": {"image": main, "objects": "found.numbers"}}
        nodes[measured := "sorted"] = {"use": "measure", "in": {"map": "kinds", "image": main}}
        choice = replace(choice, name=_word(path := folder / "kinds.yaml"))
        graphs[path] = _graph_text(graph, nodes, measured)
    files = {"objects": folder / "objects.csv", "counts": folder / "counts.csv", "map": maps}
    outs = [word for name, file in files.items() for word in ("--output", name, "-o", file)]
    outs += ["--report", report := folder / "report.html"]
    commands.append(_run("measuring the images", choice, images, options, outs))
    outcome = f"wrote the maps, objects.csv, counts.csv and report.html to {folder}"
    return Script(commands, graphs, outcome, report)


def _training_kinds(
    project: Project, objects: GraphChoice, options: dict[str, Any], model: Path
) -> list[CommandLine]:
    """Write the objects of the images that have clicks, and learn their kinds from those clicks."""
    pairs = zip(project.names, project.clicks.folders(), strict=True)
    clicked = {image: folder for image, folder in pairs if folder}
    numbers = model.parent / "clicked" / "{stem}.tif"
    outs = ["--output", "numbers", "-o", numbers]
    words: list[object] = ["train", "classify-objects"]
    for image, folder in clicked.items():
        words += ["--image", _word(image), "--labels", _word(folder)]
    reading = project.options | {"inputs": {"objects": numbers}}
    words += [*flags(GraphChoice(""), reading), "--no-holdout", "-o", model]
    finding = _run("finding the clicked objects", objects, list(clicked), options, outs)
    return [finding, CommandLine("learning the kinds", words)]


def _graph_text(graph: Graph, nodes: dict[str, Any], measured: str) -> str:
    outputs = {name: f"{measured}.{name}" for name in ("objects", "counts", "numbers")}
    data = {"flowtex": document.FORMAT, "inputs": list(graph.inputs), "nodes": nodes}
    return project_file.as_yaml(data | {"outputs": outputs | {"map": "map"}}).decode()


def _run(
    title: str,
    graph: GraphChoice,
    images: Sequence[str],
    options: dict[str, Any],
    outs: Sequence[object],
) -> CommandLine:
    words = ["run", graph.name, *map(_word, images), *flags(graph, options), *outs]
    return CommandLine(title, [*words, *["--keep-going"] * (len(images) > 1)], len(images))


def _word(path: str | Path) -> str:
    """Keep a file whose name starts with a dash from being taken for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)
