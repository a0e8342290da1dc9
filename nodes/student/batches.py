"""Random crops of the lessons, changed in ways that leave their classes as they are."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .lessons import Lesson

BATCH, SIDE = 8, 96
UPRIGHT = 0.4
"""The share of crops that are at most mirrored, so that up and down can still matter."""
PASTED = 0.3
"""The share of crops that get a square of another."""
ZOOM, CONTRAST, LEVEL, HUE, GRAIN = 0.2, 0.6, 0.17, 0.6, 0.25
"""How far crops change at most, in size, contrast, level, the mixture of their bands, and noise."""
WIDEST = int(SIDE * np.exp(ZOOM)) + 1


class Crop(NamedTuple):
    """The planes of a lesson that the student is trained on."""

    bands: np.ndarray
    classes: np.ndarray
    weights: np.ndarray


def batches(lessons: Sequence[Lesson], random: np.random.Generator) -> Iterator[Crop]:
    """Yield batches of crops forever. Half lie anywhere, and half on a label of a random class."""
    wholes = [Crop(*map(_wide_enough, (e.bands, e.classes, e.weights))) for e in lessons]
    marks = np.concatenate([np.insert(e.marks, 1, n, axis=1) for n, e in enumerate(lessons)])
    by_class = [marks[marks[:, 0] == each, 1:] for each in np.unique(marks[:, 0])]
    while True:
        crops: list[Crop] = []
        for number in range(BATCH):
            if number % 2:
                which, *place = random.choice(by_class[random.integers(len(by_class))])
            else:
                which = random.integers(len(wholes))
                place = random.integers(wholes[which].classes.shape).tolist()
            crop = _turned(_around(wholes[which], np.array(place), random), random)
            crops.append(crop._replace(bands=_exposed(crop.bands, random)))
            if number and random.random() < PASTED:
                _paste(crops[-2], crops[-1], random)
        yield Crop(*map(np.stack, zip(*crops, strict=True)))


def _wide_enough(planes: np.ndarray) -> np.ndarray:
    margins = [(0, max(WIDEST - size, 0)) for size in planes.shape[-2:]]
    if not np.any(margins):
        return planes
    return np.pad(planes, [(0, 0)] * (planes.ndim - 2) + margins, "symmetric")


def _around(whole: Crop, place: np.ndarray, random: np.random.Generator) -> Crop:
    """Cut a square that holds `place`, and enlarge or shrink it to `SIDE`."""
    side = int(SIDE * np.exp(random.uniform(-ZOOM, ZOOM)))
    last = np.array(whole.classes.shape) - side
    top, left = np.clip(place - random.integers(side, size=2), 0, last)
    bands, classes, weights = (each[..., top : top + side, left : left + side] for each in whole)
    centres = np.clip((np.arange(SIDE) + 0.5) * side / SIDE - 0.5, 0, side - 1)
    linear = np.maximum(1 - abs(centres[:, None] - np.arange(side)), 0).astype(np.float32)
    nearest = np.rint(centres).astype(int)
    return Crop(
        linear @ bands.astype(np.float32) @ linear.T,
        classes[nearest][:, nearest],
        weights[nearest][:, nearest].astype(np.float32),
    )


def _turned(crop: Crop, random: np.random.Generator) -> Crop:
    turns = 0 if random.random() < UPRIGHT else int(random.integers(4))
    direction = random.choice([1, -1])
    return Crop(*(np.rot90(each, turns, (-2, -1))[..., ::direction] for each in crop))


def _exposed(bands: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Change the bands at random, as another light, stain or sensor would.

    Part of the change is common to all bands, and part is each band's own.
    """
    count, strength = len(bands), random.random() ** 2
    gains, offsets = strength * (random.normal(size=(2, 1)) + 0.5 * random.normal(size=(2, count)))
    levels = bands.mean(axis=(1, 2))
    gains = np.exp(CONTRAST * gains)
    offsets = levels * (1 - gains) + LEVEL * offsets
    shifts = strength * random.normal(size=(count, count))
    hues = np.eye(count) + HUE * (shifts - shifts.mean(axis=1, keepdims=True))  # Grey stays grey.
    changed = np.tensordot((hues * gains).astype(np.float32), bands, 1)
    changed += (hues @ offsets)[:, None, None]
    grain = GRAIN * strength * changed.std()
    return changed + np.float32(grain) * random.standard_normal(bands.shape[1:], np.float32)


def _paste(source: Crop, target: Crop, random: np.random.Generator) -> None:
    top, left = random.integers(SIDE // 2, size=2)
    square = np.s_[..., top : top + SIDE // 2, left : left + SIDE // 2]
    for given, changed in zip(source, target, strict=True):
        changed[square] = given[square]
