"""Features on plain ground, such as a slide's glass or open water.

A network's features also tell where in its window a cell lies. Where there is nothing else to
tell, that would draw every window into the result.
"""

import numpy as np

LEAST_TOLERANCE, OF_ROUGHNESS = 0.01, 0.2
"""A cell is plain if its look is that of its window's median cell, to within the first and this
share of that cell's roughness. At twice as far, it is not plain at all."""
MOSTLY, WHOLLY = 0.9, 0.98
"""The shares of a window's cells that must be plain for them to be evened at all, and in full.
In a less plain window, the network may rightly tell cells apart by what lies near them."""


def evened(features: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Move the plain cells of a window's features to their mean, if nearly all its cells are
    plain."""
    plain = _plainness(colours, *features.shape[1:])
    strength = np.interp(plain.mean(), [MOSTLY, WHOLLY], [0, 1])
    if not strength:
        return features
    mean = np.einsum("fyx,yx->f", features, plain / plain.sum())[:, None, None]
    return features + np.float32(strength) * plain * (mean - features)


def _plainness(colours: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Return how plain each cell is, from 0 to 1, by how much it looks like the median cell.

    A cell's look is its colour, and its roughness in four directions.
    """
    cells = colours.reshape(len(colours), rows, -1, columns, colours.shape[2] // columns)
    grey = cells.mean(axis=0)
    rises = [
        grey[:, 1:] - grey[:, :-1],
        grey[..., 1:] - grey[..., :-1],
        grey[:, 1:, :, 1:] - grey[:, :-1, :, :-1],
        grey[:, 1:, :, :-1] - grey[:, :-1, :, 1:],
    ]
    looks = np.array([each.mean(axis=1).mean(axis=2) for each in (*cells, *map(np.abs, rises))])
    median = np.median(looks, axis=(1, 2), keepdims=True)
    tolerance = LEAST_TOLERANCE + OF_ROUGHNESS * median[len(cells) :].mean()
    return np.clip(2 - np.abs(looks - median).max(axis=0) / tolerance, 0, 1)
