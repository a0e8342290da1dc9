"""Divide the labels into groups, and the groups into the folds of a cross-validation.

Neighbouring pixels are nearly copies, so labels are held out in groups: whole images where every
class is also labelled elsewhere, and otherwise whole strokes and polygons. A class that lies in one
stroke is held out in parts. The ids of a short one's parts differ only in their fold, so that a
learner can tell that it has seen one place.

In a volume, neighbouring planes are nearly copies too. There a slab of nearby labelled planes takes
the place of an image.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from flowtex.contract.fingerprint import digest
from flowtex.contract.ports import FOLDS, MADE_UP
from flowtex.contract.window import Box

CELL = 16
"""Labels of one class in touching squares of this side, in pixels, are one stroke."""
STROKE_FOLDS = 3
"""The number of folds if single strokes are held out. Each costs one more prediction."""
MOST_HELD = 0.85
"""An image or a stroke with more of a class than this cannot be held out whole."""
SHORT = 48
"""The parts of a stroke share one number if it has no more than this many squares.

Learners can then tell from `CrossValidation.places` that the parts are not independent.
"""
MOST_GROUPS = MADE_UP // FOLDS - 1
"""Beyond this many groups, their ids repeat within each fold."""

LABELLED_CELL = np.dtype(
    [
        ("image", "i4"),
        ("plane", "i4"),
        ("row", "i4"),
        ("column", "i4"),
        ("label", "u2"),
        ("pixels", "i4"),
    ]
)
"""Each record counts the pixels of one class within one square of one plane."""
SLAB = 2 * CELL
"""A long run of labelled planes is cut into slabs of this depth, in pixel widths."""


@dataclass(frozen=True, eq=False)
class GroupMap:
    """This gives each pixel of an image the group of the nearest labelled square."""

    squares: np.ndarray
    """The plane, row and column of each square."""
    ids: np.ndarray

    @classmethod
    def uniform(cls, group: int) -> "GroupMap":
        return cls(np.zeros((1, 3), np.int32), np.array([group], np.uint16))

    @property
    def key(self) -> str:
        return digest(self.squares.tobytes(), self.ids.tobytes())

    @cached_property
    def _trees(self) -> dict[int, tuple[Any, np.ndarray]]:
        """A search tree of each labelled plane's squares, and their ids."""
        from scipy.spatial import KDTree

        planes = {int(z): self.squares[:, 0] == z for z in np.unique(self.squares[:, 0])}
        return {z: (KDTree(self.squares[own, 1:]), self.ids[own]) for z, own in planes.items()}

    def read(self, box: Box) -> np.ndarray:
        if len(self.ids) == 1:
            return np.full(box.shape, self.ids[0], np.uint16)
        around, planes = box.plane.coarsened(CELL), []
        for z in box.planes:
            tree, ids = self._trees[min(self._trees, key=lambda plane: abs(plane - z))]
            _, nearest = tree.query(np.moveaxis(np.mgrid[around.slices], 0, -1))
            pixels = ids[nearest].repeat(CELL, axis=0).repeat(CELL, axis=1)
            planes.append(pixels[box.plane.within(around.refined(CELL))])
        return np.reshape(planes, box.shape)


