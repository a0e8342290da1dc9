"""Measure the shapes of two groups, for the judge.

If they are only the elements of one texture, their parts are small, thin and interlocked.
"""

import numpy as np
import scipy

from .cells import SurveyCells
from .pairs import Evidence, GroupBorders, of_both, pairs


def layout(cells: SurveyCells, groups: np.ndarray, borders: GroupBorders) -> Evidence:
    """Measure the sizes of each group's connected parts, which do not grow with the image."""
    (a, b), sizes = pairs(groups), np.bincount(groups)
    parts = _part_sizes(cells, groups, borders)
    outlines = np.bincount(borders.sides.ravel(), minlength=len(sizes)) + 1
    widths = sizes / np.sqrt(parts)
    return {
        "touching": 1.0 * (borders.lengths > 0),
        "share of the border": borders.lengths / np.minimum(outlines[a], outlines[b]),
        "length of the border": np.minimum(borders.lengths / np.minimum(widths[a], widths[b]), 5),
        **of_both("area", np.log(parts.clip(10, 1000))),
        **of_both("thickness", np.log(cells.thickness(groups).clip(0.3, 8))),
        **_sprawl(cells, groups),
    }


def _part_sizes(cells: SurveyCells, groups: np.ndarray, borders: GroupBorders) -> np.ndarray:
    """Return the mean size of the connected part that a cell is in, for each group."""
    first, second = cells.links[:, ~borders.crossing]
    joins = scipy.sparse.coo_array((np.ones(len(first)), (first, second)), (len(cells), len(cells)))
    _, part = scipy.sparse.csgraph.connected_components(joins, directed=False)
    return np.bincount(groups, np.bincount(part)[part]) / np.bincount(groups)


def _sprawl(cells: SurveyCells, groups: np.ndarray) -> Evidence:
    """Compare a group's area with that of the ellipse with its moments. A disc gives 0."""
    (a, b), (y, x) = pairs(groups), cells.places.T.astype(float)
    moments = np.transpose(
        [np.bincount(groups, each) for each in (None, y, x, y * y, x * x, y * x)]
    )

    def sprawl(moments: np.ndarray) -> np.ndarray:
        _, y, x, yy, xx, yx = moments.T / moments[:, 0]
        determinant = (yy - y * y + 0.1) * (xx - x * x + 0.1) - (yx - y * x) ** 2
        return np.log(4 * np.pi * np.sqrt(determinant.clip(0.01)) / moments[:, 0]).clip(0, 2)

    apart, together, sizes = sprawl(moments), sprawl(moments[a] + moments[b]), moments[:, 0]
    before = (sizes[a] * apart[a] + sizes[b] * apart[b]) / (sizes[a] + sizes[b])
    return {
        **of_both("sprawl", np.sqrt(apart)),
        "sprawl together": np.sqrt(together),
        "sprawl added": together - before,
    }
