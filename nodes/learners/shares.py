"""What labels do not tell: how common each class is, and how much of an image they stand for."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import (
    FOLDS,
    MADE_UP,
    GroupSamples,
    LabelSamples,
    Scores,
    Value,
    learner,
    node,
    rewrap,
)

from .votes import ScoreSamples

LEAST_LEAD = 0.5
"""In log odds. A class that is mostly missed is still counted only where it wins."""
SLACK = 0.01
"""In log odds. Where every view is sure, leads differ by nothing but rounding."""
LEAST_PLAIN = 0.25
"""A count is multiplied by at most the inverse of this."""
LONE = 0.95
"""A class with more of its samples than this in one place is known from one short stroke. Images
and long strokes are split well below it."""
LEAST_TRUST = 0.35
"""The odds keep this much of their strength, so that a rare class survives where it is plain."""
POOR_COVER = 0.5
"""The user is told when the labels stand for less of the images than this."""


def _leads(evidence: np.ndarray) -> np.ndarray:
    """Each class's log odds against its strongest rival."""
    second, first = np.partition(evidence, -2, axis=0)[-2:]
    return evidence - np.where(evidence == first, second, first)


@learner(samples=1500, steady=True)
def typical_leads(evidence: ScoreSamples, labels: LabelSamples, groups: GroupSamples) -> Value:
    """How clearly each class wins on its own held-out labels, for `class_shares`.

    A class's `lead` is the median of its log odds against its strongest rival, and `plain` is the
    share of its labels that reach it. `lone` is 1 for a class that lies in one short stroke.
    """
    classes, leads = evidence["class"].data, _leads(evidence.data)
    lead, plain, lone = np.zeros((3, len(classes)), np.float32)
    for n, label in enumerate(classes):
        own = (labels.data == label) & (groups.data < MADE_UP)
        if own.any():
            lead[n] = max(np.median(leads[n, own]) - SLACK, LEAST_LEAD)
            plain[n] = np.mean(leads[n, own] >= lead[n])
            lone[n] = np.bincount(groups.data[own] // FOLDS).max() > LONE * own.sum()
    arrays = {"lead": lead, "plain": plain, "lone": lone}
    return xr.Dataset({name: ("class", each) for name, each in arrays.items()}, {"class": classes})


@learner(anywhere=True, steady=True)
def _estimate_shares(evidence: ScoreSamples, typical: Value) -> Value:
    lead, plain, lone = (typical.variables[name].data for name in ("lead", "plain", "lone"))
    leads = _leads(evidence.data)
    counted = np.mean(leads >= lead[:, None], axis=1) / np.maximum(plain, LEAST_PLAIN)
    counted = np.minimum(counted, np.mean(leads > 0, axis=1))
    covered = counted.sum()
    shares = counted / covered if covered else np.full(len(counted), 1 / len(counted))
    found = xr.Dataset(
        {"share": ("class", shares), "lone": ("class", lone), "covered": covered},
        {"class": evidence["class"].data},
    )
    if covered < POOR_COVER:
        found.attrs["notice"] = (
            f"the labels stand for only {covered:.0%} of the images: the rest is mixed, near a "
            "border or unlike any of them. So the held-out score flatters the map, and confidence "
            "is lowered. Label some of the places where it is lowest."
        )
    return found


@node(fit=_estimate_shares, scratch=0)
def class_shares(
    evidence: Scores,
    shares: Value,
    *,
    power: Annotated[float, Field(ge=0, le=1)] = 0.6,
    floor: Annotated[float, Field(gt=0, le=1)] = 0.007,
    lone: Annotated[float, Field(ge=0)] = 2.0,
) -> Scores:
    """Log odds that suit the labels, corrected to suit whole images. Give it `fit: training`.

    A rare class gets as many strokes as a common one, so it swells: a map shows several times too
    much crack. So each class's odds are multiplied by max(share, floor) ** power.

    The shares come from pixels anywhere in the images, labelled or not; `typical` is the
    `typical_leads` of the same evidence. Only pixels that a class wins as clearly as half of its
    labels are counted, twice each. So doubtful ground, such as a mixture, counts for no class,
    not even the one between the others that wins it.

    The counts add up to the part of the images that the labels stand for. Labels in the pure middle
    of regions stand for little, and make a vote too sure of the rest. So the log odds are first
    multiplied by that part, or by 0.35 if it is less.

    power
        1 is Bayes's rule, and 0 treats all classes as equally common. In full, the correction can
        erase a rare class.
    floor
        The smallest share that is believed.
    lone
        Added to the log odds of a class that lies in one short stroke. That shows little of its
        variety, so it would lose most of its ground to classes with more strokes.
    """
    arrays = {name: variable.data for name, variable in shares.variables.items()}
    prior = power * np.log(np.maximum(arrays["share"], floor)) + lone * arrays["lone"]
    trust = np.float32(max(arrays["covered"], LEAST_TRUST))
    data = np.empty(evidence.shape, np.float32)
    for n, offset in enumerate(prior.astype(np.float32)):  # A plane at a time stays in the cache.
        np.multiply(evidence.data[n], trust, out=data[n])
        data[n] += offset
    return rewrap(evidence, data)
