"""A lesson is one block of a training image, with a target class and a weight for each pixel."""

from typing import NamedTuple

import numpy as np

from ..learners.layers import softmaxed

LABEL_WEIGHT = 10
"""A labelled pixel has this weight in the loss if the teacher agrees with it, falling to half if
the teacher rules its label out. An unlabelled pixel weighs from 0 to 1, by the teacher's certainty.
"""
SHARPNESS = 1.5
"""The teacher's log odds are multiplied by this before they set the pixels' weights."""
MOST_MARKS = 200
"""A lesson lists at most this many labelled pixels of each class, for crops to be drawn around."""
UNIT = 2.0**-13
"""A lesson keeps its bands as 16-bit multiples of this, to save memory."""


class Lesson(NamedTuple):
    """This holds the student's training data from one block."""

    bands: np.ndarray
    """This is the network's input as `(band, y, x)`, in multiples of `UNIT`."""
    classes: np.ndarray
    """Each pixel has its label, or else the teacher's prediction. Classes count from 0."""
    weights: np.ndarray
    """These are the pixels' weights in the loss. Only labelled pixels weigh more than 1."""
    marks: np.ndarray
    """These are some labelled pixels, as rows of class, y and x."""
    confidence: np.ndarray
    """This is the sum, over pixels that weigh more than 0, of the teacher's top probability."""

    @property
    def labelled(self) -> np.ndarray:
        return self.weights > 1

    @property
    def confirmed(self) -> np.ndarray:
        """Return a mask of the labelled pixels whose label the teacher finds likelier than not."""
        return self.weights > 0.75 * LABEL_WEIGHT


def lesson(bands: np.ndarray, teacher: np.ndarray, labels: np.ndarray, valid: np.ndarray) -> Lesson:
    """Make the lesson of one block.

    `teacher` holds log odds as `(class, y, x)`. `labels` holds each pixel's index along that first
    axis, or -1 where it has no label. `valid` is false where the image has no data.
    """
    labelled, probabilities = valid & (labels >= 0), softmaxed(SHARPNESS * teacher)
    classes = np.where(labelled, labels, teacher.argmax(axis=0)).astype(np.int16)
    probability = np.take_along_axis(probabilities, classes[None], axis=0)[0]
    certainty = np.maximum(2 * probability - 1, 0) * valid
    weights = np.where(labelled, LABEL_WEIGHT * (1 + probability) / 2, certainty).astype(np.float16)
    rows = np.column_stack([classes[labelled], np.argwhere(labelled)])
    marks = [rows[:0]]
    for each in np.unique(rows[:, 0]):
        own = rows[rows[:, 0] == each]
        marks.append(own[:: 1 + len(own) // MOST_MARKS])
    confidence = softmaxed(teacher).max(axis=0).sum(where=weights > 0, dtype=float)
    levels = np.rint(bands / UNIT).astype(np.int16)
    return Lesson(levels, classes, weights, np.concatenate(marks), np.array(confidence))
