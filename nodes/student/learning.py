"""Training the student on its lessons, and judging what it has learned."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..learners.layers import softmaxed
from ..unet.layers import Weights
from ..unet.training import Batch, trained
from .batches import batches
from .lessons import UNIT, Lesson
from .network import COARSEST, HALO, log_odds, unet

PIXELS_A_STEP, FEWEST_STEPS = 1000, 400
"""A few lessons are soon learned, so the steps follow their area, from this many upwards."""
RATES = 0.04, 0.05
"""These are the learning rates of Muon and of Adam."""
CORRECTION = 0.5
"""Batches favour rare classes. This share of that bias is taken out of the log odds afterwards."""
JUDGED = 100_000
"""About this many pixels of the lessons are kept for setting the student's confidence."""
LEAST_RECALL = 0.75
"""A student is not trusted if it finds less than this share of the labels, on average by class."""
ENOUGH_PIXELS = 800_000
"""A student may stand alone only if lessons of this area have each shown it two classes or more."""


class Student(NamedTuple):
    weights: Weights
    trusted: bool
    """Whether it has learned the labels."""
    suffices: bool
    """Whether it has learned so much from its teacher that it can stand alone."""


def learn(
    lessons: Sequence[Lesson], classes: int, most_steps: int, teacher_errors: float, seed: int
) -> Student:
    """Train a student. `teacher_errors` is the share of held-out labels that its teacher misses."""
    random, seen = np.random.default_rng(seed), np.ones(classes)

    def counted() -> Iterator[Batch]:
        for crops in batches(lessons, random):
            seen[:] += np.bincount(crops.classes.ravel(), crops.weights.ravel(), classes)
            yield Batch([crops.bands], crops.gradient)

    area = sum(each.classes.size for each in lessons)
    steps = min(max(area // PIXELS_A_STEP, FEWEST_STEPS), most_steps)
    weights = trained(unet(len(lessons[0].bands), classes), counted(), steps, random, *RATES)
    if not steps:
        return Student(weights, trusted=False, suffices=False)
    counts = [np.bincount(each.classes[each.weights > 0], minlength=classes) for each in lessons]
    shares = np.sum(counts, axis=0) + 1
    weights["last biases"] -= CORRECTION * np.log(seen / shares).repeat(4).astype(np.float32)

    on_labels, on_answers, odds = _examined(lessons, weights, classes, 1 + area // JUDGED)
    gain = _gain(odds, sum(each.confidence for each in lessons) / np.sum(counts))
    weights["last"] *= gain
    weights["last biases"] *= gain
    mixed = sum(int(each.sum()) for each in counts if np.count_nonzero(each) > 1)
    trusted = float(np.nanmean(on_labels)) >= _recall_needed(lessons, classes)
    faithful = not np.any(1 - on_answers > teacher_errors / 2)
    return Student(weights, trusted, trusted and faithful and mixed >= ENOUGH_PIXELS)


def _recall_needed(lessons: Sequence[Lesson], classes: int) -> float:
    """Return the mean recall of the labels that a student needs to be trusted.

    Full masks cannot be learned by heart, so there it must do as well as its teacher.
    """
    labelled, confirmed = np.zeros((2, classes))
    for each in lessons:
        labelled += np.bincount(each.classes[each.labelled], minlength=classes)
        confirmed += np.bincount(each.classes[each.confirmed], minlength=classes)
    if labelled.sum() < sum(each.classes.size for each in lessons) / 2:
        return LEAST_RECALL
    return float(np.mean(confirmed[labelled > 0] / labelled[labelled > 0]))


def _examined(
    lessons: Sequence[Lesson], weights: Weights, classes: int, stride: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run the student on its lessons.

    Return each class's recall of the labels, its recall of the teacher's sure answers, and the
    `(class, sample)` log odds of one pixel in `stride`. A recall of nothing is NaN.
    """
    right, total, samples = np.zeros((2, classes)), np.zeros((2, classes)), []
    for each in lessons:
        height, width = each.classes.shape
        margins = [(HALO, HALO + -size % COARSEST) for size in (height, width)]
        bands = np.pad(each.bands * np.float32(UNIT), [(0, 0), *margins], "symmetric")
        odds = log_odds(bands, weights)[:, :height, :width]
        agrees = odds.argmax(axis=0) == each.classes
        for kind, counts in enumerate([each.labelled, each.weights * ~each.labelled]):
            total[kind] += np.bincount(each.classes.ravel(), counts.ravel(), classes)
            right[kind] += np.bincount(each.classes[agrees], counts[agrees], classes)
        samples.append(odds[:, each.weights > 0][:, ::stride])
    recalls = np.divide(right, total, out=np.full_like(right, np.nan), where=total > 0)
    return recalls[0], recalls[1], np.hstack(samples)


def _gain(odds: np.ndarray, confidence: float) -> np.float32:
    """Return the factor on the log odds that brings their mean confidence nearest to this one.

    The student is taught plain answers, and would be far surer than its calibrated teacher.
    """
    gains = np.geomspace(0.2, 2, 21, dtype=np.float32)
    found = np.array([softmaxed(gain * odds).max(axis=0).mean() for gain in gains])
    return gains[abs(found - confidence).argmin()]
