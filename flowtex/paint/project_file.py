"""A project file lists a study's images, strokes, classes, options and model, as YAML.

Its paths are relative to its own folder. It names no plugin, so opening one runs no code.
"""

import io
import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from ruamel.yaml import YAML

from flowtex.contract.fingerprint import digest
from flowtex.errors import FlowtexError, suggest
from flowtex.graph import archive, document
from flowtex.graph.syntax import MAX_BYTES, Located, parse
from flowtex.io.image import Class, Legend
from flowtex.io.labels.strokes import Strokes
from flowtex.io.legend import for_files
from flowtex.io.sinks.palette import hex_colour
from flowtex.io.sinks.publish import replacing
from flowtex.io.sources.joined import files_in, stem_of
from flowtex.io.sources.location import Location
from flowtex.paint.graphs import absolute

SUFFIX = ".flowtex"
FORMAT = 1
DEFAULT_GRAPH = "classify"
READING_OPTIONS = (
    *("bands", "level", "pixel_size", "stated_pixel_size", "nodata", "orientation", "plane"),
    *("by_plane", "axes", "range", "mask", "mask_values", "inputs"),
)
"""These options say how the images are read. The others, such as `memory`, belong to a machine."""


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class ImageEntry(_Data):
    image: str
    strokes: str | None = None
    outlines: str | None = None
    """A graph such as `detect` learns from these, in place of the strokes."""
    clicks: str | None = None
    """These strokes are clicks on a few objects, and give each of those its kind."""


class ClassEntry(_Data):
    id: Annotated[int, Field(ge=0, lt=2**16)]
    name: Annotated[str, Field(min_length=1)]
    colour: Annotated[str | None, Field(pattern="^#[0-9a-fA-F]{6}$")] = None


class ObjectSettings(_Data):
    """These settings turn one class of the map into objects. A map of objects needs no class."""

    class_id: int | None = None
    min_area: str | None = None
    split: bool = False
    sort: bool = False
    """Whether the objects are sorted into kinds, which are learned from the clicks."""


class ProjectFile(_Data):
    """This is a project's content. In memory, its paths are relative to the current folder."""

    graph: str = DEFAULT_GRAPH
    settings: dict[str, Any] = {}
    """A setting that names a file is an absolute `Path`. Those are stored under the key `files`."""
    options: dict[Literal[READING_OPTIONS], Any] = {}  # type: ignore[valid-type]
    classes: list[ClassEntry] = []
    images: list[ImageEntry] = []
    model: str | None = None
    results: str | None = None
    """The tab *Run* last wrote into this folder, if the user chose one."""
    objects: ObjectSettings | None = None

    @property
    def legend(self) -> Legend:
        """The classes, by the ids that results hold."""
        return {
            each.id: Class(each.name, each.colour and tuple(bytes.fromhex(each.colour[1:])))  # type: ignore[arg-type]
            for each in self.classes
        }

    def overridden(self, settings: Mapping[str, Any], options: Mapping[str, Any]) -> Self:
        """Return a copy with the settings and options of a command line added."""
        given = {name: options[name] for name in READING_OPTIONS if is_given(options.get(name))}
        changes = {"settings": {**self.settings, **settings}, "options": {**self.options, **given}}
        return self.model_copy(update=changes)

    def fingerprint(self, strokes: Iterable[Strokes]) -> str:
        """Return a digest of what a model learns from, given the strokes of each image.

        It leaves out folders and unpainted images, so neither makes a model look out of date.
        """
        bare = self.with_paths(lambda path: PurePath(path).name)
        painted = [
            (stem_of(entry.image), _strokes_digest(each))
            for entry, each in zip(self.images, strokes, strict=True)
            if each.planes
        ]
        choices = [bare.graph, bare.settings, bare.options]
        return digest(json.dumps(choices, sort_keys=True, default=os.path.basename), painted)

    def with_paths(self, convert: Callable[[str], str]) -> Self:
        """Return a copy with each local path converted. URLs and shipped graphs are kept."""

        def converted(name: str | None) -> str | None:
            return convert_paths(name, convert) if name else None

        changes = {
            "graph": self.graph if self.graph in document.shipped() else converted(self.graph),
            "options": options_with_paths(self.options, partial(convert_paths, convert=convert)),
            "images": [
                entry.model_copy(update={field: converted(name) for field, name in entry})
                for entry in self.images
            ],
            "model": converted(self.model),
            "results": converted(self.results),
        }
        return self.model_copy(update=changes)


def convert_paths(name: str, convert: Callable[[str], str]) -> str:
    """Convert the path of each local file in a name, which may join several with `+`."""
    return "+".join(file if "://" in file else convert(file) for file in files_in(name))


