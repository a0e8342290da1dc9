"""Find the necks between touching objects, by a watershed of the distance to their edges."""

import itertools
import math
from typing import Annotated, Literal

import numba
import numpy as np
from pydantic import Field

from flowtex import WITH_UNIT, Area, Pixels, Valid, Window, node, rewrap
from flowtex_nodes.objects.merging import merged_labels, shared_borders
from flowtex_nodes.objects.pieces import CUTS, as_volume, contacts, pieces_of
from flowtex_nodes.objects.ports import Labels3D

_LEAST_NARROWING = 0.1
"""A neck must be narrower than the thinner part by this share, unless `depth` is given."""
_GRID_RIPPLE = 0.55
"""The pixel grid alone makes the distances along the middle of a straight rod ripple. After
`_between_pixels` the ripple is below this, so a shallower dent is no neck. Without that step it
would be up to 1.
"""


def _reach(reach: float, reach_3d: float, in_volume: bool) -> float:
    return reach_3d if in_volume else reach


@node(blockwise=True, halo=_reach, grid=1, scratch=12, cost=60)
def necks(
    labels: Labels3D,
    valid: Valid,
    *,
    depth: Literal["auto"] | Annotated[Pixels, Field(ge=1), WITH_UNIT] = "auto",
    reach: Annotated[Pixels, Field(ge=8)] = 128,
    reach_3d: Annotated[Pixels, Field(ge=8)] = 48,
    pinhole: Pixels = 5,
    min_area: Area = 0,
    window: Window,
) -> Labels3D:
    """Find where to cut a region of one label into rounder parts, for `connected_regions`.

    Every pixel climbs the distance from its region's edge to a summit. Two summits belong to two
    objects if the pass between them lies more than `depth` below the lower one. A cut runs between
    pixels and takes none away. Its bit 1 parts a pixel from the one to its left, 2 from the one
    above, and 4 from the one in the plane before.

    depth
        How much narrower than the thinner part a neck must be on each side, in pixels or such as
        `1um`. `auto` asks for a tenth of that part's radius, and for more than the pixel grid could
        cause, which suits objects of any size.
    reach
        How far around itself a block looks. A clump up to this size is cut as on the whole image,
        wherever it lies. No neck wider than this is cut.
    reach_3d
        The same in a volume, where it costs far more memory and time.
    pinhole
        A hole that is no larger than a square or cube of this side is no edge of its object.
    min_area
        No smaller part is cut off. `--min-area` sets it.
    """
    on_image = (window.box & window.whole).within(window.box)
    ids = np.where(valid.data[on_image], labels.data[on_image], 0)
    in_volume = "z" in labels.dims
    steps = np.array([window.aspect if in_volume else 1, 1, 1], np.float32)
    # In a volume, each length comes as one for each of z, y and x.
    reach = np.ravel(_reach(reach, reach_3d, in_volume))[-1]
    hole = np.broadcast_to(pinhole, ids.ndim).clip(min=1).prod() if np.any(pinhole) else 0
    solid = as_volume(_fill_holes(ids, hole), np.uint32)
    height = distances(solid, steps, math.ceil(reach / 2))
    if depth == "auto":
        height = height if in_volume else _between_pixels(height)
        parts = watershed(solid, height, steps, 1 if in_volume else _GRID_RIPPLE, _LEAST_NARROWING)
    else:
        parts = watershed(solid, height, steps, np.ravel(depth)[-1])
    # A pinhole may be an object of another label, which is not to be cut.
    ids = np.where(solid == ids, solid, 0)
    if min_area:
        parts = _merge_basins(parts, ids, height, -math.inf, -1, min_area)
    cuts = np.zeros(labels.shape, np.uint8)
    cuts[on_image] = cuts_between(parts, ids).reshape(cuts[on_image].shape)
    return rewrap(labels, cuts)


def watershed(
    ids: np.ndarray, height: np.ndarray, steps: np.ndarray, depth: float, share: float = 0
) -> np.ndarray:
    """Number the parts of a volume's regions, one for each summit that is over `depth` high.

    A summit's height counts from the highest pass that leads to a higher one. It must also have
    this `share` of its whole height above that pass. `steps` has a cell's size along z, y and x.
    """
    return _merge_basins(_summits(ids, height, steps), ids, height, depth, share, 0)


