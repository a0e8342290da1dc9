"""Hold painted labels in memory sparsely, as only those squares that have any."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.image import ImageInfo, Legend, Patch, Placement, ReadOptions, Source, Stack
from flowtex.io.labels.numbering import LabelFile
from flowtex.io.legend import file_id, for_files
from flowtex.io.runs import totals
from flowtex.io.sources.axes import ROLES

SIDE = 256
DTYPE = np.dtype("<u2")

PlaneIndex = tuple[int, ...]
"""A plane is a position along each axis of a stack. For a plain image it is `()`."""
Squares = Mapping[tuple[int, int], "Square"]
"""The painted squares of a plane, by row and column."""


@dataclass(frozen=True)
class Square:
    """This holds the ids of `SIDE` by `SIDE` pixels, compressed so that a slide's mask fits."""

    packed: bytes

    @classmethod
    def of(cls, ids: np.ndarray) -> Self:
        return cls(zlib.compress(ids.astype(DTYPE).tobytes(), 1))

    @property
    def ids(self) -> np.ndarray:
        return _unpacked(self.packed)

    @cached_property
    def pixels(self) -> Counter[int]:
        """The number of pixels that have each id other than 0."""
        return Counter(totals(self.ids[self.ids > 0]))

    @cached_property
    def painted(self) -> Box:
        """The bounds of its labels, from its own corner."""
        return Box.around(self.ids)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.packed).hexdigest()[:32]


@lru_cache(maxsize=256)
def _unpacked(packed: bytes) -> np.ndarray:
    ids = zlib.decompressobj().decompress(packed, SIDE**2 * DTYPE.itemsize + 1)
    return np.frombuffer(ids, DTYPE).reshape(SIDE, SIDE)


@dataclass(frozen=True)
class Grid:
    """This describes the pixel grid of the image that strokes were painted on."""

    height: int
    width: int
    placement: Placement = field(default_factory=Placement)
    stack: Stack = ()
    picked: Mapping[str, int] = field(default_factory=dict)
    """The position along any further axes, which `--plane` fixed."""
    orientation: int = 1

    @classmethod
    def of(cls, image: ImageInfo, reading: ReadOptions) -> Self:
        """Return the grid of a plain image, or of the stack of which `image` is a plane."""
        along = {axis.name for axis in image.stack}
        picked = {axis: n for axis, n in _position(image, reading).items() if axis not in along}
        placement = replace(image.placement, plane=())
        return cls(image.height, image.width, placement, image.stack, picked, image.orientation)

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)


