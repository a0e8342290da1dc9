"""Opening every plane of a stack. A plain image is a stack of one."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from flowtex.api.opening import Images
from flowtex.api.options import Options
from flowtex.errors import FlowtexError
from flowtex.io.image import Stack, planes_of
from flowtex.io.shared import Shared
from flowtex.io.sources.axes import StackError

MOST_PLANES = 50_000


class _AtPlane(Options):
    stack: Stack
    shared: Shared


def each_plane(opened: Callable[[Options], Images], options: Options) -> list[Images]:
    """Along all the axes that `--plane` leaves open."""
    try:
        return [opened(options)]
    except StackError as error:
        if (count := math.prod(axis.size for axis in error.stack)) > MOST_PLANES:
            raise FlowtexError(
                f"{error} A run takes at most {MOST_PLANES:,} planes, and these are {count:,}."
            ) from None
        fields: dict[str, Any] = vars(options) | {"stack": error.stack, "shared": Shared()}
    first = _AtPlane.model_construct(**fields)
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


def middle_plane(opened: Callable[[Options], Images], options: Options) -> Images:
    try:
        return opened(options)
    except StackError as error:
        place = {axis.name: axis.size // 2 for axis in error.stack}
    return opened(options.model_copy(update={"plane": options.plane | place}))
