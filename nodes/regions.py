"""Connected regions, whole across blocks: a map, a reduce over block borders, and a map.

Each fixed block is cut into its connected *pieces*, which are numbered through the whole image,
block by block. Only pieces on a block's border can join others, so only those are remembered.
"""

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Literal

import numpy as np
import xarray as xr

from flowtex import FlowtexError, Labels, Objects, Plane, Valid, Value, Window, node, reduce
from flowtex_nodes.objects.pieces import FROM_ABOVE, FROM_LEFT, SIDES, components, pieces_of

Neighbours = Literal[4, 8]


def _join(partials: Iterator[xr.Dataset], neighbours: Neighbours) -> xr.Dataset:
    """Find which pieces touch, holding the sides of two rows of blocks at a time."""
    blocks: list[xr.Dataset] = []
    above: list[xr.Dataset] = []
    links = [np.empty((2, 0), np.int64)]
    for top, group in groupby(_numbered(partials), lambda block: block.attrs["top"]):
        row = list(group)
        # Blocks of no data are missing, so the one before may not be a neighbour.
        for one, other in pairwise(row):
            if one.attrs["right"] == other.attrs["left"]:
                links.append(_touching(one["east"].data, other["west"].data, neighbours))
        if above and above[0].attrs["bottom"] == top:
            links.append(_touching(_line(above, "south"), _line(row, "north"), neighbours))
        blocks += [block.drop_vars(SIDES) for block in row]
        above = row
    piece, cells = (np.concatenate([b[name].data for b in blocks]) for name in ("piece", "cells"))
    region = components(len(piece), piece.searchsorted(np.concatenate(links, axis=1)))
    first = piece[np.unique(region, return_index=True)[1]][region]
    return xr.Dataset(
        {
            "corner": (("block", "axis"), [(b.attrs["top"], b.attrs["left"]) for b in blocks]),
            "pieces_before": ("block", [block.attrs["before"] for block in blocks]),
            "border_piece": ("border", piece),
            "first_piece": ("border", first),
            "cells": ("border", np.bincount(region, cells)[region]),
            "absorbed": ("join", piece[piece != first]),
        }
    )


def _numbered(partials: Iterator[xr.Dataset]) -> Iterator[xr.Dataset]:
    """The blocks, each with its pieces counted on from those before it."""
    before = np.int64(0)
    for block in partials:
        sides = {s: (block[s].dims, block[s].data + np.array([[before], [0]])) for s in SIDES}
        yield block.assign(sides | {"piece": block["piece"] + before}).assign_attrs(before=before)
        before += block.attrs["pieces"]


def _line(row: list[xr.Dataset], side: str) -> np.ndarray:
    """One side of a row of blocks, across the whole image, so that corners can meet."""
    line = np.zeros((2, row[0].attrs["width"]), np.int64)
    for block in row:
        line[:, block.attrs["left"] : block.attrs["right"]] = block[side].data
    return line


@reduce(combine=_join)
def _borders(labels: Labels, valid: Valid, *, neighbours: Neighbours = 4, window: Window) -> Value:
    return _sides(labels, valid, None, neighbours, window)


@reduce(combine=_join)
def _cut_borders(
    labels: Labels,
    valid: Valid,
    cuts: Labels | None = None,
    *,
    neighbours: Neighbours = 4,
    window: Window,
) -> Value:
    return _sides(labels, valid, cuts, neighbours, window)


def _sides(
    labels: Labels, valid: Valid, cuts: Labels | None, neighbours: Neighbours, window: Window
) -> xr.Dataset:
    pieces, cells = _pieces(labels, valid, cuts, neighbours)
    ids = {side: labels.data[at] * (pieces[at] > 0) for side, at in SIDES.items()}
    if cuts is not None:  # No label, so that it joins nothing in the next block.
        ids["north"][cuts.data[0] & FROM_ABOVE > 0] = 0
        ids["west"][cuts.data[:, 0] & FROM_LEFT > 0] = 0
    outer = np.setdiff1d(np.concatenate([pieces[at] for at in SIDES.values()]), [0])
    sides = {
        side: (("piece_and_label", f"along_{side}"), np.stack([pieces[at], ids[side]]))
        for side, at in SIDES.items()
    }
    return xr.Dataset(
        {"piece": ("border", outer), "cells": ("border", cells[outer]), **sides},
        attrs={**vars(window.box), "width": window.whole.right, "pieces": len(cells) - 1},
    )


