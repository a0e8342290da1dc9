"""Picking pixels by a hash of their coordinates, and computing features at just those."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from flowtex.contract.arrays import rewrap
from flowtex.contract.window import BLOCK, Box, cells
from flowtex.plan.execute import Rasters, Seconds
from flowtex.plan.steps import Program, Shape
from flowtex.run.job import Job

SPREAD_BLOCKS = 64
SPREAD_SIDE = 256
"""An image larger than these blocks put together is sampled through them alone."""

POINT = np.dtype([("hash", "u8"), ("piece", "i4"), ("y", "i4"), ("x", "i4"), ("label", "u2")])
"""A picked pixel, and the piece of an image that it will be computed with."""


class Piece(NamedTuple):
    """A window of one of the images, and the pixels to take from it."""

    image: int
    box: Box
    points: np.ndarray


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
    rows, columns = np.ogrid[box.slices]
    hashes, flat = hashed(seed, image, rows, columns).ravel(), labels.ravel()
    picked = [np.empty(0, np.intp)]
    for label in np.flatnonzero(np.bincount(flat)[1:]) + 1:
        where = np.flatnonzero(flat == label)
        picked.append(where[np.argpartition(hashes[where], min(count, len(where) - 1))[:count]])
    where = np.concatenate(picked)
    points = np.zeros(len(where), POINT)
    points["hash"], points["label"] = hashes[where], flat[where]
    points["y"], points["x"] = box.top + where // box.shape[1], box.left + where % box.shape[1]
    return points


def ranks(points: np.ndarray) -> np.ndarray:
    """Each point's place by hash among those of its label."""
    order = np.lexsort((points["hash"], points["label"]))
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
        return points[np.lexsort((points["hash"], places))[: np.count_nonzero(places < count)]]

    for piece, points in enumerate(candidates):
        points["piece"] = piece
        kept.append(points[points["hash"] <= cutoffs[points["label"]]])
        if sum(map(len, kept)) > 2 * len(kept[0]):
            kept = [best()]
    return best()


def strata(shape: Shape) -> tuple[list[Box], int]:
    """Parts of the image that give one block each, and the side of those blocks."""
    whole = Box.of(shape)
    if whole.area <= SPREAD_BLOCKS * SPREAD_SIDE**2:
        return list(whole.tiles(BLOCK)), BLOCK
    rows, columns = whole.coarsened(SPREAD_SIDE).shape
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
    return [part.refined(SPREAD_SIDE) & whole for part in parts], SPREAD_SIDE


def pick_in_stratum(shared: tuple[Job, int, int], stratum: Box) -> tuple[Box, np.ndarray]:
    """A task: candidates from the stratum's first block, by hash, that has any data."""
    job, side, count = shared
    seed, blocks = job.plan.graph.seed, list(stratum.tiles(side))
    corners = np.array([(block.top, block.left) for block in blocks]).T
    for index in np.argsort(hashed(seed, *corners)):
        valid = job.valid(blocks[index])
        if valid.any():
            break
    return blocks[index], points_in(blocks[index], valid.astype(np.uint8), count, seed)


def pieces_for(points: np.ndarray, places: Sequence[tuple[int, Box]]) -> list[Piece]:
    return [Piece(*places[i], points[points["piece"] == i]) for i in np.unique(points["piece"])]


def sample(shared: tuple[Sequence[Job], Program], piece: Piece) -> tuple[Rasters, Seconds]:
    """A task: the program's targets at a piece's points, as rasters of one row."""
    jobs, program = shared
    job, seconds = jobs[piece.image], Seconds()
    steps = {ref: job.plan.specs[ref].step for ref in program.targets}
    wanted = {ref: piece.box.coarsened(step) for ref, step in steps.items()}
    place = f"the block at {piece.box} of {job.main.info.name}"
    columns = {}
    for ref, raster in job.compute(program, wanted, seconds, place).items():
        rows = piece.points["y"] // steps[ref] - wanted[ref].top
        across = piece.points["x"] // steps[ref] - wanted[ref].left
        columns[ref] = rewrap(raster, raster.data[..., rows[None], across[None]])
    return columns, seconds


def joined(parts: Sequence[Rasters], points: np.ndarray) -> list[xr.Dataset]:
    """The pieces' columns as one table in the order of `points`, and then the points' ranks."""
    order = np.argsort(np.argsort(points["piece"], kind="stable"))
    table = []
    for ref, first in parts[0].items():
        data = np.concatenate([part[ref].data for part in parts], axis=-1).take(order, axis=-1)
        table.append(rewrap(first, data).to_dataset(name="column"))
    return [*table, xr.Dataset({"column": ("x", ranks(points))})]
