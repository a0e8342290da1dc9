"""What the compiled kernels' callers share."""

import numpy as np


def read_only(data: np.ndarray) -> np.ndarray:
    """Return `data` as contiguous, read-only float32, so that numba compiles a kernel only once."""
    data = np.ascontiguousarray(data, np.float32).view()
    data.flags.writeable = False
    return data
