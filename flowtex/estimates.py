"""Areas and accuracies with their margins, estimated from a stratified random sample of points.

Every figure is a ratio of two areas, so one estimator serves for all. Where the strata are the
map's classes, it gives equations 1 to 11 of Olofsson and others (2014), "Good practices for
estimating area and assessing accuracy of land change". It also holds for any other strata.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

STANDARD_ERRORS = 1.96
"""A 95% confidence interval reaches this many standard errors to each side."""


class Estimate(NamedTuple):
    value: float
    margin: float
    """Half the width of the 95% confidence interval."""


@dataclass(frozen=True)
class StratifiedSample:
    """Points that were drawn at random within each stratum, evenly over its area."""

    strata: np.ndarray
    """The stratum of each point."""
    areas: Mapping[int, float]
    """The area of each stratum."""

    @property
    def weights(self) -> np.ndarray:
        """The area that each point stands for."""
        strata, stratum, points = np.unique(self.strata, return_inverse=True, return_counts=True)
        return (np.array([self.areas[each] for each in strata.tolist()]) / points)[stratum]

    def area(self, where: np.ndarray) -> Estimate:
        """Estimate the area in which a condition holds.

        Parameters
        ----------
        where
            Whether the condition holds at each point.
        """
        whole, share = float(self.weights.sum()), self.share(where, np.ones_like(where))
        return Estimate(whole * share.value, whole * share.margin)

    def share(self, where: np.ndarray, within: np.ndarray) -> Estimate:
        """Estimate in which share of some area a condition holds.

        The value is NaN if no point lies within that area, and the margin is NaN unless two do.

        Parameters
        ----------
        where
            Whether the condition holds at each point.
        within
            Whether each point lies in the area.
        """
        if not within.any():
            return Estimate(np.nan, np.nan)
        weights, whole = self.weights, self.weights[within].sum()
        share = weights[where & within].sum() / whole
        residuals = weights * within * (where - share) / whole
        _, stratum, points = np.unique(self.strata, return_inverse=True, return_counts=True)
        # A stratum with one point has no variance of its own, so that point is compared with the
        # whole sample.
        means = np.bincount(stratum, residuals) / points * (points > 1)
        variances = np.bincount(stratum, (residuals - means[stratum]) ** 2)
        error = np.sqrt(variances @ (points / np.maximum(points - 1, 1))).round(12)
        return Estimate(
            float(share), STANDARD_ERRORS * float(error) if within.sum() > 1 else np.nan
        )
