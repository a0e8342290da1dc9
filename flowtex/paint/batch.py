"""This module plans the commands that train a project's model and run it on many images.

The commands run in the project's folder, and name its files from there. So the column `image` of a
table does not depend on the folder that the window was started in.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.graph import document
from flowtex.graph.graph import Graph
from flowtex.io.sinks.publish import publishing
from flowtex.io.sources.joined import files_in
from flowtex.paint import project_file, stroke_paths
from flowtex.paint.commands import CommandLine, execute, flags
from flowtex.paint.graphs import GraphChoice
from flowtex.paint.objects import measure_settings
from flowtex.paint.project import Project
from flowtex.paint.worker import Updates
from flowtex.shell import command_line

MAP_FORMATS = {"TIFF": ".tif", "OME-Zarr": ".ome.zarr", "PNG": ".png", "Outlines": ".geojson"}


@dataclass(frozen=True)
class Script:
    """A script is a list of commands, with the graph files that must be written before they run."""

    folder: Path
    """The commands run in this folder."""
    commands: Sequence[CommandLine]
    graphs: dict[Path, str]
    outcome: str
    """This tells the user what was written."""
    report: Path | None = None
    """The report is written here. If each image has its own, the name holds `{stem}`."""

    def __str__(self) -> str:
        return "\n\n".join([command_line(["cd", self.folder]), *map(str, self.commands)])

    def run(self) -> Updates:
        for path, text in self.graphs.items():
            with publishing(path, lambda seal: f"# {seal}\n".encode(), overwrite=False) as draft:
                draft.write_text(text, encoding="utf-8")
        yield from execute(self.commands, self.folder)


def training_script(project: Project) -> Script:
    """Plan to train and save the model. The strokes are not scored, as the window has done that."""
    words: list[object] = ["train", _argument(project, project.suggested_path)]
    words += _flags(project, replace(project.graph, settings={}), project.machine_options)
    words += [] if project.learns_objects else ["--no-holdout"]
    words += ["-o", _argument(project, project.model_path)]
    command = CommandLine("training the model", words)
    return Script(project.folder, [command], {}, f"wrote {project.model_path}")


def running_script(
    project: Project, graph: Graph, images: Sequence[str], results: Path, suffix: str
) -> Script:
    """Plan to run the model on `images`, after training it if it learns from the strokes.

    The tables and maps go into the folder `results`, and `suffix` picks the format of the maps.
    """
    commands, choice = list[CommandLine](), project.graph
    if graph.trainable and project.strokes.can_train:
        commands += training_script(project).commands
        choice = GraphChoice(str(project.model_path), plugins=choice.plugins)
    maps, first = results / f"{{stem}}{suffix}", next(iter(graph.outputs))
    if project.objects and not graph.is_table(first):
        return _measuring_script(project, graph, choice, commands, images, maps)
    report = None if graph.is_table(first) else results / "{stem}.html"
    outputs = ["-o", maps, "--report", report] if report else ["-o", results / f"{first}.csv"]
    if report and graph.trainable:
        outputs += ["-o", results / "areas.csv"]
    commands.append(_run(project, "running the model", choice, images, project.options, outputs))
    return Script(project.folder, commands, {}, f"wrote the results to {results}", report)


def images_in(folder: Path, like: Sequence[str]) -> list[str]:
    """List the files of a folder that have the suffix of one of the project's images."""
    suffixes = sorted({Path(files_in(name)[0]).suffix.lower() for name in like})
    found = [
        str(path)
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in suffixes
        and not (path.name[0] == "." or path.name.endswith(stroke_paths.SUFFIXES))
    ]
    if not found:
        raise FlowtexError(f"{folder} has no {' or '.join(suffixes)} image.")
    return found


