"""Join the pieces that are found in fixed blocks into the regions of a whole image or volume.

A piece is the part of a connected region that lies in one block. Only the pieces at a block's sides
can join others, and these are called shared. A reduce takes the shared pieces from each block, with
its sides run-length encoded, and matches each side with the one that faces it.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from flowtex import Window
from flowtex_nodes.objects.pieces import CUTS, Pieces, components

Neighbours = Literal[4, 8, 6, 26]
Direction = tuple[int, ...]
"""A direction is the step from a block to a neighbouring one: -1, 0 or 1 along each axis."""
_SIDE = {-1: np.s_[:1], 0: np.s_[:], 1: np.s_[-1:]}
_SHIFTS = (np.s_[:], np.s_[:]), (np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:])


def takes_corners(neighbours: Neighbours) -> bool:
    return neighbours in (8, 26)


def _directions(window: Window, corners: bool) -> list[Direction]:
    """List the directions in which a block has a neighbour."""
    steps = [
        [-1] * (own.start > 0) + [0] + [1] * (own.stop < whole.stop)
        for own, whole in zip(window.box.slices, window.whole.slices, strict=True)
    ]
    most = len(steps) if corners else 1
    return [each for each in itertools.product(*steps) if 0 < np.count_nonzero(each) <= most]


def _side(data: np.ndarray, direction: Direction) -> np.ndarray:
    return data[tuple(_SIDE[step] for step in direction)]


def at_sides(pieces: Pieces, window: Window) -> np.ndarray:
    """Return whether each piece touches another block."""
    found = np.zeros(len(pieces.cells), bool)
    for direction in _directions(window, corners=False):
        found[_side(pieces.numbers, direction)] = True
    found[0] = False
    return found


def summarise(
    pieces: Pieces,
    shared: np.ndarray,
    window: Window,
    corners: bool,
    cuts: np.ndarray | None = None,
    contacts_within: np.ndarray | None = None,
) -> xr.Dataset:
    """Describe a block for `join_blocks`, by the pieces that are marked as `shared`.

    `contacts_within` lists contacts among those pieces, in the form of `SharedPieces.contacts`.
    """
    row = np.where(shared, np.cumsum(shared, dtype=np.int32) - 1, -1)
    contacts_within = np.empty((3, 0), np.int32) if contacts_within is None else contacts_within
    variables: dict[str, tuple] = {
        "piece": ("shared", np.flatnonzero(shared).astype(np.int32)),
        "label": ("shared", pieces.labels[shared]),
        "cells": ("shared", pieces.cells[shared]),
        "touching": (("part", "pair"), np.vstack([row[contacts_within[:2]], contacts_within[2:]])),
    }
    for direction in _directions(window, corners):
        rows = row[_side(pieces.numbers, direction)]
        if cuts is not None and -1 in direction:
            rows[_side(cuts, direction) & CUTS[direction.index(-1) - len(direction)] > 0] = -1
        line = rows.ravel()
        starts = np.flatnonzero(np.diff(line, prepend=-2))
        runs = np.array([line[starts], np.diff(starts, append=len(line))], np.int32)
        # Two sides that face each other lie between the same bounds, in opposite directions.
        bounds = [
            (span.stop if step > 0 else span.start, span.start if step < 0 else span.stop)
            for step, span in zip(direction, window.box.slices, strict=True)
        ]
        seam = str((bounds, max(direction, tuple(-step for step in direction))))
        facts = {"shape": rows.shape, "is_face": bool(np.count_nonzero(direction) == 1)}
        variables[seam] = ("row_and_length", f"along {seam}"), runs, facts
    corner = [span.start for span in window.box.slices]
    return xr.Dataset(variables, attrs={"corner": corner, "pieces": len(shared) - 1})


class SharedPieces(NamedTuple):
    """This table has a row for each shared piece of every block, in the order of the blocks."""

    piece: np.ndarray
    """Each row's number within its block."""
    label: np.ndarray
    cells: np.ndarray
    region: np.ndarray
    """A number that is the same for the rows of one connected region."""
    contacts: np.ndarray
    """Each column holds two rows of different labels, and how many sides their pixels share."""
    corners: np.ndarray
    """Each block's first cell."""
    starts: np.ndarray
    """Each block's first row, and then the number of rows."""
    counts: np.ndarray
    """How many pieces each block has, shared or not."""

    def value(self, kept: np.ndarray, **columns: np.ndarray) -> xr.Dataset:
        """Return the `kept` rows with further columns, as the value that `copy_shared` reads."""
        rows = np.flatnonzero(kept)
        variables = {name: ("row", column[rows]) for name, column in columns.items()}
        return xr.Dataset(variables).assign(
            piece=("row", self.piece[rows]),
            corner=(("block", "axis"), self.corners),
            start=("bound", rows.searchsorted(self.starts)),
        )


