"""What the student is to learn from each block of the training images, and whether it has."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..learners.layers import softmaxed
from .network import COARSEST, HALO, Weights, answer

LABEL_WEIGHT = 20
"""Of a labelled pixel. One that the teacher is sure of weighs 1."""
SHARPNESS = 1.5
"""A factor on the teacher's log odds, for how sure it is."""
MOST_MARKS = 200
"""Of each class in a lesson."""
FAILING, PASSING = 0.9, 0.94
"""Shares of the teacher's sure answers that the student gives too: for no trust, and for full."""


class Lesson(NamedTuple):
    bands: np.ndarray
    """`(band, y, x)`."""
    classes: np.ndarray
    """Counted from 0: each pixel's label, or else the teacher's answer."""
    weights: np.ndarray
    sureness: np.ndarray
    """The teacher's, from 0 to 1. It is 0 where a label says otherwise."""
    marks: np.ndarray
    """Some labelled pixels, as rows of class, y and x."""


def lesson(bands: np.ndarray, teacher: np.ndarray, labels: np.ndarray, valid: np.ndarray) -> Lesson:
    """`teacher` has log odds. `labels` count its classes from 0, and are -1 where there is none."""
    labelled, answers = valid & (labels >= 0), teacher.argmax(axis=0)
    classes = np.where(labelled, labels, answers).astype(np.int16)
    sureness = np.maximum(2 * softmaxed(SHARPNESS * teacher).max(axis=0) - 1, 0)
    sureness *= valid & (answers == classes)
    weights = np.where(labelled, LABEL_WEIGHT, sureness)
    rows = np.column_stack([classes[labelled], np.argwhere(labelled)])
    marks = [rows[:0]]
    for each in np.unique(rows[:, 0]):
        own = rows[rows[:, 0] == each]
        marks.append(own[:: 1 + len(own) // MOST_MARKS])
    bands, weights, sureness = (each.astype(np.float16) for each in (bands, weights, sureness))
    return Lesson(bands, classes, weights, sureness, np.concatenate(marks))


def shares(lessons: Sequence[Lesson], classes: int) -> np.ndarray:
    """Of the pixels that have any weight."""
    counts = np.ones(classes)
    for each in lessons:
        counts += np.bincount(each.classes[each.weights > 0], minlength=classes)
    return counts / counts.sum()


def trust(lessons: Sequence[Lesson], weights: Weights) -> float:
    """From 0 to 1. A student that misses what its teacher is sure of lacks something that it knows.

    That may be a wider view, or finer shades of colour. Then the student would only do harm.
    """
    right = total = 0.0
    for each in lessons:
        height, width = each.classes.shape
        margins = [(HALO, HALO + -size % COARSEST) for size in (height, width)]
        bands = np.pad(each.bands.astype(np.float32), [(0, 0), *margins], "symmetric")
        answers = answer(bands, weights)[:, :height, :width].argmax(axis=0)
        right += each.sureness.sum(where=answers == each.classes, dtype=float)
        total += each.sureness.sum(dtype=float)
    return float(np.interp(right / max(total, 1), [FAILING, PASSING], [0, 1]))
