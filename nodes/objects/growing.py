"""Grow objects into the background around them, as nuclei are grown into cells."""

import math
from typing import Annotated, NamedTuple

import numba
import numpy as np
from pydantic import Field

from flowtex import WITH_UNIT, Pixels, Valid, node, rewrap
from flowtex_nodes.objects.ports import Objects3D

_LIMIT = 2**30
"""Squared distances are compared as integers. They are scaled so that the farthest that an
object may grow is about this.
"""


class Grown(NamedTuple):
    cells: Objects3D
    rings: Objects3D


@node(halo=lambda distance: math.floor(distance), grid=1, scratch=4)
def grow_objects(
    objects: Objects3D, valid: Valid, *, distance: Annotated[Pixels, Field(le=256), WITH_UNIT] = 5
) -> Grown:
    """Grow each object into the background around it, as a nucleus is grown into a cell.

    A pixel joins the nearest object, and of two as near the one with the lower number. `cells` are
    the grown objects, and `rings` are what they have gained. Both keep the objects' numbers.

    distance
        How far the objects grow: up to 256 pixels, or a length such as `5um`.
    """
    ids, reaches = objects.data * valid.data, np.broadcast_to(distance, objects.ndim).tolist()
    # A pixel's key is its squared distance and then the object's number, so the least key wins.
    keys = np.where(ids > 0, ids.astype(np.uint64), np.uint64(_LIMIT + 1) << 32).ravel()
    pixel, stride = _LIMIT // max(math.ceil(reaches[-1] ** 2), 1), 1
    for size, reach in zip(ids.shape[::-1], reaches[::-1], strict=True):
        if reach >= 1:
            steps = np.arange(1, math.floor(reach) + 1) * reaches[-1] / reach
            keys = _least_along(keys, stride, np.rint(steps**2 * pixel).astype(np.uint64) << 32)
        stride *= size
    near = (keys >> 32 <= round(reaches[-1] ** 2 * pixel)).reshape(ids.shape)
    cells = keys.astype(np.uint32).reshape(ids.shape) * (near & (valid.data > 0))
    return Grown(rewrap(objects, cells), rewrap(objects, cells * (ids == 0)))


@numba.njit(nogil=True, cache=True)
def _least_along(keys: np.ndarray, stride: int, costs: np.ndarray) -> np.ndarray:
    """Take for each pixel the least of its neighbours' keys along one axis, plus their `costs`.

    An offer that wraps around the end of a row reaches only the halo, which is trimmed.
    """
    least = keys.copy()
    for start in range(0, len(keys), 2048):  # So much stays in the processor's cache.
        for step, cost in enumerate(costs):
            for shift in (-(step + 1) * stride, (step + 1) * stride):
                first, last = max(start, -shift), min(start + 2048, len(keys) - max(shift, 0))
                own, offers = least[first:], keys[first + shift :]
                for index in range(last - first):
                    own[index] = min(own[index], offers[index] + cost)
    return least
