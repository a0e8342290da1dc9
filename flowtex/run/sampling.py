"""Sampling pixels by a hash of their coordinates, so that the sample does not depend on tiles."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flowtex.contract.window import BLOCK, Box, Size, cells
from flowtex.plan.steps import Shape, extent
from flowtex.run.job import Job
from flowtex.run.passes import JobBoxes

PICKING_BYTES = 40
"""The memory that each pixel of a block takes while its hashes are sorted."""
SPREAD_BLOCKS = 64
SPREAD_SIDE = 256
"""A large image is sampled in at most `SPREAD_BLOCKS` blocks of this side."""

SLAB = 8
"""How many planes of a volume are sampled together, so that they share their halo in z."""

POINT = np.dtype([("hash", "u8"), ("piece", "i4"), ("place", "i4", 3), ("label", "u2")])
"""A sampled pixel. `place` is its z, y and x, and `piece` numbers the window that it lies in."""


class SampledWindow(NamedTuple):
    """A window of one of the images, and the pixels to take from it."""

    image: int
    box: Box
    places: np.ndarray
    """The pixels' coordinates, with one row for each axis of the image."""
    rows: np.ndarray
    """The pixels' rows in the table of samples."""


class Stratum(NamedTuple):
    """A part of one of the images, from which one block of this side is sampled."""

    image: int
    box: Box
    side: int

    @property
    def first_block(self) -> tuple[int, Box]:
        return self.image, next(self.box.tiles(self.side, 2**31))


def hash_coordinates(seed: int, *coordinates: np.ndarray | int) -> np.ndarray:
    """Hash coordinates, which broadcast, by applying SplitMix64's finaliser to each in turn."""
    state = np.array([seed], np.uint64)
    for coordinate in coordinates:
        state = state + np.asarray(coordinate).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def points_in(box: Box, labels: np.ndarray, count: int, seed: int, image: int = 0) -> np.ndarray:
    """Return the `count` pixels of lowest hash of each label but 0."""
    places = np.flatnonzero(labels != 0)
    flat, corner = labels.ravel()[places], [each.start for each in box.slices]

    def coordinates(numbers: np.ndarray) -> np.ndarray:
        return np.column_stack(np.unravel_index(numbers, box.shape)) + corner

    if len(places) < labels.size // 4:  # Strokes: most pixels need no hash.
        hashes = hash_coordinates(seed, image, *coordinates(places).T)
    else:
        hashes = hash_coordinates(seed, image, *np.ogrid[box.slices]).ravel()[places]
    picked = [np.empty(0, np.intp)]
    for label in np.flatnonzero(np.bincount(flat)):
        own = np.flatnonzero(flat == label)
        picked.append(own[np.argpartition(hashes[own], min(count, len(own) - 1))[:count]])
    chosen = np.concatenate(picked)
    points = np.zeros(len(chosen), POINT)
    points["hash"], points["label"] = hashes[chosen], flat[chosen]
    points["place"][:, -len(corner) :] = coordinates(places[chosen])
    return points


def ranks(points: np.ndarray) -> np.ndarray:
    """Return each point's rank by hash among the points of the same label."""
    order = np.argsort(points["hash"])  # Two sorts take a third of the time of one `lexsort`.
    order = order[np.argsort(points["label"][order], kind="stable")]
    labels = points["label"][order]
    places = np.empty(len(points), np.int64)
    places[order] = np.arange(len(points)) - np.searchsorted(labels, labels)
    return places


