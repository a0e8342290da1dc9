"""Joining pieces into textures, for as long as a judge takes two of them for one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .cells import SurveyCells
from .groups import compacted
from .pairs import pairs
from .pieces import SMALLEST, cut, halved, relaxed

Judge = Callable[[SurveyCells, np.ndarray], np.ndarray]
"""A judge takes cells and their groups, and returns each pair's log odds of being two textures."""

SPARE = 24
"""Merging starts from this many more pieces than classes."""
APART = 1.5
"""These log odds keep a pair apart. At 0, some pair among the many would stay so by chance."""
HARM = 2.0
"""This weighs the log of the smaller group's area against the log odds, when all groups differ and
some must still be merged. It makes small groups go first."""
SURE = -1.5
"""Pairs with log odds under this are joined several at a time."""


class Merged(NamedTuple):
    pieces: np.ndarray
    groups: np.ndarray
    odds: np.ndarray
    """Each pair of the groups differs with these log odds."""
    strain: np.ndarray
    """Each cell has the highest log odds against a merge in which it was on the smaller side."""

    @classmethod
    def of(cls, groups: np.ndarray, odds: np.ndarray) -> "Merged":
        """Wrap groups that came of no merging."""
        return cls(groups, groups, odds, np.full(len(groups), -np.inf))


def merged(cells: SurveyCells, judge: Judge, least: int, most: int) -> Merged:
    """Return from `least` to `most` groups, or fewer if there are not enough cells.

    The first merges are between small pieces, on little evidence. So the result is cut in halves
    and merged again, which judges the same borders between whole regions.
    """
    if most == 1 or not cells.energy.size:
        return Merged.of(np.zeros(len(cells), int), np.empty(0))
    count = max(least, min(least + SPARE + len(cells) // 2000, len(cells) // SMALLEST))
    first = joined(cells, cut(cells, count), judge, least, most)
    return joined(cells, halved(cells, first.groups), judge, least, most)


def joined(cells: SurveyCells, groups: np.ndarray, judge: Judge, least: int, most: int) -> Merged:
    """Merge `groups` in rounds, between which the borders move."""
    for dissolve in (False, True, True):
        groups = relaxed(cells, groups, least, dissolve)
    pieces, strain = groups, np.full(len(cells), -np.inf)
    while (count := groups.max() + 1) > 1:
        odds = judge(cells, groups)
        if count <= least or (count <= most and odds.min() > APART):
            return Merged(pieces, groups, odds, strain)
        (a, b), sizes = pairs(groups), np.bincount(groups)
        into, against = np.arange(count), np.full(count, -np.inf)
        if count > most and odds.min() > 0:  # All differ, but there are too many.
            harm = odds + HARM * np.log(np.minimum(sizes[a], sizes[b]))
            merges = _next_merges(a, b, harm, np.inf)[: max((count - most) // 3, 1)]
        else:
            merges = _next_merges(a, b, odds, SURE)[: count - least]
        for pair in merges:
            smaller, larger = sorted((a[pair], b[pair]), key=sizes.__getitem__)
            into[smaller], against[smaller] = larger, odds[pair]
        strain = np.maximum(strain, against[groups])
        groups = relaxed(cells, compacted(into[groups]), least)
    return Merged(pieces, groups, np.empty(0), strain)


def _next_merges(a: np.ndarray, b: np.ndarray, costs: np.ndarray, limit: float) -> list[int]:
    """Pick the cheapest pair, and of the next few those under `limit` that share no group."""
    first, *others = np.argsort(costs, kind="stable")[: b.max() // 3 + 1]
    chosen, taken = [first], {a[first], b[first]}
    for pair in others:
        if costs[pair] < limit and taken.isdisjoint((a[pair], b[pair])):
            chosen.append(pair)
            taken |= {a[pair], b[pair]}
    return chosen