@dataclass(frozen=True, eq=False)
class Strokes:
    """This holds the painted class ids of an image or a stack, with 0 elsewhere. It is
    immutable.

    Each edit gives a new one, which shares the squares that the edit left alone.
    """

    name: str
    grid: Grid
    known: Legend = field(default_factory=dict)
    """The classes, by the ids that the strokes hold. Those are the ids that nodes see."""
    planes: Mapping[PlaneIndex, Squares] = field(default_factory=dict)

    @cached_property
    def pixels(self) -> Counter[int]:
        """The number of pixels that are painted with each id."""
        total: Counter[int] = Counter()
        for squares in self.planes.values():
            for square in squares.values():
                total.update(square.pixels)
        return total

    def read(self, plane: PlaneIndex, box: Box) -> np.ndarray:
        return _read(self.planes.get(plane, {}), box)

    def painted(self, plane: PlaneIndex, box: Box, ids: np.ndarray) -> Self:
        """Return the strokes with `ids` in place of all that `box` held. 0 erases."""
        squares = dict(self.planes.get(plane, {}))
        for part in (box & self.grid.box).tiles(SIDE):
            place, whole = (part.top // SIDE, part.left // SIDE), part.aligned(SIDE)
            before = _read(squares, whole)
            after = before.copy()
            after[part.within(whole)] = ids[part.within(box)]
            if not after.any():
                squares.pop(place, None)
            elif not np.array_equal(before, after):
                squares[place] = Square.of(after)
        planes = {**self.planes, plane: squares}
        return replace(self, planes={key: each for key, each in planes.items() if each})

    def renumbered(self, changes: Mapping[int, int]) -> Self:
        """Return the strokes with some ids changed. Changing one to 0 erases it."""
        lookup, strokes = np.arange(2**16, dtype=DTYPE), self
        lookup[list(changes)] = list(changes.values())
        for plane, squares in self.planes.items():
            for (row, column), square in squares.items():
                if square.pixels.keys() & changes.keys():
                    box = Box(row, column, row + 1, column + 1).refined(SIDE)
                    strokes = strokes.painted(plane, box, lookup[square.ids])
        return strokes

    def plane_for(self, image: ImageInfo | None, reading: ReadOptions) -> LabelFile:
        """Return the strokes on the plane that the image is read at."""
        grid = self.grid
        info = ImageInfo(self.name, grid.height, grid.width, ("labels",), DTYPE)
        info = replace(info, placement=grid.placement, orientation=grid.orientation)
        if image and image.orientation != grid.orientation:
            was = "stored" if grid.orientation == 1 else "upright"
            raise FlowtexError(
                f"{self.name} was painted on the {was} pixels of its image, and {image.name} is "
                f"turned otherwise. Give --orientation {was}."
            )
        plane = self._plane(image or info, reading)
        source = StrokeSource(info, {} if plane is None else self.planes.get(plane, {}))
        classes = {label: file_id(label, self.known) for label in sorted(self.pixels)}
        return LabelFile(source, classes, for_files(self.known), frozenset({0}))

    def check_by_plane(self, image: ImageInfo) -> None:
        own = {*(axis.name for axis in self.grid.stack), *self.grid.picked}
        if lacking := [axis.name for axis in image.stack if axis.name not in own]:
            raise FlowtexError(
                f"{self.name}: its image is a stack along {' and '.join(lacking)}, and this is "
                f"not. Say which plane it labels, such as --plane {'=0,'.join(lacking)}=0."
            )

    def _plane(self, image: ImageInfo, reading: ReadOptions) -> PlaneIndex | None:
        """Return the image's plane, or None if it was not among those open for painting."""
        position, sizes = _position(image, reading), {a.name: a.size for a in image.stack}
        for axis in self.grid.stack:
            fits = position.get(axis.name, axis.size) < axis.size
            if not fits or sizes.get(axis.name, axis.size) != axis.size:
                raise FlowtexError(
                    f"{self.name} was painted on a stack of {axis.size} planes along {axis.name}, "
                    f"and {image.name} is not read as one. Check that they belong together."
                )
        others = {axis for axis, n in self.grid.picked.items() if position.get(axis, n) != n}
        if others - sizes.keys():
            picked = ",".join(f"{axis}={n}" for axis, n in self.grid.picked.items())
            raise FlowtexError(f"{self.name} was painted on another plane. Give --plane {picked}.")
        return None if others else tuple(position[axis.name] for axis in self.grid.stack)


@dataclass(frozen=True, eq=False)
class StrokeSource(Source):
    """This reads one plane of strokes as labels.

    It is pickled with its squares, so the user can go on painting while workers read it.
    """

    info: ImageInfo
    squares: Squares

    def fingerprint(self) -> str:
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        squares = sorted((place, square.digest) for place, square in self.squares.items())
        return digest(self.info.box, squares)

    def read(self, box: Box) -> Patch:
        return Patch(_read(self.squares, box)[None], None)

    def occupied(self) -> list[Box] | None:
        squares = sorted(self.squares.items())
        return [each.painted.moved(row * SIDE, column * SIDE) for (row, column), each in squares]


def _position(image: ImageInfo, reading: ReadOptions) -> dict[str, int]:
    """Return the image's position in its stack. The channel that is picked does not count."""
    given = {axis.lower(): n for axis, n in reading.plane.items()} | dict(image.placement.plane)
    return {axis: n for axis, n in given.items() if axis not in ROLES}


def _read(squares: Squares, box: Box) -> np.ndarray:
    ids = np.zeros(box.shape, DTYPE)
    for part in box.tiles(SIDE):
        if square := squares.get((part.top // SIDE, part.left // SIDE)):
            ids[part.within(box)] = square.ids[part.within(part.aligned(SIDE))]
    return ids
