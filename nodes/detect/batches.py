"""Crops of the training images whose direction, size, light and noise vary, with their loss."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..filters.smoothing import blur, reach
from ..unet.crops import SIDE, by_cell, warped
from ..unet.training import Batch
from .network import logistic

CROPS = 6
UNTURNED = 0.25
"""This share of the crops is only mirrored, so that the network also sees the pixels' own noise."""
ZOOM, STRETCH = 0.85, 0.1
"""These are the largest log of a crop's change of scale, and the deviation of each axis from it."""
GAIN, TINT, GAMMA = 0.4, 0.08, 0.25
"""These are the deviations of the log of the contrast, of each band's own, and of the gamma."""
OFFSET, NOISE = 0.1, 0.07
"""These are the deviation of the added brightness, and the largest amplitude of the added noise."""
MOTTLING, SHARPENING = 0.2, 2.0
"""Half of the crops are mottled by up to this share of their brightness, and half have their fine
detail raised by up to this many times itself. Another microscope or camera differs in those ways,
and the network would cut objects wherever their texture is new to it."""
HINT_OFFSET, HINT_NOISE, HINT_LOSS = 0.12, 0.25, 0.1
"""Hints are better on the training images than on others. So they get an offset of this deviation,
smooth noise of up to this deviation, and are left out of this share of the crops."""
DEPTH_WEIGHT = 2.0


class TrainingBlock(NamedTuple):
    """A part of a training image. Its rasters are `(plane, z, y, x)`."""

    bands: np.ndarray
    hints: np.ndarray
    targets: np.ndarray
    """These are the inside, the depth and the weight."""
    centres: np.ndarray


def batches(
    blocks: Sequence[TrainingBlock], neighbours: int, random: np.random.Generator
) -> Iterator[Batch]:
    """Yield batches without end. Half of the crops lie around an object, and half anywhere."""
    anywhere = _numbered([_some_places(each.targets[2] > 0, random) for each in blocks])
    on_objects = _numbered([each.centres for each in blocks])
    kinds = anywhere, on_objects if len(on_objects) else anywhere
    while True:
        places = [random.choice(kinds[n % 2]) for n in range(CROPS)]
        crops = [_crop(blocks[n], place, neighbours, random) for n, *place in places]
        inputs, targets = (np.stack(each, axis=1) for each in zip(*crops, strict=True))
        yield Batch([inputs], partial(_gradient, targets))


def _some_places(known: np.ndarray, random: np.random.Generator) -> np.ndarray:
    cells = random.choice(np.flatnonzero(known), 1 + known.sum() // 64)
    return np.column_stack(np.unravel_index(cells, known.shape))


def _numbered(places: Sequence[np.ndarray]) -> np.ndarray:
    """Join each block's places into rows of the block's number, z, y and x."""
    return np.vstack([np.insert(each, 0, n, axis=1) for n, each in enumerate(places)])


def _gradient(targets: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Return the gradient of the weighted cross-entropies of the inside and of the depth."""
    weights = by_cell(targets[2:]) / targets[2].size
    return (logistic(odds) - by_cell(targets[:2])) * np.concat([weights, DEPTH_WEIGHT * weights])


def _crop(
    block: TrainingBlock, place: Sequence[int], neighbours: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the network's inputs and its targets near a place."""
    z, centre = place[0], np.add(place[1:], random.integers(-SIDE // 4, SIDE // 4, 2), dtype=float)
    axes = np.eye(2)[random.permutation(2)] * random.choice([-1, 1], 2)
    if random.random() > UNTURNED:
        angle = random.uniform(0, np.pi / 2)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        axes = turn @ axes * np.exp(random.uniform(-ZOOM, ZOOM) + random.normal(0, STRETCH, 2))
    around = np.pad(np.arange(block.bands.shape[1]), neighbours, "symmetric")
    planes = around[z : z + 2 * neighbours + 1][:: random.choice([-1, 1])]
    bands = np.stack([warped(block.bands, plane, axes, centre) for plane in planes], axis=1)
    inputs = _relit(_retextured(bands, random), random).reshape(-1, SIDE, SIDE)
    if len(block.hints):
        inputs = np.concat([inputs, _spoiled(warped(block.hints, z, axes, centre), random)])
    return inputs, warped(block.targets, z, axes, centre)


def _retextured(bands: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if random.random() < 0.5:
        mottling = _smooth_noise(1, np.exp(random.uniform(0.4, 2.2)), random)
        bands = bands * (1 + MOTTLING * random.random() * mottling)
    if random.random() < 0.5:
        margins = [(0, 0), (0, 0), *[(reach(1.5, 2),) * 2] * 2]
        detail = bands - blur(np.pad(bands, margins, "edge"), 1.5, 2)
        bands = bands + random.uniform(-0.5, SHARPENING) * detail
    return bands


def _smooth_noise(planes: int, grain: float, random: np.random.Generator) -> np.ndarray:
    """Return a crop of noise that changes over about `grain` cells."""
    side = int(SIDE / grain) + 2
    values = random.standard_normal((planes, 1, side, side), np.float32)
    return warped(values, 0, np.eye(2) / grain, np.full(2, side / 2))


def _relit(bands: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Change the exposure, colour and noise of `(band, z, y, x)` values of about 0 to 1."""
    each_band = len(bands), 1, 1, 1
    bands = np.sign(bands) * abs(bands) ** np.float32(np.exp(random.normal(0, GAMMA)))
    pivot = bands.mean() * np.float32(random.random())
    gains = np.exp(random.normal(0, GAIN) + random.normal(0, TINT, each_band))
    offsets = pivot + random.normal(0, OFFSET) + random.normal(0, OFFSET / 4, each_band)
    noise = NOISE * random.random() ** 2 * (2 * random.random(bands.shape, np.float32) - 1)
    return (bands - pivot) * gains.astype(np.float32) + offsets.astype(np.float32) + noise


def _spoiled(hints: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if random.random() < HINT_LOSS:
        return np.zeros_like(hints)
    noise = _smooth_noise(len(hints), random.uniform(8, 20), random)
    offsets = random.standard_normal((len(hints), 1, 1), np.float32)
    return hints + HINT_OFFSET * offsets + HINT_NOISE * random.random() * noise
