"""Give each segment one class by a vote, and merge small regions into their surroundings."""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import xarray as xr

from flowtex import Dims, Labels, LabelSamples, Pixels, Plane, Value, Window, node, reduce, rewrap

from .scores import Decision


def _add_up(partials: Iterator[xr.Dataset]) -> xr.Dataset:
    """Add up the blocks' votes with one sort. Aligning them in turn would take quadratic time."""
    parts = list(partials)
    ids, column = np.unique(np.concatenate([p["segment"] for p in parts]), return_inverse=True)
    sums = np.concatenate([part["votes"] for part in parts], axis=1)
    return _tally(ids, column, sums, parts[0]["class"].data)


@reduce(combine=_add_up)
def _count_votes(
    segments: LabelSamples, scores: Annotated[xr.DataArray, Dims("class", "sample")]
) -> Value:
    # Neighbours mostly share a segment, so summing runs first leaves little to sort.
    starts = np.flatnonzero(np.append(True, segments.data[1:] != segments.data[:-1]))
    ids, column = np.unique(segments.data[starts], return_inverse=True)
    sums = np.add.reduceat(scores.data, starts, axis=1, dtype=np.float64)
    return _tally(ids, column, sums, scores["class"].data)


def _tally(ids: np.ndarray, column: np.ndarray, sums: np.ndarray, classes: np.ndarray) -> Value:
    votes = np.stack([np.bincount(column, row) for row in sums])
    return xr.Dataset({"votes": (("class", "segment"), votes)}, {"class": classes, "segment": ids})


@node(fit=_count_votes, scratch=3)
def vote(segments: Labels, tally: Value) -> Decision:
    """Give each segment the class whose `scores` have the largest sum over all its pixels.

    A segment is every pixel of one id, wherever in the image it lies; put `connected_regions`
    first to let each region vote alone. Segment 0 stays 0. `confidence` is the winner's share
    of the segment's votes.
    """
    ids = tally["segment"].data
    column = ids.searchsorted(segments.data).clip(max=len(ids) - 1)
    lowest = column.min()  # Decide only this window's segments: the image may have millions.
    votes = tally["votes"].data[:, lowest : column.max() + 1]
    winner = tally["class"].data[votes.argmax(axis=0)].astype(np.uint16)
    total = votes.sum(axis=0)
    share = (votes.max(axis=0) / np.where(total > 0, total, np.inf)).astype(np.float32)
    voted = (ids[column] == segments.data) & (segments.data > 0)
    column -= lowest
    return Decision(
        rewrap(segments, winner[column] * voted), rewrap(segments, share[column] * voted)
    )


@node(halo=lambda size: size, crops=True, scratch=6)
def merge_blobs(labels: Labels, area: Plane, *, size: Pixels = 16, window: Window) -> Labels:
    """Hand regions smaller than a square of side `size` over to their surroundings.

    `area` is the labels' `region_area`. The large regions grow into the small ones a pixel at a
    time, so a sliver between two is shared out. They do not cross label 0 or no data, and stop
    after `size` steps: a small region that they cannot reach stays as it is.

    size
        The side of the square, in image pixels. 0 merges nothing.
    """
    reach = math.ceil(size)
    small = np.pad((area.data > 0) & (area.data < (size * window.step) ** 2), 1)
    grown = np.pad(np.where(area.data > 0, labels.data, 0), 1) * ~small
    _grow(grown.reshape(-1), small.reshape(-1), grown.shape[1], reach)
    merged = np.where(grown[1:-1, 1:-1] > 0, grown[1:-1, 1:-1], labels.data)
    height, width = merged.shape
    return xr.DataArray(merged[reach : height - reach, reach : width - reach], dims=("y", "x"))


def _grow(labels: np.ndarray, waiting: np.ndarray, width: int, steps: int) -> None:
    """Grow `labels` into the `waiting` cells, in place, by one ring of cells for each of `steps`.

    A cell takes the commonest label among its eight neighbours.
    """
    around = np.array([-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1])
    front = np.flatnonzero(waiting)
    front = front[np.any([labels[front + offset] > 0 for offset in around], axis=0)]
    for _ in range(steps):
        near = around[:, None] + front
        seen = labels[near]
        support = (seen[:, None] == seen).sum(axis=1, dtype=np.uint8) * (seen > 0)
        labels[front] = np.take_along_axis(seen, support.argmax(axis=0)[None], axis=0)[0]
        waiting[front] = False
        front = np.unique(near[waiting[near]])
