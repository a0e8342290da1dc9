"""Smoothing class scores among the nearby cells whose features are similar."""

from typing import Annotated

import numpy as np
from numba import njit
from pydantic import Field

from flowtex import Planes, node, rewrap

from .features import CellStep


@node(grid=lambda step: step, halo=lambda reach: reach, crops=True)
def pool_alike(
    image: Planes,
    features: Planes,
    *,
    step: CellStep = 24,
    reach: Annotated[int, Field(ge=1, le=16)] = 6,
    strictness: Annotated[float, Field(ge=0)] = 4.0,
) -> Planes:
    """Average each plane, such as a class's log odds, over the cells nearby with like features.

    One cell's prediction is noisy, and a plain blur would mix the classes. A neighbour at distance
    r weighs exp(-2 r^2 / reach^2 - strictness d / mean d), where d is the squared distance between
    their features. The mean is over the same neighbours, so any network's features will do.

    step
        The grid that the inputs meet on, in pixels: that of the features.
    reach
        How far the neighbours lie, in cells, along the rows and along the columns.
    strictness
        0 is a plain blur. The higher it is, the less a neighbour with other features counts.
    """
    bell = np.exp(-2 * np.linspace(-1, 1, 2 * reach + 1, dtype=np.float32) ** 2)
    planes = np.ascontiguousarray(image.data.reshape(-1, *image.shape[-2:]))
    vectors = features.data.reshape(-1, *features.shape[-2:]).transpose(1, 2, 0).copy()
    pooled = _pooled(planes, vectors, np.outer(bell, bell), strictness)
    return rewrap(image, pooled.reshape(*image.shape[:-2], *pooled.shape[1:]))


@njit(nogil=True, cache=True, error_model="numpy")
def _pooled(
    planes: np.ndarray, vectors: np.ndarray, nearness: np.ndarray, strictness: float
) -> np.ndarray:
    side = len(nearness)
    height, width = planes.shape[1] - side + 1, planes.shape[2] - side + 1
    pooled = np.empty((len(planes), height, width), np.float32)
    distances, nearness = np.empty((width, side, side), np.float32), nearness / nearness.sum()
    for y in range(height):
        # A row of neighbours at a time, as it then stays in the cache.
        for down, x, across in np.ndindex(side, width, side):
            here, there = vectors[y + side // 2, x + side // 2], vectors[y + down, x + across]
            distances[x, down, across] = _squared_distance(here, there)
        for x in range(width):
            typical = max((nearness * distances[x]).sum(), 1e-30)
            weights = nearness * np.exp(np.float32(-strictness / typical) * distances[x])
            weights /= weights.sum()
            for n in range(len(planes)):
                pooled[n, y, x] = (weights * planes[n, y : y + side, x : x + side]).sum()
    return pooled


@njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def _squared_distance(a: np.ndarray, b: np.ndarray) -> np.float32:
    total = np.float32(0)
    for n in range(len(a)):
        total += (a[n] - b[n]) * (a[n] - b[n])
    return total
