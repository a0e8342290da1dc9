"""The images being painted, their strokes and their classes. Every edit is saved as it is made."""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

from flowtex.api.binding import cache_of
from flowtex.api.options import Options
from flowtex.contract.fingerprint import digest
from flowtex.errors import FlowtexError
from flowtex.io.class_list import Classes, class_list
from flowtex.io.image import Colour, Legend, Source
from flowtex.io.labels import check_by_plane, open_labels
from flowtex.io.labels.stroke_files import is_strokes, read_strokes
from flowtex.io.labels.strokes import Grid, Plane, Strokes
from flowtex.io.legend import folded, for_files, for_nodes, zero_id
from flowtex.io.sinks.palette import colour_of
from flowtex.paint import importing
from flowtex.paint.importing import free_id, is_named, new_class
from flowtex.paint.pyramid import Pyramid
from flowtex.paint.stroke_store import StrokeStore
from flowtex.store.cache import scratch_cache

HISTORY = 200
IMPORTED = ".imported"
"""This file, in a folder of strokes, lists the fingerprints of the labels that were copied in."""


@dataclass(frozen=True)
class Sheet:
    """One image or stack."""

    name: str
    pyramid: Pyramid
    store: StrokeStore


@dataclass(frozen=True)
class _Edit:
    what: str
    before: tuple[Strokes, ...]
    after: tuple[Strokes, ...]


