"""Find the regions of the training images that hold labels."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.ports import CrossValidation
from flowtex.contract.window import Box
from flowtex.graph.graph import TRAINING_LABELS
from flowtex.io.runs import totals
from flowtex.learn.folds import CELL, LABELLED_CELL
from flowtex.plan.steps import GROUPS, extent
from flowtex.run import sampling
from flowtex.run.job import Ids, Job
from flowtex.run.session import Session
from flowtex.store.volumes import AnyInput

LABELS = TRAINING_LABELS.name
SIDE = 512
"""The side of the blocks in which labels are looked for."""
CLASS_PIXELS = 64 * SIDE**2
"""Features are computed on about this many pixels of labelled blocks for each class, at most."""


@dataclass(frozen=True)
class Region:
    """A region is the labelled part of one block of one training image."""

    image: int
    box: Box
    pixels: Mapping[int, int]
    """The number of labelled pixels of each class."""


@dataclass(frozen=True)
class Selection:
    """This selects the labels of some classes, in one fold or in all, so as to hold them out."""

    classes: frozenset[int]
    fold: int | None = None

    @property
    def key(self) -> str:
        return digest(sorted(self.classes), self.fold)

    def mask(self, groups: Ids | None, box: Box, labels: np.ndarray) -> np.ndarray:
        chosen = np.isin(labels, list(self.classes))
        if self.fold is not None and groups:
            chosen &= CrossValidation(groups.read(box)).folds() == self.fold
        return chosen


@dataclass(frozen=True)
class _RemainingLabels:
    """This reads an image's labels, without those that are held out."""

    labels: AnyInput
    groups: Ids
    held: Selection

    @property
    def key(self) -> str:
        return digest(self.labels.key, self.groups.key, self.held.key)

    def read(self, box: Box) -> np.ndarray:
        labels = self.labels.labels(box, np.dtype(np.uint16))
        return labels * ~self.held.mask(self.groups, box, labels)


def holding_out(job: Job, held: Selection) -> Job:
    remaining = _RemainingLabels(job.inputs[LABELS], job.supplied[GROUPS.name], held)
    return replace(job, supplied={**job.supplied, LABELS: remaining})


def without_groups(job: Job) -> Job:
    """Return a job in which cross-validated nodes answer as they do in a trained model."""
    return replace(job, supplied={n: ids for n, ids in job.supplied.items() if n != GROUPS.name})


def labels_in(job: Job, box: Box, only: Selection | None = None) -> np.ndarray:
    """Return a window's labels, with 0 at no data and in place of those that are left out."""
    labels = job.input(TRAINING_LABELS, box)
    if labels.any():
        labels *= job.valid(box)
    return labels * only.mask(job.supplied.get(GROUPS.name), box, labels) if only else labels


def find_regions(session: Session, jobs: Sequence[Job], first: int = 0) -> list[Region]:
    """Return the labelled regions of the jobs from `first` on."""
    blocks = [(image, box) for image in range(first, len(jobs)) for box in _blocks(jobs[image])]
    title = "" if first else "finding labels"
    found = session.map(title, _region, (jobs,), blocks, reading_bytes(jobs[0]))
    return list(filter(None, found))


def _blocks(job: Job) -> list[Box]:
    """Return the blocks in which labels may lie."""
    size, whole = (SIDE, sampling.SLAB), extent(job.shape)
    boxes = (box.aligned(*size) & whole for box in job.inputs[LABELS].occupied())
    return sorted({block for box in boxes for block in box.tiles(*size)})


def find_cells(session: Session, jobs: Sequence[Job], regions: Sequence[Region]) -> np.ndarray:
    """Return the number of pixels of each class in each square, as `LABELLED_CELL` records."""
    return np.concatenate(list(session.map("", _cells, (jobs,), regions, reading_bytes(jobs[0]))))


def reading_bytes(job: Job) -> int:
    block = next(extent(job.shape).tiles(SIDE, sampling.SLAB))
    return block.area * (sampling.PICKING_BYTES + len(job.main.info.channels) * 4)


def _region(jobs: Sequence[Job], item: tuple[int, Box]) -> Region | None:
    image, block = item
    labels = labels_in(jobs[image], block)
    if not labels.any():
        return None
    box = Box.around(labels).moved(block.top, block.left, block.planes.start)
    return Region(image, box, totals(labels[labels > 0]))


def _cells(jobs: Sequence[Job], region: Region) -> np.ndarray:
    box = region.box
    labels = labels_in(jobs[region.image], box).reshape(-1, *box.plane.shape)
    z, y, x = np.nonzero(labels)
    around = box.plane.coarsened(CELL)
    rows, columns = (y + box.top % CELL) // CELL, (x + box.left % CELL) // CELL
    shape = (len(labels), *around.shape, 2**16)
    keys, pixels = np.unique(
        np.ravel_multi_index((z, rows, columns, labels[z, y, x]), shape), return_counts=True
    )
    cells = np.empty(len(keys), LABELLED_CELL)
    z, rows, columns, cells["label"] = np.unravel_index(keys, shape)
    cells["row"], cells["column"] = rows + around.top, columns + around.left
    cells["plane"] = z + box.planes.start
    cells["image"], cells["pixels"] = region.image, pixels
    return cells


def pixel_counts(regions: Sequence[Region]) -> dict[int, int]:
    counts: Counter[int] = Counter()
    for region in regions:
        counts.update(region.pixels)
    return dict(sorted(counts.items()))


def limit_regions(
    regions: Sequence[Region],
    seed: int,
    areas: Sequence[int],
    class_pixels: int = CLASS_PIXELS,
    least: int = 0,
) -> list[Region]:
    """Pick regions at random until each class has an area of `class_pixels`.

    `areas` has the area of each region. Picking goes on until their total is at least `least`.
    """
    places = ((e.image + (e.box.planes.start << 32), e.box.top, e.box.left) for e in regions)
    corners = np.array([(layer, top // SIDE, left // SIDE) for layer, top, left in places]).T
    area: dict[int, int] = defaultdict(int)
    kept, total = [], 0
    for index in np.argsort(sampling.hash_coordinates(seed, *corners)):
        region = regions[index]
        if total < least or any(area[label] < class_pixels for label in region.pixels):
            kept.append(index)
            total += areas[index]
            for label in region.pixels:
                area[label] += areas[index]
    return [regions[index] for index in sorted(kept)]
