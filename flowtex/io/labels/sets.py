"""Read the labels for training or scoring, so that each class has one id in all the files."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.io.class_list import Classes, ClassList, class_list
from flowtex.io.image import ImageInfo, Legend, ReadOptions, Source, plane_example
from flowtex.io.labels.background import check_zero_is_unlabelled
from flowtex.io.labels.drawing import is_drawing, names_planes, read_drawing
from flowtex.io.labels.fit import check_orientation, on_grid
from flowtex.io.labels.numbering import BLACK, LARGEST_CLASS, Key, LabelFile, number_classes
from flowtex.io.labels.painted import check_palettes, check_sharp
from flowtex.io.labels.polygons import polygon_source
from flowtex.io.labels.rasters import LabelImage, NodataAsLabel, check_ids, open_stored
from flowtex.io.labels.stroke_files import is_strokes, read_strokes
from flowtex.io.labels.unlabelled import infer_unlabelled, parse_unlabelled, without_unlabelled
from flowtex.io.legend import for_files, for_nodes, ids_for_nodes, is_background_name, name_key
from flowtex.io.sources import WHOLE_IMAGE
from flowtex.io.sources.axes import PairedOptions
from flowtex.io.sources.location import Location

log = logging.getLogger(__name__)
Items = Sequence[tuple[Any, ImageInfo | None]]
"""Each item is some labels, with the header of the image or plane that they lie on."""


def open_labels(
    items: Items, *, legend: Legend | None = None, **how: Any
) -> tuple[list[Source], Legend]:
    """Return what `read_labels` does, but with all ids and legends as nodes see them."""
    sources, classes = read_labels(items, legend=for_files(legend or {}), **how)
    classes = for_nodes(classes)
    return [ids_for_nodes(source, classes) for source in sources], classes


def read_labels(
    items: Items,
    *,
    legend: Legend,
    class_field: str | None = None,
    names: Classes = None,
    unlabelled: Any = None,
    reading: ReadOptions = WHOLE_IMAGE,
    scoring: bool = False,
    on_record: bool = False,
    pictures: Sequence[Source] = (),
) -> tuple[list[Source], Legend]:
    """Return each item as ids on its image's grid, and the classes of them all.

    A pixel with no label is no data. Each mask is read through once, to find its values.

    Parameters
    ----------
    items
        The labels, each with the header of its image.
    legend
        The classes whose ids are fixed already. In `scoring`, they are the result's.
    class_field, names, unlabelled
        The options `--class-field`, `--classes` and `--unlabelled`.
    reading
        The options that the images were opened with.
    scoring
        Whether the labels are a truth, and not for training.
    on_record
        Whether the result that is scored can hold no class outside `legend`.
    pictures
        The items' images. If they are given, they are used to tell a full mask from strokes.
    """
    listed, choice = class_list(names), None if unlabelled is None else parse_unlabelled(unlabelled)
    if class_field and not any(is_drawing(labels) for labels, _ in items):
        raise FlowtexError("--class-field names a field of shapes, and these labels are masks.")
    # The planes of a stack share one reading of a folder of strokes.
    distinct = {id(labels): labels for labels, _ in items}
    read = {key: read_strokes(each) if is_strokes(each) else each for key, each in distinct.items()}
    files = [_opened(read[id(each)], image, class_field, choice, reading) for each, image in items]
    masks = [file.image for file in files if file.image]
    check_palettes(masks)
    for mask in () if scoring else masks:
        check_sharp(mask, len(listed.classes))
    files = [_without_stars(file, legend if scoring else None) for file in files]
    if choice is not None:
        files = [without_unlabelled(file, choice) for file in files]
    else:
        files = infer_unlabelled(files, listed, legend if scoring else {}, legend, on_record)
    for file in files:
        numbers = [0, *(key for key in file.classes.values() if isinstance(key, int))]
        limit = 2**32 - 1 if scoring else LARGEST_CLASS
        check_ids(file.name, min(numbers), max(numbers), limit, "--unlabelled")

    ids, legend = number_classes(
        files, _named(files, listed, has_option=choice is not None), legend
    )
    images = (image for _, image in items)
    sources = (file.numbered(ids) for file in files)
    placed = list(map(partial(on_grid, reading=reading), sources, images))
    by_rule = (file.image and 0 in file.unlabelled and not file.image.is_result for file in files)
    if pictures and choice is None and all(by_rule):
        check_zero_is_unlabelled(masks, pictures, placed)
    return placed, legend


def _opened(
    labels: Any,
    image: ImageInfo | None,
    field: str | None,
    choice: set[Key] | None,
    reading: ReadOptions,
) -> LabelFile:
    if is_strokes(labels):
        file = labels.plane_for(image, reading)
    elif is_drawing(labels):
        file = _shapes(Location.of(labels), image, field, reading)
    else:
        # A GIS often marks 0 as no data by default. If the user names another value, 0 is a class.
        other = choice and not choice & {0, BLACK}
        keeps: NodataAsLabel = "all" if choice == set() else "zero" if other else "nothing"
        return LabelFile.of(
            LabelImage.of(labels, PairedOptions(image=at_plane(image, reading)), keeps)
        )
    if choice == set():  # What lies outside the shapes or strokes is the class 0.
        return replace(file, classes={0: 0, **file.classes}, unlabelled=frozenset())
    return file


def _shapes(
    location: Location, image: ImageInfo | None, field: str | None, reading: ReadOptions
) -> LabelFile:
    if image is None:
        raise FlowtexError(
            f"{location.name}: shapes have no pixels of their own. Give a label image here."
        )
    check_orientation(location.name, image, reading)
    drawing = read_drawing(location, image, field)
    drawing.warn_of_skipped()
    values = {label: value for value, label in enumerate(drawing.classes, 1)}
    source = polygon_source(location, image, field, values, drawing=drawing)
    classes = dict(enumerate(drawing.classes, 1))
    return LabelFile(source, classes, drawing.legend, frozenset({0}), drawing.colours)


def _without_stars(file: LabelFile, scored: Legend | None) -> LabelFile:
    """Drop the classes like QuPath's `Ignore*` from a truth, unless the result has them too."""
    for value, name in file.classes.items():
        if not (isinstance(name, str) and name.endswith("*")):
            continue
        if scored is None:
            log.warning(
                f"{file.name}: as in QuPath, '{name}' is learned as a class, and then left out "
                "of outlines and area tables."
            )
        elif name_key(name) not in {name_key(each.name) for each in scored.values()}:
            log.warning(f"{file.name}: the shapes of the class '{name}' are not scored.")
            file = file.without([value])
    return file