class Project:
    """`labels` has an item for each image, or none: strokes to go on with, or labels to import.

    `model_classes` are those of a trained model whose prediction is shown until two classes are
    painted. `options` are the command line's, as keywords.
    """

    def __init__(
        self,
        images: Sequence[str],
        labels: Sequence[str] = (),
        *,
        classes: Classes = None,
        class_field: str | None = None,
        unlabelled: Any = None,
        model_classes: Legend | None = None,
        **options: Any,
    ) -> None:
        if labels and len(labels) != len(images):
            raise FlowtexError("give one --labels for each image, in their order, or none")
        self.options = {name: value for name, value in options.items() if name != "progress"}
        chosen = Options.of(**options)
        self._reading, self._note = chosen.reading, chosen.progress.note
        self._done: deque[_Edit] = deque(maxlen=HISTORY)
        self._undone: list[_Edit] = []
        self._model_classes = model_classes or {}
        self.sheets: list[Sheet] = []
        self.read = [*images, *labels]
        """The files that no output may replace."""
        with ExitStack() as self._opened:
            self._cache = cache_of(chosen) or self._opened.enter_context(scratch_cache())
            pairs = zip_longest(images, labels)
            foreign = {n: given for n, pair in enumerate(pairs) if (given := self._open(*pair))}
            self.strokes = tuple(importing.numbered_alike([e.store.strokes for e in self.sheets]))
            """The strokes of each sheet, as they are now."""
            if model_classes and len(self.pixels) < 2:
                model = replace(self.strokes[0], planes={}, known=model_classes)
                self.strokes = tuple(importing.numbered_alike([model, *self.strokes])[1:])
            if foreign:
                self._import(foreign, names=classes, class_field=class_field, unlabelled=unlabelled)
            else:
                self._name(class_list(classes).classes)
            self._save(self.strokes)
            self._opened = self._opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._opened.close()

    @property
    def classes(self) -> Legend:
        """The classes, by the ids that are painted."""
        return self.strokes[0].known

    @property
    def pixels(self) -> Counter[int]:
        return sum((strokes.pixels for strokes in self.strokes), Counter())

    @property
    def saved(self) -> bool:
        return all(a.store.strokes is b for a, b in zip(self.sheets, self.strokes, strict=True))

    def sheet_of(self, image: str) -> int | None:
        """Return the number of the sheet that shows an image's file, if there is one."""
        files = [Path(sheet.name).expanduser().resolve() for sheet in self.sheets]
        return files.index(file) if (file := Path(image).resolve()) in files else None

    def add(self, image: str) -> None:
        """Add an image with the strokes that it has. The history of edits begins anew."""
        self._open(image, None)
        self.read.append(image)
        self._done.clear()
        self._undone.clear()
        joined = [*self.strokes, self.sheets[-1].store.strokes]
        self.strokes = tuple(importing.numbered_alike(joined))
        self._adopt(for_nodes(for_files(self.classes)))
        self._save(self.strokes)

    def paint(self, sheet: int, plane: Plane, edit: Callable[[Strokes], Strokes]) -> None:
        """An id that is painted for the first time becomes a class."""
        strokes = list(self.strokes)
        strokes[sheet] = edit(strokes[sheet])
        new = {n: new_class(n) for n in strokes[sheet].pixels if n not in self.classes}
        axes = strokes[sheet].grid.stack
        place = "".join(f", {axis.name}={n}" for axis, n in zip(axes, plane, strict=True))
        what = f"a stroke on {Path(self.sheets[sheet].name).name}{place}"
        self._edit(what, strokes, {**self.classes, **new})

    def add_class(self) -> int:
        label, taken = free_id(self.classes), {folded(each.name) for each in self.classes.values()}
        names = (f"class {n}" for n in range(label, label + len(taken) + 1))
        added = new_class(label, next(name for name in names if name not in taken))
        self._edit("a new class", self.strokes, {**self.classes, label: added})
        return label

    def rename(self, label: int, name: str) -> None:
        """Rename a class. If another class has that name, the two are merged."""
        if not (name := " ".join(name.split())):
            raise FlowtexError("a class needs a name.")
        others = {folded(each.name): n for n, each in self.classes.items() if n != label}
        if folded(name) in others:
            self._renumber(label, others[folded(name)], f"merging two classes into '{name}'")
        else:
            renamed = replace(self.classes[label], name=name)
            self._edit(f"the name '{name}'", self.strokes, {**self.classes, label: renamed})

    def recolour(self, label: int, colour: Colour) -> None:
        changed = replace(self.classes[label], colour=colour)
        self._edit(
            f"the colour of '{changed.name}'", self.strokes, {**self.classes, label: changed}
        )

    def remove_class(self, label: int) -> None:
        """Remove a class and its strokes."""
        self._renumber(label, 0, f"removing '{self.classes[label].name}'")

    def undo(self) -> str | None:
        """Says what was undone, if anything."""
        if not self._done:
            return None
        self._undone.append(edit := self._done.pop())
        self._save(edit.before)
        return edit.what

    def redo(self) -> str | None:
        if not self._undone:
            return None
        self._done.append(edit := self._undone.pop())
        self._save(edit.after)
        return edit.what

    def _renumber(self, label: int, other: int, what: str) -> None:
        strokes = [each.renumbered({label: other}) for each in self.strokes]
        self._edit(what, strokes, {n: each for n, each in self.classes.items() if n != label})

    def _edit(self, what: str, strokes: Sequence[Strokes], classes: Legend) -> None:
        after = _with_classes(strokes, classes)
        self._done.append(_Edit(what, self.strokes, after))
        self._undone.clear()
        self._save(after)

    def _save(self, strokes: tuple[Strokes, ...]) -> None:
        """Write the strokes. If the disk refuses, the edit stands, and the next one writes both."""
        self.strokes = strokes
        for sheet, each in zip(self.sheets, strokes, strict=True):
            sheet.store.save(each)

    def _open(self, image: str, labels: str | None) -> str | None:
        """Gives the labels if they are to be imported."""
        pyramid = Pyramid(image, self._reading, self._cache)
        grid = Grid.of(pyramid.info, self._reading)
        path = importing.usual_place(image, grid.picked)
        if labels and _can_be_painted(labels, grid):
            path, labels = Path(labels).expanduser(), None
        if any(path.resolve() == sheet.store.path.resolve() for sheet in self.sheets):
            raise FlowtexError(f"{image}: its strokes, {path}, are given twice. Name each once.")
        store = StrokeStore(path, grid)
        self._opened.callback(self._leave, store, first=not self.sheets)
        if not importing.same_pixels(was := store.strokes.grid, grid):
            raise FlowtexError(
                f"{path} was painted on {_described(was)}, and {image} is read as "
                f"{_described(grid)}. Give the --level, --pixel-size, --plane or --orientation "
                "that it was painted with. To carry it over to another size of pixel, rename it "
                "and give it with --labels."
            )
        self.sheets.append(Sheet(image, pyramid, store))
        self.read.append(str(path))
        return labels

    def _leave(self, store: StrokeStore, first: bool) -> None:
        """A folder without strokes is litter, unless it is the one that keeps the classes."""
        given = {each.name for each in self._model_classes.values()}
        known = store.strokes.known.items()
        named = any(each != new_class(n) and each.name not in given for n, each in known)
        store.close(keep_empty=(first and named) or (store.path / IMPORTED).exists())

    def _name(self, listed: Legend) -> None:
        """A class list names only what has no name, as it must not change what a stroke means.

        Without any classes, there are two to start with.
        """
        classes = dict(for_files(self.classes))
        for label, each in listed.items():
            old = classes.get(label, new_class(label))
            if folded(old.name) == folded(each.name):
                continue
            taken = folded(each.name) in {folded(other.name) for other in classes.values()}
            if taken or is_named(label, old):
                self._note(
                    f"--classes: '{each.name}' is passed over. The strokes keep their names."
                )
            else:
                classes[label] = replace(old, name=each.name, colour=each.colour or old.colour)
        self._adopt(for_nodes(classes) or {label: new_class(label) for label in (1, 2)})

    def _adopt(self, classes: Legend) -> None:
        """A class 0 is painted with a spare id, which more classes may displace."""
        old, new = zero_id(self.classes), zero_id(classes)
        moved = [each.renumbered({old: new} if old else {}) for each in self.strokes]
        coloured = {n: replace(each, colour=colour_of(n, classes)) for n, each in classes.items()}
        self.strokes = _with_classes(moved, coloured)

    def _import(self, given: Mapping[int, str], **how: Any) -> None:
        """Each file once, so that what was erased or corrected stays so when it is given again."""
        infos = {n: self.sheets[n].pyramid.info for n in given}
        for n in (n for n in given if infos[n].stack):
            check_by_plane(given[n], infos[n], self._reading)
        planes = {n: importing.each_plane(info) for n, info in infos.items()}
        marks = {n: _mark(labels, how) for n, labels in given.items()}
        records = {n: self.sheets[n].store.path / IMPORTED for n in given}
        new = [
            n for n in given if not records[n].exists() or marks[n] not in records[n].read_text()
        ]
        for n in given.keys() - set(new):
            self._note(f"{given[n]} is in the strokes already, so it is not read again")
        if not new:
            self._name({})
            return
        places = [(n, plane) for n in given for plane in planes[n]]
        items = [(given[n], planes[n][plane]) for n, plane in places]
        known = {n: c for n, c in self.classes.items() if self.pixels[n] or c != new_class(n)}
        sources, classes = open_labels(items, legend=known, reading=self._reading, **how)
        for label in known.keys() & classes.keys():
            if is_named(label, known[label]) and classes[label].name != known[label].name:
                raise FlowtexError(
                    f"--classes calls id {label} '{classes[label].name}', and the strokes call it "
                    f"'{known[label].name}'. Number the classes alike."
                )
        self._adopt(classes)
        self._underlay({at: each for at, each in zip(places, sources, strict=True) if at[0] in new})
        for n in new:
            with records[n].open("a") as record:
                print(marks[n], file=record)
            self._note(f"copied {given[n]} into {self.sheets[n].store.path}")

    def _underlay(self, sources: Mapping[tuple[int, Plane], Source]) -> None:
        strokes = list(self.strokes)
        for (n, plane), source in sources.items():
            strokes[n] = importing.underlaid(strokes[n], plane, source)
        self._save(tuple(strokes))


def _with_classes(strokes: Sequence[Strokes], classes: Legend) -> tuple[Strokes, ...]:
    ordered = {n: classes[n] for n in sorted(classes, key=lambda n: (not classes[n].zero, n))}
    return tuple(e if e.known == ordered else replace(e, known=ordered) for e in strokes)


def _can_be_painted(labels: str, grid: Grid) -> bool:
    if is_strokes(labels):
        return importing.same_pixels(read_strokes(labels).grid, grid)
    is_new = "://" not in labels and not Path(labels).expanduser().exists()
    return is_new and labels.rstrip("/\\").endswith(importing.SUFFIX)


def _mark(labels: str, how: Mapping[str, Any]) -> str:
    """Stands for a file's content, wherever it is moved, and for how it is read."""
    return digest(importing.content_digest(labels), how["class_field"], how["unlabelled"])


def _described(grid: Grid) -> str:
    planes = "".join(f" in {axis.size} planes along {axis.name}" for axis in grid.stack)
    turned = ", turned upright" if grid.orientation > 1 else ""
    return f"{grid.width} x {grid.height} pixels{planes}{turned}"
