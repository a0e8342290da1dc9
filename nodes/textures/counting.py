"""Group the cells into textures, whose number is either given or chosen."""

import numpy as np

from ..learners.clusters import k_means
from .cells import SurveyCells
from .doubt import Doubt
from .groups import RIDGE, compacted, means
from .judge import judge
from .merging import Merged, merge_cells
from .pieces import refine_borders

ALIKE = 0.7
"""The image is taken to have fewer textures than classes if, on average, a group is more likely
than this to be the same texture as another group."""
COLOUR = 3.0
"""A colour weighs this many times as much as a trait when a texture is split into its elements."""
STARTS = 3


def group_by_judge(cells: SurveyCells, most: int, rounds: int) -> Merged:
    """Merge until all groups differ, and no more than `most` are left."""
    result = merge_cells(cells, judge, 1, most)
    return result._replace(groups=refine_borders(cells, result.groups, rounds))


def group_into(cells: SurveyCells, classes: int, rounds: int) -> Merged:
    """Merge down to `classes` groups. If there are too few textures, return their elements."""
    result = merge_cells(cells, judge, classes, classes)
    if Doubt.of(cells, result, count_given=False).duplicate_chances().mean() > ALIKE:
        elements = _elements(cells, classes)
        # They differ plainly, and are parts of one texture all the same.
        return Merged.of(elements, np.minimum(judge(cells, elements), result.odds.min()))
    return result._replace(groups=refine_borders(cells, result.groups, rounds))


def _elements(cells: SurveyCells, classes: int) -> np.ndarray:
    """Find the parts that textures are made of, by k-means on pooled colours and traits."""
    colour = cells.colour / np.sqrt(cells.colour.var(axis=0) + RIDGE)
    traits = cells.traits / np.sqrt(cells.traits.var() + RIDGE)
    points = cells.pooled(np.hstack([traits, COLOUR * colour]), 0.8)
    random = np.random.default_rng(0)
    tries = (compacted(k_means(points, classes, random).astype(int)) for _ in range(STARTS))
    return min(tries, key=lambda groups: np.square(points - means(points, groups)[groups]).sum())