def _named(files: Sequence[LabelFile], listed: ClassList, has_option: bool) -> Legend:
    """Return the class list by id. `has_option` says whether `--unlabelled` was given."""
    if not listed.classes:
        return {}
    keys, _ = number_classes([replace(file, legend={}) for file in files], listed.classes, {})
    ids = {label for key, label in keys.items() if not isinstance(key, str)}
    names = {name_key(key) for key in keys if isinstance(key, str)}
    first, last = listed.classes[min(listed.classes)].name, listed.classes[listed.length].name
    if names and (listed.numbered or name_key(first) in names):
        ids.discard(0)  # The background around the shapes has no name in the list.
    classes = listed.naming(ids)
    if listed.numbered or names or not ids:
        return classes
    named = (file.legend for file in files)
    colours = {n: key for key, n in keys.items() if isinstance(key, tuple)}
    if any(min(colour) < max(colour) for colour in colours.values()):
        _check_colours(listed, classes, {n: f"#{bytes(colours[n]).hex()}" for n in sorted(colours)})
    elif not has_option and 0 not in ids and max(ids.union(*named)) == listed.length - 1:
        surplus = f"{listed.where}: it has {listed.length} names, and the ids end at {max(ids)}"
        if listed.file or is_background_name(first):
            raise FlowtexError(
                f"{surplus}. If '{first}' is a heading, or the name of 0, remove it. If '{last}' "
                "just has no labels, give --unlabelled 0."
            )
        log.warning(f"{surplus}, so '{first}' is id 1 and '{last}' has no labels.")
    return classes


def _check_colours(listed: ClassList, classes: Legend, codes: dict[int, str]) -> None:
    """Refuse names that do not match the colours in number, as they are paired in order."""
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


def check_by_plane(labels: Any, image: ImageInfo, reading: ReadOptions) -> None:
    """Refuse labels for a stack that do not say which plane they label. `image` is one plane."""
    if is_strokes(labels):
        read_strokes(labels).check_by_plane(image)
    elif not is_drawing(labels):
        open_stored(labels, PairedOptions(image=at_plane(image, reading), every_axis=True))
    elif not names_planes(location := Location.of(labels), image):
        raise FlowtexError(
            f"{location.name}: {image.name} is a stack, and not every shape says which plane it "
            f"lies on. Pick one, such as {plane_example(image.stack)}."
        )


def at_plane(image: ImageInfo | None, reading: ReadOptions) -> ReadOptions:
    if not (image and image.stack):
        return reading
    plane = {**reading.plane, **dict(image.placement.plane)}
    return replace(reading, plane=plane, stack=image.stack, shared=image.shared)
