"""What all the files of a set, taken together, say of its unlabelled values and its class list."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from flowtex.errors import FlowtexError
from flowtex.io.class_list import ClassList
from flowtex.io.image import Colour, Legend
from flowtex.io.labels.drawing import Label
from flowtex.io.labels.masks import Mask
from flowtex.io.labels.numbering import Numbering
from flowtex.io.labels.unlabelled import (
    BLACK,
    GROUND,
    STROKES,
    WHITE,
    Survey,
    log,
    unlabelled_values,
)
from flowtex.io.legend import folded


def with_blanks(
    masks: Sequence[Mask],
    drawn: Collection[Label],
    listed: ClassList,
    known: Legend,
    expected: Collection[int],
) -> list[Mask]:
    """The masks with their unlabelled values, where no option names them.

    `drawn` are the classes of the set's shapes.
    """
    colours = _trial_ids(masks, Numbering(listed.classes, known), white_ground=True)
    settled = [_declares(mask, colours) for mask in masks]
    doubtful = [mask for mask, sure in zip(masks, settled, strict=True) if not sure]
    if not doubtful:
        return list(masks)
    for mask in doubtful:
        _check_ground(mask, {*expected, *(listed.classes if listed.numbered else ())})
    others = {label for label in drawn if isinstance(label, int)}
    for mask, sure in zip(masks, settled, strict=True):
        others.update(mask.ids(colours).values() if sure else ())
    survey = Survey(
        doubtful[0].name + (f" and {len(doubtful) - 1} more" if doubtful[1:] else ""),
        [mask.tally(colours) for mask in doubtful],
        others,
        named=any(isinstance(label, str) for label in drawn),
        coloured=all(mask.coloured for mask in doubtful),
    )
    blank = unlabelled_values(survey, listed, expected)

    def marked(mask: Mask) -> Mask:
        codes = [code for code, label in mask.ids(colours).items() if label in blank]
        return replace(mask, blank=frozenset(codes))

    return [mask if sure else marked(mask) for mask, sure in zip(masks, settled, strict=True)]


def _declares(mask: Mask, colours: dict[Colour, int]) -> bool:
    """Whether a mask says itself what is no label, so that its 0 is a class."""
    if mask.is_result or mask.has_holes:
        return True
    # A raster of strokes often inherits a no-data value from its image, and never uses it.
    tally = mask.tally(colours)
    return bool(mask.source.raster.nodata) and tally[0] < STROKES * tally.total()


def _check_ground(mask: Mask, classes: set[int]) -> None:
    """An optimiser numbers a palette as it likes, so that the ground need not be 0."""
    if mask.coloured or len(mask.areas) < 3:
        return
    ((ground, pixels),) = mask.areas.most_common(1)
    share, colour = pixels / mask.areas.total(), mask.shown(ground)
    if ground not in (0, 255, *classes) and colour in (BLACK, WHITE) and share > GROUND:
        shade = "black" if colour == BLACK else "white"
        raise FlowtexError(
            f"{mask.name}: {shade} covers {share:.0%}, as the ground of strokes does, but its "
            f"index is {ground}, not 0. If it means no label, give --unlabelled {shade}; if every "
            "colour is a class, --unlabelled none."
        )


def _trial_ids(masks: Sequence[Mask], trial: Numbering, white_ground: bool) -> dict[Colour, int]:
    """The ids that colours would get. With `white_ground`, a white that covers most is 255."""
    colours = {colour for mask in masks for colour in mask.colours}
    if greys := trial.of_greys(colours):
        return greys
    white = sum((mask.areas for mask in masks if WHITE in mask.colours), Counter())
    listed = WHITE in {each.colour for each in trial.classes.values()}
    if white_ground and not listed and white[0xFFFFFF] > GROUND * white.total():
        return trial.of_colours(colours - {WHITE}) | {WHITE: 255}
    return trial.of_colours(colours)


def named(
    masks: Sequence[Mask], drawn: Collection[Label], listed: ClassList, told: bool, complete: bool
) -> Legend:
    """The class list by id.

    `told` is whether an option has said what is unlabelled, and `complete` whether the ground
    around the shapes is the class 0.
    """
    if not listed.classes:
        return {}
    colours = _trial_ids(masks, Numbering(listed.classes, {}), white_ground=False)
    ids = {label for mask in masks for label in mask.ids(colours).values()}
    ids |= {label for label in drawn if isinstance(label, int)}
    first, last = listed.classes[min(listed.classes)].name, listed.classes[listed.length].name
    names = {folded(label) for label in drawn if isinstance(label, str)}
    if complete and not listed.numbered and folded(first) not in names:
        ids.add(0)
    classes = listed.naming(ids)
    if listed.numbered or names or not ids:
        return classes
    if any(min(colour) < max(colour) for colour in colours):
        _check_colours(listed, classes, colours)
        return classes
    if not told and 0 not in ids and max(ids) == listed.length - 1:
        surplus = (
            f"{listed.where}: it has {listed.length} names, and the labels' ids end at {max(ids)}"
        )
        if listed.starts_oddly:
            raise FlowtexError(
                f"{surplus}. If '{first}' is a heading, or the name of 0, remove it. If '{last}' "
                "just has no labels, give --unlabelled 0."
            )
        log.warning(f"{surplus}, so '{first}' is id 1 and '{last}' has no labels.")
    return classes


def _check_colours(listed: ClassList, classes: Legend, colours: dict[Colour, int]) -> None:
    """Names without colours go to the colours in turn, so one too many or few shifts the rest."""
    codes = {label: f"#{bytes(colour).hex()}" for colour, label in sorted(colours.items())}
    if not classes.keys() <= codes.keys() or codes.keys() - classes.keys() - {0}:
        raise FlowtexError(
            f"{listed.where}: it has {len(classes)} names, and the masks have the colours "
            f"{', '.join(list(codes.values())[:12])}. Write each name's colour after it, as in "
            f"'{classes[max(classes)].name} {codes[max(codes)]}'."
        )
    pairs = ", ".join(f"{each.name} {codes[label]}" for label, each in classes.items())
    log.warning(
        f"{listed.where}: the names go to the colours in this order: {pairs}. To pair them "
        "otherwise, write each name's colour after it."
    )


def check_palettes(masks: Sequence[Mask]) -> None:
    """An optimiser gives each file its own palette, and then the indices are not the classes."""
    first: dict[Colour, tuple[set[int], str]] = {}
    for mask in masks:
        shown: dict[Colour, set[int]] = {}
        for label in () if mask.is_result else mask.values:
            if colour := mask.shown(label):
                shown.setdefault(colour, set()).add(label)
        for colour, labels in shown.items():
            earlier, file = first.setdefault(colour, (labels, mask.name))
            if not earlier & labels:
                raise FlowtexError(
                    f"{mask.name}: the colour #{bytes(colour).hex()} is id {min(labels)} here but "
                    f"id {min(earlier)} in {file}. Save the masks with one palette, or as RGB, "
                    "which is read by colour."
                )
