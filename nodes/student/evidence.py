"""Strokes are too few to train a U-Net, but the other views' answers around them are not."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Groups, Labels, Scores, Seed, Valid, Value, node, reduce, rewrap

from ..colour import Colours
from ..learners.layers import softmaxed
from ..pretrained.pytorch import check_installed
from .batches import Lesson, batches
from .network import COARSEST, HALO, PHASES, answer, few_bands
from .training import first_weights, trained

PIXELS = 5_000_000
"""Of the examples. Each takes at most 16 bytes."""
LABEL_WEIGHT = 20
"""Of a labelled pixel. One that the teacher is sure of weighs 1."""
SHARPNESS = 1.5
MOST_MARKS = 200
"""Of one class's labelled pixels in one example: those that crops may be cut around."""
CORRECTION = 0.5
"""Batches favour rare classes. This much of that is taken out of the odds again."""
SURE = 4.0
"""Log odds stop at minus this, so that the teacher can overrule a blunder."""


def _learn(examples: Iterator[xr.Dataset], steps: int, seed: int) -> Value:
    lessons, marks = [], []
    for number, example in enumerate(examples):
        lessons.append(Lesson(*(example[name].data for name in Lesson._fields)))
        marks.append(np.insert(example["marks"].data, 1, number, axis=1))
        ids = example["class"].data
    random = np.random.default_rng(seed)
    weights = dict(first_weights(len(lessons[0].bands), len(ids), random))
    if steps:
        rows = np.concatenate(marks)
        by_class = [rows[rows[:, 0] == n, 1:] for n in np.unique(rows[:, 0])]
        found, seen = trained(weights, batches(lessons, by_class, random), steps)
        weights |= found
        weights["last biases"] += _correction(lessons, seen).repeat(PHASES)
    arrays = {
        name: ([f"{name} {axis}" for axis in range(each.ndim)], each)
        for name, each in weights.items()
    }
    return xr.Dataset(arrays, {"class": ids})


def _correction(lessons: Sequence[Lesson], seen: np.ndarray) -> np.ndarray:
    """Log odds from how much each class weighed in the batches, towards its share of the pixels."""
    pixels = sum(np.bincount(e.classes[e.weights > 0], minlength=len(seen)) for e in lessons) + 1
    ratios = pixels / np.sum(pixels) * np.sum(seen + 1) / (seen + 1)
    return (CORRECTION * np.log(ratios)).astype(np.float32)


@reduce(combine=_learn, grid=1, near_labels=PIXELS, trial={"steps": 0})
def _example(
    image: Colours,
    teacher: Scores,
    labels: Labels,
    valid: Valid,
    *,
    steps: Annotated[int, Field(ge=0, le=100_000)] = 1000,
    seed: Seed = 0,
) -> Value:
    check_installed()
    ids, labelled = teacher["class"].data, valid.data & np.isin(labels.data, teacher["class"].data)
    classes = teacher.data.argmax(axis=0).astype(np.int16)
    classes[labelled] = np.searchsorted(ids, labels.data[labelled])
    certainty = np.maximum(2 * softmaxed(SHARPNESS * teacher.data).max(axis=0) - 1, 0)
    weights = np.where(labelled, LABEL_WEIGHT, certainty) * valid.data
    marks = np.column_stack([classes[labelled], np.argwhere(labelled)])
    own = [marks[marks[:, 0] == n] for n in np.unique(marks[:, 0])]
    marks = np.concatenate([marks[:0], *(each[:: 1 + len(each) // MOST_MARKS] for each in own)])
    arrays = {
        "bands": (("band", "y", "x"), few_bands(image.data).astype(np.float16)),
        "classes": (("y", "x"), classes),
        "weights": (("y", "x"), weights.astype(np.float16)),
        "marks": (("mark", "class, y and x"), marks),
    }
    return xr.Dataset(arrays, {"class": ids})


@node(
    fit=_example,
    halo=HALO,
    crops=True,
    align=COARSEST,
    sizes=lambda network: {"class": network["class"].data},
    scratch=6,
    cost=50,
)
def student_evidence(image: Colours, network: Value, groups: Groups | None = None) -> Scores:
    """Each class's log odds against the likeliest, from a U-Net that learned from a `teacher`.

    Wire `labels`, an `image` of about 0 to 1, and as `teacher` the log odds of a vote. The network
    learns the labels, and around them the teacher's answers, on crops whose size, direction, light
    and colour vary. It cannot follow the teacher's chance mistakes, and so learns the shapes that
    the classes have. Give its result to `second_opinion`. The odds stop at -4.

    It has seen every label, so while training goes on it says nothing, and adds nothing to the
    held-out score. Training needs the extra `deep`. Of more than six bands, the network sees the
    means of six runs.

    steps
        How many batches of eight crops, 96 pixels wide, to learn from.
    seed
        Picks the starting weights and the crops.
    """
    ids = network["class"].data
    if groups is not None and groups.data.any():
        data = np.zeros((len(ids), *(side - 2 * HALO for side in groups.shape)), np.float32)
    else:
        data = answer(image.data, {str(n): each.data for n, each in network.items()}, -SURE)
    return rewrap(image, data, ("class", "y", "x"), {"class": ids})
