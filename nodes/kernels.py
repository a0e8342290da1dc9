"""What the compiled kernels' callers share."""

import numpy as np


def read_only(data: np.ndarray) -> np.ndarray:
    """`data` as contiguous, read-only float32: one type to numba, so a kernel compiles once."""
    data = np.ascontiguousarray(data, np.float32).view()
    data.flags.writeable = False
    return data