def lowest_hashes(candidates: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Return the `count` points of lowest hash of each label.

    The labels take turns, so that any first part of the result is a fair sample too.
    """

    kept, cutoffs = [np.empty(0, POINT)], np.full(2**16, 2**64 - 1, np.uint64)

    def best() -> np.ndarray:
        points = np.concatenate(kept)
        places = ranks(points)
        last = points[places == count - 1]
        cutoffs[last["label"]] = last["hash"]
        order = np.flatnonzero(places < count)
        order = order[np.argsort(points["hash"][order])]
        return points.take(order[np.argsort(places[order], kind="stable")])

    for piece, points in enumerate(candidates):
        points["piece"] = piece
        kept.append(points.compress(points["hash"] <= cutoffs[points["label"]]))
        if sum(map(len, kept)) > 2 * max(len(kept[0]), count):
            kept = [best()]
    return best()


def strata(shape: Shape, count: int = SPREAD_BLOCKS, side: int = SPREAD_SIDE) -> list[Box]:
    """Cut a picture into about `count` parts, each made of whole blocks of this side."""
    whole = Box.of(shape)
    rows, columns = whole.coarsened(side).shape
    down = min(max(round(math.sqrt(count * rows / columns)), 1), rows, count)
    across = min(cells(count, down), columns)
    parts = [
        Box(
            rows * i // down,
            columns * j // across,
            rows * (i + 1) // down,
            columns * (j + 1) // across,
        )
        for i in range(down)
        for j in range(across)
    ]
    return [part.refined(side) & whole for part in parts]


def spread_strata(
    shapes: Sequence[Shape], pixels: int, small: int, side: int = SPREAD_SIDE, margin: int = 0
) -> list[Stratum]:
    """Return strata whose blocks come to about `pixels`, spread evenly over the images.

    An image of up to `small` pixels is taken whole. A volume counts as a row of slabs. Each block
    is counted with a `margin` around it.
    """
    side = side // 2 if len(shapes[0]) == 3 else side
    wholes = list(map(extent, shapes))
    slabs = [(n, slab) for n, whole in enumerate(wholes) for slab in whole.tiles(2**31, SLAB)]

    def least(image: int, slab: Box) -> int:
        block = next(slab.tiles(side + 2 * margin, SLAB))
        return slab.area if wholes[image].area <= small else block.area

    share = pixels / sum(least(*each) for each in slabs)
    count = min(max(int(len(slabs) * share), 1), len(slabs))
    found = []
    for image, slab in (slabs[(2 * n + 1) * len(slabs) // (2 * count)] for n in range(count)):
        if wholes[image].area <= small:
            found += [Stratum(image, block, BLOCK) for block in slab.tiles(BLOCK, SLAB)]
        else:
            blocks = min(max(pixels // (count * least(image, slab)), 1), SPREAD_BLOCKS)
            for part in strata(slab.shape, blocks, side):
                found.append(Stratum(image, slab & part.through(0, 2**31), side))
    return found


def pick_in_stratum(jobs: Sequence[Job], count: int, stratum: Stratum) -> tuple[Box, np.ndarray]:
    """Pick a random block of a stratum that has data, and return it with points from it."""
    (image, part, side), seed = stratum, jobs[0].plan.graph.seed
    corners = side * np.mgrid[part.plane.coarsened(side).slices].reshape(2, -1)
    for index in np.argsort(hash_coordinates(seed + image + part.planes.start, *corners)):
        square = Box(0, 0, side, side).moved(*corners[:, index].tolist())
        if (valid := jobs[image].valid(block := part & square.through(0, 2**31))).any():
            break
    return block, points_in(block, valid.astype(np.uint8), count, seed, image)


def pieces_for(points: np.ndarray, windows: JobBoxes, size: Size) -> Iterator[SampledWindow]:
    """Yield the windows that hold points, cut where they are larger than `size`."""
    order = np.argsort(points["piece"], kind="stable")
    pieces, starts = np.unique(points["piece"][order], return_index=True)
    for piece, rows in zip(pieces, np.split(order, starts[1:]), strict=True):
        image, window = windows[piece]
        places = points["place"][rows].T[-len(window.shape) :]
        fits = max(window.plane.shape) <= size.side and len(window.planes) <= size.depth
        for box in [window] if fits else window.tiles(*size):
            axes = zip(places, box.slices, strict=True)
            inside = np.all([(at >= span.start) & (at < span.stop) for at, span in axes], axis=0)
            if inside.any():
                yield SampledWindow(image, box, places[:, inside], rows[inside])
