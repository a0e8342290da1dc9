"""Windows around the labels, and the further images that `@augment` nodes make up of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from flowtex.contract.ports import MADE_UP, Example
from flowtex.contract.window import Box
from flowtex.graph.graph import Use
from flowtex.io.image import ReadOptions
from flowtex.io.sources import open_image
from flowtex.learn import labelled
from flowtex.learn.effort import Effort
from flowtex.learn.folds import CELL, Folds, GroupMap, group_id
from flowtex.learn.labelled import Selection
from flowtex.plan.steps import extent
from flowtex.run import sampling
from flowtex.run.job import Job
from flowtex.run.session import Session
from flowtex.store.inputs import Input

EXAMPLE_SIDE = 256
EXAMPLE_BYTES = 100_000_000
"""Of all the examples that a node is given at once. Many bands make for smaller ones."""
MADE_UP_BYTES = 300_000_000
"""Once a node has made up this much, it is not asked for more."""
BLOCK_SIDE = 384
"""The most, for a reduce `near_labels`. Many classes make for smaller blocks."""


def augmenters(job: Job) -> list[Use]:
    graph = job.plan.graph
    above = graph.needed_for(ref for each in graph.trainable for ref in each.inputs.values())
    return [use for use in above if use.node.kind == "augment"]


def band_count(job: Job) -> int:
    return sum(len(each.info.channels) for each in job.inputs.values())


def held_bytes(job: Job) -> int:
    """The examples, and two images that were made up of them."""
    return EXAMPLE_BYTES + 2 * labelled.SIDE**2 * 4 * band_count(job)


def made_up(session: Session, jobs: Sequence[Job], folds: Folds, effort: Effort) -> Iterator[Job]:
    """For a graph that cross-validates, each fold's are made of that fold's labels alone."""
    by_fold = any(node.takes_groups for node in jobs[0].plan.nodes)
    batches = np.unique(folds.of_cells).tolist() if by_fold else [None]
    for use in augmenters(jobs[0]):
        session.make_room(0, held=held_bytes(jobs[0]))
        for fold in batches:
            cells = folds.cells if fold is None else folds.cells[folds.of_cells == fold]
            if not (examples := list(_examples(jobs, cells, fold, effort.examples))):
                continue
            size = 0
            for number, made in enumerate(_called(use, examples)):
                group = MADE_UP + group_id(number % 1000, fold or 0)
                yield _job_of(session, jobs[0], made, GroupMap.uniform(group))
                if (size := size + made.image.nbytes) > MADE_UP_BYTES / len(batches):
                    break
                del made
            del examples


def _called(use: Use, examples: list[Example]) -> Iterator[Example]:
    with use.blamed("the training examples"):
        yield from use.node.function(examples, **use.params)


def _job_of(session: Session, like: Job, made: Example, groups: GroupMap) -> Job:
    ends = np.cumsum([len(each.info.channels) for each in like.inputs.values()])
    parts = np.split(np.asarray(made.image, np.float32), ends[:-1])
    arrays: list[np.ndarray] = [*parts, np.asarray(made.labels, np.uint16)[None]]
    *images, labels = (_input(session, array, bool(like.features)) for array in arrays)
    inputs = dict(zip(like.inputs, images, strict=True))
    box, features = labels.info.box, like.features
    return Job(like.plan, inputs, box, labels=labels, groups=groups, features=features)


def _input(session: Session, array: np.ndarray, stays: bool) -> Input:
    """An array as an input that lies in the cache alone, unless it `stays` in this process."""
    image = Input.of(open_image(array, ReadOptions(axes="cyx")), session.cache)
    if stays:
        return replace(image, stays=True)
    session.hold(copy.key for copy in image.copies)
    image.copy()
    return replace(image, source=None)


def _examples(
    jobs: Sequence[Job], cells: np.ndarray, fold: int | None, wanted: int
) -> Iterator[Example]:
    """Windows around some of the `cells`, with the bands of every input."""
    classes = frozenset(np.unique(cells["label"]).tolist())
    pixels = EXAMPLE_BYTES // (4 * band_count(jobs[0]) + 2)
    side = max(min(math.isqrt(pixels // len(classes)), EXAMPLE_SIDE), CELL)
    most = max(min(pixels // side**2, wanted), len(classes))
    seen: set[tuple[int, Box]] = set()
    for image, row, column, *_ in _in_turns(cells, side // CELL, jobs[0].plan.graph.seed).tolist():
        job = jobs[image]
        top, left = (
            max(min(cell * CELL - (side - CELL) // 2, size - side), 0)
            for cell, size in zip((row, column), job.shape, strict=True)
        )
        box = Box(top, left, top + side, left + side) & extent(job.shape, 1)
        if len(seen) == most:
            return
        if (image, box) not in seen:
            seen.add((image, box))
            labels = labelled.labels_in(job, box)
            labels *= Selection(classes, fold).mask(job, box, labels)
            if labels.any():
                bands = [each.pixels(box) for each in job.inputs.values()]
                yield Example(np.concatenate(bands), labels)


def blocks_with_labels(
    jobs: Sequence[Job], cells: np.ndarray, pixels: int
) -> list[tuple[int, Box]]:
    """Blocks that hold `cells`, each with its image, up to `pixels`. The classes take turns."""
    classes = len(np.unique(cells["label"]))
    side = CELL * max(min(math.isqrt(pixels // classes), BLOCK_SIDE) // CELL, 1)
    blocks: list[tuple[int, Box]] = []
    for image, row, column, *_ in _in_turns(cells, side // CELL, jobs[0].plan.graph.seed).tolist():
        height, width = jobs[image].shape
        top, bottom = _even_part(row * CELL, height, side)
        left, right = _even_part(column * CELL, width, side)
        box = Box(top, left, bottom, right)
        if (image, box) not in blocks:
            blocks.append((image, box))
            if (pixels := pixels - box.area) <= 0:
                break
    return blocks


def _even_part(place: int, size: int, most: int) -> tuple[int, int]:
    """Of equal parts of `size`, in whole cells and at most `most` long: the one with `place`."""
    length = CELL * math.ceil(size / math.ceil(size / most) / CELL)
    start = place // length * length
    return start, min(start + length, size)


def _in_turns(cells: np.ndarray, spacing: int, seed: int) -> np.ndarray:
    """One cell of each class in each square of `spacing` cells, shuffled, the classes in turns."""
    hashes = sampling.hashed(seed, cells["image"], cells["row"], cells["column"])
    cells = cells[np.argsort(hashes, kind="stable")]
    keys = [cells["label"], cells["image"], cells["row"] // spacing, cells["column"] // spacing]
    _, first = np.unique(np.column_stack(keys), axis=0, return_index=True)
    points = np.zeros(len(first), sampling.POINT)
    points["hash"], points["label"] = first, cells["label"][first]
    return cells[first[np.lexsort((first, sampling.ranks(points)))]]
