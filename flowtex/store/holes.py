"""Filling no data with a mirror of the valid pixels beside it, so that filters see no edge.

A smooth fill would avoid an edge in brightness but make one in texture. Each hole looks along its
row and column for the nearest valid pixel and mirrors what lies behind that, which at a straight
border is exactly what happens at the image's edge. A second pass fills the corners.
"""

import numpy as np
from numba import njit

REACH = 160
"""How far into a hole a pass fills. What no pass reaches is 0."""
DEPTH = 96
"""How many valid pixels a mirror shows before it repeats."""
PASSES = 2
MARGIN = PASSES * (REACH + DEPTH)
"""The pixels around a window that its fill depends on."""


def filled(pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
    pixels, known = (
        np.where(valid, pixels, 0).astype(np.float32, order="C"),
        np.array(valid, order="C"),
    )
    for _ in range(PASSES):
        across = _mirrors(known)
        down = _mirrors(np.ascontiguousarray(known.T))
        _copy_nearest(pixels, known, across, down)
    return pixels


@njit(nogil=True, cache=True)
def _mirrors(known: np.ndarray) -> np.ndarray:
    """Find along each hole's row the distance to data, or 0 for none, and the offset to copy."""
    height, width = known.shape
    found = np.zeros((height, width, 2), np.int16)
    for y in range(height):
        for sense in (1, -1):
            run, gap = 0, 0
            for i in range(width):
                x = i if sense == 1 else width - 1 - i
                if known[y, x]:
                    run, gap = 1 if gap else min(run + 1, DEPTH), 0
                    continue
                gap += 1
                if run and gap <= REACH and (found[y, x, 0] == 0 or gap < found[y, x, 0]):
                    behind = (gap - 1) % (2 * run)
                    found[y, x, 0] = gap
                    found[y, x, 1] = -sense * (gap + min(behind, 2 * run - 1 - behind))
    return found


@njit(nogil=True, cache=True)
def _copy_nearest(
    pixels: np.ndarray, known: np.ndarray, across: np.ndarray, down: np.ndarray
) -> None:
    for y in range(known.shape[0]):
        for x in range(known.shape[1]):
            sideways, vertical = across[y, x, 0], down[x, y, 0]
            if sideways and (not vertical or sideways <= vertical):
                row, column = y, x + across[y, x, 1]
            elif vertical:
                row, column = y + down[x, y, 1], x
            else:
                continue
            for channel in range(pixels.shape[0]):
                pixels[channel, y, x] = pixels[channel, row, column]
            known[y, x] = True
