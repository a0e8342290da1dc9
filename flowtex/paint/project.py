"""A project is the state behind the window: images, strokes, options and the model's file."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from flowtex.api.binding import cache_of
from flowtex.api.options import Options
from flowtex.errors import FlowtexError
from flowtex.graph import model as model_files
from flowtex.io.legend import for_files
from flowtex.io.sources.joined import display_name, stem_of
from flowtex.paint import project_file, stroke_paths
from flowtex.paint.graphs import GraphChoice, absolute, file_state
from flowtex.paint.outlines import OutlineSet
from flowtex.paint.project_file import (
    READING_OPTIONS,
    ImageEntry,
    ObjectSettings,
    ProjectFile,
    is_given,
)
from flowtex.paint.reader import ImageReader
from flowtex.paint.stroke_set import StrokeSet
from flowtex.store.cache import scratch_cache


class Project:
    """A project writes every change to its `path`, if it has one. Strokes are always saved.

    `command_options` are the options of `flowtex paint`. Those that say how images are read are in
    `content` already, so it takes only the others, such as `memory`.
    """

    def __init__(
        self,
        content: ProjectFile,
        plugins: Sequence[Path],
        command_options: Mapping[str, Any],
        *,
        learns_objects: bool,
    ) -> None:
        self.learns_objects = learns_objects
        """Whether its graph learns from outlined objects. The strokes are then an `OutlineSet`."""
        self.path: Path | None = None
        self._written: ProjectFile | None = None
        self.graph = GraphChoice(content.graph, content.settings, tuple(plugins)).current()
        self._settings = self.graph.settings
        """These are the last settings with which the graph loaded. Only they are saved."""
        self.objects = content.objects
        if learns_objects:
            given = content.objects or ObjectSettings()
            self.objects = ObjectSettings(min_area=given.min_area, sort=given.sort)
        self.model = Path(content.model) if content.model else None
        self.owns_model = bool(self.model and project_file.fingerprint_of(self.model))
        """Whether the model's file may be replaced without a question."""
        self.results = Path(content.results) if content.results else None
        """The folder for the results, if the user chose one."""
        self._reading = dict(content.options)
        self.machine_options = {
            name: value
            for name, value in command_options.items()
            if name not in READING_OPTIONS
            and (is_given(value) or (name, value) == ("cache", False))
        }
        self.images: list[ImageReader] = []
        self.first_image = 0
        """The index of the image that the window shows when it opens."""
        with ExitStack() as self._opened:
            chosen = Options.of(**self.options)
            self._cache = cache_of(chosen) or self._opened.enter_context(scratch_cache())
            strokes = (
                OutlineSet("object", self.save)
                if learns_objects
                else StrokeSet("class", self._strokes_changed)
            )
            self.strokes = self._opened.enter_context(closing(strokes))
            self.clicks = self._opened.enter_context(closing(StrokeSet("kind", self.save)))
            """These are the user's clicks on objects, stored as strokes whose classes are kinds."""
            for entry in content.images:
                self._open(entry)
            for each in (self.strokes, self.clicks):
                each.match_classes()
            self._opened = self._opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._opened.close()

    @property
    def options(self) -> dict[str, Any]:
        """The options of the commands, as keywords."""
        return self._reading | self.machine_options

    @property
    def stated_pixel_size(self) -> str:
        given = self._reading.get("stated_pixel_size", "")
        return ",".join(map(str, given)) if isinstance(given, list) else str(given)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(image.name for image in self.images)

    @property
    def suggested_path(self) -> Path:
        """The project's path or, until it is saved, a path beside the model or the first image."""
        if self.path:
            return self.path
        if self.model:
            return self.model.with_suffix(project_file.SUFFIX)
        name = stem_of(self.names[0]) if len(self.images) == 1 else "study"
        return stroke_paths.default_path(self.names[0], {}).with_name(name + project_file.SUFFIX)

    @property
    def folder(self) -> Path:
        """The absolute path of the folder that holds the project's file, or that would hold it."""
        return absolute(self.suggested_path.parent)

    @property
    def model_path(self) -> Path:
        return self.model or self.suggested_path.with_suffix(model_files.SUFFIX)

    @property
    def model_is_current(self) -> bool:
        """Whether the saved model was trained on exactly the present strokes and settings."""
        now = self.content().fingerprint(self.strokes.by_image)
        return project_file.fingerprint_of(self.model_path) == now

    @property
    def model_is_outdated(self) -> bool:
        return self.owns_model and self.model_path.exists() and not self.model_is_current

    @property
    def trained_detector(self) -> GraphChoice | None:
        """The saved model, if it learned from outlines. Such a graph has no quick fit to show."""
        if self.learns_objects and self.owns_model and self.model_path.exists():
            return GraphChoice(
                str(self.model_path), file_states={self.model_path: file_state(self.model_path)}
            )
        return None

    @property
    def model_needs_confirmation(self) -> bool:
        """Whether saving would replace a model that may have learned from other images."""
        return self.model_path.exists() and not (self.owns_model or self.model_is_current)

    def content(self) -> ProjectFile:
        """Return what the project's file should hold."""
        folders = zip(self.strokes.folders(), self.clicks.folders(), strict=True)
        images = [
            self._entry(name, strokes, clicks)
            for name, (strokes, clicks) in zip(self.names, folders, strict=True)
        ]
        own = self.model and (self.owns_model or not self.model.exists())
        return ProjectFile(
            graph=self.graph.name,
            settings=dict(self._settings),
            options=self._reading,
            classes=[] if self.learns_objects else project_file.class_entries(self.strokes.classes),
            images=images,
            model=str(self.model) if own else None,
            results=str(self.results) if self.results else None,
            objects=self.objects,
        )

    def save(self) -> None:
        if self.path and (content := self.content()) != self._written:
            project_file.write(self.path, content)
            self._written = content

    def save_as(self, path: Path, stored: ProjectFile | None = None) -> None:
        """Save the project at `path` from now on.

        `stored` is what that file holds already. If nothing differs, the file is left as it is.
        """
        if (content := self.content()) != stored:
            project_file.write(path, content)
        self.path, self._written = path, content
        self.strokes.has_project_file = True
        if stored and not self.model and project_file.fingerprint_of(self.model_path):
            self.owns_model = True  # `flowtex train` wrote it from this project.

    def confirm_settings(self) -> None:
        """Save the graph's settings, now that it is known to load with them."""
        self._settings = self.graph.settings
        self.save()

    def set_objects(self, settings: ObjectSettings | None) -> None:
        self.objects = settings
        self.save()

    def set_results(self, folder: Path | None) -> None:
        self.results = folder
        self.save()

    @property
    def factors(self) -> dict[int | str, float]:
        """The factors on the classes' odds, by id, or by name for a class that is not painted."""
        return self.graph.factors(self.strokes.classes)

    def favour(self, label: int, factor: float) -> None:
        """Multiply a class's odds by `factor`."""
        self.graph = self.graph.favouring({**self.factors, label: factor})

    def use_model(self, path: Path) -> None:
        """Make `path` the project's model, which it may replace from now on."""
        self.model, self.owns_model = path, True
        self.save()

    def index_of(self, image: str) -> int | None:
        """Return the position of an image's file among the project's, if it is one of them."""
        files = [Path(name).expanduser().resolve() for name in self.names]
        return files.index(file) if (file := Path(image).expanduser().resolve()) in files else None

    def reader_for(self, image: str) -> ImageReader:
        """Open an image with the project's options, without adding it."""
        return ImageReader(image, Options.of(**self.options), self._cache)

    def add(self, image: str, strokes: str | None = None) -> None:
        """Add an image with any strokes that it has. This clears the history for undo."""
        self._open(self._entry(image, strokes))
        for each in (self.strokes, self.clicks):
            each.match_classes()

    def remove(self, index: int) -> None:
        """Take an image out of the project. Its file and its strokes stay on the disk."""
        if len(self.images) == 1:
            raise FlowtexError("a project needs an image. Add another one first.")
        del self.images[index]
        for each in (self.strokes, self.clicks):
            each.remove(index)
        self.save()

    def state_pixel_size(self, text: str) -> None:
        """Read the images as `--stated-pixel-size` would, or without it if `text` is empty."""
        reading = {**self._reading, "stated_pixel_size": text.strip()}
        reading = {name: value for name, value in reading.items() if value != ""}
        options = Options.of(**reading)
        images = [ImageReader(name, options, self._cache) for name in self.names]
        grids = [image.grid for image in images]
        self.strokes.check_grids(grids)
        self._reading, self.images = reading, images
        for each in (self.strokes, self.clicks):
            each.set_grids(grids)

    def _entry(self, image: str, strokes: str | None, clicks: str | None = None) -> ImageEntry:
        if self.learns_objects:
            return ImageEntry(image=image, outlines=strokes, clicks=clicks)
        return ImageEntry(image=image, strokes=strokes, clicks=clicks)

    def _open(self, entry: ImageEntry) -> None:
        image = self.reader_for(entry.image)
        grid, name = image.grid, display_name(entry.image)
        own, suffix = (
            (entry.outlines, stroke_paths.OUTLINES)
            if self.learns_objects
            else (entry.strokes, stroke_paths.STROKES)
        )
        usual = stroke_paths.default_path(entry.image, grid.picked, suffix)
        clicks = stroke_paths.default_path(entry.image, grid.picked, stroke_paths.CLICKS)
        self.strokes.open(name, Path(own or usual), grid)
        try:
            self.clicks.open(name, Path(entry.clicks or clicks), grid)
        except FlowtexError:
            self.strokes.remove(len(self.images))
            raise
        self.images.append(image)

    def _strokes_changed(self) -> None:
        """Save the project, without the settings of removed classes, whose ids may be reused."""
        if classes := self.strokes.classes:
            for label in self.factors.keys() - classes.keys():
                if isinstance(label, int):
                    self.favour(label, 1)
            if self.objects and self.objects.class_id not in for_files(classes):
                self.objects = None
        self.save()
