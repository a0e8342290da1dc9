"""Overlapping windows that are anchored at the image's origin, and the blend of their results."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from flowtex import Box


def blended(
    result_of: Callable[[Box], np.ndarray], wanted: Box, whole: Box, side: int, overlap: int
) -> np.ndarray:
    """`(plane, y, x)` on `wanted`: the mean of the windows' results, each fading out at its edges.

    A cell's windows, and the order in which they are added, do not depend on `wanted`.
    """
    total, weights = None, np.zeros(wanted.shape, np.float32)
    for window in covering(wanted, whole, side, overlap):
        result, shared = result_of(window), window & wanted
        weight = np.outer(*(_fade(length, overlap) for length in window.shape))
        if total is None:
            total = np.zeros((len(result), *wanted.shape), np.float32)
        total[:, *shared.within(wanted)] += (weight * result)[:, *shared.within(window)]
        weights[shared.within(wanted)] += weight[shared.within(window)]
    assert total is not None
    total /= weights
    return total


def covering(wanted: Box, whole: Box, side: int, overlap: int) -> Iterator[Box]:
    """The windows that touch `wanted`. The last of each row and column is moved into the image."""

    def spans(start: int, stop: int, size: int) -> list[tuple[int, int]]:
        length = min(side, size)
        starts = [*range(0, size - length, side - overlap), size - length]
        return [(each, each + length) for each in starts if start - length < each < stop]

    rows = spans(wanted.top, wanted.bottom, whole.bottom)
    columns = spans(wanted.left, wanted.right, whole.right)
    for (top, bottom), (left, right) in product(rows, columns):
        yield Box(top, left, bottom, right)


def _fade(length: int, overlap: int) -> np.ndarray:
    centres = np.arange(length, dtype=np.float32) + 0.5
    return np.minimum(np.minimum(centres, length - centres), max(overlap, 0.5))
