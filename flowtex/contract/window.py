"""Describe rectangles and cuboids of cells, and mirror an image beyond its edge.

A grid of step `s` is anchored at the image's origin. Its cell `i` covers pixels `i * s` up to
`(i + 1) * s` and stands for their centre, so `n` pixels make `ceil(n / s)` cells.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

BLOCK = 1024
"""The side, in image pixels, of the fixed blocks that reduces and blockwise nodes are given."""
CUBE = 128
"""The side, in voxels, of those blocks for a node that sees the depth of a volume."""

Slices = Any
"""A slice for each axis. NumPy's annotations take no index of unknown length after `...`."""


def cells(pixels: int, step: int) -> int:
    """Return how many cells of a grid cover `pixels`."""
    return -(-pixels // step)


class Size(NamedTuple):
    """The size of a cell, a tile or a block: its side along y and x, and its depth along z."""

    side: int = 1
    depth: int = 1


@dataclass(frozen=True, order=True)
class Box:
    """A box covers the rows `top` up to `bottom`, and the columns `left` up to `right`.

    Methods that take a number `z` ignore it. It is there so that one piece of code can serve both
    a `Box` and a `Cuboid`.
    """

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Self:
        """Return the box that covers an array whose last two axes are y and x."""
        return cls(0, 0, shape[-2], shape[-1])

    @staticmethod
    def around(cells: np.ndarray) -> "Box":
        """Return the bounds of the nonzero cells of a `(y, x)` or `(z, y, x)` array."""
        if cells.ndim == 3:
            planes = np.flatnonzero(cells.any((1, 2))).tolist()
            return Box.around(cells.max(0)).through(planes[0], planes[-1] + 1)
        rows, columns = (np.flatnonzero(cells.any(axis)).tolist() for axis in (1, 0))
        return Box(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1)

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        """The number of cells in it."""
        return max(self.bottom - self.top, 0) * max(self.right - self.left, 0)

    @property
    def slices(self) -> Slices:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def plane(self) -> "Box":
        """Its rows and columns, without any depth."""
        return self

    @property
    def planes(self) -> range:
        """The positions along z that it covers. A picture has the one plane 0."""
        return range(1)

    def through(self, front: int, back: int) -> "Cuboid":
        """Return its rows and columns on the planes `front` up to `back`."""
        return Cuboid(self.top, self.left, self.bottom, self.right, front, back)

    def within(self, outer: "Box") -> Slices:
        """Return where this box lies in an array that holds `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def grown(self, margin: int, z: int = 0) -> "Box":
        if not margin:  # Every step of every tile calls this, mostly with no margin.
            return self
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def moved(self, down: int, right: int, z: int = 0) -> "Box":
        return Box(self.top + down, self.left + right, self.bottom + down, self.right + right)

    def refined(self, factor: int, z: int = 1) -> "Box":
        """Return the same area on a grid `factor` times finer."""
        if factor == 1:
            return self
        return Box(self.top * factor, self.left * factor, self.bottom * factor, self.right * factor)

    def coarsened(self, factor: int, z: int = 1) -> "Box":
        """Return the cells that cover this box on a grid `factor` times coarser."""
        if factor == 1:
            return self
        return Box(
            self.top // factor,
            self.left // factor,
            cells(self.bottom, factor),
            cells(self.right, factor),
        )

    def aligned(self, side: int, z: int = 1) -> "Box":
        """Return this box grown to whole squares of a lattice that is anchored at the origin."""
        return self.coarsened(side, z).refined(side, z)

    def __and__(self, other: "Box") -> "Box":
        return Box(
            max(self.top, other.top),
            max(self.left, other.left),
            min(self.bottom, other.bottom),
            min(self.right, other.right),
        )

    def __or__(self, other: "Box") -> "Box":
        return Box(
            min(self.top, other.top),
            min(self.left, other.left),
            max(self.bottom, other.bottom),
            max(self.right, other.right),
        )

    def tiles(self, side: int, z: int = 1) -> Iterator["Box"]:
        """Cut this box along a lattice that is anchored at the origin, row by row."""
        lattice = self.coarsened(side)
        for row in range(lattice.top, lattice.bottom):
            for column in range(lattice.left, lattice.right):
                yield Box(row, column, row + 1, column + 1).refined(side) & self

    def cut(self, share: float) -> tuple[Self, Self]:
        """Cut this box in two across its longer side. The first part has at least `share` of it."""
        height, width = self.plane.shape
        row, column = self.top + math.ceil(height * share), self.left + math.ceil(width * share)
        if height > width:
            return replace(self, bottom=row), replace(self, top=row)
        return replace(self, right=column), replace(self, left=column)

    def __str__(self) -> str:
        return f"x {self.left}..{self.right}, y {self.top}..{self.bottom}"


@dataclass(frozen=True, order=True)
class Cuboid(Box):
    """A cuboid is a box on the planes `front` up to `back`. Its arrays end in z, y and x.

    A method's argument `z` does along that axis what the one before it does along y and x.
    """

    front: int
    back: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Self:
        """Return the cuboid that covers an array whose last three axes are z, y and x."""
        return cls(0, 0, shape[-2], shape[-1], 0, shape[-3])

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.back - self.front, self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return len(self.planes) * self.plane.area

    @property
    def slices(self) -> Slices:
        return slice(self.front, self.back), *self.plane.slices

    @property
    def plane(self) -> Box:
        return Box(self.top, self.left, self.bottom, self.right)

    @property
    def planes(self) -> range:
        return range(self.front, self.back)

    def within(self, outer: Box) -> Slices:
        front = outer.planes.start
        return slice(self.front - front, self.back - front), *self.plane.within(outer)

    def grown(self, margin: int, z: int = 0) -> Box:
        return self.plane.grown(margin).through(self.front - z, self.back + z)

    def moved(self, down: int, right: int, z: int = 0) -> Box:
        return self.plane.moved(down, right).through(self.front + z, self.back + z)

    def refined(self, factor: int, z: int = 1) -> Box:
        return self.plane.refined(factor).through(self.front * z, self.back * z)

    def coarsened(self, factor: int, z: int = 1) -> Box:
        return self.plane.coarsened(factor).through(self.front // z, cells(self.back, z))

    def __and__(self, other: Box) -> Box:
        planes = other.planes
        front, back = max(self.front, planes.start), min(self.back, planes.stop)
        return (self.plane & other).through(front, back)

    def __or__(self, other: Box) -> Box:
        planes = other.planes
        front, back = min(self.front, planes.start), max(self.back, planes.stop)
        return (self.plane | other).through(front, back)

    def tiles(self, side: int, z: int = 1) -> Iterator[Box]:
        for front in range(self.front // z * z, self.back, z):
            planes = max(front, self.front), min(front + z, self.back)
            yield from (tile.through(*planes) for tile in self.plane.tiles(side))

    def __str__(self) -> str:
        return f"{self.plane}, z {self.front}..{self.back}"


def whole_of(shape: tuple[int, ...]) -> Box:
    """Return the box of a picture's `(y, x)` shape, or the cuboid of a volume's `(z, y, x)`."""
    return Cuboid.of(shape) if len(shape) == 3 else Box.of(shape)


@dataclass(frozen=True)
class Window:
    """A window says where a node's input lies. A node asks for one by a keyword of this type.

    If the node's arrays have a `z` dim, `box` and `whole` are cuboids.
    """

    box: Box
    """The cells of the input arrays, halo included, so it may reach beyond the image."""
    step: int
    """The width of a cell, in image pixels."""
    whole: Box
    """The cells of the whole image."""
    z_step: int = 1
    """The depth of a cell, in planes."""
    aspect: float = math.inf
    """A cell's depth divided by its width. It is infinite on a picture."""


def _mirrored_span(start: int, stop: int, size: int) -> tuple[int, int]:
    """Return the part of `0..size` that `start..stop` reads if both ends are mirrored."""
    if start >= size or stop <= 0:  # Wholly in a mirror, which only a direct call asks for.
        return 0, size
    return max(min(start, 2 * size - stop), 0), min(max(stop, -start), size)


def mirror_source(box: Box, whole: Box) -> Box:
    """Return the part of the image that is needed to fill `box`, whose margins may be mirrored."""
    if box & whole == box:
        return box
    top, bottom = _mirrored_span(box.top, box.bottom, whole.bottom)
    left, right = _mirrored_span(box.left, box.right, whole.right)
    source = Box(top, left, bottom, right)
    if isinstance(box, Cuboid):
        return source.through(*_mirrored_span(box.front, box.back, whole.planes.stop))
    return source


def mirrored(data: np.ndarray, held: Box, box: Box, whole: Box) -> np.ndarray:
    """Cut `box` out of `data`, which covers the box `held`, mirroring at the edges of `whole`."""
    source = mirror_source(box, whole)
    data = data[..., *source.within(held)]
    if source is box:
        return data
    padded = source | box
    inner = source.within(padded)
    out = np.empty((*data.shape[: -len(inner)], *padded.shape), data.dtype)
    out[..., *inner] = data
    for axis in range(-1, -len(inner) - 1, -1):
        # The axes before this one are not mirrored yet, so only their inner part is worth filling.
        filled = out[..., *inner[:axis], *[slice(None)] * -axis]
        _reflect(filled.swapaxes(-1, axis), inner[axis].start, inner[axis].stop)
    return out[..., *box.within(padded)]


def _reflect(data: np.ndarray, start: int, stop: int) -> None:
    """Mirror `start..stop` outwards along the last axis. `np.pad` has ten times the overhead."""
    size, period = data.shape[-1], stop - start
    while start or stop < size:
        span = (stop - start) // period * period
        before, after = min(start, span), min(size - stop, span)
        data[..., start - before : start] = data[..., start : start + before][..., ::-1]
        data[..., stop : stop + after] = data[..., stop - after : stop][..., ::-1]
        start, stop = start - before, stop + after
