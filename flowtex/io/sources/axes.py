"""Find an array's row, column and channel axes, and the plane to read along the others."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError, suggest
from flowtex.io.image import Axis, ReadOptions, Stack, plane_example
from flowtex.io.shared import StackMemo

ROLES = {
    **dict.fromkeys(("y", "row", "rows", "lat", "latitude", "height"), "y"),
    **dict.fromkeys(("x", "col", "column", "columns", "lon", "longitude", "width"), "x"),
    **dict.fromkeys(("c", "s", "channel", "channels", "band", "bands", "rgb", "rgba"), "c"),
}
MOST_UNNAMED_CHANNELS = 32
PAGE = "page"
"""The name of an axis along which a file has planes, without saying what they are."""
PAGE_OR_CHANNEL = "page or channel"
"""The name of an axis that is marked as channels only because that is its writer's default."""


class StackError(FlowtexError):
    """This is raised if an image is a stack and no plane was picked.

    Callers that read every plane catch it, and take the stack's axes from it.
    """

    stack: Stack = ()

    @classmethod
    def along(cls, name: str, stack: Stack, other_way: str = "") -> "StackError":
        way_out = f"Pick a plane with {plane_example(stack)}{other_way}."
        error = cls(f"{name}: this is {_described(stack)}. {way_out}")
        error.stack = stack
        return error


@dataclass(frozen=True)
class Axes:
    shape: tuple[int, ...]
    y: int
    x: int
    channels: tuple[int, ...]
    """The channel axes. Several are read as one, with the last varying fastest."""
    plane: Mapping[int, int]
    """The position along every other axis."""
    names: tuple[str, ...] = field(default=(), compare=False)
    """The name of each axis, in lower case."""
    shared: StackMemo | None = field(default=None, compare=False)
    """The stack's memo, if all its planes are being read."""

    @property
    def height(self) -> int:
        return self.shape[self.y]

    @property
    def width(self) -> int:
        return self.shape[self.x]

    @property
    def count(self) -> int:
        return math.prod(self.shape[axis] for axis in self.channels)

    @property
    def bands_shape(self) -> tuple[int, int, int]:
        return self.count, self.height, self.width

    @property
    def hyperstack(self) -> tuple[int, int]:
        """The channels and slices as `ImageInfo` has them. The samples of RGB share one page."""
        sizes = {
            Axis(name, 0).role or name: size
            for name, size in zip(self.names, self.shape, strict=True)
        }
        channels = (size for name, size in sizes.items() if ROLES.get(name) == "c" and name != "s")
        return math.prod(channels), sizes.get("z", 1) if "t" in sizes else 0

    def index(self, box: Box) -> tuple[Any, ...]:
        chosen = {self.y: box.slices[0], self.x: box.slices[1], **self.plane}
        return tuple(chosen.get(axis, slice(None)) for axis in range(len(self.shape)))

    def arranged(self, window: Any) -> Any:
        """Arrange what `index` selected as `(band, y, x)`."""
        order = (*self.channels, self.y, self.x)
        window = window.transpose([sorted(order).index(axis) for axis in order])
        return window.reshape(-1, *window.shape[-2:])


@dataclass(frozen=True)
class PairedOptions(ReadOptions):
    """These options read a file that goes with an image, such as its labels or its mask.

    The file's axes are paired with the image's. If it lacks one of them, it serves every plane
    along that axis.
    """

    image: ReadOptions = field(default_factory=ReadOptions)
    every_axis: bool = False
    """Whether the file must have each axis of the image's `stack`, as training labels must."""


def image_options(options: ReadOptions) -> ReadOptions:
    """Return the options of the image that a file goes with, or else the file's own."""
    return options.image if isinstance(options, PairedOptions) else options


def shared_by(options: ReadOptions) -> StackMemo | None:
    return image_options(options).shared


def remaining_axes(opened: Callable[[], object]) -> Stack:
    """Return the axes that are still to be picked when a file is opened in this way."""
    try:
        opened()
    except StackError as error:
        return error.stack
    return ()


