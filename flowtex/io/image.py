"""Define the types through which the engine reads an image, whatever its format."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from flowtex.contract.window import Box
from flowtex.io.shared import StackMemo
from flowtex.io.units import Length, unit_named

Transform = tuple[float, float, float, float, float, float]
Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Axis:
    """This describes one further axis of a stack, such as depth or time."""

    name: str
    size: int
    step: float | None = None
    """The distance or time from one plane to the next, if the file tells."""
    unit: str | None = None
    """The unit of `step` as OME-Zarr names it, such as `micrometer` or `second`."""
    listed: tuple[np.ndarray, dict[str, str]] | None = field(
        default=None, compare=False, repr=False
    )
    """The planes' coordinates and the attributes of those, if the file lists them."""

    @property
    def role(self) -> str | None:
        """The axis's role is `z` or `t`, or None if it may be either, like a TIFF's pages."""
        return {"z": "z", "depth": "z", "t": "t", "time": "t"}.get(self.name)


Stack = tuple[Axis, ...]


def planes_of(stack: Stack) -> list[dict[str, int]]:
    """List each plane's position, the last axis varying fastest. A plain image is one plane."""
    places = np.ndindex(*(axis.size for axis in stack))
    return [{axis.name: n for axis, n in zip(stack, place, strict=True)} for place in places]


def plane_example(stack: Stack) -> str:
    """Return the `--plane` option that picks a stack's first plane, for use in messages."""
    return "--plane " + ",".join(f"{axis.name}=0" for axis in stack)


def transformed(transform: Sequence[float], x: Any, y: Any) -> tuple[Any, Any]:
    """Apply an affine transform to x and y, which are broadcast only if it has a rotation."""
    a, b, c, d, e, f = transform
    return (a * x + b * y + c, d * x + e * y + f) if b or d else (a * x + c, e * y + f)


@dataclass(frozen=True)
class Placement:
    """A placement says where an image's pixels lie, on a map or under a microscope."""

    transform: Transform = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
    """Its terms `a` to `f` put a corner at `x = a col + b row + c, y = d col + e row + f`."""
    crs: str | None = None
    """The CRS of a georeferenced image, as well-known text."""
    unit: str | None = None
    """The unit of `transform` as OME-Zarr names it (`micrometer`, `meter`); None means pixels."""
    base: Transform = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
    """The transform into the pixels of the file's finest level, in which QuPath gives shapes."""
    plane: tuple[tuple[str, int], ...] = field(default=(), compare=False)
    """The position in a stack, as `--plane` gave it."""
    turned: bool = field(default=False, compare=False)
    """Whether the image was turned upright. `base` then counts turned pixels, not stored ones."""

    @classmethod
    def on(cls, transform: Any, crs: str | None, unit: str | None = None) -> "Placement":
        """Place pixels by a transform. If there is a CRS, its unit prevails over `unit`."""
        if crs:
            from rasterio.crs import CRS

            told = CRS.from_user_input(crs).units_factor[0]
            unit = unit_named(told) or told
        return cls(tuple(transform), crs, unit)

    @classmethod
    def of_pixels(cls, wide: Length, tall: Length) -> "Placement":
        """Place an image that states only its pixel size. A senseless size is ignored."""
        unit = wide.unit if wide.unit == tall.unit else "micrometer"
        across, down = (each.to(unit) if each.unit else None for each in (wide, tall))
        if not (across and down and 0 < across < math.inf and 0 < down < math.inf):
            return cls()
        return cls((across, 0.0, 0.0, 0.0, down, 0.0), unit=unit)

    @property
    def on_a_map(self) -> bool:
        """Whether `transform` gives map coordinates, which a file may have without naming a CRS."""
        return bool(self.crs) or (self.unit is None and self.transform != self.base)

    @property
    def pixel_size(self) -> tuple[float, float]:
        """A pixel's height and width, in `unit`."""
        a, b, _, d, e, _ = self.transform
        return math.hypot(b, e), math.hypot(a, d)

    def scaled(self, down: float, across: float, top: int = 0, left: int = 0) -> "Placement":
        """Return the placement of a grid whose pixels are `down` and `across` times as large.

        Its corner lies at the row `top` and the column `left` of this one.
        """

        def stretched(grid: Transform) -> Transform:
            (a, b, _, d, e, _), (x, y) = grid, transformed(grid, left, top)
            return a * across, b * down, x, d * across, e * down, y

        return replace(self, transform=stretched(self.transform), base=stretched(self.base))

    def of(self, box: Box, step: int) -> "Placement":
        """Return the placement of `box`, which counts cells of a grid `step` times coarser."""
        return self.scaled(step, step, box.top * step, box.left * step)


