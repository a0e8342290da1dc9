"""Decide which shapes lie on the plane of a stack that is being read."""

from collections.abc import Mapping

from flowtex.errors import FlowtexError
from flowtex.io.image import Axis, ImageInfo
from flowtex.io.labels.features import EVERY_PLANE, PositionZT
from flowtex.io.sources.axes import ROLES


def as_region(planes: list[PositionZT]) -> list[PositionZT]:
    """Extend a mask or zones over a stack.

    If all the shapes lie on one frame, they serve every frame. If they lie at z = 0, they serve
    every z.
    """
    depths, frames = (set(each) - {None} for each in zip(*planes, strict=True))
    return [(z if depths - {0} else None, t if len(frames) > 1 else None) for z, t in planes]


def other_planes(name: str, drawn: set[PositionZT], image: ImageInfo) -> set[PositionZT]:
    """Return those of the `drawn` planes that are not the plane at which the image is read."""
    axes = {axis: position for axis, position in image.placement.plane if axis not in ROLES}
    where = "; ".join(sorted({f"z={z or 0}, t={t or 0}" for z, t in drawn - {EVERY_PLANE}})[:8])
    if not axes:
        if len({(z or 0, t or 0) for z, t in drawn}) > 1:
            raise FlowtexError(
                f"{name}: its shapes lie on several planes of a stack ({where}). Export just one, "
                "or give the stack."
            )
        return set()
    last = axes | {axis.name: axis.size - 1 for axis in image.stack}
    for plane in drawn if image.stack else ():
        if max(_steps_past(plane, last)) > 0:
            sizes = " and ".join(f"{axis.name} ({axis.size})" for axis in image.stack)
            raise FlowtexError(
                f"{name}: it has shapes on z={plane[0] or 0}, t={plane[1] or 0}, which is no plane "
                f"of {image.name}, a stack along {sizes}. Check that they belong together."
            )
    others = {plane for plane in drawn if any(_steps_past(plane, axes))}
    if others == drawn and not image.stack:
        picked = ",".join(f"{axis}={position}" for axis, position in axes.items())
        raise FlowtexError(
            f"{name}: its shapes were drawn on {where}, and {image.name} is read at {picked}. "
            "Pick their plane with --plane."
        )
    return others


def _steps_past(plane: PositionZT, axes: Mapping[str, int]) -> list[int]:
    """Return how far `plane` lies past a position in the stack, along z and along t."""
    roles = {Axis(axis, 0).role: position for axis, position in axes.items()}
    if None in roles:  # Programs differ on whether a plain stack runs along z or along t.
        roles = {"t" if plane[1] else "z": roles[None]}
    return [0 if n is None else n - roles.get(role, 0) for role, n in zip("zt", plane, strict=True)]
