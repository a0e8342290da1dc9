"""How far the judge's own odds bear out a segmentation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from .merging import Merged
from .pairs import pairs

DOUBTFUL = 0.2
"""A segment that is this likely to be wrong is named in a notice."""
EVEN = 1.0
"""The judge's log odds at which two parts of a photograph are as often one texture as two."""
TOLD = 0.7
"""How far a given number of classes outweighs the judge, in log odds."""


@dataclass(frozen=True)
class Doubt:
    groups: np.ndarray
    same: np.ndarray
    """For each pair of groups, the chance that they are one texture."""
    stray: np.ndarray
    """For each cell, the chance that it was merged into another texture."""

    @classmethod
    def of(cls, result: Merged, told: bool) -> Self:
        allowance = TOLD if told else 0.0
        same, stray = expit(EVEN - result.odds - allowance), expit(result.strain - EVEN - allowance)
        return cls(result.groups, same, stray)

    def twinned(self) -> np.ndarray:
        """For each group, the chance that it is one texture with the likeliest other."""
        chances = np.zeros(self.groups.max() + 1)
        for members in pairs(self.groups):
            np.maximum.at(chances, members, self.same)
        return chances

    def trust(self) -> np.ndarray:
        """For each cell, the chance that it has neither a twin nor strayed."""
        return (1 - self.twinned()[self.groups]) * (1 - self.stray)

    def notice(self, ids: np.ndarray) -> str:
        """The worst doubt of either kind, if any is worth a warning. `ids` name the groups."""
        doubts = []
        if self.same.max(initial=0) > DOUBTFUL:
            a, b = sorted(ids[members[self.same.argmax()]] for members in pairs(self.groups))
            doubts.append(f"segments {a} and {b} may be one texture")
        # A stray corner is no cause for a warning: it takes a tenth of a segment, or 100 cells.
        enough = np.minimum(np.bincount(self.groups) / 10, 100)
        strays = np.bincount(self.groups, self.stray > DOUBTFUL) / enough
        if strays.max() > 1:
            doubts.append(f"segment {ids[strays.argmax()]} may hold more than one texture")
        if not doubts:
            return ""
        return (
            f"the result with classes={len(ids)} is doubtful: {', and '.join(doubts)}. "
            "The `confidence` output shows where; another `classes` may suit the image better."
        )