class Folds(NamedTuple):
    maps: list[GroupMap]
    """The groups of each image."""
    cells: np.ndarray
    of_cells: np.ndarray
    """The fold of each of the labelled `cells`."""
    whole_images: bool
    cut: frozenset[int]
    """The classes that lie in one stroke or polygon, which is held out in parts."""

    def testable_classes(self) -> frozenset[int]:
        """Return the classes that lie in more than one fold, so that they can be held out."""
        pairs = np.unique(self.cells["label"].astype(int) * FOLDS + self.of_cells)
        labels, counts = np.unique(pairs // FOLDS, return_counts=True)
        return frozenset(labels[counts > 1].tolist())

    def count_strokes(self) -> dict[int, int]:
        """Count each class's separate strokes or polygons."""
        _, firsts = np.unique(_strokes(self.cells, _slabs(self.cells, math.inf)), return_index=True)
        return Counter(self.cells["label"][firsts].tolist())

    def fullest_fold(self) -> int:
        """Return the fold with the most classes. Ties go to the last, the smallest."""
        counts = [len(np.unique(self.cells["label"][self.of_cells == n])) for n in range(FOLDS)]
        return max(reversed(range(FOLDS)), key=counts.__getitem__)


NO_FOLDS = Folds([], np.empty(0, LABELLED_CELL), np.empty(0, int), True, frozenset())


def group_id(number: Any, fold: Any) -> Any:
    return (1 + number % MOST_GROUPS) * FOLDS + fold


def make_folds(
    cells: np.ndarray, images: int, most: int = FOLDS, aspect: float = math.inf
) -> Folds:
    """Divide the labelled cells into groups and folds, with a like share of each class in each."""
    classes, index = np.unique(cells["label"], return_inverse=True)
    totals = np.bincount(index, cells["pixels"])
    shares = cells["pixels"] / totals[index]
    slabs = _slabs(cells, aspect)
    groups = slabs.copy()
    split = np.isin(groups, groups[_holds_most(groups, index, shares)])
    cut = np.zeros(len(cells), bool)
    if split.any():
        groups[split] = slabs.max() + 1 + _strokes(cells[split], slabs[split])
        cut = _holds_most(groups, index, shares)
    places = groups.copy()
    for stroke in np.unique(groups[cut]):
        own = groups == stroke
        groups[own] = groups.max() + 1 + _cut_stroke(cells[own])
        if own.sum() > SHORT:
            places[own] = groups[own]

    # A square has one group: that of its rarest class.
    order = np.argsort(totals[index], kind="stable")
    corners = np.column_stack([cells[name] for name in ("image", "plane", "row", "column")])
    squares, first, square = np.unique(
        corners[order], axis=0, return_index=True, return_inverse=True
    )
    _, numbers = np.unique(groups[order][first], return_inverse=True)
    _, of_places = np.unique(places[order][first], return_inverse=True)
    groups[order] = numbers[square.ravel()]

    folds = _assign_folds(groups, index, shares, min(STROKE_FOLDS if split.any() else FOLDS, most))
    ids = np.asarray(group_id(of_places, folds[numbers]), np.uint16)
    bounds = np.searchsorted(squares[:, 0], np.arange(images + 1))
    maps = [_map(squares[a:b, 1:], ids[a:b]) for a, b in pairwise(bounds)]
    return Folds(
        maps, cells, folds[groups], not split.any(), frozenset(classes[index[cut]].tolist())
    )


def _slabs(cells: np.ndarray, aspect: float) -> np.ndarray:
    """Return the number of each cell's image or, in a volume, of its slab of nearby planes."""
    planes, of_cells = np.unique(cells[["image", "plane"]], return_inverse=True)
    numbers, first, last = [-1], (-1, 0), 0
    for image, z in planes.tolist():
        joins = image == first[0] and (z - last) * aspect < CELL and (z - first[1]) * aspect < SLAB
        numbers.append(numbers[-1] + (not joins))
        first, last = first if joins else (image, z), z
    return np.array(numbers[1:], np.int64)[of_cells]


def _holds_most(groups: np.ndarray, index: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Tell for each cell whether its group holds most of its class."""
    _, pair = np.unique(groups * (index.max() + 1) + index, return_inverse=True)
    return np.bincount(pair, shares)[pair] > MOST_HELD


def _strokes(cells: np.ndarray, slabs: np.ndarray) -> np.ndarray:
    """Return the number of each cell's stroke, which is a connected set of cells of one class.

    The planes of a slab are laid on top of each other for this.
    """
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    apart = 2.0 * slabs, 2.0 * cells["label"]
    places = np.column_stack([*apart, cells["row"], cells["column"]])
    pairs = KDTree(places).query_pairs(1.5, output_type="ndarray")
    touching = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (len(cells), len(cells)))
    return csgraph.connected_components(touching, directed=False)[1]


def _cut_stroke(cells: np.ndarray) -> np.ndarray:
    """Return numbers that cut one stroke across its length, into a part for each fold."""
    along = max(cells["row"], cells["column"], key=np.ptp)
    return np.searchsorted(np.sort(along), along) * STROKE_FOLDS // len(cells)


def _assign_folds(
    groups: np.ndarray, index: np.ndarray, shares: np.ndarray, count: int
) -> np.ndarray:
    """Return each group's fold. The largest go first, each where its classes are scarcest."""
    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    held, folds = np.zeros((count, index.max() + 1)), np.zeros(len(members), np.int64)
    for group in np.argsort(-np.bincount(groups, shares), kind="stable"):
        own = np.bincount(index[members[group]], shares[members[group]], held.shape[1])
        folds[group] = np.argmin(held @ own)
        held[folds[group]] += own
    return folds


def _map(squares: np.ndarray, ids: np.ndarray) -> GroupMap:
    if len(np.unique(ids)) > 1:
        return GroupMap(squares, ids)
    return GroupMap.uniform(ids.max(initial=0))
