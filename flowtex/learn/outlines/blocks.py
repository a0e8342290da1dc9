"""Cut the training images into blocks, and find the objects that are outlined in each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowtex.contract.window import CUBE, Box, cells
from flowtex.errors import FlowtexError
from flowtex.graph.graph import TRAINING_LABELS
from flowtex.io.converted import Converted
from flowtex.io.image import Patch, Source
from flowtex.learn.labelled import LABELS, SIDE, Region
from flowtex.plan.steps import extent
from flowtex.run import sampling
from flowtex.run.job import Job
from flowtex.run.run import Run
from flowtex.run.session import Session

PRIME = 65_521
"""Nodes get labels of 16 bits, so numbers repeat after this many. An object is a connected region
of one number, so a repeat matters only between two objects that touch."""
LEAST_DIAMETER = 3
MOST_BOXES = 12
"""Labels that are only rectangles, and at most this many, mark regions and not objects."""
OBJECTS_ACROSS, MOST_GROWTH = 8, 4
"""A block grows to be `OBJECTS_ACROSS` typical objects wide, but at most `MOST_GROWTH` times."""
PIXEL_BYTES = 40
"""Finding a block's objects takes this many bytes for each pixel."""


@dataclass(frozen=True)
class OutlinedBlock(Region):
    """This is the part of a block that has data. `pixels` has the size of each of its objects."""

    known: int
    """The number of its pixels that have data."""
    only_boxes: bool
    """Whether all its objects are upright rectangles."""


def objects_for_nodes(numbers: Source) -> Source:
    return Converted.of([numbers], _in_16_bits, dtype=np.dtype(np.uint16))


def _in_16_bits(patch: Patch) -> Patch:
    ids = patch.pixels.astype(np.uint32)
    return Patch(np.where(ids, (ids - 1) % PRIME + 1, 0).astype(np.uint16), patch.valid)


def objects_in(ids: np.ndarray) -> np.ndarray:
    """Give each connected region of one id a number of its own."""
    from skimage.measure import label

    return label(ids) if ids.any() else ids


def outlined_blocks(session: Session, jobs: Sequence[Job]) -> tuple[list[OutlinedBlock], float]:
    """Return the blocks that have data, fullest first, and the diameter of a typical object."""
    Run(session, jobs).make([])  # This decodes the files that cannot be read by window.
    side = CUBE if jobs[0].plan.in_volume else SIDE
    blocks = _surveyed(session, jobs, side)
    diameter = _diameter(blocks, jobs)
    if (growth := min(math.ceil(OBJECTS_ACROSS * diameter / SIDE), MOST_GROWTH)) > 1:
        blocks = _surveyed(session, jobs, side * min(growth, 2 if side == CUBE else growth))
        diameter = _diameter(blocks, jobs)
    return blocks, diameter


def _surveyed(session: Session, jobs: Sequence[Job], most: int) -> list[OutlinedBlock]:
    boxes = [(n, box) for n, job in enumerate(jobs) for box in _even_tiles(job, most)]
    peak = max(box.area for _, box in boxes) * (PIXEL_BYTES + 4 * len(jobs[0].main.info.channels))
    blocks = list(filter(None, session.map("finding outlines", _block, (jobs,), boxes, peak)))
    chance = sampling.hash_coordinates(jobs[0].plan.graph.seed, np.arange(len(blocks)))
    objects = np.array([len(each.pixels) for each in blocks])
    return [blocks[n] for n in np.lexsort((chance, -objects))]


def _even_tiles(job: Job, most: int) -> list[Box]:
    """Cut an image into blocks of like size, so that no sliver is left at its far sides."""
    whole = extent(job.shape)
    side, depth = (cells(n, cells(n, most)) for n in (max(whole.plane.shape), len(whole.planes)))
    return list(whole.tiles(side, depth))


def _block(jobs: Sequence[Job], item: tuple[int, Box]) -> OutlinedBlock | None:
    from scipy.ndimage import find_objects

    image, box = item
    if not (valid := jobs[image].valid(box)).any():
        return None
    objects = objects_in(jobs[image].input(TRAINING_LABELS, box) * valid)
    sizes = np.bincount(objects.ravel())
    if len(sizes) > 1 and _is_ground(objects == 1 + sizes[1:].argmax()):
        raise FlowtexError(
            f"{jobs[image].inputs[LABELS].info.name}: one region lies around the others, so the "
            "background seems not to be 0. Make it 0, and give each object a number of its own."
        )
    known = box if valid.all() else Box.around(valid).moved(box.top, box.left, box.planes.start)
    pixels = dict(enumerate(sizes[1:].tolist(), 1))
    only_boxes = all(
        objects[each].size == pixels[n] for n, each in enumerate(find_objects(objects), 1)
    )
    return OutlinedBlock(image, known, pixels, int(valid.sum()), only_boxes)


def _is_ground(region: np.ndarray) -> bool:
    """Tell whether a region lies along all four sides of a block, and around several others."""
    sides = region[..., 0], region[..., -1], region[..., 0, :], region[..., -1, :]
    return all(side.mean() > 0.5 for side in sides) and objects_in(~region).max() > 5


def _diameter(blocks: Sequence[OutlinedBlock], jobs: Sequence[Job]) -> float:
    """Return the width, in pixels, of a disc or a ball that is as large as a typical object.

    That is the median, leaving out specks that together have a thousandth of the objects' pixels.
    """
    name = jobs[0].inputs[LABELS].info.name if len(jobs) == 1 else "the labels"
    sizes = np.sort([size for block in blocks for size in block.pixels.values()])
    if not len(sizes):
        raise FlowtexError(f"{name}: no object is outlined where the image has data.")
    size, plan = np.median(sizes[np.cumsum(sizes) > sizes.sum() / 1000]), jobs[0].plan
    diameter = (
        np.cbrt(6 / np.pi * size * plan.aspect) if plan.in_volume else np.sqrt(4 / np.pi * size)
    )
    if diameter < LEAST_DIAMETER:
        raise FlowtexError(
            f"{name}: its regions of one number have about {size:g} pixels, so it holds clicks or "
            "a picture, and no outlined objects. Fill each object with a number of its own."
        )
    if len(sizes) <= MOST_BOXES and all(block.only_boxes for block in blocks):
        raise FlowtexError(
            f"{name}: there are only rectangles, which seem to mark regions. Give those as --mask, "
            "and the outlines of the objects in them as --labels."
        )
    return round(float(diameter), 1)
