"""How far a segmentation can be trusted, and the warning that a doubtful one gets."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from .appearance import misfit
from .cells import SurveyCells
from .merging import Merged
from .pairs import pairs

DOUBTFUL = 0.2
"""A segment that is this likely to be wrong is named in a notice."""
EVEN = 1.0
"""Two parts of a photograph are as often one texture as two when the judge gives these log odds."""
TOLD = 0.7
"""A given number of classes outweighs the judge by this much, in log odds."""
MISFIT = 1.5
"""A cell with this misfit is as likely as not to be of another texture than its group."""


@dataclass(frozen=True)
class Doubt:
    groups: np.ndarray
    same: np.ndarray
    """Each pair of groups is one texture with this chance."""
    stray: np.ndarray
    """The judge merged each cell into another texture with this chance."""
    unlike: np.ndarray
    """Each cell looks too unlike its group to belong there with this chance."""

    @classmethod
    def of(cls, cells: SurveyCells, result: Merged, told: bool) -> Self:
        """Assess a result. `told` says whether the number of classes was given."""
        allowance = TOLD if told else 0.0
        same, stray = (
            scipy.special.expit(EVEN - result.odds - allowance),
            scipy.special.expit(result.strain - EVEN - allowance),
        )
        odds = np.square(misfit(cells, result.groups) / MISFIT)
        return cls(result.groups, same, stray, odds / (1 + odds))

    def twinned(self) -> np.ndarray:
        """Return, for each group, the chance that it is one texture with the likeliest other."""
        chances = np.zeros(self.groups.max() + 1)
        for members in pairs(self.groups):
            np.maximum.at(chances, members, self.same)
        return chances

    def trust(self) -> np.ndarray:
        """Return, for each cell, the chance that its group has no twin and is the right one."""
        return (1 - self.twinned()[self.groups]) * (1 - np.maximum(self.stray, self.unlike))

    def notice(self, ids: np.ndarray) -> str:
        """Describe the worst doubt of either kind, or return "". `ids` name the groups."""
        doubts = []
        if self.same.max(initial=0) > DOUBTFUL:
            a, b = sorted(ids[members[self.same.argmax()]] for members in pairs(self.groups))
            doubts.append(f"segments {a} and {b} may be one texture")
        if (mixed := self._mixed_group()) is not None:
            doubts.append(f"segment {ids[mixed]} may hold more than one texture")
        if not doubts:
            return ""
        return (
            f"the result with classes={len(ids)} is doubtful: {', and '.join(doubts)}. "
            "The `confidence` output shows where; another `classes` may suit the image better."
        )

    def _mixed_group(self) -> int | None:
        """Return the group that most plainly holds a second texture, if any does."""
        # A stray corner is no cause for a warning: it takes a tenth of a segment, or 100 cells.
        enough = np.minimum(np.bincount(self.groups) / 10, 100)
        strays = np.bincount(self.groups, self.stray > DOUBTFUL) / enough
        if strays.max() > 1:
            return int(strays.argmax())
        # Most textures have a few odd places, so it takes a tenth of the image.
        unlike = np.bincount(self.groups, self.unlike > 0.5)
        return int(unlike.argmax()) if unlike.sum() > len(self.groups) / 10 else None