def join_blocks(summaries: Iterable[xr.Dataset], corners: bool) -> SharedPieces:
    """Find which pieces touch. A side is held only until the block that faces it has come."""
    waiting: dict[object, tuple[xr.Variable, int]] = {}
    columns, pairs, blocks, starts = [], [], [], [0]
    for block in summaries:
        first = starts[-1]
        pairs.append(block["touching"].data + np.array([[first], [first], [0]]))
        for seam, side in block.variables.items():
            if seam in waiting:
                pairs.extend(_contacts((side, first), waiting.pop(seam), corners))
            elif "is_face" in side.attrs:
                waiting[seam] = side, first
        columns.append([block[name].data for name in ("piece", "label", "cells")])
        blocks.append([*block.attrs["corner"], block.attrs["pieces"]])
        starts.append(first + block.sizes["shared"])
    piece, label, cells = map(np.concat, zip(*columns, strict=True))
    one, other, sides = contacts = np.hstack(pairs)
    alike = label[one] == label[other]
    region = components(len(piece), contacts[:2, alike & ((sides > 0) | (label[one] > 0))])
    table, contacts = np.array(blocks), contacts[:, ~alike & (sides > 0)]
    return SharedPieces(
        piece, label, cells, region, contacts, table[:, :-1], np.array(starts), table[:, -1]
    )


def _contacts(
    side: tuple[xr.Variable, int], facing: tuple[xr.Variable, int], corners: bool
) -> Iterator[np.ndarray]:
    """Yield the pairs of rows that meet across a seam. Each side comes with its first row."""
    shape, is_face = (side[0].attrs[name] for name in ("shape", "is_face"))
    one, other = (np.repeat(*runs.data).reshape(shape) for runs, _ in (side, facing))
    shifts = itertools.product(*(_SHIFTS if corners and n > 1 else _SHIFTS[:1] for n in shape))
    for index, shift in enumerate(shifts):
        ours, theirs = zip(*shift, strict=True)
        both = (one[ours] >= 0) & (other[theirs] >= 0)
        keys = one[ours][both].astype(np.int64) << 32 | other[theirs][both]
        pairs, counts = np.unique(keys, return_counts=True)
        sides = counts * (is_face and index == 0)
        yield np.stack([(pairs >> 32) + side[1], (pairs & 0xFFFFFFFF) + facing[1], sides])


def block_of(value: xr.Dataset, window: Window) -> int | None:
    """Return a block's index in a `SharedPieces.value`, or None if it is all no data."""
    corner = [span.start for span in window.box.slices]
    found = np.flatnonzero((value["corner"].data == corner).all(axis=1))
    return int(found[0]) if len(found) else None


def fill_shared(column: np.ndarray, value: xr.Dataset, name: str, window: Window) -> None:
    """Overwrite the shared pieces' entries in a block's column with those of a stored value."""
    if (block := block_of(value, window)) is not None:
        rows = slice(*value["start"].data[block : block + 2])
        piece = value["piece"].data[rows]
        own = piece < len(column)  # This fails only on the dummy image that planning tries.
        column[piece[own]] = value[name].data[rows][own]
