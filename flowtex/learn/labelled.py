"""Where the labels of a training set lie, and which of them are held out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flowtex.contract.window import Box, cells
from flowtex.run import sampling
from flowtex.run.job import Job

SIDE = 512
"""Of the blocks in which labels are looked for."""
CELL = 64
"""Labels are held out by squares of this side, since neighbouring pixels are nearly copies."""
HELD_SHARE = 5
"""One in so many of a class's squares."""
MAX_HELD = 64
CLASS_PIXELS = 64 * SIDE**2
"""The area of blocks that features are computed on, at most, for each class."""


class Square(NamedTuple):
    """One class's labels within one cell."""

    image: int
    row: int
    column: int
    label: int


Held = frozenset[Square]


@dataclass(frozen=True)
class Region:
    """The labelled part of one block of one training image."""

    image: int
    box: Box
    squares: np.ndarray
    """Rows of: the cell's row, its column, a label, and how many pixels of it the cell has."""

    @property
    def labels(self) -> list[int]:
        return np.unique(self.squares[:, 2]).tolist()

    def held(self, held: Held) -> list[Square]:
        own = (Square(self.image, *each[:3]) for each in self.squares.tolist())
        return [square for square in own if square in held]


def labels_in(job: Job, box: Box, without: Sequence[Square] = ()) -> np.ndarray:
    """A window's labels, 0 at no data and in the squares `without`."""
    assert job.labels
    labels = job.labels.read(box).pixels[0].astype(np.uint16)
    if labels.any():
        labels *= job.valid(box)
    for square in without:
        cell = Box(square.row, square.column, square.row + 1, square.column + 1).refined(CELL)
        if (cell & box).area:
            view = labels[(cell & box).within(box)]
            view[view == square.label] = 0
    return labels


def scan(jobs: Sequence[Job], item: tuple[int, Box]) -> Region | None:
    """A task: what one block holds."""
    image, block = item
    labels = labels_in(jobs[image], block)
    if not labels.any():
        return None
    squares = []
    for cell in block.tiles(CELL):
        found = zip(*np.unique(labels[cell.within(block)], return_counts=True), strict=True)
        squares += [(cell.top // CELL, cell.left // CELL, *each) for each in found if each[0]]
    rows, columns = (np.flatnonzero(labels.any(axis)).tolist() for axis in (1, 0))
    top, left = block.top, block.left
    box = Box(top + rows[0], left + columns[0], top + rows[-1] + 1, left + columns[-1] + 1)
    return Region(image, box, np.array(squares, np.int32))


def pixel_counts(regions: Sequence[Region]) -> dict[int, int]:
    counts: Counter[int] = Counter()
    for region in regions:
        for *_, label, pixels in region.squares.tolist():
            counts[label] += pixels
    return dict(sorted(counts.items()))


def by_class(regions: Sequence[Region], seed: int) -> dict[int, list[Region]]:
    """For each class, the regions that hold it, shuffled by hash."""
    corners = np.array([(each.image, each.box.top, each.box.left) for each in regions]).T
    holding = defaultdict(list)
    for index in np.argsort(sampling.hashed(seed, *corners)):
        for label in regions[index].labels:
            holding[label].append(regions[index])
    return dict(sorted(holding.items()))


def bounded(regions: Sequence[Region], seed: int) -> list[Region]:
    """A part of the regions that is enough for every class, however much is labelled."""
    kept: set[int] = set()
    for holding in by_class(regions, seed).values():
        before = np.cumsum([0, *(region.box.area for region in holding)])
        kept |= {
            id(each) for each, area in zip(holding, before, strict=False) if area < CLASS_PIXELS
        }
    return [region for region in regions if id(region) in kept]


def hold_out(regions: Sequence[Region], seed: int) -> Held:
    """A fifth of each class's squares. A class that lies in a single one keeps it."""
    rows = np.concatenate([np.insert(r.squares[:, :3], 0, r.image, axis=1) for r in regions])
    rows = rows[np.argsort(sampling.hashed(seed, *rows[:, :3].T), kind="stable")]
    held = []
    for label in np.unique(rows[:, 3]):
        own = rows[rows[:, 3] == label]
        held += own[: min(cells(len(own), HELD_SHARE), len(own) - 1, MAX_HELD)].tolist()
    return frozenset(Square(*row) for row in held)


def pick(jobs: Sequence[Job], count: int, item: tuple[Region, list[Square]]) -> np.ndarray:
    """A task: a region's candidates for each class's sample."""
    region, without = item
    job = jobs[region.image]
    labels = labels_in(job, region.box, without)
    return sampling.points_in(region.box, labels, count, job.plan.graph.seed, region.image)


def in_turns(holding: Mapping[int, Sequence[Region]]) -> Iterator[tuple[int, Region]]:
    """The first region of every class, then the second, and so on."""
    for turn in range(max(map(len, holding.values()))):
        yield from ((label, each[turn]) for label, each in holding.items() if turn < len(each))
