"""Strokes are too few to train a U-Net, but the other views' answers around them are not."""

from collections.abc import Iterator, Mapping
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Groups, Labels, Scores, Seed, Valid, Value, node, reduce, rewrap

from ..colour.spaces import Colours
from ..pretrained.pytorch import check_installed
from .batches import batches
from .lessons import Lesson, lesson, shares, trust
from .network import COARSEST, HALO, PHASES, answer, few_bands
from .training import first_weights, trained

PIXELS = 5_000_000
"""The student learns from at most this many pixels in all. Each takes at most 18 bytes."""
CORRECTION = 0.5
"""Batches favour rare classes. This share of that bias is taken out of the log odds afterwards."""


def _as_value(arrays: Mapping[str, np.ndarray], ids: np.ndarray) -> Value:
    dims = {name: [f"{name} {axis}" for axis in range(each.ndim)] for name, each in arrays.items()}
    return xr.Dataset({name: (dims[name], each) for name, each in arrays.items()}, {"class": ids})


def _as_arrays(value: Value) -> dict[str, np.ndarray]:
    return {str(name): value.variables[name].data for name in value}


def _learn(partials: Iterator[Value], steps: int, seed: int) -> Value:
    blocks, random = list(partials), np.random.default_rng(seed)
    lessons, ids = [Lesson(**_as_arrays(each)) for each in blocks], blocks[0]["class"].data
    weights, trusted = first_weights(len(lessons[0].bands), len(ids), random), 0.0
    if steps:
        weights, seen = trained(weights, batches(lessons, random), steps)
        favour = np.log(seen / shares(lessons, len(ids)))
        weights["last biases"] -= CORRECTION * favour.repeat(PHASES)
        trusted = trust(lessons, weights)
    return _as_value({**weights, "trust": np.array(trusted)}, ids)


@reduce(combine=_learn, grid=1, near_labels=PIXELS, trial={"steps": 0})
def _fit_student(
    image: Colours,
    teacher: Scores,
    labels: Labels,
    valid: Valid,
    *,
    steps: Annotated[int, Field(ge=0, le=100_000)] = 1000,
    seed: Seed = 0,
) -> Value:
    check_installed()
    ids = teacher["class"].data
    numbers = np.where(np.isin(labels.data, ids), np.searchsorted(ids, labels.data), -1)
    made = lesson(few_bands(image.data), teacher.data, numbers, valid.data)
    return _as_value(made._asdict(), ids)


@node(
    fit=_fit_student,
    halo=HALO,
    crops=True,
    align=COARSEST,
    sizes=lambda network: {"class": network["class"].data},
    scratch=9,
    cost=50,
)
def student_evidence(image: Colours, network: Value, groups: Groups | None = None) -> Scores:
    """Each class's log odds against the likeliest, from a U-Net that learned from a `teacher`.

    Wire `labels`, an `image` of about 0 to 1, and as `teacher` the log odds of a vote. The network
    learns the labels, and around them the teacher's answers, on crops whose size, direction, light
    and colour vary. It cannot follow the teacher's chance mistakes, and so learns the shapes that
    the classes have. The odds stop at -4.

    Give them to `second_opinion`, and the `network` as their `merit`. Its `trust` is 1 if it gives
    94% of the answers that the teacher is sure of, and falls to 0 at 90%.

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
        data = answer(few_bands(image.data), _as_arrays(network))
    return rewrap(image, data, ("class", "y", "x"), {"class": ids})
