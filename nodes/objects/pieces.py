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
def _runs(ids: np.ndarray, inside: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and stop of each stretch of one id along a row, from 1, and each row's first."""
    height, width = ids.shape
    runs, firsts = np.empty((ids.size + 1, 2), np.int32), np.ones(height + 1, np.int64)
    flags = np.zeros((width + 7) // 8 + 1, np.uint64)
    ends, count = flags.view(np.uint8), 1
    ends[width - 1] = 1
    for y in range(height):
        own, next_own, known, next_known = ids[y], ids[y, 1:], inside[y], inside[y, 1:]
        next_cut, start = cuts[y, 1:], 0
        for x in range(width - 1):
            differs = (own[x] != next_own[x]) | (known[x] != next_known[x])
            ends[x] = differs | (next_cut[x] & FROM_LEFT)
        for word in range(len(flags)):  # Eight pixels at a time, as most end nothing.
            for x in range(8 * word, 8 * word + 8 if flags[word] else 0):
                if ends[x]:
                    runs[count, 0], runs[count, 1], start = start, x + 1, x + 1
                    count += known[x]
        firsts[y + 1] = count
    return runs[:count], firsts


@numba.njit(nogil=True, cache=True)
def _label(
    ids: np.ndarray, inside: np.ndarray, cuts: np.ndarray, corners: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each run starts as a piece, and is united with those in the row above that it touches."""
    runs, firsts = _runs(ids, inside, cuts)
    parent, reach = np.arange(len(runs)), int(corners)
    for y in range(1, len(ids)):
        nearest = firsts[y - 1]
        for run in range(firsts[y], firsts[y + 1]):
            start, stop = runs[run, 0] - reach, runs[run, 1] + reach
            while nearest < firsts[y] and runs[nearest, 1] <= start:
                nearest += 1
            for above in range(nearest, firsts[y]):
                if runs[above, 0] >= stop:
                    break
                if ids[y - 1, runs[above, 0]] != ids[y, runs[run, 0]]:
                    continue
                for x in range(max(start, runs[above, 0]), min(stop, runs[above, 1])):
                    if not cuts[y, x] & FROM_ABOVE:
                        one, other = _root(parent, above), _root(parent, run)
                        parent[max(one, other)] = min(one, other)
                        break
    pieces, cells, count = np.zeros(ids.shape, np.int32), np.zeros(len(runs), np.int64), 0
    for y in range(len(ids)):
        for run in range(firsts[y], firsts[y + 1]):
            count += parent[run] == run
            # A parent comes before its child, and has been given its number by now.
            parent[run] = count if parent[run] == run else parent[parent[run]]
            pieces[y, runs[run, 0] : runs[run, 1]] = parent[run]
            cells[parent[run]] += runs[run, 1] - runs[run, 0]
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
