"""Label images that are measured or scored. They are read as the numbers that they store."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import Class, ImageInfo, Legend, ReadOptions, Source, planes_of
from flowtex.io.labels.drawing import is_drawing
from flowtex.io.labels.fit import on_grid
from flowtex.io.labels.numbering import WHITE, LabelFile, numbered
from flowtex.io.labels.rasters import Kept, LabelImage, numbers_objects, open_stored, renumbered
from flowtex.io.legend import for_nodes, has_names, ids_for_nodes
from flowtex.io.shared import Shared
from flowtex.io.sources.axes import Following, stack_of, unpicked
from flowtex.io.sources.location import Location


def open_ids(
    given: Any,
    image: ImageInfo,
    reading: Following,
    chosen: Sequence[int | str] | None,
    listed: bool = False,
) -> tuple[Source, Legend]:
    """Return a graph's input on the image's grid and its classes, both as nodes see them.

    `chosen` are the classes that the graph asks for, if these are the labels that it measures.
    0 is no label, unless it is chosen or the file marks no data in another way. If the
    classes are to be `listed`, every value that is not no data is one, named or not.
    """
    keeps: Kept = "zero" if 0 in (chosen or ()) else "nothing"
    labels = LabelImage.of(given, reading, keeps)
    survey = partial(
        _survey, labels, partial(_planes, given, reading, keeps), reading, chosen, listed
    )
    key = "classes", labels.name, id(given) if labels.values.info.in_memory else None
    ids, legend = (reading.image.shared or Shared()).get(key, survey)
    source = renumbered(labels.values, ids, () if 0 in ids else (0,), "--nodata")
    legend = for_nodes(legend) if listed or 0 in legend or has_names(legend) else {}
    source = ids_for_nodes(on_grid(source, image, reading), legend)
    info = replace(source.info, placement=image.placement, finest=image.finest)
    return replace(source, info=info), legend


def _planes(given: Any, reading: Following, keeps: Kept) -> list[LabelImage]:
    image = reading.image
    places = (replace(image, plane={**image.plane, **place}) for place in planes_of(image.stack))
    return [LabelImage.of(given, replace(reading, image=place), keeps) for place in places]


def _survey(
    labels: LabelImage,
    planes: Callable[[], list[LabelImage]],
    reading: ReadOptions,
    chosen: Sequence[int | str] | None,
    listed: bool,
) -> tuple[dict[int, int], Legend]:
    """Return the id of each value and the classes. Plain ids need neither, nor to be read."""
    raster, fill = labels.raster, None if reading.nodata == "none" else reading.nodata
    named = listed or 0 in (*(chosen or ()), *raster.legend)
    marked = any(raster.nodata) or (fill or 0) > 0
    may_have_holes = labels.values.info.maskable and 0 not in (*raster.nodata, fill)
    if chosen == () and fill is None and not (listed or raster.nodata or raster.ours):
        _check_ground(labels)
    if not (named or marked or may_have_holes or raster.legend or labels.coloured):
        return {}, {}
    images = planes()
    marked = marked or (may_have_holes and any(image.has_holes for image in images))
    # The 0 around numbered objects, or around a region, is their ground in any case.
    areas = sum((image.areas for image in images), Counter[int]())
    ground = numbers_objects(areas) or (chosen is None and len(areas) <= 2)
    unlabelled = () if named or (marked and not ground) else (0,)
    files = [LabelFile.of(image).without(unlabelled) for image in images]
    ids, legend = numbered(files, {}, {})
    if not has_names(legend):  # One image of a batch may lack a class.
        legend = {**{n: Class(str(n)) for n in chosen or () if isinstance(n, int)}, **legend}
    return {value: ids[key] for file in files for value, key in file.classes.items()}, legend


def _check_ground(labels: LabelImage) -> None:
    """Refuse a black and white picture whose ground is white, as 0 may well be its objects."""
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
    """A result that is to be scored."""

    planes: list[Source]
    legend: Legend
    on_record: bool
    """Whether `legend` holds all the classes of the model that made it."""


def open_prediction(given: Any, reading: ReadOptions, keeps: Kept) -> Prediction:
    """Open every plane that `--plane` leaves. Only no data and negative values are no class."""
    if is_drawing(given):
        raise FlowtexError(
            f"{Location.of(given).name}: shapes have no pixels of their own. The result comes "
            "first, as a label image, and the truth second."
        )
    series = {axis: n for axis, n in reading.plane.items() if axis == "series"}
    axes = stack_of(partial(open_stored, given, ReadOptions(plane=series, usual_axes=reading.axes)))
    stack = unpicked(axes, reading.plane)
    whole = replace(reading, stack=stack, shared=Shared() if stack else None)
    images = _planes(given, Following(image=whole, plane=series, usual_axes=reading.axes), keeps)
    on_record = images[0].is_result and bool(images[0].raster.legend)
    if images[0].is_result and not on_record and keeps != "all":  # Clusters need not be counted.
        return Prediction([renumbered(image.values, {}, [0]) for image in images], {}, False)
    files = [LabelFile.of(image) for image in images]
    files = [file.without(value for value in file.classes if value < 0) for file in files]
    ids, legend = numbered(files, {}, {})
    return Prediction([file.numbered(ids) for file in files], legend, on_record)
