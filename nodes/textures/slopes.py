"""Remove smooth signals, such as the height of terrain, from the colour channels.

Such a signal has no borders. But it has so little noise that it would dominate the other features.
"""

import numpy as np
import scipy

SLOPING = 0.15
"""A signal counts as smooth if over this share of its change lies on steady slopes.

That share is 0.03 in noise, seldom over 0.1 in a photograph, and up to 0.9 in terrain.
"""
LEAST = 1e-6
"""This variance is added to every channel's, so that a constant one can be divided by it."""


def without_slopes(runs: np.ndarray) -> np.ndarray:
    """Return the matrix that takes such signals out of the channels, unless there are no others.

    `runs` has the colours of four cells in a row: `(4, run, channel)`. The channels mix the bands,
    so they are first unmixed into signals, by how much each bends for its rise.
    """
    steps, identity = np.diff(runs.astype(float), axis=0), np.eye(runs.shape[2])
    bends, rises = (
        each.T @ each / max(len(each), 1) + LEAST * identity
        for each in (steps[2] - steps[0], steps.sum(axis=0))
    )
    unmixing = scipy.linalg.eigh(bends, rises)[1]
    steps = steps @ unmixing
    # A slope is what three steps have in common. An edge is over within two.
    slopes = steps.min(axis=0).clip(min=0) - steps.max(axis=0).clip(max=0)
    change = abs(steps).mean(axis=0).sum(axis=0)
    sloping = slopes.sum(axis=0) > SLOPING * change
    if not (~sloping & (change > 0.01 * steps.shape[1])).any():
        return identity
    return identity - unmixing[:, sloping] @ np.linalg.inv(unmixing)[sloping]
