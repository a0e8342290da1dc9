"""The connected pieces of one block, on which regions that cross blocks are built."""

from typing import Any

import numba
import numpy as np

FROM_LEFT, FROM_ABOVE = 1, 2
"""The bits of a cut: which neighbour a pixel is parted from."""
SIDES: dict[str, Any] = {"north": 0, "south": -1, "west": np.s_[:, 0], "east": np.s_[:, -1]}


def pieces_of(
    ids: np.ndarray, inside: np.ndarray, cuts: np.ndarray | None = None, *, corners: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The regions of one id, from 1 in the order of their first pixels, and each number's cells.

    What is not `inside` is 0. With `corners`, pixels that share only a corner are joined too.
    """
    cuts = np.zeros(ids.shape, np.uint8) if cuts is None else cuts
    given = _fixed(ids, np.uint32), _fixed(inside, np.bool_), _fixed(cuts, np.uint8)
    return _label(*given, corners)


def _fixed(data: np.ndarray, dtype: type) -> np.ndarray:
    """One type to numba, so that the kernel compiles once."""
    data = np.ascontiguousarray(data, dtype).view()
    data.flags.writeable = False
    return data


@numba.njit(nogil=True, cache=True)
def _root(parent: np.ndarray, piece: int) -> int:
    while parent[piece] != piece:
        parent[piece] = parent[parent[piece]]
        piece = parent[piece]
    return piece


@numba.njit(nogil=True, cache=True)
def _label(
    ids: np.ndarray, inside: np.ndarray, cuts: np.ndarray, corners: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each run along a row starts as a piece, and is united with those above that it touches."""
    height, width = ids.shape
    pieces = np.empty((height, width), np.int32)
    parent, lengths = np.zeros(ids.size + 1, np.int32), np.zeros(ids.size + 1, np.int32)
    runs, reach = 0, int(corners)
    for y in range(height):
        start = 0
        while start < width:
            label, stop = ids[y, start], start + 1
            if not inside[y, start]:
                pieces[y, start] = 0
                start = stop
                continue
            while stop < width and ids[y, stop] == label and inside[y, stop]:
                if cuts[y, stop] & FROM_LEFT:
                    break
                stop += 1
            runs += 1
            parent[runs], lengths[runs], met = runs, stop - start, 0
            for x in range(start, stop):
                pieces[y, x] = runs
            for x in range(max(start - reach, 0), min(stop + reach, width) if y else 0):
                above = pieces[y - 1, x]
                if above == met or not above or ids[y - 1, x] != label or cuts[y, x] & FROM_ABOVE:
                    continue
                one, other, met = _root(parent, above), _root(parent, runs), above
                parent[max(one, other)] = min(one, other)
            start = stop
    cells, count = np.zeros(runs + 1, np.int64), 0
    for run in range(1, runs + 1):  # A parent comes before its child, so it has its number.
        if parent[run] == run:
            count += 1
            parent[run] = count
        else:
            parent[run] = parent[parent[run]]
        cells[parent[run]] += lengths[run]
    for y in range(height):
        for x in range(width):
            pieces[y, x] = parent[pieces[y, x]]
    return pieces, cells[: count + 1].copy()


def components(count: int, links: np.ndarray) -> np.ndarray:
    """A number for each of `count` things, the same for those that `links` pair."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def contacts(pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of each two pixels that share a side and lie in two pieces, neither 0."""
    flat, width = pieces.ravel(), pieces.shape[1]
    left, upper = (
        np.flatnonzero(flat[:-1] != flat[1:]),
        np.flatnonzero(flat[:-width] != flat[width:]),
    )
    left = left[left % width < width - 1]
    one, other = np.concat([left, upper]), np.concat([left + 1, upper + width])
    both = (flat[one] > 0) & (flat[other] > 0)
    return one[both], other[both]
