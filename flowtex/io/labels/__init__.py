"""Opening labels: masks, polygons and strokes, numbered alike across a whole set of files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from flowtex.errors import FlowtexError
from flowtex.io.class_list import Classes, class_list
from flowtex.io.image import Class, Colour, ImageInfo, Legend, ReadOptions, Source, Stack, planes_of
from flowtex.io.labels.choosing import check_palettes, named, with_blanks
from flowtex.io.labels.drawing import Drawing, Label, is_drawing, names_planes, read_drawing
from flowtex.io.labels.fit import check_orientation
from flowtex.io.labels.masks import Mask, open_mask
from flowtex.io.labels.numbering import Numbering
from flowtex.io.labels.polygons import polygon_source
from flowtex.io.labels.region import open_region
from flowtex.io.labels.stroke_files import is_strokes, read_strokes
from flowtex.io.labels.strokes import Strokes
from flowtex.io.labels.unlabelled import Unlabelled, log
from flowtex.io.legend import folded, for_files, for_nodes, zero_id
from flowtex.io.shared import Shared
from flowtex.io.sources import WHOLE_IMAGE, open_source
from flowtex.io.sources.axes import ROLES, Following, StackError
from flowtex.io.sources.location import Location

__all__ = ["check_by_plane", "open_labels", "open_prediction", "open_region"]


def open_labels(
    items: Sequence[tuple[Any, ImageInfo | None]],
    *,
    class_field: str | None = None,
    names: Classes = None,
    unlabelled: Any = None,
    legend: Legend | None = None,
    expected: Collection[int] = (),
    reading: ReadOptions = WHOLE_IMAGE,
    scoring: bool = False,
) -> tuple[list[Source], Legend]:
    """Each `(labels, image)` as `(1, y, x)` ids on that image's grid, and all the classes.

    The ids are those that nodes see: 0 is no label, and a class 0 has another (`io.legend`).
    `names` is a class list, and `unlabelled` what the option takes. `legend` fixes the ids of
    colours and names that are known already, and `expected` are ids that are surely classes.
    `reading` is how the images were opened, and picks the same plane of a stack of labels.
    For `scoring`, ids may be past those that a model can hold.
    Masks are read through once, to find their classes and to refuse blurred ones.
    """
    listed, known = class_list(names), for_files(legend or {})
    choice = None if unlabelled is None else Unlabelled.of(unlabelled)
    drawings: dict[int, Drawing | Strokes] = {
        n: _drawing(*item, class_field, reading)
        for n, item in enumerate(items)
        if is_drawing(item[0])
    }
    if class_field and not drawings:
        raise FlowtexError("--class-field names a field of shapes, and these labels are masks.")
    drawings |= _strokes([labels for labels, _ in items])
    places = [n for n in range(len(items)) if n not in drawings]
    masks = [open_mask(*items[n], _at_plane(items[n][1], reading), choice) for n in places]
    drawn = _drawn(drawings.values(), choice, known if scoring else None)

    check_palettes(masks)
    if choice:
        masks = [mask.without(choice) for mask in masks]
    else:
        masks = with_blanks(masks, drawn, listed, known, expected)
    for mask in masks:
        mask.check_ids(any_ids=scoring)
    complete = bool(drawings and choice and choice.as_stored)  # Outside the shapes is class 0.
    numbering = Numbering(named(masks, drawn, listed, choice is not None, complete), known)
    numbering.used.update([0] if complete else [])
    colours, ids = _number(numbering, masks, drawings.values(), drawn)

    legend = for_nodes(numbering.legend)
    zero = zero_id(legend)
    sources = {n: mask.numbered(colours, zero) for n, mask in zip(places, masks, strict=True)}
    ground = zero if complete else 0
    for n, drawing in drawings.items():
        own = {label: (ids[label] or zero) if label in ids else 0 for label in drawing.classes}
        labels, image = items[n]
        if isinstance(drawing, Strokes):
            sources[n] = drawing.source(image, reading, own, ground)
        else:
            assert image
            location = Location.of(labels)
            sources[n] = polygon_source(location, image, class_field, own, ground, drawing)
    return [sources[n] for n in range(len(items))], legend


def open_prediction(
    labels: Any, reading: ReadOptions, unlabelled: Any = None
) -> tuple[list[Source], Legend, bool]:
    """The planes of a result to be scored, its classes, and whether they are a model's on record.

    It is 0 only where it declares no data or is negative. Any other program's 0 is a class.
    """
    if is_drawing(labels):
        raise FlowtexError(
            f"{Location.of(labels).name}: shapes have no pixels of their own. The result comes "
            "first, as a label image, and the truth second."
        )
    as_stored = unlabelled is not None and Unlabelled.of(unlabelled).as_stored
    stack, choice = _open_axes(labels, reading), Unlabelled(as_stored=as_stored)
    reading, masks = replace(reading, stack=stack, shared=Shared() if stack else None), []
    for place in planes_of(stack):
        plane = {**reading.plane, **place}
        mask = open_mask(labels, None, replace(reading, plane=plane), choice)
        # Its record says which plane a result is of, unless --plane does.
        placement = mask.image.placement
        named = {**dict(placement.plane), **{axis.lower(): n for axis, n in plane.items()}}
        placement = replace(placement, plane=tuple(named.items()))
        image = replace(mask.image, placement=placement, stack=stack, shared=reading.shared)
        negative = {value for value in mask.areas if value < 0}
        masks.append(replace(mask, image=image, blank=mask.blank | negative))
        masks[-1].check_ids(any_ids=True)
    numbering = Numbering({}, {})
    colours, _ = _number(numbering, masks, [], {})
    legend = for_nodes(numbering.legend)
    on_record = masks[0].is_result and bool(masks[0].source.raster.legend)
    return [mask.numbered(colours, zero_id(legend)) for mask in masks], legend, on_record


def _open_axes(labels: Any, reading: ReadOptions) -> Stack:
    """Those of a stack that `--plane` does not pick along."""
    try:
        open_source(labels, ReadOptions(axes=reading.axes), ids=True)
    except StackError as error:
        picked = {dim.lower() for dim in reading.plane} - {*ROLES, "series"}
        if len(error.stack) == len(picked) == 1 and picked & {"page", "frame"}:
            return ()
        return tuple(axis for axis in error.stack if not picked & {axis.name, axis.role})
    except FlowtexError:  # The options may be for the truth. Any other fault shows again.
        pass
    return ()


def check_by_plane(labels: Any, image: ImageInfo, reading: ReadOptions) -> None:
    """Labels for a stack must say which plane they label. `image` is one of its planes."""
    if is_strokes(labels):
        read_strokes(labels).check_by_plane(image)
    elif not is_drawing(labels):
        following = Following(image=_at_plane(image, reading), every_axis=True)
        open_source(labels, following, ids=True)
    elif not names_planes(location := Location.of(labels), image):
        example = ",".join(f"{axis.name}=0" for axis in image.stack)
        raise FlowtexError(
            f"{location.name}: {image.name} is a stack, and not every shape says which plane it "
            f"lies on. Pick one, such as --plane {example}."
        )


def _at_plane(image: ImageInfo | None, reading: ReadOptions) -> ReadOptions:
    if not (image and image.stack):
        return reading
    plane = {**reading.plane, **dict(image.placement.plane)}
    return replace(reading, plane=plane, stack=image.stack, shared=image.shared)


def _drawing(
    labels: Any, image: ImageInfo | None, field: str | None, reading: ReadOptions
) -> Drawing:
    location = Location.of(labels)
    if image is None:
        raise FlowtexError(
            f"{location.name}: shapes have no pixels of their own. Give a label image here."
        )
    check_orientation(location.name, image, reading)
    drawing = read_drawing(location, image, field)
    if drawing.skipped:
        log.warning(f"{drawing.name}: {drawing.skipped}.")
    return drawing


def _strokes(given: Sequence[Any]) -> dict[int, Strokes]:
    """Those of them that are strokes. The planes of a stack share one reading of a folder."""
    distinct = {id(labels): labels for labels in given}
    read = {key: read_strokes(labels) for key, labels in distinct.items() if is_strokes(labels)}
    return {n: read[id(labels)] for n, labels in enumerate(given) if id(labels) in read}


def _drawn(
    drawings: Collection[Drawing | Strokes], choice: Unlabelled | None, scored: Legend | None
) -> dict[Label, str]:
    """The shapes' classes, each with a file that has it. `scored` are a result's classes."""
    files = {label: drawing.name for drawing in drawings for label in drawing.classes}
    learned = {folded(each.name) for each in (scored or {}).values()}
    for label, file in list(files.items()):
        if choice and label in choice.values:
            del files[label]
        elif isinstance(label, int) and label < 0:
            raise FlowtexError(
                f"{file}: a shape has the class {label}, and no class has an id below 0. If that "
                f"means no label, give --unlabelled {label}."
            )
        elif isinstance(label, str) and label.endswith("*"):
            if scored is None:
                log.warning(
                    f"{file}: as in QuPath, '{label}' is learned as a class, and then left out "
                    "of outlines and area tables."
                )
            elif folded(label) not in learned:
                log.warning(f"{file}: the shapes of the class '{label}' are not scored.")
                del files[label]
    return files


def _number(
    numbering: Numbering,
    masks: Sequence[Mask],
    drawings: Collection[Drawing | Strokes],
    drawn: Mapping[Label, str],
) -> tuple[dict[Colour, int], dict[Label, int]]:
    """The id of each colour of the masks, and of each class of the shapes."""
    colours = {colour for mask in masks for colour in mask.colours}
    greys = numbering.of_greys(colours)
    numbering.used.update(greys.values(), (label for label in drawn if isinstance(label, int)))
    for mask in masks:
        numbering.used.update(() if mask.coloured else mask.values)
        numbering.describe_all(mask.legend, mask.name)
    for drawing in drawings:
        numbering.describe_all(drawing.legend, drawing.name)
    names = numbering.of_names({name: drawn[name] for name in drawn if isinstance(name, str)})
    ids = {label: names[label] if isinstance(label, str) else label for label in drawn}
    for drawing in drawings:
        for label in drawing.colours.keys() & ids.keys():
            numbering.describe(ids[label], Class(str(label), drawing.colours[label]))
    return greys or numbering.of_colours(colours), ids
