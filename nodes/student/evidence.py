"""This node trains the student on the labels and on its teacher's map, and then runs it."""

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
    """Train on every block's lesson. Return the weights, with `trust` and `suffices`."""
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
    """Classify with a small U-Net, the student, that learns from the labels and from a `teacher`.

    Wire `labels`, an `image` with values of about 0 to 1, and as `teacher` the log odds of another
    classifier, such as a vote. Where the pixels around the labels have no label, the teacher's
    class stands in for one. The teacher's random mistakes follow no pattern that the student could
    learn, so it learns the typical shapes of the classes. More than six bands are averaged into six
    groups of neighbouring bands.

    The result is each class's log odds against the likeliest class. They are scaled so that the
    student is on average as confident as its teacher.

    Give the result to `second_opinion`, and wire this node's `network` to its port `merit`. That
    node ignores a student whose mean recall of the labels is under 75%. If the labels are full
    masks, the student must instead reach its teacher's recall.

    If you wire the teacher's `typical_leads` as `typical`, two more rules hold:

    - No student is trained if the teacher finds 99% of its held-out labels.
    - The student may be used alone if it has learned from 1.1 megapixels in blocks that show two
      classes or more, and copies its teacher closely. In every class, it must disagree with the
      teacher no more often than the teacher misses held-out labels.

    The student is not cross-validated. So it returns zeros while the held-out score is measured,
    and that score is the teacher's.

    sure
        The log odds are clipped at minus this value, so that the teacher can overrule a student
        that is confident but wrong.
    steps
        The limit on training steps. A step learns from eight crops that are 96 pixels wide. Up to
        this limit, training takes one step for every 1,000 pixels around the labels, or 400 if
        that is more.
    seed
        It picks the starting weights and the crops.
    """
    ids = network["class"].data
    if groups is not None and groups.data.any():
        data = np.zeros((len(ids), *(side - 2 * HALO for side in groups.shape)), np.float32)
    else:
        data = log_odds(few_bands(image.data), as_arrays(network))
        np.maximum(data, -sure, out=data)
    return rewrap(image, data, ("class", "y", "x"), {"class": ids})
