"""Label connected regions block by block, and join them across the blocks' sides with a reduce.

The pieces of all blocks are numbered in one series. A region's number is that of its first piece,
less the number of earlier pieces that were merged into other regions.
"""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import xarray as xr

from flowtex import (
    CLASS_BASE,
    Context,
    FlowtexError,
    Labels,
    Plane,
    Valid,
    Value,
    Window,
    node,
    reduce,
    rewrap,
)
from flowtex_nodes.objects import blocks
from flowtex_nodes.objects.blocks import Neighbours, takes_corners
from flowtex_nodes.objects.painting import MOST_OBJECTS
from flowtex_nodes.objects.pieces import Pieces, pieces_of
from flowtex_nodes.objects.ports import NO_IMAGE, Labels3D, Objects3D

Numbered = bool | Literal["auto"]
_FEWEST_NUMBERED = 8
_MOST_PARTS = 10
"""Ids are certainly classes if they have more regions than this each, on average."""


def _pieces(labels: Labels, valid: Valid, cuts: Labels | None, neighbours: Neighbours) -> Pieces:
    if cuts is not None and takes_corners(neighbours):
        raise FlowtexError("a cut parts pixels that share a side, so `split` needs `neighbours: 4`")
    inside, given = np.logical_and(labels.data, valid.data), None if cuts is None else cuts.data
    return pieces_of(labels.data, inside, given, corners=takes_corners(neighbours))


def _region_numbers(
    partials: Iterator[xr.Dataset],
    neighbours: Neighbours,
    numbered: Numbered = False,
    mixed: Any = True,
    context: Context = NO_IMAGE,
) -> xr.Dataset:
    seen: list[np.ndarray] = []

    def noted(partial: xr.Dataset) -> xr.Dataset:
        seen.append(partial["ids"].data)
        return partial

    joined = blocks.join_blocks(map(noted, partials), takes_corners(neighbours))
    before = np.cumsum(joined.counts) - joined.counts
    piece = joined.piece + before.repeat(np.diff(joined.starts))
    first = piece[np.unique(joined.region, return_index=True)[1]][joined.region]
    absorbed = piece != first
    ids, regions = np.unique(np.concat(seen)), int(joined.counts.sum() - absorbed.sum())
    if regions >= 2**32:
        raise FlowtexError("more than 4,294,967,295 regions. Smooth the labels first.")
    # A mask that was made of numbered objects may still carry their record.
    if numbered == "auto" and context.numbered and (len(ids) != 1 or regions < _MOST_PARTS):
        numbered = True
    numbered, remarks = _seem_numbered(len(ids), regions) if numbered == "auto" else (numbered, {})
    if not (mixed or numbered):
        refuse_a_map(len(context.classes or ids), regions)
    value = joined.value(absorbed, first=first).assign(
        pieces_before=("block", before),
        absorbed=("row", piece[absorbed]),
        ids=("object", ids if numbered else ids[:0]),
    )
    # Ids with no gaps need no new numbers. flowtex's own keep theirs, if those can be classified.
    is_own = context.numbered and not context.classes
    as_given = numbered and len(ids) and ids[-1] <= max(len(ids), MOST_OBJECTS if is_own else 0)
    return value.assign_attrs(remarks, numbered=bool(numbered), as_given=bool(as_given))


def refuse_a_map(classes: int, regions: int) -> None:
    """Refuse to sort the regions of a map of several classes, since one may be the background."""
    if 1 < classes <= regions / 2:
        raise FlowtexError(
            f"the objects are a map of {classes} classes, and any background among those would be "
            "sorted and counted too. Choose the classes by name or id, as in --set classes=2. If "
            "each id is one object, give --set numbered=true. A model takes these in training."
        )


def _seem_numbered(ids: int, regions: int) -> tuple[bool, dict[str, str]]:
    """Judge whether ids number objects or are classes, and give a notice if that is in doubt."""
    numbered = ids >= _FEWEST_NUMBERED and regions < ids * min(1 + ids / 16, _MOST_PARTS)
    # With a few ids of one region each, the choice changes no row and says nothing of the rest.
    telling = numbered or 0 < ids < regions
    remarks = {"assumes": f"--set numbered={str(numbered).lower()}"} if telling else {}
    if ids >= 3 and ids < regions < _MOST_PARTS * ids:
        taken = "id" if numbered else "region"
        other = "classes, --set numbered=false" if numbered else "each id, --set numbered=true"
        remarks["notice"] = (
            f"its {ids:,} ids lie in {regions:,} regions, and each {taken} is taken as one object. "
            f"For {other}."
        )
    return numbered, remarks


