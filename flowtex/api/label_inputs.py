"""Opening the inputs of a graph that hold labels."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from flowtex.contract.context import KEPT
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Graph
from flowtex.io.image import Class, ImageInfo, Legend, Placement, ReadOptions, Source, Stack
from flowtex.io.labels import open_ids, open_labels
from flowtex.io.labels.drawing import NoClassError, is_drawing
from flowtex.io.labels.fit import check_turn
from flowtex.io.labels.stroke_files import is_strokes
from flowtex.io.labels.zones import FIRST_OVERLAP, open_zones
from flowtex.io.legend import has_names, zero_id
from flowtex.io.shared import StackMemo
from flowtex.io.sources import open_image
from flowtex.io.sources.axes import PAGE, PairedOptions, StackError, remaining_axes
from flowtex.io.sources.joined import display_name
from flowtex.io.sources.pyramid import CLOSE
from flowtex.io.units import METRES

FileAndOptions = tuple[Any, PairedOptions]
"""A path or an array, and how it is read."""


@contextmanager
def naming_input(name: str) -> Iterator[None]:
    """Make an error that suggests an option say how to give it to the input `name` alone."""
    try:
        yield
    except FlowtexError as error:
        if not (name and (found := re.search("--(axes|bands|nodata|class-field)", str(error)))):
            raise
        own = f"--input {name}.{found[1]}=VALUE"
        raise FlowtexError(f"{error} For the input '{name}' alone, write {own}.") from None


def grid_of_labels(files: Mapping[str, FileAndOptions]) -> ImageInfo:
    """Return the header of a main input of labels, completed with their image's placement.

    The labels are the first of `files`, and their image is the second, if there is one. Raise a
    `StackError` if either of them has planes that are still to be picked.
    """
    (_, labels), *others = files.items()
    name, image = others[0] if others else ("", None)
    if is_drawing(labels[0]):
        return _grid_for_shapes(labels[0], name, image)
    if not labels[1].image.stack:
        _raise_for_planes(labels, image)
    if not image:
        return open_image(*labels).info
    own = open_image(labels[0], replace(labels[1], level=None, pixel_size=None)).info
    with naming_input(name):
        theirs = open_image(image[0], replace(image[1], level=None, pixel_size=None)).info
    check_turn(own, theirs, image[1])
    if own.box == theirs.box:
        _check_pixel_sizes(own, theirs)
    grid = None
    with suppress(FlowtexError):  # The image need not have the levels of the labels.
        level = open_image(*image).info
        if own.placement == Placement() != level.placement and own.box in (theirs.box, level.box):
            grid = level
    grid = grid or open_image(*labels).info
    if grid.placement.on_a_map and not grid.placement.crs and theirs.placement.crs:  # A world file.
        placement = replace(grid.placement, crs=theirs.placement.crs, unit=theirs.placement.unit)
        grid = replace(grid, placement=placement)
    # Fiji's shapes were drawn on the image, and count its channels.
    return replace(grid, name=own.name, hyperstack=theirs.hyperstack)


def _grid_for_shapes(shapes: Any, name: str, image: FileAndOptions | None) -> ImageInfo:
    """Return the grid on which shapes are drawn, which is that of their image."""
    if not image:
        raise FlowtexError(
            f"{display_name(shapes)}: shapes have no pixels of their own. Give the image that "
            "they lie on as a further input, such as --input image=FILE."
        )
    (file, reading), run = image, image[1].image
    if not run.stack:  # This raises a StackError if the image is a stack.
        own = {key: getattr(reading, key) for key in ("bands", "usual_axes", "orientation")}
        open_image(
            file, replace(run, axes=reading.axes, plane={**run.plane, **reading.plane}, **own)
        )
    with naming_input(name):
        return open_image(*image).info


def _raise_for_planes(labels: FileAndOptions, image: FileAndOptions | None) -> None:
    """Raise a `StackError` with the axes of the labels or of the image, whichever has more.

    If both have as many, the one that states its spacing is preferred.
    """
    stacks: list[Stack] = []
    errors = []
    for file, reading in filter(None, (labels, image)):
        run = reading.image
        plane, axes = {**run.plane, **reading.plane}, reading.axes or run.axes
        alone = ReadOptions(plane=plane, axes=axes, bands=reading.bands, ids=reading.ids)
        stated = reading.stated_pixel_size
        alone = replace(alone, stated_pixel_size=stated, orientation=reading.orientation)
        try:
            stack = remaining_axes(partial(open_image, file, alone))
        except FlowtexError as error:  # --plane or --axes may be meant for the other one.
            errors.append(error)
            continue
        # An image's unnamed pages are channels, unless the labels have such planes too.
        unnamed = not reading.ids and any(axis.name.startswith(PAGE) for axis in stack)
        stacks.append(() if unnamed else stack)
    if not stacks:
        raise errors[0]
    if not any(axis.step for axis in stacks[0]):
        stacks.reverse()
    if stack := max(stacks, key=len):
        stack = _as_deep_as(*labels, stack) if image else stack
        is_file = isinstance(labels[0], str | PathLike)
        raise StackError.along(display_name(labels[0]) if is_file else "the array", stack)


def _as_deep_as(labels: Any, reading: PairedOptions, stack: Stack) -> Stack:
    """Drop the spacing in z if the labels are flat, so that each plane is measured on its own."""
    series = {axis: n for axis, n in reading.image.plane.items() if axis == "series"}
    axes = reading.axes or reading.usual_axes
    whole = ReadOptions(ids=True, plane=series, usual_axes=axes, orientation=reading.orientation)
    own = remaining_axes(partial(open_image, labels, whole))
    sizes = {axis.size for axis in own}
    return tuple(
        replace(axis, step=None) if axis.role == "z" and axis.size not in sizes else axis
        for axis in stack
    )


def _check_pixel_sizes(labels: ImageInfo, image: ImageInfo) -> None:
    places = labels.placement, image.placement
    metres = [max(each.pixel_size) * METRES.get(each.unit or "", np.nan) for each in places]
    if not any(each.on_a_map for each in places) and np.max(metres) > CLOSE * np.min(metres):
        own, theirs = (f"{max(each.pixel_size):g} {each.unit}" for each in places)
        raise FlowtexError(
            f"{labels.name} and {image.name} have the same number of pixels, but those of the "
            f"first are {own} wide and those of the second {theirs}. Give the true size with "
            "--stated-pixel-size."
        )


def open_label_input(
    graph: Graph, name: str, given: Any, grid: ImageInfo, reading: PairedOptions, field: str | None
) -> tuple[Source, Legend]:
    """Return the input `name` on the grid, and its classes, both as nodes see them.

    Shapes are read by their class in `field`. They are numbered one by one, as zones are, if
    they have no class, if a port takes them as objects, or if they are the main input or the one
    called `objects`.
    """
    objects, main, run = name in graph.object_inputs, name == graph.inputs[0], reading.image
    one_by_one = objects or main or name == "objects"
    if is_strokes(given) or (is_drawing(given) and (field or not one_by_one)):
        with suppress(NoClassError):
            return _classes(name, given, grid, run, field)
    if is_drawing(given):
        ports = (
            use.node.ports.get(port)
            for use in graph.uses.values()
            for port, ref in use.inputs.items()
            if ref.name == name
        )
        overlapping = all(port and port.dims and port.dims.overlaps for port in ports)
        source, legend = open_zones(given, grid, run, overlapping or main)
        if main and not overlapping and max(legend, default=0) >= FIRST_OVERLAP:
            raise FlowtexError(
                f"{source.info.name}: some of its shapes overlap, and a pixel can be in only one "
                "object. Measure those in separate files. To read the shapes as classes, of which "
                f"the smallest lies on top, give --input {name}.class_field=FIELD."
            )
        return source, legend
    kept = (use.params[key] for use in graph.uses.values() for key in use.node.marked(KEPT))
    chosen = None if objects else tuple(each for classes in kept for each in classes)
    finest = replace(reading, level=None, pixel_size=None)
    listed = any(use.node.pairs_classes for use in graph.uses.values())
    return open_ids(given, grid, finest, chosen, listed, main)


def _classes(
    name: str, given: Any, grid: ImageInfo, run: ReadOptions, field: str | None
) -> tuple[Source, Legend]:
    # A name keeps its id from plane to plane.
    known: dict[int, Class] = (run.shared or StackMemo()).get(("classes of", name), dict)
    how = {"class_field": field, "reading": run, "scoring": True}
    (source,), legend = open_labels([(given, grid)], legend=known, **how)
    known |= legend
    return source, legend if has_names(legend) or zero_id(legend) else {}
