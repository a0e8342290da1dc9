"""Which shapes lie on the plane of a stack that is being read."""

from collections.abc import Sequence

from flowtex.errors import FlowtexError
from flowtex.io.image import Axis, ImageInfo
from flowtex.io.labels.features import Row
from flowtex.io.sources.axes import ROLES

Plane = tuple[int, int]


def on_other_planes(
    name: str, rows: Sequence[Row], image: ImageInfo, from_qupath: bool
) -> list[bool]:
    """For each row. QuPath does not name the first plane; others mean every plane by none."""
    planes = [row.plane or ((0, 0) if from_qupath else None) for row in rows]
    drawn = sorted(set(filter(None, planes)))
    axes = {axis: position for axis, position in image.placement.plane if axis not in ROLES}
    where = "; ".join(f"z={z}, t={max(t, 0)}" for z, t in drawn[:8])
    if not axes:
        if len({row.plane for row in rows}) > 1:
            raise FlowtexError(
                f"{name}: its shapes lie on several planes of a stack ({where}). Export just one, "
                "or give the stack."
            )
        return [False] * len(rows)
    if image.stack:
        _check_within(name, drawn, image, axes)
    elif None not in planes and not _names_of(axes).intersection(drawn):
        picked = ",".join(f"{axis}={position}" for axis, position in axes.items())
        raise FlowtexError(
            f"{name}: its shapes were drawn on {where}, and {image.name} is read at {picked}. "
            "Pick their plane with --plane."
        )
    wanted = {None, *_names_of(axes)}
    return [plane not in wanted for plane in planes]


def _names_of(axes: dict[str, int]) -> set[Plane]:
    """Programs differ on what a plain stack runs along."""
    roles = {Axis(axis, 0).role: position for axis, position in axes.items()}
    if None in roles:
        return {(roles[None], 0), (0, roles[None]), (roles[None], -1)}
    z, t = roles.get("z", 0), roles.get("t", 0)
    return {(z, t), (z + t, -1)} if len(roles) == 1 else {(z, t)}


def _check_within(name: str, drawn: list[Plane], image: ImageInfo, axes: dict[str, int]) -> None:
    last = _names_of(axes | {axis.name: axis.size - 1 for axis in image.stack})
    for z, t in drawn:
        if not any(z <= end[0] and t <= end[1] and (t < 0) == (end[1] < 0) for end in last):
            sizes = " and ".join(f"{axis.name} ({axis.size})" for axis in image.stack)
            raise FlowtexError(
                f"{name}: it has shapes on z={z}, t={max(t, 0)}, which is no plane of "
                f"{image.name}, a stack along {sizes}. Check that they belong together."
            )