def unpicked(stack: Stack, plane: Mapping[str, int]) -> Stack:
    """Return the axes that `--plane` does not fix. Any name there may pick a plain TIFF's pages."""
    picked = {dim.lower() for dim in plane} - {*ROLES, "series"}
    if len(stack) == len(picked) == 1 and (not stack[0].role or picked & {PAGE, "frame"}):
        return ()
    return tuple(axis for axis in stack if not picked & {axis.name, axis.role})


def _pair_with_image(
    name: str, names: list[str], shape: tuple[int, ...], options: PairedOptions
) -> tuple[list[str], dict[str, int]]:
    """Return the final names of a second file's axes, and its position along each."""
    given = {dim.lower(): n for dim, n in options.image.plane.items()}
    sizes = {axis.name: axis.size for axis in options.image.stack}
    theirs = [Axis(dim, sizes.get(dim, 0)) for dim in given if dim not in (*ROLES, "series")]
    if len(sizes) < len(theirs):  # --plane names axes in any order, and files put time first.
        theirs.sort(key=lambda axis: axis.role != "t")
    own = [Axis(dim, size) for dim, size in zip(names, shape, strict=True)]
    own = [axis for axis in own if axis.size > 1 and axis.name not in (*ROLES, *options.plane)]
    trials: list[str | None] = [None, PAGE_OR_CHANNEL]
    if not options.ids and len(own) > len(theirs) and "c" not in map(ROLES.get, names):
        trials += [axis.name for axis in reversed(own) if axis.name.startswith(PAGE)]
    for channel in trials:
        if (pairs := _pair_axes([a for a in own if a.name != channel], theirs)) is not None:
            break
    else:
        has, image_has = (_described(axes) for axes in (own, theirs))
        raise FlowtexError(
            f"{name} is {has}, but its image is {image_has}. Check that they belong together. If "
            "either one's axes are misread, name them with --axes, such as zyx or cyx."
        )
    if options.every_axis and (lacking := [dim for dim in sizes if dim not in pairs.values()]):
        raise FlowtexError(
            f"{name}: its image is a stack along {' and '.join(lacking)}, and this is not. "
            f"Say which plane it labels, such as --plane {'=0,'.join(lacking)}=0."
        )
    plane = {**options.plane, **{dim: given[other] for dim, other in pairs.items()}}
    return ["s" if dim == channel else dim for dim in names], plane


def _pair_axes(own: list[Axis], theirs: list[Axis]) -> dict[str, str] | None:
    """Pair each of `own` with one of `theirs`: by name if possible, and otherwise by size.

    Return None unless there is exactly one way. A size of 0 is not known, and fits any.
    """
    pairs = {a: b for a in own for b in theirs if (a.role or a.name) == (b.role or b.name)}
    left, free = [a for a in own if a not in pairs], [b for b in theirs if b not in pairs.values()]
    ways = [pairs | dict(zip(left, some, strict=True)) for some in combinations(free, len(left))]
    ways = [way for way in ways if all(b.size in (0, a.size) for a, b in way.items())]
    return {a.name: b.name for a, b in ways[0].items()} if len(ways) == 1 else None


def _described(axes: Sequence[Axis]) -> str:
    sizes = (f"{axis.name} ({axis.size})" if axis.size else axis.name for axis in axes)
    return f"a stack along {' and '.join(sizes)}" if axes else "a single plane"


