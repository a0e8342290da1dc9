"""Random crops of the examples, changed in ways that leave their classes as they are."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

BATCH, SIDE = 8, 96
UPRIGHT = 0.4
"""The share of crops that are at most mirrored, so that up and down can still matter."""
PASTED = 0.3
"""The share of crops that get a square of another."""
ZOOM, CONTRAST, LEVEL, HUE, GRAIN = 0.2, 0.35, 0.1, 0.4, 0.2
"""How far crops change in size, contrast, level, the mixture of their bands, and noise."""
WIDEST = int(SIDE * np.exp(ZOOM)) + 1


class Lesson(NamedTuple):
    """Bands `(band, y, x)`, each pixel's class counted from 0, and how much that pixel weighs."""

    bands: np.ndarray
    classes: np.ndarray
    weights: np.ndarray


def batches(
    lessons: Sequence[Lesson], marks: Sequence[np.ndarray], random: np.random.Generator
) -> Iterator[Lesson]:
    """Endless stacks of crops. Half lie anywhere, and half around `marks`, whatever their class.

    `marks` has, for each class, rows of a lesson's number and the y and x of a labelled pixel.
    """
    lessons = [Lesson(*map(_wide_enough, lesson)) for lesson in lessons]
    while True:
        crops: list[Lesson] = []
        for number in range(BATCH):
            if number % 2:
                which, *place = random.choice(marks[random.integers(len(marks))])
            else:
                which = random.integers(len(lessons))
                place = random.integers(lessons[which].classes.shape).tolist()
            crop = _turned(_around(lessons[which], np.array(place), random), random)
            crops.append(crop._replace(bands=_exposed(crop.bands, random)))
            if number and random.random() < PASTED:
                _paste(crops[-2], crops[-1], random)
        yield Lesson(*map(np.stack, zip(*crops, strict=True)))


def _wide_enough(planes: np.ndarray) -> np.ndarray:
    margins = [(0, max(WIDEST - size, 0)) for size in planes.shape[-2:]]
    if not np.any(margins):
        return planes
    return np.pad(planes, [(0, 0)] * (planes.ndim - 2) + margins, "symmetric")


def _around(lesson: Lesson, place: np.ndarray, random: np.random.Generator) -> Lesson:
    """A square that holds `place`, enlarged or shrunk to `SIDE`."""
    side = int(SIDE * np.exp(random.uniform(-ZOOM, ZOOM)))
    last = np.array(lesson.classes.shape) - side
    top, left = np.clip(place - random.integers(side, size=2), 0, last)
    bands, classes, weights = (each[..., top : top + side, left : left + side] for each in lesson)
    centres = np.clip((np.arange(SIDE) + 0.5) * side / SIDE - 0.5, 0, side - 1)
    linear = np.maximum(1 - abs(centres[:, None] - np.arange(side)), 0).astype(np.float32)
    nearest = np.rint(centres).astype(int)
    return Lesson(
        linear @ bands.astype(np.float32) @ linear.T,
        classes[nearest][:, nearest],
        weights[nearest][:, nearest].astype(np.float32),
    )


def _turned(crop: Lesson, random: np.random.Generator) -> Lesson:
    turns = 0 if random.random() < UPRIGHT else random.integers(4)
    direction = random.choice([1, -1])
    return Lesson(*(np.rot90(each, turns, (-2, -1))[..., ::direction] for each in crop))


def _exposed(bands: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As under another light, stain or sensor. Each band follows the others, but not wholly."""
    count = len(bands)
    gains, offsets = random.normal(size=(2, 1)) + 0.45 * random.normal(size=(2, count))
    levels = bands.mean(axis=(1, 2))
    gains = np.exp(CONTRAST * gains)
    offsets = levels * (1 - gains) + LEVEL * offsets
    shifts = random.normal(size=(count, count))
    hues = np.eye(count) + HUE * (shifts - shifts.mean(axis=1, keepdims=True))  # Grey stays grey.
    changed = np.tensordot((hues * gains).astype(np.float32), bands, 1)
    changed += (hues @ offsets)[:, None, None]
    grain = GRAIN * random.random() * changed.std()
    return changed + np.float32(grain) * random.standard_normal(bands.shape[1:], np.float32)


def _paste(source: Lesson, target: Lesson, random: np.random.Generator) -> None:
    top, left = random.integers(SIDE // 2, size=2)
    square = np.s_[..., top : top + SIDE // 2, left : left + SIDE // 2]
    for given, changed in zip(source, target, strict=True):
        changed[square] = given[square]
