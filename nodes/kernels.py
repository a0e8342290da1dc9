"""Small helpers that the compiled kernels of several subjects share."""

import numpy as np
from numba import njit


def read_only(data: np.ndarray) -> np.ndarray:
    """Return `data` as contiguous, read-only float32, so that numba compiles a kernel only once."""
    data = np.ascontiguousarray(data, np.float32).view()
    data.flags.writeable = False
    return data


@njit(nogil=True, cache=True)
def add_by_group(table: np.ndarray, groups: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Add each row of `table` to its group's row of `totals`, and return `totals`."""
    for row in range(len(table)):
        values, total = table[row], totals[groups[row]]
        for n in range(len(values)):
            total[n] += values[n]
    return totals