def options_with_paths(options: Mapping[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    """Return the options, with `convert` applied to each one that names a file or a folder."""
    converted = dict(options)
    for name in ("mask", "cache"):
        if options.get(name):
            converted[name] = convert(str(options[name]))
    if isinstance(inputs := options.get("inputs"), Mapping):
        # A key with a dot, such as `dem.nodata`, gives an option of an input and not its file.
        converted["inputs"] = {k: v if "." in k else convert(str(v)) for k, v in inputs.items()}
    return converted


def is_given(option: Any) -> bool:
    """Tell whether the user gave an option. A value of 0, as in `--level 0`, counts as given."""
    return not (option is None or option is False or option in ({}, [], ()))


def is_project(name: str | Path) -> bool:
    return str(name).lower().endswith(SUFFIX)


def class_entries(classes: Legend) -> list[ClassEntry]:
    legend = for_files(classes)
    return [ClassEntry(id=n, name=e.name, colour=hex_colour(n, legend)) for n, e in legend.items()]


def read(path: Path) -> ProjectFile:
    """Read a project, and check that its images and strokes are there."""
    try:
        with path.open("rb") as file:
            top = parse(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise FlowtexError(f"{path}: {error.strerror}") from None
    version = top.get("flowtex_project") if isinstance(top, Located) else None
    if not isinstance(version, int):
        raise FlowtexError(f"{path}:1: not a project, which starts with `flowtex_project: 1`")
    if version > FORMAT:
        raise FlowtexError(f"{path}: a later flowtex saved this project. Upgrade flowtex.")
    top.allow("flowtex_project", "files", *ProjectFile.model_fields)
    top.mapping("options").allow(*READING_OPTIONS)
    given = {key: top[key] for key in ProjectFile.model_fields if top.get(key) is not None}
    try:
        stored = ProjectFile.model_validate(given)
    except ValidationError as error:
        raise _explained(top, error) from None
    project = stored.with_paths(lambda name: _resolved(name, path.parent))
    for entry, written in zip(project.images, top.get("images") or (), strict=True):
        for field, name in entry:
            if name and not all(map(_exists, files_in(name))):
                raise FlowtexError(
                    f"{written.at(field)}: there is no '{written[field]}' (looked for {name}). "
                    "Put it back, correct the path, or delete it from the project."
                )
    files = top.mapping("files").items()
    return project.overridden({k: absolute(_resolved(str(v), path.parent)) for k, v in files}, {})


def write(path: Path, project: ProjectFile) -> None:
    stored = project.with_paths(lambda name: relative(name, path.parent))
    settings = dict(stored.settings)
    files = {
        name: named_from(path.parent, settings.pop(name))
        for name, value in stored.settings.items()
        if isinstance(value, Path)
    }
    stored = stored.model_copy(update={"settings": settings})
    data = stored.model_dump(mode="json", exclude_defaults=True) | (
        {"files": files} if files else {}
    )
    text = as_yaml({"flowtex_project": FORMAT, "graph": stored.graph, **data})
    if len(text) > MAX_BYTES:
        raise FlowtexError(
            f"{path}: a project of {len(project.images):,} images is too large. Keep those that "
            "you paint on, and run the model on the folder of the others."
        )
    with replacing(path) as draft:
        draft.write_bytes(text)


def as_yaml(data: Mapping[str, Any]) -> bytes:
    """Return YAML with the keys in their order, and the innermost mappings on one line each."""
    yaml, text = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.width, yaml.default_flow_style = 1000, None
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.dump(json.loads(json.dumps(data)), text)
    return text.getvalue()


def relative(name: str | Path, folder: Path) -> str:
    """Return a path as seen from a folder. On another drive of Windows, it stays absolute."""
    path = Path(name).expanduser().absolute()
    with suppress(ValueError):
        path = Path(os.path.relpath(path, folder))
    return path.as_posix()


def named_from(folder: Path, file: str | Path) -> str:
    """Name a file relative to a folder that holds it, and otherwise by its absolute path."""
    path, folder = absolute(file), absolute(folder)
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def fingerprint_of(model: Path) -> str:
    """Return the fingerprint that a project gave a model, or "" if no project trained it."""
    try:
        return str(archive.header_of(model).get("project", ""))
    except (OSError, AttributeError, *archive.UNPACK_ERRORS):
        return ""


def project_of(model: Path) -> Path | None:
    """Return the project that trained a model, if it lies beside it and still has its files."""
    for path in sorted(model.parent.glob(f"*{SUFFIX}")) if fingerprint_of(model) else ():
        with suppress(FlowtexError):
            if (
                Path(read(path).model or path.with_suffix(model.suffix)).resolve()
                == model.resolve()
            ):
                return path
    return None


def _resolved(name: str, folder: Path) -> str:
    return os.path.normpath(folder / name.replace("\\", "/"))


def _exists(name: str) -> bool:
    return "://" in name or os.path.exists(Location.of(name).address)  # noqa: PTH110, as Path may raise


def _strokes_digest(strokes: Strokes) -> str:
    squares = sorted(
        (plane, place, square.digest)
        for plane, squares in strokes.planes.items()
        for place, square in squares.items()
    )
    return digest(squares, sorted((n, e.name, e.colour) for n, e in strokes.known.items()))


def _explained(top: Located, error: ValidationError) -> FlowtexError:
    """Name the line of the first mistake."""
    first, where = error.errors()[0], top.where
    item: Any = top
    for key in first["loc"]:
        if isinstance(item, Located):
            where, item = item.at(str(key)), item.get(str(key))
        elif isinstance(item, list):
            item = item[int(key)]
    name, cause = ".".join(map(str, first["loc"])), first["msg"].lower()
    if first["type"] == "extra_forbidden":
        known = [*ImageEntry.model_fields, *ClassEntry.model_fields, *ObjectSettings.model_fields]
        cause = f"unknown key. {suggest(str(first['loc'][-1]), known)}"
    return FlowtexError(f"{where}: {name}: {cause}")