def _measuring_script(
    project: Project,
    graph: Graph,
    choice: GraphChoice,
    commands: list[CommandLine],
    images: Sequence[str],
    maps: Path,
) -> Script:
    """Add to `commands` a run of one graph: the model, `measure`, and any model of the kinds."""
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
    path = folder / "objects.yaml"
    choice = GraphChoice(str(path), settings, choice.plugins)
    options = project.options | {"min_area": project.objects.min_area}
    graphs = {path: _graph_text(graph, nodes, "found")}
    if project.objects.sort and project.clicks.can_train:
        kinds = folder / "kinds.ftx"
        commands += _training_kinds(project, choice, options, kinds)
        nodes["kinds"] = {"use": kinds.name, "in": {"image": main, "objects": "found.numbers"}}
        nodes["sorted"] = {"use": "measure", "in": {"map": "kinds", "image": main}}
        path = folder / "kinds.yaml"
        choice = replace(choice, name=str(path))
        graphs[path] = _graph_text(graph, nodes, "sorted")
    files = {"objects": folder / "objects.csv", "counts": folder / "counts.csv", "map": maps}
    report = folder / "report.html"
    outputs = [word for name, file in files.items() for word in ("--output", name, "-o", file)]
    outputs += ["--report", report]
    commands.append(_run(project, "measuring the images", choice, images, options, outputs))
    outcome = f"wrote the maps, objects.csv, counts.csv and report.html to {folder}"
    return Script(project.folder, commands, graphs, outcome, report)


def _training_kinds(
    project: Project, objects: GraphChoice, options: dict[str, Any], model: Path
) -> list[CommandLine]:
    """Plan to write the objects of the images that have clicks, and to learn their kinds."""
    pairs = zip(project.names, project.clicks.folders(), strict=True)
    clicked = {image: clicks for image, clicks in pairs if clicks}
    numbers = model.parent / "clicked" / "{stem}.tif"
    outputs = ["--output", "numbers", "-o", numbers]
    finding = _run(project, "finding the clicked objects", objects, [*clicked], options, outputs)
    words: list[object] = ["train", "classify-objects"]
    for image, clicks in clicked.items():
        words += ["--image", _argument(project, image), "--labels", _argument(project, clicks)]
    words += _flags(project, GraphChoice(""), project.options | {"inputs": {"objects": numbers}})
    words += ["--no-holdout", "-o", _argument(project, model)]
    return [finding, CommandLine("learning the kinds", words)]


def _graph_text(graph: Graph, nodes: dict[str, Any], measured: str) -> str:
    outputs = {name: f"{measured}.{name}" for name in ("objects", "counts", "numbers")}
    data = {"flowtex": document.FORMAT, "inputs": list(graph.inputs), "nodes": nodes}
    return project_file.as_yaml(data | {"outputs": outputs | {"map": "map"}}).decode()


def _run(
    project: Project,
    title: str,
    graph: GraphChoice,
    images: Sequence[str],
    options: Mapping[str, Any],
    outputs: Sequence[object],
) -> CommandLine:
    """Return a command `flowtex run`. Each `Path` among the words of `outputs` names a file."""
    argument = partial(_argument, project)
    words = [
        "run",
        graph.name if graph.name in document.shipped() else argument(graph.name),
        *map(argument, images),
        *_flags(project, graph, options),
        *(argument(word) if isinstance(word, Path) else word for word in outputs),
    ]
    if len(images) > 1:
        words.append("--keep-going")
    return CommandLine(title, words, len(images))


def _flags(project: Project, graph: GraphChoice, options: Mapping[str, Any]) -> Iterator[object]:
    """Yield what `commands.flags` does, with every file named from the project's folder."""
    argument = partial(_argument, project)
    options = project_file.options_with_paths(options, argument)
    plugins = tuple(Path(argument(plugin)) for plugin in graph.plugins)
    settings = {k: argument(v) if isinstance(v, Path) else v for k, v in graph.settings.items()}
    return flags(replace(graph, settings=settings, plugins=plugins), options)


def _argument(project: Project, name: str | Path) -> str:
    """Name a file as seen from the project's folder, or by its absolute path if it lies outside.

    A path with `..` would go astray if that folder is a symbolic link.
    """

    named = project_file.convert_paths(str(name), partial(project_file.named_from, project.folder))
    return f"./{named}" if named.startswith("-") else named  # It would be taken for an option.