def cuts_between(parts: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return the cuts that keep apart the parts of one id, in a volume."""
    cuts = np.zeros(ids.shape, np.uint8)
    for axis, bit in enumerate(CUTS):
        own, part, cut = (np.moveaxis(each, axis, 0) for each in (ids, parts, cuts))
        cut[1:] |= ((part[1:] != part[:-1]) & (own[1:] == own[:-1]) & (own[1:] > 0)) * np.uint8(bit)
    return cuts


def _between_pixels(height: np.ndarray) -> np.ndarray:
    """Give each pixel the highest of the heights at its four corners.

    The middle of an object whose width is even lies between pixels, where their centres miss it.
    """
    padded = np.pad(height, ((0, 0), (1, 1), (1, 1)), "edge")
    sums = padded[:, 1:] + padded[:, :-1]
    corners = (sums[..., 1:] + sums[..., :-1]) / 4
    highest = np.maximum(corners[:, 1:], corners[:, :-1])
    return np.maximum(highest[..., 1:], highest[..., :-1]) * (height > 0)


def _fill_holes(ids: np.ndarray, most_cells: float) -> np.ndarray:
    """Give small holes the id around them. Small objects amid the background stay."""
    pieces = pieces_of(ids, np.ones(ids.shape, bool))
    small = pieces.cells <= most_cells
    around = merged_labels(pieces.labels, small, shared_borders(pieces, small))
    return np.where(around > 0, around, pieces.labels)[pieces.numbers]


def _merge_basins(
    parts: np.ndarray,
    ids: np.ndarray,
    height: np.ndarray,
    depth: float,
    share: float,
    min_area: float,
) -> np.ndarray:
    """Unite the connected parts of one id that are too shallow or too small to stand alone."""
    basins, cells, _ = pieces_of(parts, ids > 0)
    one, other = contacts(basins)
    alike = ids.ravel()[one] == ids.ravel()[other]
    one, other = one[alike], other[alike]
    passes = np.minimum(height.ravel()[one], height.ravel()[other])
    order = np.argsort(-passes, kind="stable")
    pairs = np.stack([basins.ravel()[one[order]], basins.ravel()[other[order]]])
    limits = float(depth), float(share), float(min_area)
    return _unite_basins(basins.ravel(), height.ravel(), cells, pairs, passes[order], *limits)[
        basins
    ]


def distances(ids: np.ndarray, steps: np.ndarray, most: float) -> np.ndarray:
    """Measure from each labelled pixel to the nearest one of another id, up to `most`."""
    squares = _squares_down(ids, steps[1], np.float32(most))
    rows = -1, ids.shape[2]
    squares = _squares_along(ids.reshape(rows), squares.reshape(rows), 1, steps[2])
    if len(ids) > 1:
        # Each line is a section through z and x, in which the next plane is one row further.
        sections = (
            as_volume(each.reshape(ids.shape).swapaxes(0, 1), each.dtype) for each in (ids, squares)
        )
        lines, known = (each.reshape(len(each), -1) for each in sections)
        squares = _squares_along(lines, known.copy(), ids.shape[2], steps[0])
        squares = squares.reshape(len(lines), *rows).swapaxes(0, 1).copy()
    return np.sqrt(squares, out=squares).reshape(ids.shape)


@numba.njit(nogil=True, cache=True)
def _squares_down(ids: np.ndarray, step: np.float32, most: np.float32) -> np.ndarray:
    """Return the squared distance to another id within each pixel's own column."""
    away = np.full(ids.shape, most, np.float32)
    for z in range(len(ids)):
        own, found = ids[z], away[z]
        for y in range(1, len(own)):
            for x in range(own.shape[1]):
                above = found[y - 1, x] + step if own[y, x] == own[y - 1, x] else step
                found[y, x] = min(above, most)
        for y in range(len(own) - 2, -1, -1):
            for x in range(own.shape[1]):
                below = found[y + 1, x] + step if own[y, x] == own[y + 1, x] else step
                found[y, x] = min(found[y, x], below)
        for y, x in np.ndindex(own.shape):
            found[y, x] = found[y, x] * found[y, x] if own[y, x] else 0
    return away


@numba.njit(nogil=True, cache=True)
def _squares_along(
    ids: np.ndarray, squares: np.ndarray, stride: int, step: np.float32
) -> np.ndarray:
    """Extend squared distances by an axis along which neighbours lie `stride` apart in a line."""
    found, length, zero = squares.copy(), ids.shape[1], np.float32(0)
    for line in range(len(ids)):
        for shift in range(stride, length, stride):
            along, further = (np.float32(shift // stride) * step) ** 2, 0
            for here, there in ((0, shift), (shift, 0)):
                own, best = ids[line, here:], found[line, here:]
                other, rest = ids[line, there:], squares[line, there:]
                for x in range(length - shift):
                    further |= best[x] > along
                    offer = along + (rest[x] if own[x] == other[x] else zero)
                    best[x] = offer if offer < best[x] else best[x]
            if not further:
                break
    return found


def _summits(ids: np.ndarray, height: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Give each pixel a number for the summit that it climbs to."""
    moves = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    moves = moves[moves.any(axis=1) & ((moves[:, 0] == 0) | (len(ids) > 1))]
    # A margin of no label spares the kernel from checking bounds.
    margins = [(int(size > 1 or axis > 0),) * 2 for axis, size in enumerate(ids.shape)]
    padded = np.pad(ids, margins)
    offsets = moves * (np.array(padded.strides) // padded.itemsize)
    inverse_lengths = 1 / np.linalg.norm(moves * steps, axis=1)
    summits = _climb(padded.ravel(), np.pad(height, margins).ravel(), offsets, inverse_lengths)
    inner = (
        slice(margin, margin + size) for (margin, _), size in zip(margins, ids.shape, strict=True)
    )
    return summits.reshape(padded.shape)[tuple(inner)]


@numba.njit(nogil=True, cache=True)
def _climb(
    ids: np.ndarray, height: np.ndarray, moves: np.ndarray, inverse_lengths: np.ndarray
) -> np.ndarray:
    """Find each pixel's steepest move uphill. On level ground, it moves to an earlier pixel.

    `moves` has each move's flat offset along each axis.
    """
    step, offsets = np.arange(ids.size, dtype=np.uint32), moves.sum(axis=1)
    for here in range(ids.size):
        label, steepest, best = ids[here], 0.0, here
        for move in range(len(moves) if label else 0):
            there = here + offsets[move]
            slope = (height[np.uintp(there)] - height[here]) * inverse_lengths[move]
            if slope > steepest or (slope == steepest and there < best):
                # A diagonal move must not jump a gap in the region.
                z, y, x = here + moves[move, 0], here + moves[move, 1], here + moves[move, 2]
                if label == ids[there] == ids[z] == ids[y] == ids[x]:
                    steepest, best = slope, there
        step[here] = best
    for pixel in range(ids.size):
        summit = step[pixel]
        while step[summit] != summit:
            summit = step[summit]
        on_the_way = np.uint32(pixel)
        while step[on_the_way] != summit:
            further = step[on_the_way]
            step[on_the_way], on_the_way = summit, further
    return step


@numba.njit(nogil=True, cache=True)
def _unite_basins(
    basins: np.ndarray,
    height: np.ndarray,
    cells: np.ndarray,
    pairs: np.ndarray,
    passes: np.ndarray,
    depth: float,
    share: float,
    min_area: float,
) -> np.ndarray:
    """Return the part that each basin ends in. `pairs` come from the highest pass down."""
    top, part = np.zeros(len(cells), np.float32), np.arange(len(cells), dtype=np.uint32)
    for pixel in range(len(basins)):
        top[basins[pixel]] = max(top[basins[pixel]], height[pixel])
    for pair in range(len(passes)):
        one, other = part[pairs[0, pair]], part[pairs[1, pair]]
        while part[one] != one:
            one = part[one]
        while part[other] != other:
            other = part[other]
        lower = min(top[one], top[other])
        shallow = lower - passes[pair] <= max(depth, share * lower) + 1e-4
        if one != other and (shallow or min(cells[one], cells[other]) < min_area):
            first = min(one, other)
            top[first], cells[first] = max(top[one], top[other]), cells[one] + cells[other]
            part[one] = part[other] = part[pairs[0, pair]] = part[pairs[1, pair]] = first
    for basin in range(len(part)):  # Each points to an earlier one, which is settled.
        part[basin] = part[part[basin]]
    return part
