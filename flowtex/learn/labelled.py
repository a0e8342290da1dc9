"""Where the labels of a training set lie."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.ports import FOLDS
from flowtex.contract.window import Box
from flowtex.learn.folds import CELL, LABELLED_CELL
from flowtex.plan.steps import extent
from flowtex.run import passes, sampling
from flowtex.run.job import Job
from flowtex.run.session import Session

SIDE = 512
"""Of the blocks in which labels are looked for."""
CLASS_PIXELS = 64 * SIDE**2
"""The area of blocks that features are computed on, at most, for each class."""


@dataclass(frozen=True)
class Region:
    """The labelled part of one block of one training image."""

    image: int
    box: Box
    pixels: Mapping[int, int]
    """By class."""


@dataclass(frozen=True)
class Selection:
    """The labels of some classes, in one fold or in all."""

    classes: frozenset[int]
    fold: int | None = None

    @property
    def key(self) -> str:
        return digest(sorted(self.classes), self.fold)

    def mask(self, job: Job, box: Box, labels: np.ndarray) -> np.ndarray:
        chosen = np.isin(labels, list(self.classes))
        if self.fold is not None and job.groups:
            chosen &= job.groups.read(box) % FOLDS == self.fold
        return chosen


def labels_in(job: Job, box: Box) -> np.ndarray:
    """A window's labels, with 0 at no data and in place of those that are held out."""
    assert job.labels
    labels = job.labels.read(box).pixels[0].astype(np.uint16)
    if labels.any():
        labels *= job.valid(box)
    if job.held:
        labels[job.held.mask(job, box, labels)] = 0
    return labels


def find_regions(session: Session, jobs: Sequence[Job], first: int = 0) -> list[Region]:
    """Read through the labels of the jobs from `first` on."""
    blocks = []
    for image, job in list(enumerate(jobs))[first:]:
        session.run(job, passes.passes_of(job, {}))
        blocks += [(image, block) for block in _blocks(job)]
    title = "" if first else "finding labels"
    found = session.map(title, _region, (jobs,), blocks, reading_bytes(jobs[0]))
    return list(filter(None, found))


def _blocks(job: Job) -> list[Box]:
    """Those in which labels may lie."""
    assert job.labels
    whole = extent(job.shape, 1)
    occupied = job.labels.source.occupied() if job.labels.source else None
    boxes = [whole] if occupied is None else [box.aligned(SIDE) & whole for box in occupied]
    return sorted({block for box in boxes for block in box.tiles(SIDE)})


def find_cells(session: Session, jobs: Sequence[Job], regions: Sequence[Region]) -> np.ndarray:
    """The regions' labels, square by square."""
    return np.concatenate(list(session.map("", _cells, (jobs,), regions, reading_bytes(jobs[0]))))


def reading_bytes(job: Job) -> int:
    return SIDE**2 * (sampling.PICKING_BYTES + len(job.main.info.channels) * 4)


def _region(jobs: Sequence[Job], item: tuple[int, Box]) -> Region | None:
    image, block = item
    labels = labels_in(jobs[image], block)
    if not labels.any():
        return None
    counts = np.bincount(labels[labels > 0])
    pixels = {label: int(counts[label]) for label in np.flatnonzero(counts).tolist()}
    return Region(image, Box.around(labels).moved(block.top, block.left), pixels)


def _cells(jobs: Sequence[Job], region: Region) -> np.ndarray:
    labels = labels_in(jobs[region.image], region.box)
    y, x = np.nonzero(labels)
    around = region.box.coarsened(CELL)
    rows, columns = (y + region.box.top % CELL) // CELL, (x + region.box.left % CELL) // CELL
    shape = (*around.shape, 2**16)
    keys, pixels = np.unique(
        np.ravel_multi_index((rows, columns, labels[y, x]), shape), return_counts=True
    )
    cells = np.empty(len(keys), LABELLED_CELL)
    rows, columns, cells["label"] = np.unravel_index(keys, shape)
    cells["row"], cells["column"] = rows + around.top, columns + around.left
    cells["image"], cells["pixels"] = region.image, pixels
    return cells


def pixel_counts(regions: Sequence[Region]) -> dict[int, int]:
    counts: Counter[int] = Counter()
    for region in regions:
        counts.update(region.pixels)
    return dict(sorted(counts.items()))


def bounded(
    regions: Sequence[Region],
    seed: int,
    areas: Sequence[int],
    class_pixels: int = CLASS_PIXELS,
    least: int = 0,
) -> list[Region]:
    """A random part of the regions, with `class_pixels` of `areas` a class, `least` in all."""
    corners = np.array([(e.image, e.box.top // SIDE, e.box.left // SIDE) for e in regions]).T
    area: dict[int, int] = defaultdict(int)
    kept, total = [], 0
    for index in np.argsort(sampling.hashed(seed, *corners)):
        region = regions[index]
        if total < least or any(area[label] < class_pixels for label in region.pixels):
            kept.append(index)
            total += areas[index]
            for label in region.pixels:
                area[label] += areas[index]
    return [regions[index] for index in sorted(kept)]
