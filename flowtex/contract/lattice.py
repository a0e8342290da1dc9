"""Lay out the fixed windows on which a node with the option `window` is called.

The results of all the windows form one raster, which is stored like any other. Each of its cells
is one window, whose own cells lie along the dims `WINDOW_DIMS`. Lengths here are in the cells of
the node's results.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from flowtex.contract.window import Box, Cuboid, cells

WINDOW_DIMS = ("window z", "window y", "window x")
WindowIndex = tuple[int, ...]
"""A window is known by its position in the lattice, along z, y and x."""


class AxisWindows(NamedTuple):
    """The windows along one axis of an image, which is `length` cells long.

    Each window has three nested spans. `made` is all that the node computes for it, `kept` is that
    without the discarded margins, and `own` is that without half of each overlap. Neighbouring
    `own` spans meet without overlapping.
    """

    size: int = 1
    pitch: int = 1
    """The distance from the start of one window to the start of the next."""
    margin: int = 0
    """The cells that are discarded at a side where another window follows."""
    overlap: int = 0
    align: int = 1
    least: int = 1
    """The size to which the last window may be cut short."""
    length: int = 1

    @property
    def indices(self) -> range:
        return range(max(cells(self.length - self.size, self.pitch), 0) + 1)

    def made(self, index: int) -> range:
        """Return the cells that a window computes. The last is shifted or cut to fit the image."""
        roomy = (self.length - self.least) // self.align * self.align
        start = min(index * self.pitch, max(roomy, self._aligned(self.length - self.size), 0))
        size = max(self._aligned(self.length) - start, self.least)
        return range(start, start + min(size, self.size))

    def kept(self, index: int) -> range:
        """Return the cells of a window that lie in the image and are not discarded."""
        made = self.made(index)
        return self._between(index, made.start + self.margin, made.stop - self.margin)

    def own(self, index: int) -> range:
        """Return the cells that go to a window when each overlap is divided in the middle."""
        start = index * self.pitch + (self.size - self.pitch) // 2
        return self._between(index, start, start + self.pitch)

    def covering(self, wanted: range) -> range:
        """Return the indices of the windows that keep any of the `wanted` cells."""
        first = bisect_right(self.indices, wanted.start, key=lambda index: self.kept(index).stop)
        stop = bisect_left(self.indices, wanted.stop, key=lambda index: self.kept(index).start)
        return range(first, stop)

    def weights(self, index: int, wanted: range) -> np.ndarray:
        """Return a window's share in the `wanted` cells. The shares of all windows add up to 1."""
        centres = np.arange(wanted.start, wanted.stop) + 0.5

        def fade(kept: range) -> np.ndarray:
            inwards = np.minimum(centres - kept.start, kept.stop - centres)
            return inwards.clip(0, max(self.overlap, 0.5))

        total = sum(fade(self.kept(other)) for other in self.covering(wanted))
        return (fade(self.kept(index)) / total).astype(np.float32)

    def _aligned(self, length: int) -> int:
        return cells(length, self.align) * self.align

    def _between(self, index: int, start: int, stop: int) -> range:
        return range(start if index else 0, stop if index < self.indices[-1] else self.length)


class Lattice(NamedTuple):
    """A lattice holds an image's windows along z, y and x. In 2-D they are one plane deep."""

    z: AxisWindows
    y: AxisWindows
    x: AxisWindows

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a window's result."""
        return tuple(row.size for row in self)

    def over(self, whole: Box) -> "Lattice":
        """Return these windows on an image of the cells `whole`."""
        spans = zip(self, spans_of(whole), strict=True)
        return Lattice(*(row._replace(length=len(span)) for row, span in spans))

    def covering(self, wanted: Box) -> Box:
        """Return the box of the indices of the windows that keep any of the `wanted` cells."""
        return box_like(wanted, list(map(AxisWindows.covering, self, spans_of(wanted))))

    def among(self, indices: Box) -> Iterator[WindowIndex]:
        """Yield the indices in a box that are real windows, as the stored raster may have more."""
        spans = zip(self, spans_of(indices), strict=True)
        return product(*(row.indices[span.start : span.stop] for row, span in spans))

    def part(self, which: Callable[[AxisWindows, int], range], index: WindowIndex) -> Box:
        """Return the cuboid of a window's `made`, `kept` or `own` spans."""
        z, y, x = map(which, self, index)
        return Cuboid(y.start, x.start, y.stop, x.stop, z.start, z.stop)

    def made_by(self, indices: Box) -> Box:
        """Return the bounds of the cells that the windows in a box of indices make."""
        spans = []
        for row, span in zip(self, spans_of(indices), strict=True):
            first, last = (min(index, row.indices[-1]) for index in (span[0], span[-1]))
            spans.append(range(row.made(first).start, row.made(last).stop))
        return box_like(indices, spans)

    def number(self, index: WindowIndex) -> int:
        """Return a window's index in reading order, counted from 0."""
        return int(np.ravel_multi_index(index, [len(row.indices) for row in self]))


class WindowResults(NamedTuple):
    """This holds the stored results of the windows in the box `indices`.

    The dims of `data` end in `WINDOW_DIMS`, and then z, y and x.
    """

    lattice: Lattice
    data: np.ndarray
    indices: Box

    def of(self, index: WindowIndex, box: Box) -> np.ndarray:
        """Return one window's result within `box`, which is given in the whole image's cells."""
        place = (
            each - span.start for each, span in zip(index, spans_of(self.indices), strict=True)
        )
        return self.data[..., *box.within(self.lattice.part(AxisWindows.made, index)), *place]


def spans_of(box: Box) -> tuple[range, range, range]:
    return box.planes, range(box.top, box.bottom), range(box.left, box.right)


def box_like(other: Box, spans: Sequence[range]) -> Box:
    """Return the box of three spans, which is a cuboid only if `other` is one."""
    z, y, x = spans
    box = Box(y.start, x.start, y.stop, x.stop)
    return box.through(z.start, z.stop) if isinstance(other, Cuboid) else box
