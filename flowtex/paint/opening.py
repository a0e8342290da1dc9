"""This module turns the arguments of `flowtex paint` into a project."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import zip_longest
from pathlib import Path
from typing import Any

from flowtex.api.options import Options
from flowtex.api.training import check_model_path
from flowtex.errors import FlowtexError
from flowtex.graph import model as model_files
from flowtex.io.class_list import Classes, class_list
from flowtex.io.labels.stroke_files import is_strokes, read_strokes
from flowtex.io.labels.strokes import Grid
from flowtex.io.legend import for_nodes
from flowtex.paint import project_file, stroke_paths
from flowtex.paint.copying import copy_labels
from flowtex.paint.graphs import GraphChoice
from flowtex.paint.project import Project
from flowtex.paint.project_file import ProjectFile, is_project


def open_project(
    files: Sequence[str],
    labels: Sequence[str] = (),
    *,
    graph: str | None = None,
    settings: Mapping[str, Any] | None = None,
    plugins: Sequence[Path] = (),
    model: Path | None = None,
    overwrite: bool = False,
    classes: Classes = None,
    class_field: str | None = None,
    unlabelled: Any = None,
    **options: Any,
) -> Project:
    """Open a project's file, some images, or both. The images then join that project.

    `labels` is empty, or has an item for each image. An item is either a folder of strokes to paint
    into, or a file of labels to copy into the strokes. The keywords are the command's options.
    """
    note = Options.of(**options).progress.note
    options.pop("progress", None)
    images = [name for name in files if not is_project(name)]
    if len(files) > len(images) + 1:
        raise FlowtexError("a window holds one project. Give only one.")
    if labels and len(labels) != len(images):
        raise FlowtexError("give one --labels for each image, in their order, or none")
    path = next((Path(name).expanduser() for name in files if is_project(name)), None)
    if model:
        check_model_path(model, overwrite)
        if not (path or overwrite) and (path := project_file.project_of(model)):
            note(f"continuing {path}, which {model} was trained from")
    stored = project_file.read(path) if path and (path.exists() or not images) else None
    content = stored or ProjectFile()
    if graph and not stored and (source := _project_to_continue(graph, options)):
        note(f"continuing from the strokes of {source}, which {graph} was trained from")
        content = project_file.read(source).model_copy(update={"model": None})
    elif graph and graph != content.graph:
        content = content.model_copy(update={"graph": graph, "settings": {}})
    if not (images or content.images):
        raise FlowtexError(f"{path} lists no image. Name one after it.")
    content = content.overridden(settings or {}, options)
    choice = GraphChoice(content.graph, content.settings, tuple(plugins))
    pipeline = choice.load()
    content = content.overridden(choice.with_files_as_paths(pipeline.graph).settings, {})
    if (learns_objects := pipeline.graph.learns_objects) and labels:
        raise FlowtexError(
            "the window cannot copy --labels into outlines. Give them to `flowtex train`."
        )
    with ExitStack() as opened:
        project = Project(content, plugins, options, learns_objects=learns_objects)
        opened.enter_context(project)
        project.strokes.has_project_file = bool(path)
        if model and not (project.model and project.model.resolve() == model.resolve()):
            project.model, project.owns_model = model, False
        project.owns_model |= bool(model and overwrite)
        to_copy = _add_images(project, images, labels)
        project.first_image = (project.index_of(images[0]) or 0) if images else 0
        project.strokes.adopt_classes(pipeline.model.legend or for_nodes(content.legend))
        if to_copy:
            label_options = {"names": classes, "class_field": class_field, "unlabelled": unlabelled}
            infos = {n: project.images[n].info for n in to_copy}
            reading = Options.of(**project.options).reading
            copy_labels(project.strokes, to_copy, infos, reading, note, **label_options)
        for name in project.strokes.name_classes({} if to_copy else class_list(classes).classes):
            note(f"--classes: '{name}' is ignored. The strokes keep their names.")
        project.clicks.name_classes({})
        if path:
            project.save_as(path, stored)
        opened.pop_all()
    return project


def _add_images(project: Project, images: Sequence[str], labels: Sequence[str]) -> dict[int, str]:
    """Add those images that the project lacks. Return the labels that have to be copied in."""
    to_copy, known = {}, len(project.images)
    for image, given in zip_longest(images, labels):
        index = project.index_of(image)
        if index is None or index >= known:
            paintable = given and _can_be_painted(given, project.reader_for(image).grid)
            project.add(image, given if paintable else None)
            index = len(project.images) - 1
        if given and Path(given).expanduser().resolve() != project.strokes.path(index).resolve():
            to_copy[index] = given
    return to_copy


def _can_be_painted(labels: str, grid: Grid) -> bool:
    """Tell whether `labels` names a folder of strokes that fits the image, or one to be made."""
    if is_strokes(labels):
        return stroke_paths.same_pixels(read_strokes(labels).grid, grid)
    is_new = "://" not in labels and not Path(labels).expanduser().exists()
    return is_new and labels.rstrip("/\\").endswith(stroke_paths.STROKES)


def _project_to_continue(graph: str, options: Mapping[str, Any]) -> Path | None:
    """Return the project that trained the model `graph`, if `options` read its images as it did."""
    if not graph.lower().endswith(model_files.SUFFIX):
        return None
    if path := project_file.project_of(Path(graph)):
        content = project_file.read(path)
        return path if content.overridden({}, options) == content else None
    return None
