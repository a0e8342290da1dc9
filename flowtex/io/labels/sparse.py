"""Arrays that are nearly all unlabelled, as strokes."""

import sys
from typing import Any

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.class_list import ClassList
from flowtex.io.labels.numbering import LARGEST_CLASS
from flowtex.io.labels.strokes import SIDE, Grid, Square, Strokes
from flowtex.io.labels.unlabelled import TOPS

NAME = "the array of labels"
LARGE_PIXELS = 4096**2
MOST_PAINTED = 0.05
"""Of the squares of a large array that is plainly strokes."""


def is_sparse(labels: Any) -> bool:
    scipy = sys.modules.get("scipy.sparse")
    return bool(scipy and scipy.issparse(labels))


def from_sparse(labels: Any) -> Strokes:
    """From a SciPy sparse array, in which 0 is no label."""
    cells = labels.tocoo(copy=True)
    cells.sum_duplicates()
    ids = cells.data
    if cells.ndim != 2 or not np.array_equal(ids, ids.clip(0, LARGEST_CLASS) // 1):
        raise FlowtexError(
            f"{NAME}: a sparse one is (y, x), and holds whole numbers from 0 to {LARGEST_CLASS:,}."
        )
    rows, columns = cells.row.astype(np.int64), cells.col.astype(np.int64)
    numbers = rows // SIDE * cells.shape[1] + columns // SIDE
    order = np.argsort(numbers)
    squares = {}
    for own in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        square = np.zeros((SIDE, SIDE), np.uint16)
        square[rows[own] % SIDE, columns[own] % SIDE] = ids[own]
        if square.any():
            squares[int(rows[own[0]]) // SIDE, int(columns[own[0]]) // SIDE] = Square.of(square)
    return Strokes(NAME, Grid(*cells.shape), planes={(): squares} if squares else {})


def from_large(labels: np.ndarray, listed: ClassList) -> Strokes | None:
    """A large mask as strokes, if no rule could take its 0 for a class or another id for none."""
    plain = type(labels) in (np.ndarray, np.memmap) and labels.dtype.kind in "iu"
    if not plain or labels.ndim != 2 or labels.size <= LARGE_PIXELS:
        return None
    painted = []
    for top in range(0, len(labels), SIDE):
        columns = np.flatnonzero(np.bitwise_or.reduce(labels[top : top + SIDE]))
        lefts = np.unique(columns // SIDE * SIDE).tolist()
        painted += [Box(0, 0, SIDE, SIDE).moved(top, left) & Box.of(labels.shape) for left in lefts]
    if len(painted) * SIDE**2 > MOST_PAINTED * labels.size:
        return None
    strokes = Strokes(NAME, Grid(*labels.shape))
    for box in painted:
        if (ids := labels[box.slices]).min() < 0 or ids.max() >= min(TOPS):
            return None
        strokes = strokes.painted((), box, ids)
    names_zero = 0 in listed.classes or listed.length == len(strokes.pixels) + 1
    return strokes if len(strokes.pixels) > 1 and not names_zero else None
