"""Find the connected pieces within one block. Regions that cross blocks are built from them.

Everything here takes a 2-D image, `(y, x)`, or a volume, `(z, y, x)`. The compiled kernels treat a
2-D image as a volume of one plane.
"""

from typing import NamedTuple

import numba
import numpy as np

CUTS = FROM_FRONT, FROM_ABOVE, FROM_LEFT = 4, 2, 1
"""Each of these bits separates a pixel from the one before it along z, y or x."""


class Pieces(NamedTuple):
    numbers: np.ndarray
    """Each pixel's piece, from 1 in the order of their first pixels. 0 is none."""
    cells: np.ndarray
    """Each piece's size."""
    labels: np.ndarray
    """Each piece's label in the input."""


def pieces_of(
    ids: np.ndarray, inside: np.ndarray, cuts: np.ndarray | None = None, *, corners: bool = False
) -> Pieces:
    """Find the connected regions of one id among the pixels that are `inside`.

    With `corners`, pixels that share only an edge or a corner are joined too. Those of id 0 never
    are, or the background would leak through an outline that counts as closed.
    """
    cuts = np.zeros(ids.shape, np.uint8) if cuts is None else cuts
    given = as_volume(ids, np.uint32), as_volume(inside, np.bool_), as_volume(cuts, np.uint8)
    numbers, cells, labels = _label(*given, corners)
    return Pieces(numbers.reshape(ids.shape), cells, labels)


def as_volume(data: np.ndarray, dtype: type | np.dtype) -> np.ndarray:
    """Return a contiguous, read-only `(z, y, x)` array, so that a kernel compiles only once."""
    data = np.ascontiguousarray(data, dtype).reshape(-1, *data.shape[-2:])
    data.flags.writeable = False
    return data


@numba.njit(nogil=True, cache=True)
def _root(parent: np.ndarray, piece: int) -> int:
    while parent[piece] != piece:
        parent[piece] = parent[parent[piece]]
        piece = parent[piece]
    return piece


@numba.njit(nogil=True, cache=True)
def _unite(parent: np.ndarray, one: int, other: int) -> None:
    one, other = _root(parent, one), _root(parent, other)
    parent[max(one, other)] = min(one, other)


@numba.njit(nogil=True, cache=True)
def _runs(ids: np.ndarray, inside: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and stop of each run of equal ids, and the index of each row's first run.

    Runs are counted from 1.
    """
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
    volume: np.ndarray, inside: np.ndarray, parted: np.ndarray, corners: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Label connected pieces by uniting each run with the runs of earlier rows that it touches."""
    _, height, width = volume.shape
    ids, cuts = volume.reshape(-1, width), parted.reshape(-1, width)
    runs, firsts = _runs(ids, inside.reshape(-1, width), cuts)
    parent = np.arange(len(runs))
    for row, (planes_back, rows_back) in _rows_and_neighbours(len(ids), height, corners):
        earlier, diagonal = row - planes_back * height - rows_back, planes_back and rows_back
        nearest, cut = firsts[earlier], FROM_FRONT if planes_back else FROM_ABOVE
        for run in range(firsts[row], firsts[row + 1]):
            label = ids[row, runs[run, 0]]
            if diagonal and not label:
                continue
            reach = int(corners and label > 0)
            start, stop = runs[run, 0] - reach, runs[run, 1] + reach
            while nearest < firsts[earlier + 1] and runs[nearest, 1] < runs[run, 0]:
                nearest += 1
            for other in range(nearest, firsts[earlier + 1]):
                if runs[other, 0] >= stop:
                    break
                if ids[earlier, runs[other, 0]] != label:
                    continue
                for x in range(max(start, runs[other, 0]), min(stop, runs[other, 1])):
                    if not cuts[row, x] & cut:
                        _unite(parent, other, run)
                        break
    numbers, count = np.zeros(ids.shape, np.int32), 0
    cells, labels = np.zeros(len(runs), np.int64), np.zeros(len(runs), np.uint32)
    for row in range(len(ids)):
        for run in range(firsts[row], firsts[row + 1]):
            count += parent[run] == run
            # A parent comes before its child, and has been given its number by now.
            parent[run] = count if parent[run] == run else parent[parent[run]]
            numbers[row, runs[run, 0] : runs[run, 1]] = parent[run]
            cells[parent[run]] += runs[run, 1] - runs[run, 0]
            labels[parent[run]] = ids[row, runs[run, 0]]
    return numbers, cells[: count + 1].copy(), labels[: count + 1].copy()


@numba.njit(nogil=True, cache=True)
def _rows_and_neighbours(rows: int, height: int, corners: bool) -> list:
    """List each row of a volume with the steps, in planes and rows, to earlier rows beside it."""
    steps = [(0, 1), (1, 0), (1, 1), (1, -1)][: 4 if corners else 2]
    return [
        (row, step)
        for row in range(rows)
        for step in steps
        if row >= step[0] * height and 0 <= row % height - step[1] < height
    ]


def components(count: int, links: np.ndarray) -> np.ndarray:
    """Number the connected components of a graph with `count` vertices and `(2, edge)` links."""
    roots = _roots(np.arange(count), np.array(links, np.int64, order="C"))
    return np.unique(roots, return_inverse=True)[1]


@numba.njit(nogil=True, cache=True)
def _roots(parent: np.ndarray, links: np.ndarray) -> np.ndarray:
    for link in range(links.shape[1]):
        _unite(parent, links[0, link], links[1, link])
    for vertex in range(len(parent)):  # A parent comes before its child, and so is settled.
        parent[vertex] = parent[parent[vertex]]
    return parent


def contacts(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of the pairs of adjacent pixels that lie in different pieces."""
    flat, ones, others, step = numbers.ravel(), [], [], 1
    for size in numbers.shape[::-1]:
        one = np.flatnonzero(flat[:-step] != flat[step:])
        one = one[(one // step % size < size - 1) & (flat[one] > 0) & (flat[one + step] > 0)]
        ones.append(one)
        others.append(one + step)
        step *= size
    return np.concat(ones), np.concat(others)
