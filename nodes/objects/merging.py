"""Merging small regions into their surroundings, with no limit to how far a region reaches.

A block settles its own small pieces, but for those that reach its border through other small ones.
They may be parts of something large, so a reduce settles them on one graph of the whole image.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from flowtex import Area, Labels, Valid, Value, Window, node, reduce
from flowtex_nodes.objects.pieces import SIDES, components, contacts, pieces_of


class _Block(NamedTuple):
    pieces: np.ndarray
    cells: np.ndarray
    labels: np.ndarray
    """Of each piece."""
    touching: np.ndarray
    """`(3, pair)`: a small piece, a neighbour, and the length of their border."""


def _block(labels: Labels, valid: Valid, min_area: float) -> _Block:
    pieces, cells = pieces_of(labels.data, valid.data)
    label_of = np.zeros(len(cells), labels.dtype)
    label_of[pieces] = labels.data
    one, other = (pieces.ravel()[each] for each in contacts(pieces))
    return _Block(pieces, cells, label_of, _summed(one, other, np.ones(len(one)), cells < min_area))


def _summed(
    one: np.ndarray, other: np.ndarray, length: np.ndarray, small: np.ndarray
) -> np.ndarray:
    """Contacts as `_Block.touching` has them: each pair once, seen from whichever are small."""
    one, other, length = np.append(one, other), np.append(other, one), np.tile(length, 2)
    wanted = small[one] & (one != other)
    keys = one[wanted].astype(np.int64) * len(small) + other[wanted]
    pairs, index = np.unique(keys, return_inverse=True)
    return np.stack([*np.divmod(pairs, len(small)), np.bincount(index, length[wanted]).astype(int)])


def _settled(labels: np.ndarray, small: np.ndarray, touching: np.ndarray) -> np.ndarray:
    """Each region's label, once the small ones have been merged, from the large ones inwards."""
    from scipy.sparse import csgraph, csr_array

    one, other, _ = touching
    if not len(large := np.unique(other[~small[other]])):
        return labels
    inwards = csr_array((np.ones(len(one)), (other, one)), shape=(len(labels),) * 2)
    depth = csgraph.dijkstra(inwards, indices=large, unweighted=True, min_only=True)
    touching = touching[:, depth[other] < depth[one]]
    touching = touching[:, np.argsort(depth[touching[0]], kind="stable")]
    labels = labels.copy()
    for one, other, length in np.split(
        touching, np.flatnonzero(np.diff(depth[touching[0]])) + 1, 1
    ):
        pairs, index = np.unique(one << 32 | labels[other], return_inverse=True)
        longest = pairs[np.argsort(-np.bincount(index, length), kind="stable")]
        regions, first = np.unique(longest >> 32, return_index=True)
        labels[regions] = longest[first] & 0xFFFFFFFF
    return labels


def _settle_borders(partials: Iterator[xr.Dataset], min_area: float) -> xr.Dataset:
    corners, columns, pairs, count = [], [], [], 0
    facing: dict[tuple[str, int, int], np.ndarray] = {}
    for block in partials:
        top, left, bottom, right = (block.attrs[n] for n in ("top", "left", "bottom", "right"))
        lines = {side: np.repeat(*block[side].data) for side in SIDES}
        sides = {side: np.where(line < 0, -1, line + count) for side, line in lines.items()}
        pairs.append(block["touching"].data + np.array([[count], [count], [0]]))
        for side in ("north", "west"):
            if (beyond := facing.pop((side, top, left), None)) is not None:
                both = np.stack([sides[side], beyond])
                pairs.append(
                    np.vstack(np.unique(both[:, both.min(0) >= 0], axis=1, return_counts=True))
                )
        facing["north", bottom, left], facing["west", top, right] = sides["south"], sides["east"]
        corners.append((top, left, count))
        columns.append(np.stack([block[name].data for name in ("piece", "label", "cells")]))
        count += block.sizes["shared"]
    (piece, label, cells), (one, other, length) = np.hstack(columns), np.hstack(pairs)
    region = components(count, np.stack([one, other])[:, label[one] == label[other]])
    small = np.bincount(region, cells) < min_area
    label_of = np.zeros(len(small), np.int64)
    label_of[region] = label
    touching = _summed(region[one], region[other], length, small)
    settled, unsure = _settled(label_of, small, touching)[region], np.flatnonzero(cells < min_area)
    corner = np.array(corners)
    return xr.Dataset(
        {
            "corner": (("block", "axis"), corner[:, :2]),
            "start": ("bound", unsure.searchsorted([*corner[:, 2], count])),
            "piece": ("unsure", piece[unsure].astype(np.int32)),
            "label": ("unsure", settled[unsure].astype(np.uint32)),
        }
    )


def _in_runs(side: str, line: np.ndarray) -> xr.Variable:
    starts = np.flatnonzero(np.diff(line, prepend=line[0] - 1))
    runs = line[starts], np.diff(starts, append=len(line))
    return xr.Variable(("piece_and_length", f"along_{side}"), np.stack(runs))


@reduce(combine=_settle_borders, grid=1, keeps=8)
def _small_at_borders(
    labels: Labels, valid: Valid, *, min_area: Area = 16, window: Window
) -> Value:
    pieces, cells, label_of, touching = _block(labels, valid, min_area)
    small, (one, other, _) = cells < min_area, touching
    shared = np.zeros(len(cells), bool)
    shared[np.concat([pieces[at] for at in SIDES.values()])] = True
    cluster = components(len(cells), touching[:2, small[other]])
    shared |= np.isin(cluster, cluster[shared & small])
    touching = touching[:, shared[one] & (~small[other] | (one < other))]
    shared[touching[1]], shared[0] = True, False
    place = np.where(shared, np.cumsum(shared, dtype=np.int32) - 1, -1)
    return xr.Dataset(
        {
            "piece": ("shared", np.flatnonzero(shared)),
            "label": ("shared", label_of[shared].astype(np.int64)),
            "cells": ("shared", cells[shared]),
            "touching": (("part", "pair"), np.vstack([place[touching[:2]], touching[2:]])),
            **{side: _in_runs(side, place[pieces[at]]) for side, at in SIDES.items()},
        },
        attrs=vars(window.box),
    )


@node(blockwise=True, fit=_small_at_borders, grid=1, scratch=12, cost=12)
def merge_small(
    labels: Labels, valid: Valid, borders: Value, *, min_area: Area = 16, window: Window
) -> Labels:
    """Merge specks and holes into their surroundings. This is what `--min-area` does.

    A 4-connected region of one label that is smaller than `min_area` takes the label with which it
    shares the longest border, among the regions that are large enough; at a tie, the lowest. One
    that touches none of those waits until a neighbour has been merged. Label 0 counts as a label;
    no data is neither filled nor merged into.

    min_area
        In pixels, or with a unit, such as `50um2`.
    """
    pieces, cells, label_of, touching = _block(labels, valid, min_area)
    settled = _settled(label_of, cells < min_area, touching)
    here = (borders["corner"].data == (window.box.top, window.box.left)).all(axis=1)
    for block in np.flatnonzero(here):  # A block of no data is not listed.
        rows = slice(*borders["start"].data[block : block + 2])
        piece, label = (borders[name].data[rows] for name in ("piece", "label"))
        own = piece < len(settled)  # All are, but on the dummy image that planning tries.
        settled[piece[own]] = label[own]
    settled[0] = 0
    return labels.copy(data=settled[pieces])
