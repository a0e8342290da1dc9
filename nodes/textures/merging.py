"""Merge pieces into textures, for as long as the judge takes two of them for one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .cells import SurveyCells
from .groups import compacted
from .pairs import pairs
from .pieces import SMALLEST, cut_into_pieces, halve_groups, relax_borders

Judge = Callable[[SurveyCells, np.ndarray], np.ndarray]
"""A judge takes cells and their groups, and returns each pair's log odds of being two textures."""

EXTRA_PIECES = 24
"""Merging starts from this many more pieces than classes."""
DISTINCT_ODDS = 1.5
"""Merging stops when every pair has higher log odds than this.

With 0, some of the many pairs would stay apart by chance.
"""
AREA_WEIGHT = 2.0
"""This weight on the log of the smaller area is added to a merge's log odds if all groups differ
but there are too many. Small groups are then merged first.
"""
BATCH_ODDS = -1.5
"""Pairs with log odds under this are joined several at a time."""


class Merged(NamedTuple):
    pieces: np.ndarray
    groups: np.ndarray
    odds: np.ndarray
    """The log odds that each pair of groups are different textures."""
    merge_odds: np.ndarray
    """The highest log odds of any merge that joined each cell's group to a larger one."""

    @classmethod
    def of(cls, groups: np.ndarray, odds: np.ndarray) -> "Merged":
        """Wrap groups that were found without merging."""
        return cls(groups, groups, odds, np.full(len(groups), -np.inf))


def merge_cells(cells: SurveyCells, judge: Judge, least: int, most: int) -> Merged:
    """Return from `least` to `most` groups, or fewer if there are not enough cells.

    The first merges are between small pieces, on little evidence. So the result is cut in halves
    and merged again, which judges the same borders between whole regions.
    """
    if most == 1 or not cells.energy.size:
        return Merged.of(np.zeros(len(cells), int), np.empty(0))
    count = max(least, min(least + EXTRA_PIECES + len(cells) // 2000, len(cells) // SMALLEST))
    first = merge_groups(cells, cut_into_pieces(cells, count), judge, least, most)
    return merge_groups(cells, halve_groups(cells, first.groups), judge, least, most)


def merge_groups(
    cells: SurveyCells, groups: np.ndarray, judge: Judge, least: int, most: int
) -> Merged:
    """Merge `groups` in rounds, between which the borders move."""
    for dissolve in (False, True, True):
        groups = relax_borders(cells, groups, least, dissolve)
    pieces, merge_odds = groups, np.full(len(cells), -np.inf)
    while (count := groups.max() + 1) > 1:
        odds = judge(cells, groups)
        if count <= least or (count <= most and odds.min() > DISTINCT_ODDS):
            return Merged(pieces, groups, odds, merge_odds)
        (a, b), sizes = pairs(groups), np.bincount(groups)
        into, lost_to = np.arange(count), np.full(count, -np.inf)
        if count > most and odds.min() > 0:  # All differ, but there are too many.
            costs = odds + AREA_WEIGHT * np.log(np.minimum(sizes[a], sizes[b]))
            merges = _next_merges(a, b, costs, np.inf)[: max((count - most) // 3, 1)]
        else:
            merges = _next_merges(a, b, odds, BATCH_ODDS)[: count - least]
        for pair in merges:
            smaller, larger = sorted((a[pair], b[pair]), key=sizes.__getitem__)
            into[smaller], lost_to[smaller] = larger, odds[pair]
        merge_odds = np.maximum(merge_odds, lost_to[groups])
        groups = relax_borders(cells, compacted(into[groups]), least)
    return Merged(pieces, groups, np.empty(0), merge_odds)


def _next_merges(a: np.ndarray, b: np.ndarray, costs: np.ndarray, limit: float) -> list[int]:
    """Pick the cheapest pair, and of the next few those under `limit` that share no group."""
    first, *others = np.argsort(costs, kind="stable")[: b.max() // 3 + 1]
    chosen, taken = [first], {a[first], b[first]}
    for pair in others:
        if costs[pair] < limit and taken.isdisjoint((a[pair], b[pair])):
            chosen.append(pair)
            taken |= {a[pair], b[pair]}
    return chosen
