"""A stroke set holds the strokes on all of a project's images, with their classes and history."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flowtex.errors import FlowtexError
from flowtex.io.image import Colour, Legend
from flowtex.io.labels.strokes import Grid, Strokes
from flowtex.io.legend import for_files, for_nodes, name_key, zero_id
from flowtex.io.sinks.palette import colour_of
from flowtex.paint.classes import free_id, is_named, new_class, unify_classes
from flowtex.paint.stroke_paths import same_pixels
from flowtex.paint.stroke_store import StrokeStore

UNDO_STEPS = 200


@dataclass(frozen=True)
class _Edit:
    what: str
    before: tuple[Strokes, ...]
    after: tuple[Strokes, ...]


class StrokeSet:
    """Every edit is saved as it is made, and then `on_save` is called.

    `noun` is what messages call one of its classes, such as "class" or "kind".
    """

    def __init__(self, noun: str, on_save: Callable[[], None]) -> None:
        self.noun, self._on_save = noun, on_save
        self.stores: list[StrokeStore] = []
        self.by_image: tuple[Strokes, ...] = ()
        self.has_project_file = False
        """Whether a project's file keeps the class names, or else the first image's folder must."""
        self._done: deque[_Edit] = deque(maxlen=UNDO_STEPS)
        self._undone: list[_Edit] = []

    def close(self) -> None:
        for index, store in enumerate(self.stores):
            store.close(keep_empty=not index and self._has_only_names)

    @property
    def classes(self) -> Legend:
        """The classes, by the ids that are painted."""
        return self.by_image[0].known if self.by_image else {}

    @property
    def pixels(self) -> Counter[int]:
        return sum((strokes.pixels for strokes in self.by_image), Counter())

    @property
    def can_train(self) -> bool:
        """Whether two classes are painted, which is the least that a model can learn from."""
        return len(self.pixels) >= 2

    @property
    def saved(self) -> bool:
        pairs = zip(self.stores, self.by_image, strict=True)
        return all(store.strokes is own or not (store.exists or own.planes) for store, own in pairs)

    def path(self, image: int) -> Path:
        return self.stores[image].path

    def folders(self) -> list[str | None]:
        """Return the folder of each image's strokes, or None for an image that has none."""
        return [str(store.path) if store.strokes.planes else None for store in self.stores]

    # These methods change the list of images. That clears the history for undo.

    def open(self, image: str, path: Path, grid: Grid) -> None:
        """Add an image's strokes, which need not exist yet. Call `match_classes` after the last."""
        if any(path.expanduser().resolve() == store.path.resolve() for store in self.stores):
            raise FlowtexError(f"{image}: its strokes, {path}, are given twice. Name each once.")
        store = StrokeStore(path.expanduser(), grid)
        if not same_pixels(painted_on := store.strokes.grid, grid):
            store.close()
            raise FlowtexError(
                f"{path} was painted on {_described(painted_on)}, and {image} is read as "
                f"{_described(grid)}. Give the --level, --pixel-size, --plane or --orientation "
                "that it was painted with. To carry it over to another size of pixel, rename it "
                "and give it with --labels."
            )
        self.stores.append(store)
        self._reset_history((*self.by_image, store.strokes))

    def match_classes(self) -> None:
        """Match the classes of images that were painted separately by name, and save them."""
        self.by_image = tuple(unify_classes(self.by_image))
        self.save(self.with_classes(for_nodes(for_files(self.classes))))

    def remove(self, image: int) -> None:
        self.stores.pop(image).close(keep_empty=False)
        self._reset_history(self.by_image[:image] + self.by_image[image + 1 :])

    def check_grids(self, grids: Sequence[Grid]) -> None:
        for strokes, grid in zip(self.by_image, grids, strict=True):
            if not same_pixels(strokes.grid, grid):
                raise FlowtexError(
                    f"the image of {strokes.name} would be read as {_described(grid)}, and it was "
                    f"opened as {_described(strokes.grid)}. Give the sizes on the command line."
                )

    def set_grids(self, grids: Sequence[Grid]) -> None:
        """Record that the same pixels now have another size."""
        pairs = zip(self.by_image, grids, strict=True)
        self._reset_history(tuple(replace(strokes, grid=grid) for strokes, grid in pairs))
        self.save(self.by_image)

    # These methods name the classes when a project is opened.

    def adopt_classes(self, classes: Legend) -> None:
        """Take the classes of a model or a project file, unless two classes are painted already."""
        if classes and not self.can_train:
            given = replace(self.by_image[0], planes={}, known=classes)
            self.by_image = tuple(unify_classes([given, *self.by_image])[1:])

    def name_classes(self, listed: Legend) -> list[str]:
        """Name the unnamed classes from a class list, and return the names that were ignored.

        A class that has a name keeps it, so that the list cannot change what a stroke means. If
        there are no classes at all, two are made.
        """
        classes, ignored = dict(for_files(self.classes)), []
        for label, each in listed.items():
            old = classes.get(label, new_class(label))
            if name_key(old.name) == name_key(each.name):
                continue
            taken = name_key(each.name) in {name_key(other.name) for other in classes.values()}
            if taken or is_named(label, old):
                ignored.append(each.name)
            else:
                classes[label] = replace(old, name=each.name, colour=each.colour or old.colour)
        named = for_nodes(classes) or {n: new_class(n, f"{self.noun} {n}") for n in (1, 2)}
        self.save(self.with_classes(named), renamed=bool(listed))
        return ignored

    def with_classes(self, classes: Legend) -> tuple[Strokes, ...]:
        """Return the strokes with these classes. A class 0 moves to the spare id that they use."""
        old, new = zero_id(self.classes), zero_id(classes)
        moved = [
            each.renumbered({old: new}) if old != new and old else each for each in self.by_image
        ]
        coloured = {n: replace(each, colour=colour_of(n, classes)) for n, each in classes.items()}
        return _sharing_classes(moved, coloured)

    # These edits can be undone.

    def paint(self, image: int, what: str, edit: Callable[[Strokes], Strokes]) -> None:
        """Change one image's strokes. `what` describes the edit, for when it is undone."""
        strokes = list(self.by_image)
        strokes[image] = edit(strokes[image])
        self._edit(what, strokes, self.classes_with(strokes[image]))

    def classes_with(self, strokes: Strokes) -> Legend:
        """Return the classes, and a new one for each id that is painted for the first time."""
        new = strokes.pixels.keys() - self.classes.keys()
        return {**self.classes, **{n: new_class(n, f"{self.noun} {n}") for n in new}}

    def add_class(self) -> int:
        label, taken = (
            free_id(self.classes),
            {name_key(each.name) for each in self.classes.values()},
        )
        names = (f"{self.noun} {n}" for n in range(label, label + len(taken) + 1))
        added = new_class(label, next(name for name in names if name not in taken))
        self._edit(f"a new {self.noun}", self.by_image, {**self.classes, label: added})
        return label

    def rename(self, label: int, name: str) -> None:
        """Rename a class. If another class has that name, the two are merged."""
        if not (name := " ".join(name.split())):
            raise FlowtexError("a class needs a name.")
        others = {name_key(each.name): n for n, each in self.classes.items() if n != label}
        if name_key(name) in others:
            self._renumber(label, others[name_key(name)], f"merging two classes into '{name}'")
        else:
            renamed = replace(self.classes[label], name=name)
            self._edit(f"the name '{name}'", self.by_image, {**self.classes, label: renamed})

    def recolour(self, label: int, colour: Colour) -> None:
        changed = replace(self.classes[label], colour=colour)
        self._edit(
            f"the colour of '{changed.name}'", self.by_image, {**self.classes, label: changed}
        )

    def remove_class(self, label: int) -> None:
        """Remove a class and its strokes."""
        self._renumber(label, 0, f"removing '{self.classes[label].name}'")

    def undo(self) -> str | None:
        """Undo the last edit, and return what it was. If there is none, return None."""
        if not self._done:
            return None
        self._undone.append(edit := self._done.pop())
        self.save(edit.before)
        return edit.what

    def redo(self) -> str | None:
        if not self._undone:
            return None
        self._done.append(edit := self._undone.pop())
        self.save(edit.after)
        return edit.what

    def _renumber(self, label: int, other: int, what: str) -> None:
        strokes = [each.renumbered({label: other}) for each in self.by_image]
        self._edit(what, strokes, {n: each for n, each in self.classes.items() if n != label})

    def _edit(self, what: str, strokes: Sequence[Strokes], classes: Legend) -> None:
        after = _sharing_classes(strokes, classes)
        self._done.append(_Edit(what, self.by_image, after))
        self._undone.clear()
        self.save(after, renamed=True)

    def save(self, by_image: tuple[Strokes, ...], *, renamed: bool = False) -> None:
        """Write the strokes. If that fails, they stay in memory, and the next save retries."""
        self.by_image = by_image
        for index, (store, own) in enumerate(zip(self.stores, by_image, strict=True)):
            for_names = renamed and not index and self._has_only_names
            if own.planes or store.exists or for_names:
                store.save(own)
        self._on_save()

    @property
    def _has_only_names(self) -> bool:
        """Whether classes were named, but there are no strokes and no project's file to say so."""
        named = any(each != new_class(label) for label, each in self.classes.items())
        return named and not (self.has_project_file or self.pixels)

    def _reset_history(self, by_image: tuple[Strokes, ...]) -> None:
        self.by_image = by_image
        self._done.clear()
        self._undone.clear()


def _sharing_classes(strokes: Sequence[Strokes], classes: Legend) -> tuple[Strokes, ...]:
    """Give every image's strokes the same classes, in the order of their ids in files."""
    ordered = {n: classes[n] for n in sorted(classes, key=lambda n: (not classes[n].zero, n))}
    return tuple(e if e.known == ordered else replace(e, known=ordered) for e in strokes)


def _described(grid: Grid) -> str:
    planes = "".join(f" in {axis.size} planes along {axis.name}" for axis in grid.stack)
    turned = ", turned upright" if grid.orientation > 1 else ""
    return f"{grid.width} x {grid.height} pixels{planes}{turned}"
