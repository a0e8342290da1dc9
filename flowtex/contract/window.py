"""Rectangles on a grid, and the mirror beyond the image's edge.

A grid of step `s` is anchored at the image's origin. Its cell `i` covers pixels `i * s` up to
`(i + 1) * s` and stands for their centre, so `n` pixels make `ceil(n / s)` cells.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

BLOCK = 1024
"""The side, in image pixels, of the fixed blocks that reduces and blockwise nodes are given."""


def cells(pixels: int, step: int) -> int:
    """How many cells of a grid cover `pixels`."""
    return -(-pixels // step)


@dataclass(frozen=True, order=True)
class Box:
    """Rows `top` up to `bottom` and columns `left` up to `right`."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Self:
        """The whole of an array whose last two axes are y and x."""
        return cls(0, 0, shape[-2], shape[-1])

    @classmethod
    def around(cls, cells: np.ndarray) -> Self:
        """The bounds of the nonzero cells of a `(y, x)` array, which must have some."""
        rows, columns = (np.flatnonzero(cells.any(axis)).tolist() for axis in (1, 0))
        return cls(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1)

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return max(self.shape[0], 0) * max(self.shape[1], 0)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """Where this box lies in an array that holds `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def grown(self, margin: int) -> "Box":
        if not margin:  # Here and below: each step of each tile asks, and mostly for nothing.
            return self
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def moved(self, down: int, right: int) -> "Box":
        return Box(self.top + down, self.left + right, self.bottom + down, self.right + right)

    def refined(self, factor: int) -> "Box":
        """The same area on a grid `factor` times finer."""
        if factor == 1:
            return self
        return Box(self.top * factor, self.left * factor, self.bottom * factor, self.right * factor)

    def coarsened(self, factor: int) -> "Box":
        """The cells that cover this box on a grid `factor` times coarser."""
        if factor == 1:
            return self
        return Box(
            self.top // factor,
            self.left // factor,
            cells(self.bottom, factor),
            cells(self.right, factor),
        )

    def aligned(self, side: int) -> "Box":
        """This box grown to whole squares of a lattice anchored at the origin."""
        return self.coarsened(side).refined(side)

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

    def tiles(self, side: int) -> Iterator["Box"]:
        """This box cut along a lattice anchored at the origin, row by row."""
        lattice = self.coarsened(side)
        for row in range(lattice.top, lattice.bottom):
            for column in range(lattice.left, lattice.right):
                yield Box(row, column, row + 1, column + 1).refined(side) & self

    def __str__(self) -> str:
        return f"x {self.left}..{self.right}, y {self.top}..{self.bottom}"


@dataclass(frozen=True)
class Window:
    """Where a node's input lies. A node gets one by naming a keyword argument of this type."""

    box: Box
    """The cells of the input arrays, halo included, so it may reach beyond the image."""
    step: int
    """Image pixels to a cell."""
    whole: Box
    """The cells of the whole image."""


def _shown(start: int, stop: int, size: int) -> tuple[int, int]:
    """The span of `0..size` that `start..stop` shows, once it is mirrored at both ends."""
    if start >= size or stop <= 0:  # Wholly in a mirror, which only a direct call asks for.
        return 0, size
    return max(min(start, 2 * size - stop), 0), min(max(stop, -start), size)


def mirror_source(box: Box, whole: Box) -> Box:
    """The part of the image that `box` shows, counting what its mirrored margins repeat."""
    if box.top >= 0 and box.left >= 0 and box.bottom <= whole.bottom and box.right <= whole.right:
        return box
    top, bottom = _shown(box.top, box.bottom, whole.bottom)
    left, right = _shown(box.left, box.right, whole.right)
    return Box(top, left, bottom, right)


def mirrored(data: np.ndarray, held: Box, box: Box, whole: Box) -> np.ndarray:
    """`box` out of `data`, which holds `held`; beyond `whole`, a symmetric mirror of any depth."""
    source = mirror_source(box, whole)
    data = data[..., *source.within(held)]
    if source is box:
        return data
    padded = source | box
    out = np.empty((*data.shape[:-2], *padded.shape), data.dtype)
    rows, columns = source.within(padded)
    out[..., rows, columns] = data
    _reflect(out[..., rows, :], columns.start, columns.stop)
    _reflect(out.swapaxes(-1, -2), rows.start, rows.stop)
    return out[..., *box.within(padded)]


def _reflect(data: np.ndarray, start: int, stop: int) -> None:
    """Fill the last axis outwards from `start..stop`. `np.pad` takes ten times as long to begin."""
    size, period = data.shape[-1], stop - start
    while start or stop < size:
        span = (stop - start) // period * period
        before, after = min(start, span), min(size - stop, span)
        data[..., start - before : start] = data[..., start : start + before][..., ::-1]
        data[..., stop : stop + after] = data[..., stop - after : stop][..., ::-1]
        start, stop = start - before, stop + after
