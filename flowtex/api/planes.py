"""Opening every plane of a stack, and deciding whether they make a volume."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from flowtex.api.opening import OpenedInputs
from flowtex.api.options import Options
from flowtex.errors import FlowtexError
from flowtex.graph.graph import Ref
from flowtex.graph.model import Model
from flowtex.io.image import ImageInfo, Stack, planes_of
from flowtex.io.shared import StackMemo
from flowtex.io.sources.axes import StackError
from flowtex.io.units import METRES, Length
from flowtex.io.volume import aspect_of, spacing_of

MOST_PLANES = 50_000

log = logging.getLogger(__name__)


class _AtPlane(Options):
    stack: Stack
    shared: StackMemo


def each_plane(opened: Callable[[Options], OpenedInputs], options: Options) -> list[OpenedInputs]:
    """Open the planes along all the axes that `--plane` leaves open."""
    try:
        return [opened(options)]
    except StackError as error:
        if (count := math.prod(axis.size for axis in error.stack)) > MOST_PLANES:
            raise FlowtexError(
                f"{error} A run takes at most {MOST_PLANES:,} planes, and these are {count:,}."
            ) from None
        fields: dict[str, Any] = vars(options) | {
            "stack": with_stated_spacing(error.stack, options)
        }
    first = _AtPlane.model_construct(**fields, shared=StackMemo())
    places = (options.plane | place for place in planes_of(first.stack))
    planes = [opened(first.model_copy(update={"plane": place})) for place in places]
    for plane, place in zip(planes, planes_of(first.stack), strict=True):
        if plane.channels != planes[0].channels:
            raise FlowtexError(
                f"{plane.info.name}: the plane at {place} reads as other bands than the first. "
                "Name those that count with --bands."
            )
    legends = {
        name: {label: each for plane in planes for label, each in plane.legends[name].items()}
        for name in planes[0].legends
    }
    return [replace(plane, legends=legends) for plane in planes]


def aspect_for(model: Model, refs: Iterable[Ref], info: ImageInfo, options: Options) -> float:
    """Return the voxels' depth over their width, or infinity if the planes are to be run apart."""
    if not ((info.stack or model.aspect) and model.graph.sees_depth(refs)):
        return math.inf
    if not options.by_plane and (aspect := aspect_of(info)):
        return aspect
    # An axis has a unit but no step if 2-D labels serve every plane along it.
    deep = (axis for axis in info.stack if axis.role != "t" and (axis.step or not axis.unit))
    unspaced = [] if options.by_plane else list(deep)
    stating = "--stated-pixel-size Z,Y,X, such as 47nm,4.6nm,4.6nm"
    if model.aspect:
        way_out = f"Give its voxel size with {stating}" if unspaced else "Give it a whole volume"
        if options.by_plane or "z" in options.plane:
            way_out = f"Run it without {'--by-plane' if options.by_plane else '--plane z'}"
        raise FlowtexError(
            f"{model.graph.name} was trained on volumes, and here {info.name} is "
            f"{'a stack of pictures' if info.stack else 'one picture'}. {way_out}, or train a "
            "model for pictures with --by-plane."
        )
    # Flat labels that serve each plane of a volume lack a voxel size, and have no use for one.
    flat = model.graph.inputs[0] in model.graph.label_inputs
    if any(not (flat and axis.unit in METRES) for axis in unspaced):
        log.warning(
            f"{info.name} does not tell its voxel size, so each plane is run on its own. To join "
            f"the planes, give {stating}. If they are apart, say --by-plane."
        )
    return math.inf


def joining_note(info: ImageInfo) -> str:
    spacing = Length(float(f"{spacing_of(info):.4g}"), info.placement.unit)
    return (
        f"joining the planes of {info.name}, {spacing} apart, as a volume. "
        "To keep them apart, give --by-plane."
    )


def with_stated_spacing(stack: Stack, options: Options) -> Stack:
    """Give the stated spacing to the axis that is z, or to the only one that may be."""
    if not (spacing := options.stated_spacing):
        return stack
    axes = [a for a in stack if a.role == "z"] or [a for a in stack if a.role is None]
    if len(axes) > 1:
        names = " and ".join(axis.name for axis in axes)
        raise FlowtexError(f"--stated-pixel-size: either of {names} may be z. Name it with --axes.")
    stated = {"step": spacing.value, "unit": spacing.unit, "listed": None}
    return tuple(replace(axis, **stated) if axis in axes else axis for axis in stack)  # type: ignore[arg-type]
