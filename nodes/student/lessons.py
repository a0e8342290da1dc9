"""What the student is to learn from each block of the training images, and whether it has."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..learners.layers import softmaxed
from .network import COARSEST, HALO, Weights, answer

LABEL_WEIGHT = 20
"""A labelled pixel has this weight in the loss. One that only the teacher is sure of weighs 1."""
SHARPNESS = 1.5
"""The teacher's log odds are multiplied by this before its sureness is measured."""
MOST_MARKS = 200
"""A lesson lists at most this many labelled pixels of each class, for crops to be drawn around."""
FAILING, PASSING = 0.9, 0.94
"""The student's trust is 0 if it repeats the first share of the teacher's sure answers, and 1 if it
repeats the second."""


class Lesson(NamedTuple):
    bands: np.ndarray
    """`(band, y, x)`."""
    classes: np.ndarray
    """Each pixel has its label, or else the teacher's answer. Classes count from 0."""
    weights: np.ndarray
    sureness: np.ndarray
    """This is how sure the teacher is, from 0 to 1. It is 0 where a label says otherwise."""
    marks: np.ndarray
    """Some labelled pixels, as rows of class, y and x."""


def lesson(bands: np.ndarray, teacher: np.ndarray, labels: np.ndarray, valid: np.ndarray) -> Lesson:
    """Make the lesson of one block.

    `teacher` has log odds. `labels` count its classes from 0, and are -1 where there is none.
    """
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
    """Return each class's share of the pixels that have any weight."""
    counts = np.ones(classes)
    for each in lessons:
        counts += np.bincount(each.classes[each.weights > 0], minlength=classes)
    return counts / counts.sum()


def trust(lessons: Sequence[Lesson], weights: Weights) -> float:
    """Return the trust in a student, from 0 to 1, by how many sure answers of its teacher it gives.

    A student that misses them lacks something that the teacher has, such as a wider view or finer
    shades of colour. It would then only do harm.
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