def find_axes(
    name: str,
    shape: Sequence[int],
    dims: Sequence[object] | None,
    options: ReadOptions,
    describe: Callable[[Axis], Axis] = lambda axis: axis,
) -> Axes:
    """Name the axes by `--axes`, else by the array's own names, else by its shape.

    If it is a stack and no plane is picked, `describe` adds what the format knows of each axis.
    """
    shape = tuple(map(int, shape))
    if len(shape) < 2:
        raise FlowtexError(f"{name}: an image needs two axes or more, and its shape is {shape}.")
    names, wanted = _names(name, shape, dims, options), options.plane
    if isinstance(options, PairedOptions):
        names, wanted = _pair_with_image(name, names, shape, options)
    roles = [ROLES.get(dim) for dim in names]

    others = {dim: axis for axis, dim in enumerate(names) if roles[axis] not in ("y", "x")}
    plane = {}
    for dim, position in wanted.items():
        if (axis := others.get(dim.lower())) is None:
            raise FlowtexError(f"{name}: --plane: there is no axis '{dim}'. {suggest(dim, others)}")
        if not 0 <= position < shape[axis]:
            raise FlowtexError(
                f"{name}: --plane {dim}={position} is outside the stack. "
                f"Choose from 0 to {shape[axis] - 1}."
            )
        plane[axis] = position

    stack = [axis for axis, role in enumerate(roles) if role is None and axis not in plane]
    if left := [axis for axis in stack if shape[axis] > 1]:
        if len({names[axis] for axis in left}) < len(left):
            raise FlowtexError(f"{name}: two axes have one name. Give --axes a letter for each.")
        letters = "".join(role or ("c" if n in left else "z") for n, role in enumerate(roles))
        other = f", or if those are channels, say --axes {letters}" if len(left) == 1 else ""
        raise StackError.along(name, tuple(describe(Axis(names[n], shape[n])) for n in left), other)
    channels = tuple(axis for axis, role in enumerate(roles) if role == "c" and axis not in plane)
    plane |= dict.fromkeys(stack, 0)
    y, x = roles.index("y"), roles.index("x")
    return Axes(shape, y, x, channels, plane, tuple(names), shared_by(options))


def frame_of(name: str, frames: int, options: ReadOptions) -> int:
    """Pick the frame, in a format that fixes its own axes and is at most an animation."""
    if options.axes:
        raise FlowtexError(f"{name}: --axes does not apply, as this format fixes its own axes.")
    options = replace(options, usual_axes=None)
    return find_axes(name, (frames, 1, 1), ("frame", "y", "x"), options).plane[0]


def _names(
    name: str, shape: tuple[int, ...], dims: Sequence[object] | None, options: ReadOptions
) -> list[str]:
    own, is_paired = [str(dim).lower() for dim in dims or ()], isinstance(options, PairedOptions)
    if options.bands or not is_paired:
        meaning = PAGE if options.ids and not options.bands else "s"
        settled = [meaning if dim == PAGE_OR_CHANNEL else dim for dim in own]
    else:
        settled = own
    unstated = not own or not {PAGE, PAGE_OR_CHANNEL}.isdisjoint(own)
    image_axes = (
        is_paired and unstated and (image_options(options).axes or "").lower().replace("c", "")
    )
    candidates = ["c" not in map(ROLES.get, own) and options.usual_axes, image_axes, settled]
    for candidate in [options.axes] if options.axes else candidates:
        names = [dim.lower() for dim in candidate or ()]
        roles = [ROLES.get(dim) for dim in names]
        if len(names) == len(shape) and roles.count("y") == roles.count("x") == 1:
            break
    else:
        if options.axes:
            raise FlowtexError(
                f"{name}: --axes {options.axes} does not fit the shape {shape}. Give one letter "
                "for each axis, with one y and one x, and c for channels."
            )
        names = _by_shape(name, shape, leading_pages=options.ids or is_paired)
    several = names.count(PAGE) > 1
    return [f"{PAGE}{n}" if several and dim == PAGE else dim for n, dim in enumerate(names, 1)]


def _by_shape(name: str, shape: tuple[int, ...], leading_pages: bool) -> list[str]:
    if len(shape) == 2:
        return ["y", "x"]
    *before, height, width, last = shape
    ends_in_channels = last <= 4 or last <= min(height, width, MOST_UNNAMED_CHANNELS)
    if leading_pages:
        ending = "yxc" if ends_in_channels and last != width else "yx"
        return [*[PAGE] * (len(shape) - len(ending)), *ending]
    if math.prod(before) == 1 and (ends_in_channels or height == 1):
        return [*"z" * len(before), *("yxc" if ends_in_channels else "zyx")]
    spare = "tzc"[-(len(shape) - 2) :].rjust(len(shape) - 2, "q")
    raise FlowtexError(
        f"{name}: the shape {shape} does not tell which axes are which. Name them with --axes, "
        f"such as --axes {spare}yx or --axes {spare[:-1]}yxc."
    )
