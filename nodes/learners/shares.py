"""Estimating each class's prior probability, which the number of its labels does not tell."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import (
    CrossValidation,
    GroupSamples,
    LabelSamples,
    Scores,
    Value,
    learner,
    node,
    rewrap,
)

from ..retired.migrations import shares_of_0_2
from .places import count_places
from .votes import ScoreSamples

TIE_TOLERANCE = 0.01
"""Log odds that differ by less than this count as equal, as they do where every view is sure."""
LEAST_CLEAR = 0.25
"""A class that wins few of its own labels is counted as if it won this share of them."""
LEAST_COVERAGE = 0.5
"""The user is warned if the labels are typical of a smaller share of the images than this."""


def _leads(evidence: np.ndarray) -> np.ndarray:
    """Return each class's log odds against its strongest rival."""
    second, first = np.partition(evidence, -2, axis=0)[-2:]
    return evidence - np.where(evidence == first, second, first)


@learner(samples=1500, steady=True)
def typical_leads(evidence: ScoreSamples, labels: LabelSamples, groups: GroupSamples) -> Value:
    """Measure how clearly each class wins on its own held-out labels, for `class_shares`.

    A class's `lead` is the median of its log odds against its strongest rival, and `clear` is the
    share of its labels that reach that lead. The `reliability` of the evidence runs from 0 to 1.
    It is 0 if the held-out labels are found no better than by chance, or if each class is labelled
    in only one image or stroke. It grows with their mean `recall`, and with the images or strokes.
    """
    classes, leads = evidence["class"].data, _leads(evidence.data)
    lead, clear, recall = np.zeros((3, len(classes)), np.float32)
    real = ~CrossValidation(groups).made_up()
    for n, label in enumerate(classes):
        if len(own := leads[n, real & (labels.data == label)]):
            lead[n] = max(np.median(own) - TIE_TOLERANCE, 0)
            clear[n], recall[n] = np.mean(own >= lead[n]), np.mean(own > 0)
    above_chance = np.interp(recall.mean(), [1 / len(classes), 1], [0, 1])
    spread = 1 - np.mean(1 / count_places(labels.data, groups.data, classes))
    arrays = {"lead": ("class", lead), "clear": ("class", clear)}
    scores = {"recall": recall.mean(), "reliability": above_chance * spread}
    return xr.Dataset(arrays | scores, {"class": classes})


@learner(anywhere=True, steady=True)
def _estimate_shares(
    evidence: ScoreSamples, typical: Value, *, floor: Annotated[float, Field(gt=0, le=1)] = 0.003
) -> Value:
    lead, clear = (typical.variables[name].data for name in ("lead", "clear"))
    leads = _leads(evidence.data)
    counted = np.mean(leads >= lead[:, None], axis=1) / np.maximum(clear, LEAST_CLEAR)
    counted = np.minimum(counted, np.mean(leads > 0, axis=1))
    covered = counted.sum()
    shares = (counted + floor) / np.sum(counted + floor)
    offsets = typical["reliability"].data * np.log(shares / shares.max())
    arrays = {"share": shares, "offset": offsets, "lead": lead}
    found = xr.Dataset(
        {name: ("class", each) for name, each in arrays.items()}
        | {"gain": max(covered, LEAST_COVERAGE)},
        {"class": evidence["class"].data},
    )
    if covered < LEAST_COVERAGE:
        found.attrs["notice"] = (
            f"the labels stand for only {covered:.0%} of the images: the rest is mixed, near a "
            "border or unlike any of them. So the held-out score flatters the map, and confidence "
            "is lowered. Label some of the places where it is lowest."
        )
    return found


@node(fit=_estimate_shares, scratch=0, retired=("lone",), migrate=shares_of_0_2)
def class_shares(
    evidence: Scores, shares: Value, *, power: Annotated[float, Field(ge=0, le=1)] = 0.9
) -> Scores:
    """Lower the log odds of the rarer classes by their estimated shares. Give it `fit: training`.

    A rare class gets as many strokes as a common one, so a map would show several times too much
    of it. By Bayes's rule, each class's odds should be multiplied by its share of the images.
    `typical` is the `typical_leads` of the same evidence.

    The shares come from pixels anywhere in the images, labelled or not. A pixel is counted only if
    a class wins it by its `lead`, so a doubtful pixel, such as a mixed one, counts for no class.
    Only about half of a class's own labels are won that clearly, so the count is scaled up to
    match, though never beyond all the pixels that the class wins.

    That estimate is no better than the evidence, so the rule is applied only in proportion to the
    evidence's `reliability`. No class loses more than its `lead`, so none can be erased.

    The counts add up to the part of the images that the labels stand for. The log odds are
    multiplied by that part, but by no less than 0.5. This lowers confidence and changes no label.

    power
        1 is Bayes's rule, and 0 treats all classes as equally common.
    floor
        A small amount that is added to every share, since the rarest classes may not be sampled.
    """
    arrays = {name: variable.data for name, variable in shares.variables.items()}
    offsets = np.maximum(power * arrays["offset"], -arrays["lead"]).astype(np.float32)
    data = np.empty(evidence.shape, np.float32)
    for n, offset in enumerate(offsets):  # A plane at a time stays in the cache.
        np.add(evidence.data[n], offset, out=data[n])
        data[n] *= np.float32(arrays["gain"])
    return rewrap(evidence, data)
