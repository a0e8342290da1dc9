"""Measure how a pair of groups differs according to `texture_network`, for the judge."""

import numpy as np

from .cells import SurveyCells
from .groups import sums
from .pairs import Evidence, GroupBorders, of_both, pairs


def traits_apart(cells: SurveyCells, groups: np.ndarray) -> Evidence:
    """Measure the gap between mean traits, leaving out the cells that a border runs through."""
    (a, b), whole = pairs(groups), np.exp(-4 * cells.border_chance)[:, None]
    centres = sums(whole * cells.traits, groups) / sums(whole, groups)
    return {"gap in traits": np.log(np.square(centres[a] - centres[b]).sum(axis=1) + 0.1)}


def borders_seen(cells: SurveyCells, groups: np.ndarray, borders: GroupBorders) -> Evidence:
    """Compare the strength of a pair's border with their other borders and their inner edges."""
    seen = np.minimum(cells.border_chance[cells.links].sum(axis=0), 1)
    logs = np.log(seen + 0.01) + 2.5
    on_border, inside = seen[borders.crossing], ~borders.crossing

    def length(shares: np.ndarray) -> np.ndarray:
        return np.sqrt(np.bincount(borders.pair, shares, len(borders.lengths)).clip(max=100))

    def by_group(owners: np.ndarray, values: np.ndarray, usual: float, weight: int) -> np.ndarray:
        """Return means, which are drawn towards `usual` as if by `weight` more values."""
        totals, counts = (np.bincount(owners, each, groups.max() + 1) for each in (values, None))
        return (totals + weight * usual) / (counts + weight)

    within = by_group(groups[cells.links[0, inside]], logs[inside], 0, 1)
    around = by_group(borders.sides.ravel(), np.tile(on_border, 2), 0.5, 2)
    return {
        "border seen": borders.mean(on_border - 0.4),
        "border seen at all": borders.mean(logs[borders.crossing]),
        "length seen": length(on_border),
        "length unseen": length(on_border < 0.1),
        **of_both("borders inside", within),
        **of_both("borders around", around),
    }