@dataclass(frozen=True)
class Class:
    name: str
    colour: Colour | None = None
    zero: bool = False
    """Whether files give this class the id 0. Nodes take 0 for no label, so they see a spare id."""


Legend = Mapping[int, Class]
"""A legend gives the classes by their ids."""


@dataclass(frozen=True)
class ReadOptions:
    """These options say which part of a file is the image, and how its values are read."""

    bands: tuple[str, ...] = ()
    """The bands are given by their numbers from 1, or by name."""
    level: int | None = None
    """The level of a pyramid, where 0 is the finest."""
    pixel_size: Length | float | None = None
    """The pixel size to work at. A bare number is in the file's own unit."""
    plane: Mapping[str, int] = field(default_factory=dict)
    """The position along each axis that `--plane` names."""
    stack: Stack = ()
    """These are the axes that vary, if a whole stack is being read plane by plane."""
    shared: StackMemo | None = field(default=None, compare=False, repr=False)
    """A memo that all the planes of `stack` share, so that a header is parsed only once."""
    axes: str | None = None
    """One letter for each axis, such as `yxc`. It overrules the names in the file."""
    stated_pixel_size: Length | None = None
    """The pixel size of the finest level, whatever the file says."""
    nodata: float | Literal["none"] | None = None
    """A fill value, which counts besides any that the file declares."""
    orientation: Literal["upright", "stored"] | None = None
    """Whether to turn the image as its tag says. The default is what its viewers do."""
    usual_axes: str | None = None
    """The `--axes` that a model was trained with.

    It is used only if it fits the array, and the file names no channel axis.
    """
    ids: bool = False
    """Whether the file is a label image, whose one band is read as the numbers that it stores."""
    by_band: bool = False
    """Whether each band has its own no data, as NaN. Otherwise a gap in one band masks them all."""

    @property
    def fill(self) -> float | None:
        """The value that `nodata` adds to those that the file declares, if any."""
        return None if self.nodata == "none" else self.nodata

    @property
    def coarser(self) -> bool:
        """Whether any level of a pyramid but the finest may be needed."""
        return bool(self.level or self.pixel_size)


@dataclass(frozen=True)
class ImageInfo:
    """This holds an image's size, channels and place, as its header gives them."""

    name: str
    """The path or URL as the user gave it, for messages."""
    height: int
    width: int
    channels: tuple[str, ...]
    """The names of the channels, such as `grey` or `red`, `green`, `blue`. Alpha is not one."""
    dtype: np.dtype
    maskable: bool = False
    """Whether any pixel can be no data."""
    placement: Placement = Placement()
    chunk_bytes: int = 0
    """The bytes of working memory that `read` takes or, if not `windowed`, that `pieces` takes."""
    windowed: bool = True
    """Whether `read` is cheap. If not, the engine copies `pieces` into the cache once."""
    in_memory: bool = False
    """Whether it is an array in memory, which must not be pickled into tasks."""
    finest: tuple[int, int] | None = None
    """The height and width of the file's finest level, if the image is read at a coarser one."""
    files: tuple[str, ...] = field(default=(), compare=False)
    """The paths on this machine that it is read from, sidecars included."""
    orientation: int = 1
    """The Exif orientation, 1 to 8, by which the stored pixels were turned upright."""
    hyperstack: tuple[int, int] = (1, 0)
    """The numbers of channels and slices, by which Fiji numbers pages.

    Slices are 0 without a t axis.
    """
    corners: tuple[float, ...] = ()
    """The scanner coordinates of a volume's origin, and of the far ends of its x, y and z axes."""
    chunk: tuple[int, int] = (1, 1)
    """The height and width of the file's chunks, each of which is decoded whole."""
    slab: tuple[int, ...] = ()
    """Planes that share chunks of the file have the same value here. It is () if none do."""
    guessed: frozenset[str] = frozenset()
    """The names in `channels` that were guessed from the names of files."""
    numbered: bool = False
    """Whether it holds labels whose ids are known to number objects."""
    stack: Stack = ()
    """The axes of the stack that this plane belongs to, if all the planes are being read."""
    shared: StackMemo | None = field(default=None, compare=False, repr=False)

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)


