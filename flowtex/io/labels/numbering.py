"""Give each class one id across files, which may know it by number, by name or by colour."""

import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from flowtex.errors import FlowtexError, suggest
from flowtex.io.image import Class, Colour, Legend, Source
from flowtex.io.labels.rasters import LabelImage, renumbered, unpack_colour
from flowtex.io.legend import name_key

LARGEST_CLASS = 2**16 - 1
BLACK, WHITE = (0, 0, 0), (255, 255, 255)

Key = int | str | Colour
"""A file may know a class by an id, a name or a colour."""


@dataclass(frozen=True)
class LabelFile:
    """This holds one plane of a label image, shapes or strokes, before classes get common ids."""

    values: Source
    classes: Mapping[int, Key]
    """The class that each value stands for."""
    legend: Legend
    """The names and colours that the file gives to ids."""
    unlabelled: frozenset[int] = frozenset()
    """The values that stand for no class."""
    colours: Mapping[int | str, Colour] = field(default_factory=dict)
    """The colours of the classes of shapes."""
    image: LabelImage | None = None

    @classmethod
    def of(cls, image: LabelImage) -> Self:
        values = sorted({*image.areas, *image.raster.legend})
        classes = {value: unpack_colour(value) if image.coloured else value for value in values}
        # The results of 0.1.0 do not declare their 0 as no data.
        unlabelled = frozenset({0} - classes.keys() if image.is_result else ())
        return cls(image.values, classes, image.legend(values), unlabelled, image=image)

    @property
    def name(self) -> str:
        return self.values.info.name

    def numbered(self, ids: Mapping[Key, int]) -> Source:
        """Return the labels with each class under its id in `ids`, and no data where unlabelled."""
        own = {value: ids[key] for value, key in self.classes.items()}
        return renumbered(self.values, own, self.unlabelled)

    def without(self, values: Iterable[int]) -> Self:
        """Return a copy in which those values are unlabelled."""
        gone = {value: self.classes[value] for value in values if value in self.classes}
        return replace(
            self,
            classes={value: key for value, key in self.classes.items() if value not in gone},
            legend={n: each for n, each in self.legend.items() if n not in gone.values()},
            unlabelled=self.unlabelled.union(gone),
        )


def number_classes(
    files: Sequence[LabelFile], listed: Legend, known: Legend
) -> tuple[dict[Key, int], Legend]:
    """Return the id of every class of the files, and the legend of them all.

    `listed` are the classes of a class list, and `known` those of a model or project. Their ids
    take precedence over the files' own.
    """
    keys = {key: file.name for file in files for key in file.classes.values()}
    ids: dict[Key, int] = {key: key for key in keys if isinstance(key, int)}
    colours = sorted(key for key in keys if isinstance(key, tuple))
    classes = dict(listed)
    for label, each in known.items():
        _complete_class(classes, label, each)
    # A grey mask that was saved as RGB keeps its values, unless they are known as colours.
    tied = {each.colour for each in classes.values()} - {BLACK}
    if all(min(colour) == max(colour) and colour not in tied for colour in colours):
        ids, colours = ids | {colour: colour[0] for colour in colours}, []
    for file in files:
        _add_legend(classes, file)
    taken = set(ids.values())
    names = {key: file for key, file in keys.items() if isinstance(key, str)}
    ids |= _ids_of_names(classes, names, taken, only_known=bool(listed))
    for file in files:
        for key in file.colours.keys() & ids.keys():
            _complete_class(classes, ids[key], Class(str(key), file.colours[key]))
    ids |= _ids_of_colours(classes, colours, taken)
    legend = {label: Class(str(label)) for label in taken}
    for label, each in classes.items():
        # XML, which TIFFs keep names in, cannot hold control characters.
        name = re.sub(r"[\0-\x1f\x7f\ud800-\udfff]", " ", each.name)
        legend[label] = Class(unicodedata.normalize("NFC", name), each.colour)
    return ids, dict(sorted(legend.items()))


def _complete_class(classes: dict[int, Class], label: int, new: Class) -> None:
    """Fill in the name and colour of `label` where `classes` lacks them."""
    old = classes.get(label, new)
    name = new.name if old.name == str(label) else old.name
    classes[label] = Class(name, old.colour or new.colour)


def _add_legend(classes: dict[int, Class], file: LabelFile) -> None:
    """Add a file's own legend, whose numbers must mean what they mean in the others."""
    ids = {name_key(each.name): label for label, each in classes.items()}
    for label, new in file.legend.items():
        if (other := ids.get(name_key(new.name), label)) != label and not new.name.isdigit():
            raise FlowtexError(
                f"{file.name}: '{new.name}' is id {label} here, but id {other} in what it goes "
                "with. Number the classes alike."
            )
        _complete_class(classes, label, new)


def _ids_of_names(
    classes: dict[int, Class], names: Mapping[str, str], taken: Collection[int], only_known: bool
) -> dict[Key, int]:
    """Number new names in alphabetical order. `names` gives a file that each is from."""
    known = {name_key(each.name): label for label, each in classes.items()}
    free = (n for n in itertools.count(1) if n not in classes and n not in taken)
    for name in sorted(names, key=name_key):
        if name_key(name) not in known:
            if only_known and not name.endswith("*"):
                hint = suggest(name, [each.name for each in classes.values()])
                raise FlowtexError(
                    f"{names[name]}: the class '{name}' is not in the class list. {hint}"
                )
            known[name_key(name)] = label = next(free)
            classes[label] = Class(name)
    return {name: known[name_key(name)] for name in names}


def _ids_of_colours(
    classes: dict[int, Class], colours: Sequence[Colour], taken: Collection[int]
) -> dict[Key, int]:
    """Give black the id 0, and other new colours in turn the ids that have no colour yet."""
    known = {each.colour: label for label, each in reversed(classes.items()) if each.colour}
    coloured = {label for label, each in classes.items() if each.colour}
    free = (n for n in itertools.count(1) if n not in taken and n not in coloured)
    for colour in colours:
        if colour not in known:
            known[colour] = label = 0 if colour == BLACK else next(free)
            _complete_class(classes, label, Class(f"#{bytes(colour).hex()}", colour))
    return {colour: known[colour] for colour in colours}
