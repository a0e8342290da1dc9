"""The groups of an image, with their number chosen or given."""

import numpy as np

from ..learners.clusters import clustering, k_means
from .cells import Cells, compacted
from .doubt import Doubt
from .judge import judge
from .merging import Merged, joined, merged
from .pieces import relaxed, settled

CERTAIN = 5.0
"""Log odds that leave no doubt. Under them, a given number of classes gets a second opinion."""
WEAK = 3.0
"""Under these log odds, so does a chosen number."""
ALIKE = 0.7
"""If groups are this likely on average to have a twin, there are fewer textures than classes."""
SAMPLES = 8000


def chosen(cells: Cells, most: int, rounds: int) -> Merged:
    """The judge's own count, or one or two less if clusters show that many beyond doubt."""
    result = merged(cells, judge, 1, most)
    if result.odds.min(initial=WEAK) < WEAK:
        other = _clusters(cells, None, most)
        count, fewer = other.max() + 1, result.groups.max() - other.max()
        if fewer in (1, 2) and (judge(cells, other) >= CERTAIN).all():
            result = joined(cells, result.groups, judge, count, count)
    return result._replace(groups=settled(cells, result.groups, rounds))


def given(cells: Cells, classes: int, rounds: int) -> Merged:
    """Merged regions; or clusters, if the judge prefers them; or elements, if there are too few."""
    result = merged(cells, judge, classes, classes)
    if Doubt.of(result, told=False).twinned().mean() > ALIKE:
        elements = _elements(cells, classes)
        # They differ plainly, and are parts of one texture all the same.
        return Merged.of(elements, np.minimum(judge(cells, elements), result.odds.min()))
    if result.odds.min(initial=CERTAIN) < CERTAIN:
        other = _clusters(cells, classes, classes)
        if other.max() == result.groups.max():
            odds = judge(cells, other)
            result = Merged.of(other, odds) if odds.min() > result.odds.min() + 1 else result
    return result._replace(groups=settled(cells, result.groups, rounds))


def _clusters(cells: Cells, classes: int | None, most: int) -> np.ndarray:
    """Groups by their pooled features alone, wherever they lie, as `cluster` finds them."""
    pooled = cells.pooled(cells.table / (cells.table.std(axis=0) + 1e-6))
    steps = np.square(pooled[cells.links[0]] - pooled[cells.links[1]]).sum(axis=1)
    slope = np.sqrt(np.bincount(cells.links.ravel(), np.tile(steps, 2), len(cells)))
    stride = len(cells) // SAMPLES + 1
    rule = clustering(pooled[::stride], slope[::stride], classes, most, seed=0)
    groups = compacted((pooled @ rule["weights_0"].data.T + rule["biases_0"].data).argmax(axis=1))
    return relaxed(cells, groups, groups.max() + 1, dissolve=False)


def _elements(cells: Cells, classes: int) -> np.ndarray:
    """The parts that textures are made of: k-means on lightly pooled features, mostly colour."""
    points = cells.pooled(np.hstack([cells.energy, 3 * cells.colour]), 0.8)
    return compacted(k_means(points, classes, np.random.default_rng(0)).astype(int))
