"""Estimate how far a segmentation can be trusted, and word the warning for a doubtful one."""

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
EVEN_ODDS = 1.0
"""Two parts of a photograph are as often one texture as two if the judge gives these log odds."""
GIVEN_COUNT_ODDS = 0.7
"""A number of classes that the user gave shifts the judge's log odds by this much."""
MISFIT = 1.5
"""A cell with this `appearance.misfit` has an even chance of not belonging to its group."""


@dataclass(frozen=True)
class Doubt:
    groups: np.ndarray
    same: np.ndarray
    """The probability that each pair of groups is really one texture."""
    wrongly_merged: np.ndarray
    """The probability that each cell was merged into a group of another texture."""
    unlike: np.ndarray
    """The probability that each cell does not belong to its group, judged by its appearance."""

    @classmethod
    def of(cls, cells: SurveyCells, result: Merged, count_given: bool) -> Self:
        """Assess a result. `count_given` says whether the number of classes was given."""
        allowance = GIVEN_COUNT_ODDS if count_given else 0.0
        same, wrongly_merged = (
            scipy.special.expit(EVEN_ODDS - result.odds - allowance),
            scipy.special.expit(result.merge_odds - EVEN_ODDS - allowance),
        )
        odds = np.square(misfit(cells, result.groups) / MISFIT)
        return cls(result.groups, same, wrongly_merged, odds / (1 + odds))

    def duplicate_chances(self) -> np.ndarray:
        """Return each group's highest probability of being the same texture as another group."""
        chances = np.zeros(self.groups.max() + 1)
        for members in pairs(self.groups):
            np.maximum.at(chances, members, self.same)
        return chances

    def trust(self) -> np.ndarray:
        """Return the probability that each cell's group is the right one, and is no duplicate."""
        return (1 - self.duplicate_chances()[self.groups]) * (
            1 - np.maximum(self.wrongly_merged, self.unlike)
        )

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
        wrong_shares = np.bincount(self.groups, self.wrongly_merged > DOUBTFUL) / enough
        if wrong_shares.max() > 1:
            return int(wrong_shares.argmax())
        # Most textures have a few odd places, so it takes a tenth of the image.
        unlike = np.bincount(self.groups, self.unlike > 0.5)
        return int(unlike.argmax()) if unlike.sum() > len(self.groups) / 10 else None