class Patch(NamedTuple):
    pixels: np.ndarray
    """The pixels as `(channel, y, x)`, in the file's own type and range."""
    valid: np.ndarray | None
    """A `(y, x)` mask that is false at no data, or None if every pixel is valid."""

    @classmethod
    def masked(cls, pixels: np.ndarray, valid: np.ndarray) -> "Patch":
        """Return a patch that keeps the mask `valid` only if some pixel is no data."""
        return cls(pixels, None if valid.all() else valid)

    def valid_values(self, band: int = 0) -> np.ndarray:
        """Return the values of one band's valid pixels, as a flat array."""
        return self.pixels[band].ravel() if self.valid is None else self.pixels[band][self.valid]

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + (0 if self.valid is None else self.valid.nbytes)

    def with_nan(self) -> np.ndarray:
        """Return the pixels as floats with NaN at no data.

        Where some bands are NaN already, the other bands keep their values.
        """
        values = np.ascontiguousarray(self.pixels, np.float32)
        if self.valid is None:
            return values
        return np.where(self.valid | np.isnan(values).any(0), values, np.nan)

    @classmethod
    def joined(cls, box: Box, parts: Iterable[tuple[Box, "Patch"]]) -> "Patch":
        """Copy `box` out of patches that together cover it. Interleaved bands stay so in memory."""
        pixels = valid = None
        for held, part in parts:
            if pixels is None:
                pixels = np.empty_like(
                    part.pixels, shape=(len(part.pixels), *box.shape), subok=False
                )
            if (shared := held & box).area:
                pixels[:, *shared.within(box)] = part.pixels[:, *shared.within(held)]
                if part.valid is not None:
                    valid = np.ones(box.shape, bool) if valid is None else valid
                    valid[shared.within(box)] = part.valid[shared.within(held)]
        assert pixels is not None
        return cls(pixels, valid)


class Source(ABC):
    """An opened image. It is thread-safe, and pickles as a path and options, never as pixels.

    Only in-memory arrays hold pixels; they are not `windowed`, and the engine never pickles them.
    """

    info: ImageInfo

    @abstractmethod
    def fingerprint(self) -> str:
        """Return text that changes whenever the pixels may have, read options included."""

    @abstractmethod
    def read(self, box: Box) -> Patch:
        """Read a window that lies inside the image."""

    def valid(self, box: Box) -> np.ndarray | None:
        """Return a window's mask, or None if all is valid. Some sources need no pixels for it."""
        return self.read(box).valid

    def pieces(self, rows: int) -> Iterator[tuple[Box, Patch]]:
        """Yield the whole image from the top, in full-width bands of `rows` rows, decoded once."""
        return ((box, self.read(box)) for box in row_bands(self.info.box, rows))

    def occupied(self) -> list[Box] | None:
        """Return boxes outside of which there is no label, or None if that is not known."""
        return None


def row_bands(whole: Box, rows: int) -> Iterator[Box]:
    for top in range(whole.top, whole.bottom, rows):
        yield Box(top, whole.left, min(top + rows, whole.bottom), whole.right)


def sample_boxes(whole: Box, side: int, count: int, *, edges: bool = False) -> list[Box]:
    """Pick up to `count` by `count` squares, spread evenly or else from edge to edge."""

    def starts(size: int) -> list[int]:
        if size <= side * count:
            return list(range(0, size, side))
        if edges:
            return [(size - side) * n // (count - 1) for n in range(count)]
        # The squares are aligned to their side, so that few of them straddle a file's tiles.
        return [
            min(size * (2 * n + 1) // (2 * count) // side * side, size - side) for n in range(count)
        ]

    return [
        Box(top, left, top + side, left + side) & whole
        for top in starts(whole.bottom)
        for left in starts(whole.right)
    ]
