"""This module turns a project's file into what `flowtex train` needs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from flowtex.api.pipeline import Pipeline, load
from flowtex.errors import FlowtexError
from flowtex.graph.model import SUFFIX
from flowtex.io.labels.stroke_files import read_strokes
from flowtex.paint import outlines, project_file


class ProjectTraining(NamedTuple):
    pipeline: Pipeline
    options: dict[str, Any]
    pairs: list[tuple[Any, ...]]
    model: Path
    fingerprint: str
    """The model keeps this, so that the window can tell when the strokes have changed since."""


def training_of(
    path: Path, settings: Mapping[str, Any], plugins: Sequence[Path], options: Mapping[str, Any]
) -> ProjectTraining:
    """Read a project. The command line's `settings` and `options` override its own."""
    project = project_file.read(path).overridden(settings, options)
    pipeline = load(project.graph, project.settings, plugins=plugins)
    field = "outlines" if pipeline.graph.learns_objects else "strokes"
    painted = [entry for entry in project.images if getattr(entry, field)]
    if not painted:
        raise FlowtexError(f"{path}: no image has {field}. Make some with: flowtex paint {path}")
    strokes = [read_strokes(getattr(entry, field)) for entry in painted]
    pairs: list[tuple[Any, ...]] = []
    for entry, own in zip(painted, strokes, strict=True):
        if field == "strokes":
            pairs.append((entry.image, entry.strokes))
        elif outlines.FINISHED_AREA in own.pixels:
            objects, mask = outlines.for_training(own)
            pairs.append((entry.image, objects, {"mask": mask}))
        else:
            raise FlowtexError(
                f"{entry.image} has outlines, but no finished area. Mark the area in which every "
                f"object is outlined, with: flowtex paint {path}"
            )
    return ProjectTraining(
        pipeline,
        {**options, **project.options},
        pairs,
        Path(project.model) if project.model else path.with_suffix(SUFFIX),
        project.model_copy(update={"images": painted}).fingerprint(strokes),
    )
