"""Decide which value of a mask means no label, for training or for scoring."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from flowtex.errors import FlowtexError
from flowtex.io.class_list import ClassList
from flowtex.io.image import Legend
from flowtex.io.labels.numbering import BLACK, WHITE, Key, LabelFile, number_classes
from flowtex.io.labels.rasters import LabelImage, numbers_objects
from flowtex.io.legend import is_background_name
from flowtex.io.sources.record import parse_colour

IGNORE_VALUES = 255, 65_535, 2**32 - 1
"""These are -1 in each unsigned type, and are the usual values for pixels to ignore."""
SMALL_ID = 32
"""Class ids usually start below this, and grey levels that were chosen to be visible above it."""
AROUND_STROKES = 0.75
"""A mask may be strokes if 0 covers at least this share of it."""
_IF_NO_LABEL = "If it means no label, give --unlabelled 0."
_IF_A_CLASS = "If it is a class, give --unlabelled none."

log = logging.getLogger("flowtex")


def parse_unlabelled(given: str | int | Iterable[str | int]) -> set[Key]:
    """Return the values and colours that `--unlabelled` names. For `none`, the set is empty."""
    parts = given if isinstance(given, list | tuple | set) else str(given).split(",")
    words = [str(part).strip().lower() for part in parts]
    keys: set[Key] = set()
    for word in words if words != ["none"] else ():
        if re.fullmatch(r"-?\d{1,10}", word):
            keys.add(int(word))
        elif re.fullmatch(r"#[0-9a-f]{6}|black|white", word):
            keys.add({"black": BLACK, "white": WHITE}.get(word) or parse_colour(word))
        else:
            raise FlowtexError(
                f"--unlabelled takes a value such as 0 or 255, a colour such as white or "
                f"'#ff00ff', several with commas between them, or none; not '{word}'."
            )
    return keys


def without_unlabelled(file: LabelFile, keys: set[Key]) -> LabelFile:
    """Return the file without the values that `keys` name, by number or by the colour shown."""
    greys = {(key,) * 3 for key in keys}  # A grey is both a value and a colour.
    return file.without(
        value
        for value, key in file.classes.items()
        if key in keys
        or key in greys
        or (file.image and (file.image.shown(value) or (value,) * 3) in keys)
    )


def infer_unlabelled(
    files: Sequence[LabelFile], listed: ClassList, expected: Legend, known: Legend, complete: bool
) -> list[LabelFile]:
    """Return the files without their unlabelled values, when `--unlabelled` is not given.

    The ids in `expected` are certainly classes. If it is `complete`, no other id is one.
    """
    masks = {n: f.image for n, f in enumerate(files) if f.image and not _marks_unlabelled(f.image)}
    if not masks:
        return list(files)
    unnamed = [replace(file, legend={}) for file in files]
    ids, _ = number_classes(unnamed, listed.classes if listed.numbered else {}, known)
    tied = {each.colour for each in (*listed.classes.values(), *known.values())}
    if WHITE not in tied and 0xFFFFFF in (_majority_value(each.areas) for each in masks.values()):
        ids[WHITE] = 255
    named = expected if complete else listed.classes if listed.numbered else {}
    pixel_counts = []
    for n, mask in masks.items():
        _check_palette(mask, {0, 255, *expected, *named})
        pixel_counts.append(Counter({ids[files[n].classes[v]]: mask.areas[v] for v in mask.areas}))
    others = [key for n, f in enumerate(files) if n not in masks for key in f.classes.values()]
    first = next(iter(masks.values()))
    unmarked = _MaskSet(
        first.name + (f" and {len(masks) - 1} more" if len(masks) > 1 else ""),
        pixel_counts,
        {key if isinstance(key, str) else ids[key] for key in others},
        any(mask.raster.nodata for mask in masks.values()),
        {0: "black", 255: "white"} if first.coloured else {},
    )
    blank = unmarked.unlabelled(listed, expected.keys(), named.keys())
    for value in sorted(blank - {0}):
        log.warning(f"{unmarked.covers([value])}, and is read as no label: no class has that id.")
    return [
        file.without(v for v, key in file.classes.items() if n in masks and ids[key] in blank)
        for n, file in enumerate(files)
    ]


def _marks_unlabelled(mask: LabelImage) -> bool:
    """Return whether a mask itself marks what is no label, so that its 0 is a class."""
    if mask.is_result or mask.has_holes or 0 in mask.raster.legend:
        return True
    # Strokes often inherit a no-data value from their image, so theirs settles nothing.
    return bool(mask.raster.nodata) and mask.areas[0] < AROUND_STROKES * mask.areas.total()


def _majority_value(areas: Counter[int]) -> int | None:
    """Return the value that covers more than all the others together, if there is one."""
    return next((value for value in areas if 2 * areas[value] > areas.total()), None)


def _check_palette(mask: LabelImage, expected: Collection[int]) -> None:
    """Refuse a mask whose black or white background is not index 0, as after a PNG optimiser."""
    index = None if mask.coloured or len(mask.areas) < 3 else _majority_value(mask.areas)
    if index and index not in expected and (colour := mask.shown(index)) in (BLACK, WHITE):
        shade = "black" if colour == BLACK else "white"
        raise FlowtexError(
            f"{mask.name}: most of it is {shade}, whose index is {index}, not 0. If that means "
            f"no label, give --unlabelled {shade}. If every colour is a class, --unlabelled none."
        )


@dataclass(frozen=True)
class _MaskSet:
    """This pools the masks that mark nothing as unlabelled, so that one rule decides for all."""

    name: str
    pixel_counts: list[Counter[int]]
    """The pixels of each id in each mask. Black counts as 0, and a white background as 255."""
    others: set[Key]
    """The classes in the other files of the training set, such as its shapes."""
    declared: bool
    """Whether any mask declares a no-data value, although none of its pixels has that value."""
    words: Mapping[int, str]
    """The words for values in messages, such as "black" for the 0 of a colour image."""

    def share(self, value: int) -> float:
        """Return the share of pixels that have a value, in those masks that hold it at all.

        A full mask without the value says nothing about the strokes of the other masks.
        """
        holding = [counts for counts in self.pixel_counts if value in counts]
        return sum(counts[value] for counts in holding) / max(1, sum(map(Counter.total, holding)))

    def covers(self, values: Iterable[int]) -> str:
        shares = (f"{self.words.get(v, v)} covers {self.share(v):.0%}" for v in values)
        return f"{self.name}: {' and '.join(shares)}"

    def unlabelled(
        self, listed: ClassList, expected: Collection[int], named: Collection[int]
    ) -> set[int]:
        """Apply the rule of `docs/reference/labels.md`.

        `named` are all the classes, if they are known.
        """
        values: set[int] = set().union(*self.pixel_counts)
        ids = values | {key for key in self.others if isinstance(key, int)}
        binary = len(values | self.others) == len(ids) == 2 and min(ids) == 0
        ignored = set() if binary else self._ignore_values(values, ids).difference(expected, named)
        doubtful = ignored | (values & {0}).difference(expected, named)
        top, count = max(ids - ignored, default=0), 0 if listed.numbered else listed.length
        if not doubtful:
            return doubtful
        if named and not (binary and len(named) <= 2 and top in named):
            return doubtful
        if binary and len(named) < 2 and (count < 2 or top > count or (count, top) == (2, 1)):
            if self.share(0) >= AROUND_STROKES:
                log.warning(f"{self.covers([0])}, and is read as a class. {_IF_NO_LABEL}")
            return set()
        if top == count > 0 or (top < count and (binary or 0 not in ids)):
            return doubtful
        if 0 in doubtful and len(ids - ignored) == count:
            self._check_zero_is_named(listed)
            return ignored
        objects = numbers_objects(sum(self.pixel_counts, Counter()))
        if not (ignored or named or self.declared) and (self.share(0) >= AROUND_STROKES or objects):
            if self.share(0) < 0.9:
                log.warning(f"{self.covers([0])}, and is read as no label. {_IF_A_CLASS}")
            return doubtful
        choices = [str(self.words.get(value, value)) for value in sorted(doubtful)]
        choices += [",".join(choices)] if choices[1:] else []
        raise FlowtexError(
            f"{self.covers(sorted(doubtful))}. It is not clear which value means no label. Say so "
            f"with --unlabelled {' or --unlabelled '.join(choices)}, or give --unlabelled none if "
            "every value is a class."
        )

    def _ignore_values(self, values: set[int], ids: set[int]) -> set[int]:
        """Return the values other than 0 that may well mean no label."""
        top = max(values, default=0)
        lowest = min((label for label in ids if label > 0), default=top)
        apart = top in IGNORE_VALUES and top - 1 not in values and lowest < top
        is_ignored = apart and (lowest < SMALL_ID or self.share(top) > 0.5)
        return {value for value in values if value < 0 or (is_ignored and value == top)}

    def _check_zero_is_named(self, listed: ClassList) -> None:
        """Refuse to give a spare name to 0 if 0 covers as much as it does around strokes.

        The spare name could also be a heading, or a class that has no strokes yet.
        """
        first, last = listed.classes[min(listed.classes)].name, listed.classes[listed.length].name
        if self.share(0) > (AROUND_STROKES if is_background_name(first) else 0.5):
            raise FlowtexError(
                f"{self.covers([0])}, as it does around strokes, but {listed.where} has a name "
                f"for it as well as for the other values. If it is '{first}', give --unlabelled "
                f"none. If '{last}' just has no labels, give --unlabelled {self.words.get(0, 0)}. "
                f"If '{first}' is a heading, remove it."
            )
        log.warning(f"{self.covers([0])}, and is read as the class '{first}'. {_IF_NO_LABEL}")
