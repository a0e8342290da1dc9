"""Convert sparse or nearly empty label arrays to `Strokes`, so that empty parts are not read."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from flowtex.contract.window import Box
from flowtex.errors import FlowtexError
from flowtex.io.class_list import ClassList
from flowtex.io.labels.numbering import LARGEST_CLASS
from flowtex.io.labels.strokes import SIDE, Grid, Square, Strokes

NAME = "the array of labels"
LARGE_PIXELS = 4096**2
MOST_PAINTED = 0.05
"""A large array is converted only if at most this share of its squares have labels."""


def is_sparse(labels: Any) -> bool:
    scipy = sys.modules.get("scipy.sparse")
    return bool(scipy and scipy.issparse(labels))


def from_sparse(labels: Any) -> Strokes:
    """Convert a SciPy sparse array, in which 0 is no label."""
    cells = labels.tocsr() if labels.ndim == 2 else None
    if cells is None or not np.array_equal(cells.data, cells.data.clip(0, LARGEST_CLASS) // 1):
        raise FlowtexError(
            f"{NAME}: a sparse one is (y, x), and holds whole numbers from 0 to {LARGEST_CLASS:,}."
        )
    places = np.unique(np.transpose(cells.nonzero()) // SIDE, axis=0).tolist()
    return _strokes(cells.shape, places, lambda box: cells[box.slices].toarray())


def _strokes(shape: tuple[int, int], places: list[Any], read: Callable[[Box], Any]) -> Strokes:
    """Gather the painted squares, which are given by row and column."""
    squares = {}
    for row, column in places:
        ids = read(Box(row, column, row + 1, column + 1).refined(SIDE) & Box.of(shape))
        squares[row, column] = Square.of(np.pad(ids, [(0, SIDE - side) for side in ids.shape]))
    return Strokes(NAME, Grid(*shape), planes={(): squares} if squares else {})


def from_large(labels: np.ndarray, listed: ClassList) -> Strokes | None:
    """Convert a large, nearly empty mask to strokes, or return None if its 0 might be a class."""
    plain = type(labels) in (np.ndarray, np.memmap) and labels.dtype.kind in "iu"
    if not plain or labels.ndim != 2 or labels.size <= LARGE_PIXELS:
        return None
    # A column of a row of squares has a bit set if any of its pixels has.
    bits = np.array(
        [np.bitwise_or.reduce(labels[n : n + SIDE]) for n in range(0, len(labels), SIDE)]
    )
    places = np.unique(np.argwhere(bits) // [1, SIDE], axis=0).tolist()
    if (
        len(places) * SIDE**2 > MOST_PAINTED * labels.size
        or not 0 <= bits.min() <= bits.max() < 255
    ):
        return None
    strokes = _strokes(labels.shape, places, lambda box: labels[box.slices])
    names_zero = 0 in listed.classes or listed.length == len(strokes.pixels) + 1
    return strokes if len(strokes.pixels) > 1 and not names_zero else None
