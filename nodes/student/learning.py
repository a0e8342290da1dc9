"""This module trains the student on its lessons, and decides how far it can be trusted."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..learners.layers import softmaxed
from ..unet.layers import Weights
from ..unet.training import Batch, trained
from .batches import batches
from .lessons import UNIT, Lesson
from .network import COARSEST, HALO, log_odds, unet

PIXELS_PER_STEP, FEWEST_STEPS = 1000, 400
"""Training takes a step for every `PIXELS_PER_STEP` pixels, and at least `FEWEST_STEPS`."""
RATES = 0.04, 0.05
"""These are the learning rates of the two optimisers, Muon and Adam."""
BIAS_CORRECTION = 0.5
"""The batches oversample rare classes. This share of the resulting bias is removed afterwards."""
CALIBRATION_PIXELS = 100_000
"""The student's confidence is calibrated on roughly this many pixels of the lessons."""
LEAST_RECALL = 0.75
"""A student is not trusted if it finds less than this share of the labels, on average by class."""
ENOUGH_PIXELS = 1_100_000
"""A student is used alone only if the lessons with two classes or more have this many pixels."""


class Student(NamedTuple):
    weights: Weights
    trusted: bool
    """This is true if it finds enough of its training labels to be used at all."""
    suffices: bool
    """This is true if it copies its teacher so closely that it can be used alone."""


def learn(
    lessons: Sequence[Lesson], classes: int, most_steps: int, teacher_errors: float, seed: int
) -> Student:
    """Train a student. `teacher_errors` is the share of held-out labels that its teacher misses."""
    random, seen = np.random.default_rng(seed), np.ones(classes)

    def counted_batches() -> Iterator[Batch]:
        for crops in batches(lessons, random):
            seen[:] += np.bincount(crops.classes.ravel(), crops.weights.ravel(), classes)
            yield Batch([crops.bands], crops.gradient)

    area = sum(each.classes.size for each in lessons)
    steps = min(max(area // PIXELS_PER_STEP, FEWEST_STEPS), most_steps)
    weights = trained(
        unet(len(lessons[0].bands), classes), counted_batches(), steps, random, *RATES
    )
    if not steps:
        return Student(weights, trusted=False, suffices=False)
    counts = [np.bincount(each.classes[each.weights > 0], minlength=classes) for each in lessons]
    shares = np.sum(counts, axis=0) + 1
    weights["last biases"] -= BIAS_CORRECTION * np.log(seen / shares).repeat(4).astype(np.float32)

    on_labels, on_teacher, odds = _evaluate(
        lessons, weights, classes, 1 + area // CALIBRATION_PIXELS
    )
    gain = _calibration_gain(odds, sum(each.confidence for each in lessons) / np.sum(counts))
    weights["last"] *= gain
    weights["last biases"] *= gain
    mixed_pixels = sum(int(each.sum()) for each in counts if np.count_nonzero(each) > 1)
    trusted = float(np.nanmean(on_labels)) >= _recall_needed(lessons, classes)
    faithful = not np.any(1 - on_teacher > teacher_errors)
    return Student(weights, trusted, trusted and faithful and mixed_pixels >= ENOUGH_PIXELS)


def _recall_needed(lessons: Sequence[Lesson], classes: int) -> float:
    """Return the mean recall of the labels that a student needs to be trusted.

    If half of the pixels or more are labelled, the labels count as full masks. The student cannot
    memorise those, so its recall is a fair score, and it must be as high as its teacher's.
    """
    labelled, confirmed = np.zeros((2, classes))
    for each in lessons:
        labelled += np.bincount(each.classes[each.labelled], minlength=classes)
        confirmed += np.bincount(each.classes[each.confirmed], minlength=classes)
    if labelled.sum() < sum(each.classes.size for each in lessons) / 2:
        return LEAST_RECALL
    return float(np.mean(confirmed[labelled > 0] / labelled[labelled > 0]))


def _evaluate(
    lessons: Sequence[Lesson], weights: Weights, classes: int, stride: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run the student on its lessons.

    Return three arrays. The first is each class's recall of the labels. The second is its recall
    of the teacher's classes on unlabelled pixels, weighted by the teacher's certainty. Both are NaN
    for a class with no such pixels. The third holds the `(class, sample)` log odds of one pixel in
    every `stride`.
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


def _calibration_gain(odds: np.ndarray, confidence: float) -> np.float32:
    """Return the factor on the log odds that brings their mean confidence nearest to `confidence`.

    This is temperature scaling. The student learns from hard labels, so without it the student
    would be far more confident than its calibrated teacher.
    """
    gains = np.geomspace(0.2, 2, 21, dtype=np.float32)
    found = np.array([softmaxed(gain * odds).max(axis=0).mean() for gain in gains])
    return gains[abs(found - confidence).argmin()]
