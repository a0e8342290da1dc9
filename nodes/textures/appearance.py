"""Compare groups of cells by their contrast, brightness and chroma.

A gap is measured against the grain of a texture, which is how much neighbouring cells differ.
Unlike a group's scatter, its grain does not grow when another texture is merged into it.
"""

import numpy as np

from .cells import SurveyCells
from .groups import means
from .pairs import pairs

CLUTTERED = 0.04
"""A gap counts in full where the typical chance of a border is this high, and less below it."""
AREA, LARGEST_AREA = 800, 4000
"""A gap counts once for every `AREA` cells of the smaller group, up to `LARGEST_AREA`."""


def appearance_odds(cells: SurveyCells, groups: np.ndarray) -> np.ndarray:
    """Return what each pair's gap in appearance adds to the log odds that the two differ."""
    (a, b), centres, grain = pairs(groups), means(cells.appearance, groups), _grain(cells, groups)
    gaps = _total(np.square(centres[a] - centres[b]) / (1 + grain[a] + grain[b]))
    areas = np.bincount(groups, cells.weights).clip(max=LARGEST_AREA) / AREA
    clutter = np.exp(means(cells.log_clutter[:, None], groups)[:, 0]).clip(max=CLUTTERED)
    return gaps * np.minimum(areas[a], areas[b]) * np.maximum(clutter[a], clutter[b]) / CLUTTERED


def misfit(cells: SurveyCells, groups: np.ndarray) -> np.ndarray:
    """Return the squared gap in appearance between each cell's surroundings and its whole group."""
    gaps = cells.pooled(cells.appearance - means(cells.appearance, groups)[groups], 2, groups)
    return _total(np.square(gaps) / (1 + 2 * _grain(cells, groups)[groups]))


def _total(gaps: np.ndarray) -> np.ndarray:
    """Add up `(row, feature)` so that chroma counts as two features, however many bands it has."""
    chroma = gaps[:, 2:]
    return gaps[:, :2].sum(axis=1) + 2 * chroma.sum(axis=1) / max(chroma.shape[1], 2)


def _grain(cells: SurveyCells, groups: np.ndarray) -> np.ndarray:
    """Return the mean squared step between neighbours in a group, as `(group, feature)`."""
    first, second = cells.links[:, ~cells.on_border(groups)]
    steps = np.square(cells.appearance[first] - cells.appearance[second])
    owners, count = groups[first], groups.max() + 1
    totals = np.transpose([np.bincount(owners, each, count) for each in steps.T])
    return totals / np.bincount(owners, minlength=count).clip(1)[:, None]
