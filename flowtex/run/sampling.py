"""Picking pixels by a hash of their coordinates, so that no cut of the image changes the pick."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flowtex.contract.window import BLOCK, Box, cells
from flowtex.plan.stages import SMALL_PIXELS
from flowtex.plan.steps import Shape
from flowtex.run.job import Job

PICKING_BYTES = 40
"""A pixel, while a block's hashes are sorted."""
SPREAD_BLOCKS = 64
SPREAD_SIDE = 256
"""An image that is not small is sampled through them alone."""

POINT = np.dtype([("hash", "u8"), ("piece", "i4"), ("y", "i4"), ("x", "i4"), ("label", "u2")])
"""A picked pixel, and the piece of an image that it will be computed with."""


class Piece(NamedTuple):
    """A window of one of the images, and the pixels to take from it."""

    image: int
    box: Box
    y: np.ndarray
    x: np.ndarray
    rows: np.ndarray
    """Their places in the table."""


def hashed(seed: int, *coordinates: np.ndarray | int) -> np.ndarray:
    """SplitMix64's finaliser over each coordinate in turn. They broadcast."""
    state = np.array([seed], np.uint64)
    for coordinate in coordinates:
        state = state + np.asarray(coordinate).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state


def points_in(box: Box, labels: np.ndarray, count: int, seed: int, image: int = 0) -> np.ndarray:
    """For each label but 0, its `count` pixels of lowest hash."""
    places = np.flatnonzero(labels != 0)
    flat, width = labels.ravel()[places], box.shape[1]
    if len(places) < labels.size // 4:  # Strokes: most pixels need no hash.
        hashes = hashed(seed, image, box.top + places // width, box.left + places % width)
    else:
        hashes = hashed(seed, image, *np.ogrid[box.slices]).ravel()[places]
    picked = [np.empty(0, np.intp)]
    for label in np.flatnonzero(np.bincount(flat)):
        own = np.flatnonzero(flat == label)
        picked.append(own[np.argpartition(hashes[own], min(count, len(own) - 1))[:count]])
    chosen = np.concatenate(picked)
    points, where = np.zeros(len(chosen), POINT), places[chosen]
    points["hash"], points["label"] = hashes[chosen], flat[chosen]
    points["y"], points["x"] = box.top + where // width, box.left + where % width
    return points


def ranks(points: np.ndarray) -> np.ndarray:
    """Each point's place by hash among those of its label."""
    order = np.argsort(points["hash"])  # Two sorts take a third of the time of one `lexsort`.
    order = order[np.argsort(points["label"][order], kind="stable")]
    labels = points["label"][order]
    places = np.empty(len(points), np.int64)
    places[order] = np.arange(len(points)) - np.searchsorted(labels, labels)
    return places


def lowest(candidates: Iterable[np.ndarray], count: int) -> np.ndarray:
    """The best `count` a label over all pieces, labels taking turns, so any prefix is fair too."""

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


def strata(
    shape: Shape, small: int = SMALL_PIXELS, side: int = SPREAD_SIDE
) -> tuple[list[Box], int]:
    """Parts of the image that give one block each, and the side of those blocks."""
    whole = Box.of(shape)
    if whole.area <= small:
        return list(whole.tiles(BLOCK)), BLOCK
    rows, columns = whole.coarsened(side).shape
    down = min(max(round(math.sqrt(SPREAD_BLOCKS * rows / columns)), 1), rows, SPREAD_BLOCKS)
    across = min(cells(SPREAD_BLOCKS, down), columns)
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
    return [part.refined(side) & whole for part in parts], side


def pick_in_stratum(job: Job, side: int, count: int, stratum: Box) -> tuple[Box, np.ndarray]:
    """A task: candidates from the stratum's first block, by hash, that has any data."""
    seed, lattice = job.plan.graph.seed, stratum.coarsened(side)
    corners = side * np.mgrid[lattice.slices].reshape(2, -1)
    for index in np.argsort(hashed(seed, *corners)):
        block = Box(0, 0, side, side).moved(*corners[:, index].tolist()) & stratum
        if (valid := job.valid(block)).any():
            break
    return block, points_in(block, valid.astype(np.uint8), count, seed)


def most_samples(job: Job) -> int:
    fits = job.plan.fits.values()
    return max(fit.count for fit in fits if fit.step.fit == "image")


def pieces_for(
    points: np.ndarray, windows: Sequence[tuple[int, Box]], side: int
) -> Iterator[Piece]:
    """The windows that hold points, cut where they are larger than `side`."""
    order = np.argsort(points["piece"], kind="stable")
    pieces, starts = np.unique(points["piece"][order], return_index=True)
    for piece, rows in zip(pieces, np.split(order, starts[1:]), strict=True):
        (image, window), y, x = windows[piece], points["y"][rows], points["x"][rows]
        for box in window.tiles(side) if max(window.shape) > side else [window]:
            inside = (y >= box.top) & (y < box.bottom) & (x >= box.left) & (x < box.right)
            if inside.any():
                yield Piece(image, box, y[inside], x[inside], rows[inside])
