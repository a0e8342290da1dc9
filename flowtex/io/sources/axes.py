"""Which axes of an array are rows, columns and channels, and which plane of the rest is meant."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError, suggest
from flowtex.io.image import Axis, ReadOptions, Stack
from flowtex.io.shared import Shared

ROLES = {
    **dict.fromkeys(("y", "row", "rows", "lat", "latitude", "height"), "y"),
    **dict.fromkeys(("x", "col", "column", "columns", "lon", "longitude", "width"), "x"),
    **dict.fromkeys(("c", "s", "channel", "channels", "band", "bands", "rgb", "rgba"), "c"),
}
MOST_UNNAMED_CHANNELS = 32


class StackError(FlowtexError):
    """An image has planes, and none was picked. Those who can read them all catch this."""

    stack: Stack = ()


@contextmanager
def spaced(describe: Callable[[Axis], Axis]) -> Iterator[None]:
    """Add what a format knows of the axes of a stack, should there be one."""
    try:
        yield
    except StackError as error:
        error.stack = tuple(map(describe, error.stack))
        raise


@dataclass(frozen=True)
class Axes:
    shape: tuple[int, ...]
    y: int
    x: int
    channels: tuple[int, ...]
    """Several are read as one, the last varying fastest."""
    plane: Mapping[int, int]
    """The position along every other axis."""
    names: tuple[str, ...] = field(default=(), compare=False)
    """The name of each axis, in lower case."""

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
        """What `index` selected, as `(band, y, x)`."""
        order = (*self.channels, self.y, self.x)
        window = window.transpose([sorted(order).index(axis) for axis in order])
        return window.reshape(-1, *window.shape[-2:])


@dataclass(frozen=True)
class Following(ReadOptions):
    """For a file that goes with an image, as labels do. It is read at the image's plane.

    It may well lack some of the image's axes, so the options for those are passed over.
    """

    image: ReadOptions = field(default_factory=ReadOptions)
    every_axis: bool = False
    """Whether it must have each axis of the image's `stack`, as strokes must."""

    def plane_of(self, name: str, sizes: dict[str, int]) -> dict[str, int]:
        """Its own position along each of its axes."""
        given = {dim.lower(): position for dim, position in self.image.plane.items()}
        theirs = [Axis(dim, 0) for dim in given if dim not in (*ROLES, "series")]
        expected, plane = {axis.name: axis.size for axis in self.image.stack}, {}
        for own in (Axis(dim, size) for dim, size in sizes.items()):
            same = [a.name for a in theirs if (a.role or a.name) == (own.role or own.name)]
            # napari saves a stack with no axis names.
            if len(sizes) == len(theirs) == 1 and not (own.role and theirs[0].role):
                same = [theirs[0].name]
            if not same:
                raise FlowtexError(
                    f"{name}: this is a stack along {own.name}, and its image is not. --plane "
                    "picks the same plane of an image and of what goes with it; if they differ in "
                    "their axes, save the one plane as a file of its own."
                )
            if (size := expected.pop(same[0], own.size)) != own.size:
                raise FlowtexError(
                    f"{name} has {own.size} planes along {own.name}, but its image has {size}."
                )
            plane[own.name] = given[same[0]]
        if self.every_axis and expected:
            raise FlowtexError(
                f"{name}: its image is a stack along {' and '.join(expected)}, and this is not. "
                f"Say which plane it labels, such as --plane {'=0,'.join(expected)}=0."
            )
        return plane


def shared_by(options: ReadOptions) -> Shared | None:
    return (options.image if isinstance(options, Following) else options).shared


def find_axes(
    name: str, shape: Sequence[int], dims: Sequence[object] | None, options: ReadOptions
) -> Axes:
    """Axes by `--axes`, else by the array's own names, else by its shape."""
    shape = tuple(map(int, shape))
    if len(shape) < 2:
        raise FlowtexError(f"{name}: an image needs two axes or more, and its shape is {shape}.")
    names = _names(name, shape, dims, options)
    roles = [ROLES.get(dim) for dim in names]
    wanted = options.plane
    if isinstance(options, Following):
        deep = [(dim, size) for dim, size in zip(names, shape, strict=True) if size > 1]
        wanted = options.plane_of(name, {d: size for d, size in deep if d not in ROLES})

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
    if unpicked := [axis for axis in stack if shape[axis] > 1]:
        if len({names[axis] for axis in unpicked}) < len(unpicked):
            raise FlowtexError(f"{name}: two axes have one name. Give --axes a letter for each.")
        sizes = " and ".join(f"{names[axis]} ({shape[axis]})" for axis in unpicked)
        example = ",".join(f"{names[axis]}=0" for axis in unpicked)
        letters = "".join(role or ("c" if n in unpicked else "z") for n, role in enumerate(roles))
        other = f", or if those are channels, say --axes {letters}" if len(unpicked) == 1 else ""
        error = StackError(
            f"{name}: this is a stack along {sizes}. Pick a plane with --plane {example}{other}."
        )
        error.stack = tuple(Axis(names[axis], shape[axis]) for axis in unpicked)
        raise error
    channels = tuple(axis for axis, role in enumerate(roles) if role == "c" and axis not in plane)
    plane |= dict.fromkeys(stack, 0)
    return Axes(shape, roles.index("y"), roles.index("x"), channels, plane, tuple(names))


def frame_of(name: str, frames: int, options: ReadOptions) -> int:
    """For a format that fixes its own axes, and is at most an animation."""
    if options.axes:
        raise FlowtexError(f"{name}: --axes does not apply, as this format fixes its own axes.")
    options = replace(options, usual_axes=None)
    return find_axes(name, (frames, 1, 1), ("frame", "y", "x"), options).plane[0]


def _names(
    name: str, shape: tuple[int, ...], dims: Sequence[object] | None, options: ReadOptions
) -> list[str]:
    lent = options.image.axes if isinstance(options, Following) else None
    unnamed = not any(ROLES.get(str(dim).lower()) == "c" for dim in dims or ())
    offers = [unnamed and options.usual_axes, dims, (lent or "").lower().replace("c", "")]
    for offer in [options.axes] if options.axes else offers:
        names = [str(dim).lower() for dim in offer or ()]
        roles = [ROLES.get(dim) for dim in names]
        if len(names) == len(shape) and roles.count("y") == roles.count("x") == 1:
            return names
    if options.axes:
        raise FlowtexError(
            f"{name}: --axes {options.axes} does not fit the shape {shape}. Give one letter "
            "for each axis, with one y and one x, and c for channels."
        )
    return _by_shape(name, shape)


def _by_shape(name: str, shape: tuple[int, ...]) -> list[str]:
    if len(shape) == 2:
        return ["y", "x"]
    *before, height, width, last = shape
    if math.prod(before) == 1:
        if last <= 4 or last <= min(height, width, MOST_UNNAMED_CHANNELS):
            return [*"z" * len(before), *"yxc"]
        if height == 1:
            return [*"z" * len(before), *"zyx"]
    spare = "tzc"[-(len(shape) - 2) :].rjust(len(shape) - 2, "q")
    raise FlowtexError(
        f"{name}: the shape {shape} does not tell which axes are which. Name them with --axes, "
        f"such as --axes {spare}yx or --axes {spare[:-1]}yxc."
    )
