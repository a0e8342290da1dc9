"""One-dimensional filter passes."""

import numpy as np


def separable(data: np.ndarray, down: np.ndarray, across: np.ndarray, stride: int) -> np.ndarray:
    """Correlate the last two axes, keeping every `stride`-th result that the taps cover whole."""
    for axis, taps in ((-2, down), (-1, across)):
        windows = np.lib.stride_tricks.sliding_window_view(data, len(taps), axis)
        windows = windows[..., ::stride, :, :] if axis == -2 else windows[..., ::stride, :]
        data = np.einsum("...t,t", windows, taps.astype(np.float32))
    return data
