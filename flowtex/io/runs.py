"""Count labels by their runs of equal values, which is far quicker than pixel by pixel."""

from typing import Any

import numpy as np


def runs(*lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and length of each stretch along which none of the 1-D `lines` changes."""
    fresh = np.zeros(lines[0].size, bool)
    fresh[:1] = True
    for line in lines:
        fresh[1:] |= line[1:] != line[:-1]
    starts = np.flatnonzero(fresh)
    return starts, np.diff(starts, append=fresh.size)


def totals(values: np.ndarray, weights: np.ndarray | None = None) -> dict[int, Any]:
    """Count each value of a 1-D array, or add up the weights of its pixels."""
    starts, lengths = runs(values)
    found, which = np.unique(values[starts], return_inverse=True)
    amounts = lengths if weights is None else np.add.reduceat(weights, starts)
    sums = np.bincount(which, amounts).astype(amounts.dtype)
    return dict(zip(found.tolist(), sums.tolist(), strict=True))
