"""Strokes are too few to train a U-Net, but the other views' answers around them are not."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from flowtex import Groups, Labels, Scores, Seed, Valid, Value, node, reduce, rewrap

from ..colour.spaces import Colours
from ..unet.layers import as_arrays, as_value
from .learning import learn
from .lessons import Lesson, lesson
from .network import COARSEST, HALO, few_bands, log_odds

PIXELS = 5_000_000
"""The student learns from at most this many pixels in all. Each takes at most 16 bytes."""
FEWEST_ERRORS = 0.01
"""No student is trained if the teacher misses a smaller share of its held-out labels than this."""


def _learn(partials: Iterator[Value], steps: int, seed: int) -> Value:
    blocks = list(partials)
    lessons, ids = [Lesson(**as_arrays(each)) for each in blocks], blocks[0]["class"].data
    errors = blocks[0].attrs["teacher_errors"]
    steps = 0 if errors is not None and errors < FEWEST_ERRORS else steps
    student = learn(lessons, len(ids), steps, errors or 0, seed)
    verdict = {"trust": np.array(float(student.trusted)), "suffices": np.array(student.suffices)}
    return as_value(student.weights | verdict).assign_coords({"class": ids})


@reduce(combine=_learn, grid=1, near_labels=PIXELS, trial={"steps": 0})
def _fit_student(
    image: Colours,
    teacher: Scores,
    labels: Labels,
    valid: Valid,
    typical: Value | None = None,
    *,
    steps: Annotated[int, Field(ge=0, le=100_000)] = 1200,
    seed: Seed = 0,
) -> Value:
    ids = teacher["class"].data
    numbers = np.where(np.isin(labels.data, ids), np.searchsorted(ids, labels.data), -1)
    made = lesson(few_bands(image.data), teacher.data, numbers, valid.data)
    errors = None if typical is None else 1 - float(typical["recall"])
    value = as_value(made._asdict()).assign_coords({"class": ids})
    return value.assign_attrs(teacher_errors=errors)


@node(
    fit=_fit_student,
    halo=HALO,
    crops=True,
    align=COARSEST,
    sizes=lambda network: {"class": network["class"].data},
    scratch=9,
    cost=50,
)
def student_evidence(
    image: Colours,
    network: Value,
    groups: Groups | None = None,
    *,
    sure: Annotated[float, Field(gt=0, le=40)] = 4.0,
) -> Scores:
    """Give each class's log odds against the likeliest, by a U-Net that learned from a `teacher`.

    Wire `labels`, an `image` of about 0 to 1, and as `teacher` the log odds of a vote. The network
    learns the labels, and around them the teacher's answers, on crops whose size, direction, light
    and colour vary. It cannot follow the teacher's chance mistakes, and so learns the shapes that
    the classes have. Its mean confidence is set to the teacher's. Of more than six bands, it sees
    the means of six runs.

    Give the result to `second_opinion`, with the `network` as its `merit`. The student is not
    trusted unless it finds 75% of the labels or, from full masks, as many as its teacher does.

    With the teacher's `typical_leads` as `typical`, two more rules hold. A teacher that finds 99%
    of its held-out labels gets no student. And a student `suffices` alone if it has seen 0.8
    megapixels of mixed classes, and misses the teacher's answers of any class at most half as often
    as the teacher misses held-out labels.

    It has seen every label, so while training goes on it says nothing, and adds nothing to the
    held-out score.

    sure
        The log odds go no lower than minus this, so that the teacher can overrule a blunder.
    steps
        The most batches of eight crops, 96 pixels wide, to learn from. It takes one for every 1,000
        pixels around the labels, and at least 400.
    seed
        Picks the starting weights and the crops.
    """
    ids = network["class"].data
    if groups is not None and groups.data.any():
        data = np.zeros((len(ids), *(side - 2 * HALO for side in groups.shape)), np.float32)
    else:
        data = log_odds(few_bands(image.data), as_arrays(network))
        np.maximum(data, -sure, out=data)
    return rewrap(image, data, ("class", "y", "x"), {"class": ids})
