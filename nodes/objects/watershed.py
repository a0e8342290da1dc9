"""Finding the necks between touching objects, by a watershed of the distance to their edges."""

import math
from typing import Annotated

import numba
import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Labels, Pixels, Valid, Window, node
from flowtex_nodes.objects.pieces import FROM_ABOVE, FROM_LEFT, contacts, pieces_of


@node(blockwise=True, halo=lambda reach: reach, grid=1, scratch=12, cost=60)
def necks(
    labels: Labels,
    valid: Valid,
    *,
    depth: Annotated[Pixels, Field(ge=1)] = 1.0,
    reach: Annotated[Pixels, Field(ge=8)] = 128,
    window: Window,
) -> Labels:
    """Where to cut a region of one label into rounder parts, for `connected_regions`.

    Every pixel climbs the distance from its region's edge to a summit. Two summits belong to two
    objects if the pass between them lies more than `depth` below the lower one. A cut runs between
    pixels and takes none away: 1 parts a pixel from the one to its left, and 2 from the one above.

    depth
        How much narrower than the thinner part a neck must be, on each side. Raise it to cut less.
    reach
        How far around itself a block looks. A clump up to this size is cut as on the whole image,
        wherever it lies. No neck wider than this is cut.
    """
    on_image = (window.box & window.whole).within(window.box)
    ids = np.where(valid.data[on_image], labels.data[on_image], 0).astype(np.uint32)
    height = _distances(ids, math.ceil(reach / 2))
    basins, cells = pieces_of(_summits(ids, height), ids > 0)
    one, other = contacts(basins)
    alike = ids.ravel()[one] == ids.ravel()[other]
    one, other = one[alike], other[alike]
    passes = np.minimum(height.ravel()[one], height.ravel()[other])
    order = np.argsort(-passes, kind="stable")
    pairs = np.stack([basins.ravel()[one], basins.ravel()[other]])
    part = _united(basins, height, len(cells), pairs[:, order].copy(), passes[order], float(depth))
    cut = part[pairs[0]] != part[pairs[1]]
    below = other - one == ids.shape[1]
    cuts = np.zeros(ids.size, np.uint8)
    cuts[other[cut & ~below]] |= FROM_LEFT
    cuts[other[cut & below]] |= FROM_ABOVE
    result = np.zeros(labels.shape, np.uint8)
    result[on_image] = cuts.reshape(ids.shape)
    return xr.DataArray(result, dims=("y", "x"))


@numba.njit(nogil=True, cache=True)
def _distances(ids: np.ndarray, most: int) -> np.ndarray:
    """From each labelled pixel to the nearest with another id, up to `most`."""
    height, width = ids.shape
    upright = np.full((height, width), most, np.int32)
    for y in range(1, height):
        for x in range(width):
            upright[y, x] = min(upright[y - 1, x] + 1, most) if ids[y, x] == ids[y - 1, x] else 1
    for y in range(height - 2, -1, -1):
        for x in range(width):
            below = upright[y + 1, x] + 1 if ids[y, x] == ids[y + 1, x] else 1
            upright[y, x] = min(upright[y, x], below)
    distances = np.zeros((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            label, best, away = ids[y, x], upright[y, x] ** 2, 1
            while label and away * away < best:
                for beside in (x - away, x + away):
                    if 0 <= beside < width:
                        rise = upright[y, beside] if ids[y, beside] == label else 0
                        best = min(best, away * away + rise * rise)
                away += 1
            distances[y, x] = math.sqrt(best) if label else 0
    return distances


@numba.njit(nogil=True, cache=True)
def _summits(ids: np.ndarray, height: np.ndarray) -> np.ndarray:
    """The flat index of the pixel that each climbs to. On the level, it moves to an earlier one."""
    rows, width = ids.shape
    step = np.arange(ids.size, dtype=np.uint32)
    for y in range(rows):
        for x in range(width):
            steepest, here = 0.0, y * width + x
            for row in range(max(y - 1, 0), min(y + 2, rows) if ids[y, x] else 0):
                for column in range(max(x - 1, 0), min(x + 2, width)):
                    if not ids[y, x] == ids[row, column] == ids[row, x] == ids[y, column]:
                        continue
                    slope = height[row, column] - height[y, x]
                    slope *= 1.0 if row == y or column == x else math.sqrt(0.5)
                    there = row * width + column
                    if slope > steepest or (slope == steepest and there < step[here]):
                        steepest, step[here] = slope, there
    for pixel in range(ids.size):
        summit = step[pixel]
        while step[summit] != summit:
            summit = step[summit]
        on_the_way = np.uint32(pixel)
        while step[on_the_way] != summit:
            further = step[on_the_way]
            step[on_the_way], on_the_way = summit, further
    return step.reshape(rows, width)


@numba.njit(nogil=True, cache=True)
def _united(
    basins: np.ndarray,
    height: np.ndarray,
    count: int,
    pairs: np.ndarray,
    passes: np.ndarray,
    depth: float,
) -> np.ndarray:
    """The part that each basin ends in, when `pairs` are taken from the highest pass down."""
    top, part = np.zeros(count, np.float32), np.arange(count)
    for y in range(basins.shape[0]):
        for x in range(basins.shape[1]):
            top[basins[y, x]] = max(top[basins[y, x]], height[y, x])
    for pair in range(len(passes)):
        one, other = part[pairs[0, pair]], part[pairs[1, pair]]
        while part[one] != one:
            one = part[one]
        while part[other] != other:
            other = part[other]
        if min(top[one], top[other]) - passes[pair] <= depth + 1e-4:
            first = min(one, other)
            top[first] = max(top[one], top[other])
            part[one] = part[other] = part[pairs[0, pair]] = part[pairs[1, pair]] = first
    for basin in range(count):  # Each points to an earlier one, which is settled.
        part[basin] = part[part[basin]]
    return part
