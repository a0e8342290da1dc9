"""List every pair of groups, and find the border between each two."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .cells import SurveyCells

Evidence = dict[str, np.ndarray]
"""This maps the name of each measure to its value for every pair, in the order of `pairs`."""


def pairs(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(groups.max() + 1, 1)
    return first, second


def of_both(name: str, values: np.ndarray) -> Evidence:
    """Turn a measure of each group into two of each pair: the lesser and the greater."""
    lesser, greater = np.sort(values[np.array(np.triu_indices(len(values), 1))], axis=0)
    return {f"lesser {name}": lesser, f"greater {name}": greater}


@dataclass(frozen=True)
class GroupBorders:
    crossing: np.ndarray
    """Which of the cells' links join two groups."""
    sides: np.ndarray
    """The group at each end of those links, as `(2, crossing link)`."""
    pair: np.ndarray
    """Each crossing link belongs to the pair with this index."""
    lengths: np.ndarray
    """Each pair is joined by this many links."""

    @classmethod
    def of(cls, cells: SurveyCells, groups: np.ndarray) -> Self:
        (a, b), crossing = pairs(groups), cells.on_border(groups)
        index = np.zeros((groups.max() + 1,) * 2, int)
        index[a, b] = index[b, a] = np.arange(len(a))
        sides = groups[cells.links[:, crossing]]
        pair = index[sides[0], sides[1]]
        return cls(crossing, sides, pair, np.bincount(pair, minlength=len(a)))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average the crossing links' values by pair. A short border's mean is drawn towards 0."""
        return np.bincount(self.pair, values, len(self.lengths)) / (self.lengths + 2)
