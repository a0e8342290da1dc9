"""Evidence that is shared among the places which a network finds alike."""

from typing import Annotated

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import Planes, node, rewrap

from ..features import Step


@node(grid=lambda step: step, halo=lambda reach: reach, crops=True)
def pool_alike(
    image: Planes,
    features: Planes,
    *,
    step: Step = 32,
    reach: Annotated[int, Field(ge=1, le=16)] = 6,
    strictness: Annotated[float, Field(ge=0)] = 5.0,
) -> Planes:
    """Average each plane, such as a class's log odds, over the cells nearby with like features.

    One cell's answer is noisy, and a plain blur would mix the classes. A neighbour at distance r
    weighs exp(-2 r^2 / reach^2 - strictness d / mean d), where d is the squared distance between
    their features. The mean is over the same neighbours, so any network's features will do.

    step
        The grid that the inputs meet on, in pixels: that of the features.
    reach
        How far the neighbours lie, in cells, along the rows and along the columns.
    strictness
        0 is a plain blur. The higher it is, the more each cell keeps to its own answer.
    """
    bell = np.exp(-2 * np.linspace(-1, 1, 2 * reach + 1, dtype=np.float32) ** 2)
    pooled = _pooled(_planes(image), _planes(features), np.outer(bell, bell), strictness)
    return rewrap(image, pooled.reshape(*image.shape[:-2], *pooled.shape[1:]))


def _planes(raster: xr.DataArray) -> np.ndarray:
    return np.ascontiguousarray(raster.data.reshape(-1, *raster.shape[-2:]))


@njit(nogil=True, cache=True, error_model="numpy")
def _pooled(
    planes: np.ndarray, features: np.ndarray, nearness: np.ndarray, strictness: float
) -> np.ndarray:
    side = len(nearness)
    height, width = planes.shape[1] - side + 1, planes.shape[2] - side + 1
    pooled = np.zeros((len(planes), height, width), np.float32)
    for y in range(height):
        distances = _distances(features, y, side)
        for x in range(width):
            own = distances[:, :, x]
            typical = max((nearness * own).sum() / nearness.sum(), 1e-30)
            weights = nearness * np.exp(-strictness / typical * own)
            weights /= weights.sum()
            for n in range(len(planes)):
                pooled[n, y, x] = (weights * planes[n, y : y + side, x : x + side]).sum()
    return pooled


@njit(nogil=True, cache=True)
def _distances(features: np.ndarray, top: int, side: int) -> np.ndarray:
    """`(side, side, x)`: squared, from the middle of each square along a row to its other cells."""
    middle, width = side // 2, features.shape[2] - side + 1
    distances = np.zeros((side, side, width), np.float32)
    for plane in features:
        here = plane[top + middle, middle:]
        for down in range(side):
            for across in range(side):
                there, sums = plane[top + down, across:], distances[down, across]
                for x in range(width):
                    sums[x] += (there[x] - here[x]) * (there[x] - here[x])
    return distances
