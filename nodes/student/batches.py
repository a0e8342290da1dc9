"""This module cuts the student's training batches from the lessons, with data augmentation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..unet.crops import SIDE, by_cell, warped
from .lessons import UNIT, Lesson

CROPS = 8
"""This is the batch size."""
UPRIGHT = 0.4
"""This share of the crops may only be mirrored left to right, so that up and down still count."""
PASTED = 0.3
"""This share of the crops gets a square of another crop, as in CutMix, to show new borders."""
ZOOM, CONTRAST, BRIGHTNESS, HUE, NOISE = 0.2, 0.45, 0.12, 0.35, 0.25
"""These scale the random changes in size, contrast, brightness, mixture of bands, and noise."""


class Crops(NamedTuple):
    """This is one crop or a batch. In a batch, each array's last axes are crop, y and x."""

    bands: np.ndarray
    classes: np.ndarray
    weights: np.ndarray

    def gradient(self, odds: np.ndarray) -> np.ndarray:
        """Return the weighted cross-entropy's gradient with respect to the network's output."""
        classes, weights = by_cell(self.classes[None]), by_cell(self.weights[None])
        errors = odds.reshape(-1, *classes.shape)
        errors = np.exp(np.maximum(errors - errors.max(axis=0), -20))
        errors /= errors.sum(axis=0)
        for number, plane in enumerate(errors):
            plane -= classes == number
        errors *= weights / np.float32(weights.size)
        return errors.reshape(odds.shape)


def batches(lessons: Sequence[Lesson], random: np.random.Generator) -> Iterator[Crops]:
    """Yield batches without end.

    Half of the crops lie anywhere. The others lie near a label of a class that is drawn at random,
    so that rare classes are seen often.
    """
    marks = np.concatenate([np.insert(e.marks, 1, n, axis=1) for n, e in enumerate(lessons)])
    by_class = [marks[marks[:, 0] == each, 1:] for each in np.unique(marks[:, 0])]
    noise = random.standard_normal((4 * SIDE, 4 * SIDE), np.float32)
    while True:
        crops: list[Crops] = []
        for number in range(CROPS):
            if number % 2:
                which, *place = random.choice(by_class[random.integers(len(by_class))])
                place = place + random.integers(-SIDE // 2, SIDE // 2, 2)
            else:
                which = random.integers(len(lessons))
                place = random.integers(lessons[int(which)].classes.shape)
            crop = _random_crop(lessons[int(which)], place, random)
            crops.append(crop._replace(bands=_vary_exposure(crop.bands, noise, random)))
            if number and random.random() < PASTED:
                _paste(crops[-2], crops[-1], random)
        yield Crops(*(np.stack(each, axis=-3) for each in zip(*crops, strict=True)))


def _random_crop(lesson: Lesson, place: np.ndarray, random: np.random.Generator) -> Crops:
    """Cut one crop near `place`, and zoom, mirror and turn it by right angles at random."""
    shape = np.array(lesson.classes.shape)
    margin = np.minimum(SIDE // 2 - 8, shape // 2)
    centre, zoom = np.clip(place, margin, shape - margin), np.exp(random.uniform(-ZOOM, ZOOM))
    signs = random.choice([-1, 1], 2)
    upright = random.random() < UPRIGHT
    scales = zoom * np.array([1 if upright else signs[0], signs[1]])
    bands = warped(lesson.bands[:, None], 0, np.diag(scales), centre.astype(float))
    places = centre[:, None] + scales[:, None] * (np.arange(SIDE) + 0.5 - SIDE / 2)
    periodic = np.floor(places).astype(int) % (2 * shape[:, None])
    rows, columns = np.minimum(periodic, 2 * shape[:, None] - 1 - periodic)
    classes, weights = (each[rows][:, columns] for each in (lesson.classes, lesson.weights))
    crop = Crops(bands * np.float32(UNIT), classes, weights.astype(np.float32))
    if upright or random.random() < 0.5:
        return crop
    return Crops(*(each.swapaxes(-2, -1) for each in crop))


def _vary_exposure(bands: np.ndarray, noise: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Change the bands at random, as another light, stain or sensor would.

    Part of the change is common to all bands, and part is each band's own.
    """
    count, strength = len(bands), random.random() ** 2
    gains, offsets = strength * (random.normal(size=(2, 1)) + 0.5 * random.normal(size=(2, count)))
    gains = np.exp(CONTRAST * gains)
    offsets = bands.mean(axis=(1, 2)) * (1 - gains) + BRIGHTNESS * offsets
    shifts = strength * random.normal(size=(count, count))
    hues = np.eye(count) + HUE * (shifts - shifts.mean(axis=1, keepdims=True))  # Grey stays grey.
    changed = np.tensordot((hues * gains).astype(np.float32), bands, 1)
    changed += (hues @ offsets).astype(np.float32)[:, None, None]
    top, left = random.integers(len(noise) - SIDE, size=2)
    noise_level = np.float32(NOISE * strength * changed[:, ::4].std())
    return changed + noise_level * noise[top : top + SIDE, left : left + SIDE]


def _paste(source: Crops, target: Crops, random: np.random.Generator) -> None:
    top, left = random.integers(SIDE // 2, size=2)
    square = np.s_[..., top : top + SIDE // 2, left : left + SIDE // 2]
    for given, changed in zip(source, target, strict=True):
        changed[square] = given[square]
