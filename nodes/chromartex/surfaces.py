"""Spread colour until it meets a boundary, as ChromARTex's feature contour system does."""

import math
from typing import Annotated

import numpy as np
from numba import njit
from pydantic import Field

from flowtex import Pixels, Plane, Planes, node, rewrap

from .boundaries import Gain


def _contraction(spread: float) -> float:
    """Return the largest share of the error that a plain sweep can leave, with any boundaries."""
    return 4 * spread**2 / (1 + 4 * spread**2)


def _sweeps(spread: float, tolerance: float) -> int:
    bound = _contraction(spread)
    return math.ceil(math.acosh(1 / tolerance) / math.acosh(1 / bound)) if bound else 0


@njit(nogil=True, cache=True, fastmath={"contract"})
def _relax(
    source: np.ndarray,
    east: np.ndarray,
    south: np.ndarray,
    share: np.ndarray,
    momenta: np.ndarray,
    states: np.ndarray,
) -> None:
    """Run Chebyshev-accelerated Jacobi sweeps, each on a window one cell smaller on every side.

    Sweep k overwrites `states[(k + 1) % 2]`. It runs one row behind sweep k - 1, so all sweeps
    share one trip through memory.
    """
    height, width = source.shape
    for front in range(1, height - 1):
        for k in range(min(len(momenta), (front + 1) // 2)):
            y, first, momentum = front - k, k + 1, momenta[k]
            now, result = states[k % 2], states[(k + 1) % 2, y, first:]
            above, below = now[y - 1, first:], now[y + 1, first:]
            left, right = now[y, k:], now[y, first + 1 :]
            up, down, back, on = (
                south[y - 1, first:],
                south[y, first:],
                east[y, k:],
                east[y, first:],
            )
            given, scale = source[y, first:], share[y, first:]
            for x in range(width - 2 * first):
                inflow = (
                    up[x] * above[x] + down[x] * below[x] + back[x] * left[x] + on[x] * right[x]
                )
                result[x] += momentum * ((given[x] + inflow) * scale[x] - result[x])


@node(halo=_sweeps, crops=True, scratch=4, cost=60)
def fill_in(
    signal: Planes,
    boundaries: Plane,
    *,
    spread: Annotated[Pixels, Field(le=256)] = 16.0,
    blocking: Gain = 100.0,
    threshold: Gain = 0.2,
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.01,
    discount: Gain = 0.0,
) -> Planes:
    """Diffuse each plane to its steady state, but not across boundaries.

    Over the four neighbours, F = (X + sum P F') / (1 + sum P). The permeability between two cells
    is P = spread^2 / (1 + blocking (Y + Y')), where Y is what `boundaries` has above `threshold`.
    Nothing flows over the image's edge.

    spread
        The distance, in pixels, over which a signal falls to 1 / e where there is no boundary.
    blocking
        How strongly boundaries resist. 0 ignores them.
    threshold
        Boundaries up to this strength do not resist at all.
    tolerance
        The share of the starting error, X less the steady state, that may remain, as a root mean
        square weighted by 1 + sum P. The halo is about 1.4 ln(2 / tolerance) spreads.
    discount
        Take a weighted mean, in which a cell's own signal counts 1 / (1 + discount Y). A filter
        that lies across a border answers to the border, and so describes neither side.
    """
    sweeps = _sweeps(spread, tolerance)
    momenta = np.ones(sweeps, np.float32)
    for k in range(1, sweeps):
        momenta[k] = 1 / (1 - _contraction(spread) ** 2 * momenta[k - 1] / (2 if k == 1 else 4))
    excess = np.maximum(boundaries.data - threshold, 0)
    walls = blocking * excess
    east, south = np.zeros((2, *walls.shape), np.float32)
    east[:, :-1] = spread**2 / (1 + walls[:, :-1] + walls[:, 1:])
    south[:-1] = spread**2 / (1 + walls[:-1] + walls[1:])
    share = 1 / (1 + east + south + np.roll(east, 1, 1) + np.roll(south, 1, 0))
    height, width = (size - 2 * sweeps for size in walls.shape)
    inner = np.s_[sweeps : sweeps + height, sweeps : sweeps + width]
    states = np.empty((2, *walls.shape), np.float32)

    def settled(source: np.ndarray) -> np.ndarray:
        states[:] = source
        _relax(source, east, south, share, momenta, states)
        return states[sweeps % 2][inner]

    weights, totals = np.ones(walls.shape, np.float32), np.float32(1)
    if discount:
        weights /= 1 + discount * excess
        # The steady state is at least a cell's own share. The floor keeps the error from 0.
        totals = np.maximum(settled(weights), (weights * share)[inner])
    out = np.empty((*signal.shape[:-2], height, width), np.float32)
    for index in np.ndindex(signal.shape[:-2]):
        np.divide(settled(np.multiply(signal.data[index], weights, order="C")), totals, out[index])
    return rewrap(signal, out)
