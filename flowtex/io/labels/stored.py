"""Open the label images that are measured or scored, and decide whether their 0 is a class."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Class, ImageInfo, Legend, ReadOptions, Source, planes_of
from flowtex.io.labels.drawing import is_drawing
from flowtex.io.labels.fit import on_grid
from flowtex.io.labels.numbering import BLACK, WHITE, LabelFile, number_classes
from flowtex.io.labels.rasters import (
    LabelImage,
    NodataAsLabel,
    numbers_objects,
    open_stored,
    renumbered,
    sample_values,
)
from flowtex.io.legend import for_nodes, has_names, ids_for_nodes
from flowtex.io.shared import StackMemo, once
from flowtex.io.sources.axes import PairedOptions, remaining_axes, unpicked
from flowtex.io.sources.location import Location

FEWEST_OBJECTS = 8
"""Fewer ids than this may be classes, even if each is one region."""
MOST_SPECKLED = 32
"""An image with more values than this that changes at most pixels holds no labels."""


class _Meaning(NamedTuple):
    """This says which class each stored value stands for, in all the planes of a label image."""

    ids: dict[int, int]
    legend: Legend
    has_gaps: bool
    """Whether its no data marks gaps in the map, and not just the background around objects."""


def open_ids(
    given: Any,
    image: ImageInfo,
    reading: PairedOptions,
    chosen: Sequence[int | str] | None,
    listed: bool = False,
    main: bool = False,
) -> tuple[Source, Legend]:
    """Return a graph's input on the image's grid and its classes, both as nodes see them.

    Parameters
    ----------
    chosen
        The classes that the graph selects, or None if the input numbers objects. 0 is no label,
        unless it is among these or the file makes it a class.
    listed
        Whether every value other than no data is a class, named or not.
    main
        Whether it is the graph's main input, whose gaps are no data to the whole run.
    """
    keeps: NodataAsLabel = "zero" if 0 in (chosen or ()) else "nothing"
    labels = LabelImage.of(given, reading, keeps)
    # flowtex has recorded what the ids of its own numbered objects mean, so there is no guessing.
    if is_numbered := labels.is_result and labels.raster.numbered and not listed:
        source: Source = open_stored(given, reading)
        legend, has_gaps = labels.raster.legend, False
    else:
        planes = partial(_planes, given, reading, keeps)
        find = partial(_find_meaning, labels, planes, reading, chosen, listed)
        key = "classes", labels.name, id(given) if labels.values.info.in_memory else None
        ids, legend, has_gaps = once(reading.image.shared, key, find)
        source = renumbered(labels.values, ids, (), "--nodata")
        legend = for_nodes(legend) if listed or 0 in legend or has_names(legend) else {}
    source = ids_for_nodes(on_grid(source, image, reading), legend, masked=main and has_gaps)
    info = replace(
        source.info, placement=image.placement, finest=image.finest, numbered=is_numbered
    )
    return replace(source, info=info), legend


def _planes(given: Any, reading: PairedOptions, keeps: NodataAsLabel) -> list[LabelImage]:
    image = reading.image
    places = (replace(image, plane={**image.plane, **place}) for place in planes_of(image.stack))
    return [LabelImage.of(given, replace(reading, image=place), keeps) for place in places]


def _find_meaning(
    labels: LabelImage,
    planes: Callable[[], list[LabelImage]],
    reading: ReadOptions,
    chosen: Sequence[int | str] | None,
    listed: bool,
) -> _Meaning:
    """Count the values of every plane, unless the header shows that they are plain ids."""
    raster, fill = labels.raster, reading.fill
    named, zero_is_free = (
        listed or 0 in (*(chosen or ()), *raster.legend),
        0 not in (*raster.nodata, fill),
    )
    # Programs show a background as black, white or clear. Fiji's colours are only for display.
    tinted = labels.shown(0) not in (BLACK, WHITE, None) and not raster.measured
    marked = any(raster.nodata) or (fill or 0) > 0 or (tinted and zero_is_free)
    may_have_holes = labels.values.info.maskable and zero_is_free
    if chosen == () and not (listed or raster.ours or raster.legend):
        _check_holds_labels(labels)
        if fill is None and not raster.nodata:
            _check_white_background(labels)
    if not (named or marked or may_have_holes or raster.legend or labels.coloured):
        return _Meaning({}, {}, False)
    images = planes()
    marked = marked or (may_have_holes and any(image.has_holes for image in images))
    # The 0 around numbered objects, or around one region, is always the background.
    areas = sum((image.areas for image in images), Counter[int]())
    zero_is_background = numbers_objects(areas) or (chosen is None and len(areas) <= 2)
    if marked and not (named or zero_is_background or fill):
        zero_is_background = _is_around_objects(images, areas)
    unlabelled = () if named or (marked and not zero_is_background) else (0,)
    files = [LabelFile.of(image).without(unlabelled) for image in images]
    ids, legend = number_classes(files, {}, {})
    if not has_names(legend):  # One image of a batch may lack a class.
        legend = {**{n: Class(str(n)) for n in chosen or () if isinstance(n, int)}, **legend}
    own = {value: ids[key] for file in files for value, key in file.classes.items()}
    # If there is no 0, no data is the background where it covers most of the image.
    covered = 0 in areas or 2 * areas.total() > len(images) * labels.values.info.box.area
    has_gaps = may_have_holes and covered and len(areas) > 1 and all(each.areas for each in images)
    return _Meaning(own, legend, has_gaps)


def _is_around_objects(images: list[LabelImage], areas: Counter[int]) -> bool:
    """Return whether most pixels are 0, and every other id is hardly more than one region."""
    from skimage.measure import label

    ids, info = len(areas) - 1, images[0].values.info
    # Classes are saved in 8 bits or on a map, and objects are numbered in wider types.
    doubtful = images[0].raster.dtype.itemsize > 1 and not info.placement.on_a_map
    if 2 * areas[0] < areas.total() or ids < (2 if doubtful else FEWEST_OBJECTS):
        return False
    patches = (patch for image in images for patch in image.patches())
    regions = sum(label(pixels[0] * (valid is None or valid)).max() for pixels, valid in patches)
    if regions > 1.5 * sum(len(image.areas.keys() - {0}) for image in images):
        return False
    if ids < FEWEST_OBJECTS:
        raise FlowtexError(
            f"{info.name}: it marks no data by another value than 0, so 0 may be a class, but "
            f"its {ids} other ids look like numbered objects. If 0 is the background, give "
            f"--nodata 0. If it is a class, --set classes={','.join(map(str, sorted(areas)))}."
        )
    return True


def _check_holds_labels(labels: LabelImage) -> None:
    """Refuse an image of many values, in which few pixels have the value of the one before."""
    values = np.concat([np.empty(0), *([] if labels.coloured else sample_values(labels.values))])
    values = values[values != 0]
    if len(np.unique(values)) > MOST_SPECKLED and np.mean(values[1:] != values[:-1]) > 2 / 3:
        raise FlowtexError(
            f"{labels.name}: its values change from pixel to pixel, so it holds measurements and "
            "not labels. For its mean in each object or shape, give the labels or shapes in its "
            f"place, and it as --input image={labels.name}. If these are labels, name those to "
            "measure with --set classes=."
        )


def _check_white_background(labels: LabelImage) -> None:
    """Refuse a black and white picture with a white background, as its objects may be the 0s."""
    info, raster = labels.values.info, labels.raster
    white = 0xFFFFFF if labels.coloured else 2 ** (raster.bits or 8) - 1
    is_picture = raster.dtype.itemsize == 1 and raster.model == "plain"
    if not is_picture or info.placement.on_a_map or labels.shown(white) not in (WHITE, None):
        return
    rows = (labels.values.read(Box(top, 0, top + 1, info.width)) for top in (0, info.height - 1))
    # Two rows settle most files. One that cannot be read by rows is counted first.
    if not info.windowed and labels.areas.keys() != {0, white}:
        return
    framed = all((pixels == white).mean() > 0.5 for pixels, _ in rows)
    if framed and labels.areas.keys() == {0, white} and labels.areas[white] > labels.areas[0]:
        grey = 255 if labels.coloured else white
        raise FlowtexError(
            f"{info.name}: it is black and white, and white surrounds the black. To measure what "
            f"is black, give --nodata {grey}. To measure what is white, give --nodata 0."
        )


class Prediction(NamedTuple):
    """This holds the planes and classes of a map that `evaluate` is to score."""

    planes: list[Source]
    legend: Legend
    on_record: bool
    """Whether `legend` holds all the classes of the model that made it."""


def predicted_planes(given: Any, reading: ReadOptions, keeps: NodataAsLabel) -> list[LabelImage]:
    """Open every plane of a result that `--plane` leaves."""
    if is_drawing(given):
        raise FlowtexError(
            f"{Location.of(given).name}: shapes have no pixels of their own. The result comes "
            "first, as a label image, and the truth second."
        )
    series = {axis: n for axis, n in reading.plane.items() if axis == "series"}
    alone = ReadOptions(plane=series, usual_axes=reading.axes, orientation=reading.orientation)
    axes = remaining_axes(partial(open_stored, given, alone))
    stack = unpicked(axes, reading.plane)
    whole = replace(reading, stack=stack, shared=StackMemo() if stack else None)
    return _planes(given, PairedOptions(image=whole, plane=series, usual_axes=reading.axes), keeps)


def open_prediction(given: Any, reading: ReadOptions, keeps: NodataAsLabel) -> Prediction:
    """Open a result's planes as classes. Every value is one, except no data and negatives."""
    images = predicted_planes(given, reading, keeps)
    on_record = images[0].is_result and bool(images[0].raster.legend)
    if images[0].is_result and not on_record and keeps != "all":  # Clusters need not be counted.
        return Prediction([renumbered(image.values, {}, [0]) for image in images], {}, False)
    files = [LabelFile.of(image) for image in images]
    files = [file.without(value for value in file.classes if value < 0) for file in files]
    ids, legend = number_classes(files, {}, {})
    return Prediction([file.numbered(ids) for file in files], legend, on_record)
