"""Cut examples from around the labels, and run the `@augment` nodes on them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from flowtex.contract.ports import MADE_UP, Example
from flowtex.contract.window import BLOCK, CUBE, Box, Size, mirror_source, mirrored
from flowtex.graph.graph import Use
from flowtex.io.image import ReadOptions
from flowtex.io.sources import open_image
from flowtex.learn import labelled
from flowtex.learn.effort import Effort
from flowtex.learn.folds import CELL, Folds, GroupMap, group_id
from flowtex.learn.labelled import LABELS, Selection
from flowtex.plan import cost
from flowtex.plan.steps import GROUPS, Program, extent
from flowtex.run import sampling
from flowtex.run.job import Job
from flowtex.run.session import Session
from flowtex.store.inputs import PlaneInput
from flowtex.store.volumes import AnyInput, join_planes

EXAMPLE_SIDE = 256
EXAMPLE_BYTES = 100_000_000
"""A node is given at most this many bytes of examples at once. Many bands make each one smaller."""
MADE_UP_BYTES = 300_000_000
"""A node is asked for no more images once those that it has made up take this many bytes."""
BLOCK_SIDE = 384
"""A reduce with `near_labels` gets blocks of at most this side. Many classes make them smaller."""
MOST_NEIGHBOURS = 8
"""An example from a volume has up to this many planes on each side of the labelled one."""


def augmenters(job: Job) -> list[Use]:
    graph = job.plan.graph
    above = graph.needed_for(ref for each in graph.trainable for ref in each.inputs.values())
    return [use for use in above if use.node.kind == "augment"]


def _context_planes(job: Job) -> int:
    """Return how many planes on each side of a labelled one its features depend on."""
    if not (plan := job.plan).in_volume:
        return 0
    targets = (ref for work in plan.samplings.values() for ref in work.program.targets)
    reach = cost.reach(Program.of(plan.steps, targets), plan.specs, Size(BLOCK, CUBE))
    return min(reach.depth, MOST_NEIGHBOURS)


def bands_of_example(job: Job) -> int:
    """Return the number of bands in an example, counting each plane of a volume apart."""
    return sum(len(each.info.channels) for each in job.images) * (2 * _context_planes(job) + 1)


def held_bytes(job: Job) -> int:
    """Return the memory that augmenting takes: the examples, and two images made from them."""
    return EXAMPLE_BYTES + 2 * labelled.SIDE**2 * 4 * bands_of_example(job)


def augmented_jobs(
    session: Session, jobs: Sequence[Job], folds: Folds, effort: Effort
) -> Iterator[Job]:
    """Yield a job for each augmented image.

    If the graph cross-validates, each image is made from the labels of one fold.
    """
    by_fold = any(node.takes_groups for node in jobs[0].plan.nodes)
    batches = np.unique(folds.of_cells).tolist() if by_fold else [None]
    for use in augmenters(jobs[0]):
        session.make_room(0, held=held_bytes(jobs[0]))
        for fold in batches:
            cells = folds.cells if fold is None else folds.cells[folds.of_cells == fold]
            if not (examples := list(_examples(jobs, cells, fold, effort.examples))):
                continue
            size = 0
            for number, made in enumerate(_run_augmenter(use, examples)):
                group = MADE_UP + group_id(number % 1000, fold or 0)
                yield _job_of(session, jobs[0], made, GroupMap.uniform(group))
                if (size := size + made.image.nbytes) > MADE_UP_BYTES / len(batches):
                    break
                del made
            del examples


def _run_augmenter(use: Use, examples: list[Example]) -> Iterator[Example]:
    with use.blamed("the training examples"):
        yield from use.node.function(examples, **use.params)


def _job_of(session: Session, like: Job, made: Example, groups: GroupMap) -> Job:
    bands = [len(each.info.channels) for each in like.images]
    pixels = np.asarray(made.image, np.float32).reshape(sum(bands), -1, *made.labels.shape)
    labels = np.zeros((1, *pixels.shape[1:]), np.uint16)
    labels[0, labels.shape[1] // 2] = made.labels
    arrays: list[np.ndarray] = [*np.split(pixels, np.cumsum(bands)[:-1]), labels]
    named = zip((*like.plan.graph.inputs, LABELS), arrays, strict=True)
    inputs = {name: _input(session, like, array) for name, array in named}
    trained = {n: key for n, key in like.shared.items() if like.plan.steps[n].fit == "training"}
    real = {name: like.inputs[name].info for name in like.plan.graph.inputs}
    box, supplied = inputs[LABELS].info.box, {GROUPS.name: groups}
    return Job(like.plan, inputs, box, (), supplied, trained, made_from=real)


def _input(session: Session, like: Job, array: np.ndarray) -> AnyInput:
    """Make an input of a `(channel, z, y, x)` array. Only a preview keeps it in memory."""
    sources = (open_image(plane, ReadOptions(axes="cyx")) for plane in array.swapaxes(0, 1))
    planes = [PlaneInput.of(source, session.cache) for source in sources]
    if like.plan.layout.keeps_features:
        return join_planes([replace(plane, local=True) for plane in planes], like.plan.in_volume)
    session.hold(copy.key for plane in planes for copy in plane.copies)
    for plane in planes:
        plane.copy()
    return join_planes([replace(plane, source=None) for plane in planes], like.plan.in_volume)


def _examples(
    jobs: Sequence[Job], cells: np.ndarray, fold: int | None, wanted: int
) -> Iterator[Example]:
    """Yield windows around some of the `cells`, with the bands of every input."""
    classes = frozenset(np.unique(cells["label"]).tolist())
    pixels = EXAMPLE_BYTES // (4 * bands_of_example(jobs[0]) + 2)
    side = max(min(math.isqrt(pixels // len(classes)), EXAMPLE_SIDE), CELL)
    most = max(min(pixels // side**2, wanted), len(classes))
    seen: set[tuple[int, Box]] = set()
    neighbours = _context_planes(jobs[0])
    for image, z, row, column, *_ in _shuffled_by_class(
        cells, side // CELL, jobs[0].plan.graph.seed
    ).tolist():
        job = jobs[image]
        top, left = (
            max(min(cell * CELL - (side - CELL) // 2, size - side), 0)
            for cell, size in zip((row, column), job.shape[-2:], strict=True)
        )
        box = extent(job.shape) & Box(top, left, top + side, left + side).through(z, z + 1)
        if len(seen) == most:
            return
        if (image, box) not in seen:
            seen.add((image, box))
            if (labels := labelled.labels_in(job, box, Selection(classes, fold))).any():
                wide, whole = box.grown(0, neighbours), extent(job.shape)
                held = mirror_source(wide, whole)
                bands = np.concatenate([each.pixels(held) for each in job.images])
                planes = mirrored(bands, held, wide, whole).reshape(-1, *box.plane.shape)
                yield Example(planes, labels.reshape(box.plane.shape))


def blocks_with_labels(
    jobs: Sequence[Job], cells: np.ndarray, pixels: int
) -> list[tuple[int, Box]]:
    """Return blocks that hold `cells`, up to `pixels` in all. The classes take turns."""
    classes = len(np.unique(cells["label"]))
    side = CELL * max(min(math.isqrt(pixels // classes), BLOCK_SIDE) // CELL, 1)
    blocks: list[tuple[int, Box]] = []
    for image, z, row, column, *_ in _shuffled_by_class(
        cells, side // CELL, jobs[0].plan.graph.seed
    ).tolist():
        height, width = jobs[image].shape[-2:]
        top, bottom = _even_part(row * CELL, height, side)
        left, right = _even_part(column * CELL, width, side)
        box = extent(jobs[image].shape) & Box(top, left, bottom, right).through(z, z + 1)
        if (image, box) not in blocks:
            blocks.append((image, box))
            if (pixels := pixels - box.area) <= 0:
                break
    return blocks


def _even_part(place: int, size: int, most: int) -> tuple[int, int]:
    """Cut `size` into equal spans of at most `most`, and return the span that holds `place`."""
    length = CELL * math.ceil(size / math.ceil(size / most) / CELL)
    start = place // length * length
    return start, min(start + length, size)


def _shuffled_by_class(cells: np.ndarray, spacing: int, seed: int) -> np.ndarray:
    """Pick one cell of each class from each square of `spacing` cells, in random order.

    The classes take turns, so that any first part of the result has all of them.
    """
    layers = cells["image"] + (cells["plane"].astype(np.int64) << 32)
    hashes = sampling.hash_coordinates(seed, layers, cells["row"], cells["column"])
    order = np.argsort(hashes, kind="stable")
    cells = cells[order]
    keys = [cells["label"], layers[order], cells["row"] // spacing, cells["column"] // spacing]
    _, first = np.unique(np.column_stack(keys), axis=0, return_index=True)
    points = np.zeros(len(first), sampling.POINT)
    points["hash"], points["label"] = first, cells["label"][first]
    return cells[first[np.lexsort((first, sampling.ranks(points)))]]
