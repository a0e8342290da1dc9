"""Find what each pixel adds to its object's perimeter or, in a volume, to its surface."""

import itertools
import math
from functools import cache
from typing import NamedTuple

import numba
import numpy as np

from flowtex import Plane, Valid, Window, node, rewrap
from flowtex_nodes.objects.ports import Labels3D, Objects3D

_LENGTHS = np.zeros((5, 5), np.float32)
"""This gives the length that a border pixel adds. It is indexed by how many of the pixels at its
sides, and how many at its corners, are on the border too."""
_LENGTHS[2:4, :3] = 1
_LENGTHS[[0, 1], [2, 3]] = math.sqrt(2)
_LENGTHS[1, 1:3] = (1 + math.sqrt(2)) / 2
_NEIGHBOURS = np.array([each for each in itertools.product((-1, 0, 1), repeat=3) if any(each)])


class Borders(NamedTuple):
    length: Plane
    at_edge: Labels3D


@node(halo=lambda in_volume: 1 if in_volume else 2, crops=True, grid=1)
def object_borders(objects: Objects3D, valid: Valid, *, window: Window) -> Borders:
    """Give each pixel its share of its object's border, and whether the data end beside it.

    In a picture, the perimeter is a line through the centres of an object's outermost pixels,
    around its holes too, as scikit-image's `perimeter` measures it. In a volume, the surface comes
    from Crofton's formula, which counts how often lines in 13 directions cross it.
    """
    on_image = (window.box & window.whole).within(window.box)
    seen = np.zeros(objects.shape, bool)
    seen[on_image] = valid.data[on_image]
    ids = np.multiply(objects.data, seen, dtype=np.uint32, order="C")
    if "z" in objects.dims:
        found = _surfaces(ids, seen, _NEIGHBOURS, _crofton_weights(window.aspect))
    else:
        found = _perimeters(ids, seen, _LENGTHS)
    return Borders(*(rewrap(objects, each) for each in found))


@cache
def _crofton_weights(aspect: float) -> np.ndarray:
    """Return the surface, in square pixels, for which a crossing to each neighbour stands.

    Each direction is weighted by its Voronoi cell on the sphere. Each line in that direction stands
    for an area, which is a voxel's volume divided by the length of the step.
    """
    from scipy.spatial import SphericalVoronoi

    steps = _NEIGHBOURS * [aspect, 1, 1]
    lengths = np.linalg.norm(steps, axis=1)
    shares = SphericalVoronoi(steps / lengths[:, None]).calculate_areas() / (4 * np.pi)
    return (4 * shares * aspect / lengths).astype(np.float32)


@numba.njit(nogil=True, cache=True)
def _surfaces(
    ids: np.ndarray, seen: np.ndarray, neighbours: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    shape = ids.shape[0] - 2, ids.shape[1] - 2, ids.shape[2] - 2
    surface, at_edge = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
    for z, y in np.ndindex(shape[:2]):
        own, sums, ends = ids[z + 1, y + 1, 1:-1], surface[z, y], at_edge[z, y]
        for index in range(len(neighbours) if own.any() else 0):
            deeper, down, across = neighbours[index]
            beside, weight = (z + 1 + deeper, y + 1 + down, slice(1 + across, None)), weights[index]
            other, known = ids[beside], seen[beside]
            for x in range(len(own)):
                sums[x] += weight if (own[x] != other[x]) & (own[x] != 0) else np.float32(0)
            for x in range(len(own) if abs(deeper) + abs(down) + abs(across) == 1 else 0):
                ends[x] |= (own[x] != 0) & ~known[x]
    return surface, at_edge


@numba.njit(nogil=True, cache=True)
def _perimeters(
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
