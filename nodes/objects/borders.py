"""What each pixel adds to its object's perimeter."""

import math
from typing import NamedTuple

import numba
import numpy as np
import xarray as xr

from flowtex import Labels, Objects, Plane, Valid, Window, node

_LENGTHS = np.zeros((5, 5), np.float32)
"""By how many of a border pixel's neighbours are on the border too: at its sides, and corners."""
_LENGTHS[2:4, :3] = 1
_LENGTHS[[0, 1], [2, 3]] = math.sqrt(2)
_LENGTHS[1, 1:3] = (1 + math.sqrt(2)) / 2


class Borders(NamedTuple):
    length: Plane
    at_edge: Labels


@node(halo=2, crops=True, grid=1)
def object_borders(objects: Objects, valid: Valid, *, window: Window) -> Borders:
    """Each pixel's share of its object's perimeter, and whether the image or its data end there.

    The perimeter is a line through the centres of an object's outermost pixels, around its holes
    too, as scikit-image's `perimeter` measures it.
    """
    on_image = (window.box & window.whole).within(window.box)
    seen = np.zeros(objects.shape, bool)
    seen[on_image] = valid.data[on_image]
    ids = np.multiply(objects.data, seen, dtype=np.uint32, order="C")
    return Borders(*(xr.DataArray(each, dims=("y", "x")) for each in _borders(ids, seen, _LENGTHS)))


@numba.njit(nogil=True, cache=True)
def _borders(
    ids: np.ndarray, seen: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    height, width = ids.shape
    rim = np.zeros((height, width), np.uint32)
    for y in range(1, height - 1):
        above, row, below, out = ids[y - 1, 1:], ids[y], ids[y + 1, 1:], rim[y, 1:]
        for x in range(width - 2):
            own = row[x + 1]
            inner = (above[x] == own) & (below[x] == own) & (row[x] == own) & (row[x + 2] == own)
            out[x] = 0 if inner else own
    length = np.zeros((height - 4, width - 4), np.float32)
    at_edge = np.zeros((height - 4, width - 4), np.uint8)
    for y in range(2, height - 2):
        for x in range(2, width - 2):
            own, sides, corners = rim[y, x], 0, 0
            if not own:
                continue
            for down, across in ((-1, 0), (0, 1), (1, 0), (0, -1)):
                if rim[y + down, x + across] == own:
                    sides += 1
                if rim[y + down + across, x + across - down] == own:
                    corners += 1
                if not seen[y + down, x + across]:
                    at_edge[y - 2, x - 2] = 1
            length[y - 2, x - 2] = lengths[sides, corners]
    return length, at_edge
