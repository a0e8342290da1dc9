"""Evening out the features on a plain background, such as a slide's glass or open water.

A network's features also encode where in its window a cell lies. On a plain background that is all
that varies, so the outline of every window would show in the result.
"""

import numpy as np

LEAST_TOLERANCE, ROUGHNESS_TOLERANCE = 0.01, 0.2
"""A cell is plain if it differs from its window's median cell by less than a tolerance. That is
`LEAST_TOLERANCE`, plus `ROUGHNESS_TOLERANCE` times the median cell's roughness. Its plainness falls
to 0 at twice the tolerance."""
MOSTLY, WHOLLY = 0.9, 0.98
"""Averaging starts when the share `MOSTLY` of a window's cells are plain, and is full at `WHOLLY`.
In a less plain window, the network may rightly tell cells apart by what lies near them."""


def average_plain_cells(features: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Replace the features of plain cells by their mean, if nearly all of the window is plain."""
    plain = _plainness(colours, *features.shape[1:])
    strength = np.interp(plain.mean(), [MOSTLY, WHOLLY], [0, 1])
    if not strength:
        return features
    mean = np.einsum("fyx,yx->f", features, plain / plain.sum())[:, None, None]
    return features + np.float32(strength) * plain * (mean - features)


def _plainness(colours: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Return how plain each cell is, from 0 to 1, by how much it looks like the median cell.

    Cells are compared by their mean colour, and by their roughness in four directions. That is the
    mean absolute difference between neighbouring pixels.
    """
    cells = colours.reshape(len(colours), rows, -1, columns, colours.shape[2] // columns)
    grey = cells.mean(axis=0)
    differences = [
        grey[:, 1:] - grey[:, :-1],
        grey[..., 1:] - grey[..., :-1],
        grey[:, 1:, :, 1:] - grey[:, :-1, :, :-1],
        grey[:, 1:, :, :-1] - grey[:, :-1, :, 1:],
    ]
    descriptors = np.array(
        [each.mean(axis=1).mean(axis=2) for each in (*cells, *map(np.abs, differences))]
    )
    median = np.median(descriptors, axis=(1, 2), keepdims=True)
    tolerance = LEAST_TOLERANCE + ROUGHNESS_TOLERANCE * median[len(cells) :].mean()
    return np.clip(2 - np.abs(descriptors - median).max(axis=0) / tolerance, 0, 1)