@reduce(combine=_region_numbers, keeps=4)
def _number_regions(
    labels: Labels3D,
    valid: Valid,
    cuts: Labels3D | None = None,
    *,
    neighbours: Neighbours = 4,
    numbered: Numbered = False,
    mixed: Any = True,
    window: Window,
    context: Context = NO_IMAGE,
) -> Value:
    if numbered is True and cuts is not None:
        raise FlowtexError("a numbered object is never cut. Set either `numbered` or `split`.")
    pieces = _pieces(labels, valid, cuts, neighbours)
    shared, given = blocks.at_sides(pieces, window), None if cuts is None else cuts.data
    # Classified objects whose ids were cut down to their classes are plain classes again.
    named = context.classes and not (context.numbered and pieces.labels.max() >= CLASS_BASE)
    are_classes = not numbered or (numbered == "auto" and (named or cuts is not None))
    ids = np.unique(pieces.labels[:0] if are_classes else pieces.labels[1:])
    found = blocks.summarise(pieces, shared, window, takes_corners(neighbours), given)
    return found.assign(ids=("id", ids))


@node(
    blockwise=True, fit=_number_regions, unused=lambda split: () if split else ["cuts"], scratch=6
)
def connected_regions(
    labels: Labels3D,
    valid: Valid,
    borders: Value,
    cuts: Labels3D | None = None,
    *,
    neighbours: Neighbours = 4,
    numbered: Numbered = False,
    mixed: Any = True,
    split: bool = True,
    window: Window,
) -> Objects3D:
    """Number each connected region of one label, from 1 with no gaps.

    In a volume, regions are joined through depth. Label 0 and no data belong to no region, and
    keep regions apart.

    neighbours
        4 joins pixels that share a side, and 8 also those that share a corner. In a volume the
        same two choices are called 6 and 26, and either name will do.
    numbered
        Whether the labels already number objects. Then all the parts of one id are one object, and
        the objects are counted in the order of their ids. `auto` takes that to be so if flowtex
        made them as objects, or if they name no classes and have at least 8 ids with hardly more
        regions than ids. Objects that flowtex numbered keep their numbers, with any gaps.
    mixed
        If it is false or an empty list, a map of several classes is refused.
    split
        Whether the `cuts` that `necks` gives, if they are wired, keep pixels apart too.
    """
    if borders.attrs["as_given"]:
        return rewrap(labels, np.multiply(labels.data, valid.data, dtype=np.uint32))
    pieces = _pieces(labels, valid, cuts, neighbours)
    if len(ids := borders["ids"].data):
        number = ids.searchsorted(pieces.labels) + 1
    else:
        block = blocks.block_of(borders, window)
        first = np.arange(len(pieces.cells)) + borders["pieces_before"].data[block or 0]
        blocks.fill_shared(first, borders, "first", window)
        number = first - borders["absorbed"].data.searchsorted(first)
    number[0] = 0
    return rewrap(labels, number.astype(np.uint32)[pieces.numbers])


def _region_sizes(partials: Iterator[xr.Dataset], neighbours: Neighbours) -> xr.Dataset:
    joined = blocks.join_blocks(partials, takes_corners(neighbours))
    cells = np.bincount(joined.region, joined.cells)[joined.region]
    return joined.value(cells > joined.cells, cells=cells)


@reduce(combine=_region_sizes, keeps=4)
def _measure_regions(
    labels: Labels, valid: Valid, *, neighbours: Neighbours = 4, window: Window
) -> Value:
    pieces = _pieces(labels, valid, None, neighbours)
    shared = blocks.at_sides(pieces, window)
    return blocks.summarise(pieces, shared, window, takes_corners(neighbours))


@node(blockwise=True, fit=_measure_regions, scratch=6)
def region_area(
    labels: Labels, valid: Valid, borders: Value, *, neighbours: Neighbours = 4, window: Window
) -> Plane:
    """Give each pixel the area, in image pixels, of the connected region of one label around it.

    Label 0 and no data have area 0, and keep regions apart. A volume is taken plane by plane.

    neighbours
        4 joins pixels that share a side, and 8 also those that share a corner.
    """
    numbers, cells, _ = _pieces(labels, valid, None, neighbours)
    blocks.fill_shared(cells, borders, "cells", window)
    return rewrap(labels, (cells * window.step**2).astype(np.float32)[numbers])