@node(blockwise=True, fit=_cut_borders, unused=lambda split: () if split else ["cuts"], scratch=6)
def connected_regions(
    labels: Labels,
    valid: Valid,
    borders: Value,
    cuts: Labels | None = None,
    *,
    neighbours: Neighbours = 4,
    split: bool = True,
    window: Window,
) -> Objects:
    """A number of its own, from 1 with no gaps, for each connected region of one label.

    Label 0 and no data belong to no region, and keep regions apart.

    neighbours
        4 joins pixels that share a side; 8 also those that share a corner.
    split
        Whether the `cuts` that `necks` gives, if they are wired, keep pixels apart too.
    """
    pieces, cells = _pieces(labels, valid, cuts, neighbours)
    before, outer, rows = _block(borders, window, len(cells) - 1)
    first = np.arange(len(cells)) + before
    first[outer] = borders["first_piece"].data[rows]
    number = first - borders["absorbed"].data.searchsorted(first)
    number[0] = 0
    if number.max() >= 2**32:
        raise FlowtexError("more than 4,294,967,295 regions. Smooth the labels first.")
    return xr.DataArray(number.astype(np.uint32)[pieces], dims=("y", "x"))


@node(blockwise=True, fit=_borders, scratch=6)
def region_area(
    labels: Labels, valid: Valid, borders: Value, *, neighbours: Neighbours = 4, window: Window
) -> Plane:
    """The area, in image pixels, of the connected region of one label that each pixel is in.

    Label 0 and no data have area 0, and keep regions apart.

    neighbours
        4 joins pixels that share a side; 8 also those that share a corner.
    """
    pieces, cells = _pieces(labels, valid, None, neighbours)
    _, outer, rows = _block(borders, window, len(cells) - 1)
    cells[outer] = borders["cells"].data[rows]
    cells[0] = 0
    return xr.DataArray((cells * window.step**2).astype(np.float32)[pieces], dims=("y", "x"))


def _pieces(
    labels: Labels, valid: Valid, cuts: Labels | None, neighbours: Neighbours
) -> tuple[np.ndarray, np.ndarray]:
    if cuts is not None and neighbours == 8:
        raise FlowtexError("a cut parts pixels that share a side, so it needs `neighbours: 4`")
    inside = np.logical_and(labels.data, valid.data)
    given = None if cuts is None else cuts.data
    return pieces_of(labels.data, inside, given, corners=neighbours == 8)


def _block(borders: xr.Dataset, window: Window, count: int) -> tuple[int, np.ndarray, slice]:
    """The pieces before this block, its own border pieces, and their rows in `borders`."""
    here = (borders["corner"].data == (window.box.top, window.box.left)).all(axis=1)
    before = int(borders["pieces_before"].data[here].sum())  # A block of no data is not listed.
    border_pieces = borders["border_piece"].data
    rows = slice(*border_pieces.searchsorted([before, before + count], side="right"))
    return before, border_pieces[rows] - before, rows


def _touching(one: np.ndarray, other: np.ndarray, neighbours: Neighbours) -> np.ndarray:
    """The pairs of pieces that meet across two facing lines of (piece, label)."""
    facing = [(one, other)]
    if neighbours == 8:
        facing += [(one[:, 1:], other[:, :-1]), (one[:, :-1], other[:, 1:])]
    pairs = [np.stack([a[0], b[0]])[:, (a[1] == b[1]) & (a[1] > 0)] for a, b in facing]
    return np.unique(np.concatenate(pairs, axis=1), axis=1)
