"""Train ChromARTex's orientation-invariant fuzzy ARTMAP (eqs 10 to 17).

A complement-coded weight vector w = (low, span - high) is a box in feature space, and that is how
it is kept. With d the city-block distance from a pattern to the box, |I ^ w| = |w| - d, and |w| is
|I| less the sum of the box's sides.
"""

from typing import Annotated

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import FeatureSamples, FlowtexError, LabelSamples, Value, learner

Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]


def _layout(features: xr.DataArray, invariant: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each feature's span and group, and the shifts of eq 10 as rows of feature indices."""
    count = features.sizes["feature"]
    index = np.arange(count)
    span = features["weight"].values if "weight" in features.coords else np.ones(count)
    group = index
    if invariant and "group" in features.coords:
        group = np.unique(features["group"].values, return_inverse=True)[1]
    sizes = np.bincount(group)
    turns = sorted(set(sizes[sizes > 1].tolist())) or [1]
    if len(turns) > 1:
        raise FlowtexError(
            f"the features have {' and '.join(map(str, turns))} orientations, so they cannot be "
            "shifted together. Give them all the same number, or set invariant=false."
        )
    shifts = np.tile(index, (turns[0], 1))
    for each in np.flatnonzero(sizes > 1):
        members = index[group == each]
        members = members[np.argsort(features["turn"].values[members])]
        shifts[:, members] = [np.roll(members, shift) for shift in range(turns[0])]
    return span.astype(np.float32), group, shifts


@njit(nogil=True, cache=True, fastmath={"reassoc"})
def _learn(
    patterns: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    total: np.float32,
    vigilance: float,
    choice: float,
    rate: float,
    epochs: int,
) -> int:
    """Fill `low` and `high` with one class's boxes, from `(sample, shift, feature)` patterns."""
    samples, shifts, features = patterns.shape
    count = 0
    for turn in range(epochs * samples):
        pattern = patterns[turn % samples]
        best, winner, generator = np.float64(-1), count, 0
        for box in range(count):
            norm = total
            for j in range(features):
                norm -= high[box, j] - low[box, j]
            for shift in range(shifts):
                overlap = norm
                for j in range(features):
                    value = pattern[shift, j]
                    overlap -= max(low[box, j] - value, value - high[box, j], np.float32(0))
                # The search with resets ends at the best box that passes, so it takes one scan.
                activity = np.float64(overlap) / (choice + norm)  # eq 13
                if overlap >= vigilance * total and activity > best:  # eqs 16, 14 and 15
                    best, winner, generator = activity, box, shift
        for j in range(features):
            value = pattern[generator, j]
            if winner == count:
                low[winner, j] = high[winner, j] = value
            low[winner, j] -= rate * max(low[winner, j] - value, 0)  # eq 17
            high[winner, j] += rate * max(value - high[winner, j], 0)
        count = max(count, winner + 1)
    return count


@learner(samples=lambda samples: samples)
def artmap_categories(
    features: FeatureSamples,
    labels: LabelSamples,
    *,
    samples: Count = 1000,
    epochs: Count = 1,
    vigilance: Fraction = 0.9,
    choice: Annotated[float, Field(gt=0)] = 0.05,
    rate: Annotated[float, Field(gt=0, le=1)] = 1.0,
    invariant: bool = True,
) -> Value:
    """Learn the categories of an orientation-invariant fuzzy ARTMAP (eqs 10 to 17).

    Each feature must lie between 0 and its `weight` coordinate, or 1 if there is none: `rescale`
    and then `stack` give that. Only the categories of a sample's own class compete for it.

    samples
        How many pixels of each class to learn from.
    epochs
        How often they are presented.
    vigilance
        rho of eq 16. Higher makes more and smaller categories.
    choice
        alpha of eq 13. Higher favours small categories over near ones.
    rate
        beta of eq 17. A new category starts as its pattern whatever the rate.
    invariant
        Match every cyclic shift of the orientations (eq 10), and so a texture at any angle.
    """
    span, group, shifts = _layout(features, invariant)
    table = np.clip(features.values.T, 0, span).astype(np.float32)
    if not np.allclose(table, features.values.T, atol=1e-4):
        raise FlowtexError(
            "ARTMAP needs each feature between 0 and its weight, and these run from "
            f"{features.values.min():.3g} to {features.values.max():.3g}. Put `rescale` or "
            "`softmax_scale` ahead of `stack`."
        )
    lows, highs, classes = [], [], []
    for label in np.unique(labels.values):
        patterns = np.ascontiguousarray(table[labels.values == label][:samples, shifts])
        low, high = np.empty((2, epochs * len(patterns), len(span)), np.float32)
        count = _learn(
            patterns, low, high, span.sum(), float(vigilance), float(choice), float(rate), epochs
        )
        lows.append(low[:count])
        highs.append(high[:count])
        classes.append(np.full(count, label))
    return xr.Dataset(
        {
            "low": (("category", "feature"), np.concatenate(lows)),
            "high": (("category", "feature"), np.concatenate(highs)),
            "label": ("category", np.concatenate(classes)),  # eq 11
            "span": ("feature", span),
            "group": ("feature", group),
            "shifts": (("shift", "feature"), shifts),
            "choice": choice,
        }
    )
