"""Generated pictures of touching objects, on which the U-Net of `detect` is pretrained.

A picture is either a photograph of stones that are heaped on gravel or half buried in it, or a
micrograph of cells that are stained or glow. Both are drawn from random numbers alone.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator
from procedural import HUES, SIDE, _between, _noise, _stretch, texture
from scipy import ndimage
from skimage import measure

ANGLES, OUTLINES = 48, 40
"""An outline is a radius at each of this many angles, and a picture has this many outlines."""
FEWEST_PIXELS = 24
"""An object of which less is in view counts as background."""


class Heap(NamedTuple):
    numbers: np.ndarray
    height: np.ndarray
    outward: np.ndarray
    """This runs from 0 at an object's centre to 1 on its outline."""


def textures(count: int) -> np.ndarray:
    """Return `(tile, y, x, channel)` logarithms of colours, with mean 0 and deviation 1."""
    random, tiles = np.random.default_rng(0), []
    for seed in range(count):
        rough = _noise(random, _between(random, 2, 60), _stretch(random) ** 0.4, 0.5 + seed % 3 / 3)
        if seed % 4 == 0:  # These are specks or blotches.
            rough = np.tanh(2 * rough - 3) * random.choice([-1, 1]) + 0.15 * rough
        tile = rough[..., None] + np.zeros(3)
        if seed % 3 == 0:
            tile = np.log(np.tile(texture(seed), (1, 2, 1))[:, :SIDE] + 20.0)
        tile = tile - ndimage.uniform_filter(tile, 61, mode="wrap", axes=(0, 1))
        tile = tile * (1 + random.normal(0, 0.15, 2) @ HUES)
        tiles.append(np.float32(tile / tile.std()))
    return np.array(tiles)


def picture(tiles: np.ndarray, random: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return `(y, x, channel)` colours of about 0 to 1, and the numbers of the objects."""
    image, numbers = (_photograph if random.random() < 0.65 else _micrograph)(tiles, random)
    if random.random() < 0.15:
        image = image.mean(axis=2, keepdims=True) + np.zeros(3, np.float32)
    low, high = np.percentile(image[::4, ::4], [0.5, 99.5])
    pieces = measure.label(numbers, connectivity=1)
    seen = np.bincount(pieces.ravel()) >= FEWEST_PIXELS
    return (image - low) / (high - low), pieces * seen[pieces]


def _photograph(tiles: np.ndarray, random: Generator) -> tuple[np.ndarray, np.ndarray]:
    smallest, largest, cover = _between_each(random, (8, 18), (40, 170), (0.5, 4))
    ground = _noise(random, _between(random, 10, 90), tail=1.3) * _between(random, 0.5, 4)
    grit = smallest * random.uniform(0.35, 0.7)
    gravel = _heap(random, _sizes(random, grit / 3, grit, _between(random, 0.05, 2)), ground, 1, 0)
    sizes, overlap = _sizes(random, smallest, largest, cover), random.uniform(0.1, 0.5)
    stones = _heap(random, sizes, gravel.height, overlap, 0.25 * random.random() ** 2)
    numbers = stones.numbers

    sand = _painted(tiles, random, 0 * numbers, 0, _between(random, 0.04, 0.2))
    sand += _shades(random, gravel.numbers, _between(random, 0.05, 0.4))
    sand += random.normal(0, 0.15) + random.normal(0, 0.09, 2) @ HUES
    rock = _painted(tiles, random, numbers, *_between_each(random, (0.08, 0.4), (0.04, 0.2)))
    dust = 0.5 + 0.5 * np.tanh(_noise(random, 25, tail=1.2) + random.uniform(-2.5, 0))
    paint = rock + np.where(numbers > 0, dust, 1)[..., None] * (sand - rock)

    # Stones have grain and dents of their own, and some of their edges cast hardly any shade.
    grain = _painted(tiles, random, numbers, 0, _between(random, 0.05, 0.4))[..., 0]
    dents = abs(_noise(random, _between(random, 15, 60), tail=2)) * _between(random, 0.2, 3)
    dents = dents.take(_scattered(random, numbers)) * random.choice([-1, 1])
    relief = np.exp(random.uniform(-1.3, 0) + 0.4 * _noise(random, 40))
    light = _light(random, stones.height + grain + dents - dents.mean())
    image = np.exp(paint) * ((light / light.mean()) ** relief.clip(max=1.2))[..., None]
    return _recorded(random, image ** random.uniform(0.5, 1), 1.2, 0.04), numbers


def _micrograph(tiles: np.ndarray, random: Generator) -> tuple[np.ndarray, np.ndarray]:
    smallest, has_walls = _between(random, 7, 36), random.random() < 0.2
    cover, overlap = _between_each(random, (0.2, 5), (0.1, 0.45))
    cover, overlap = (8, random.uniform(0.3, 0.6)) if has_walls else (cover, overlap)
    sizes = _sizes(random, smallest, smallest * random.uniform(1.4, 3), cover)
    cells = _heap(random, sizes, np.zeros((SIDE, SIDE)), overlap, 0)
    numbers = cells.numbers

    edges = (numbers != np.roll(numbers, 1, 0)) | (numbers != np.roll(numbers, 1, 1))
    rim = ndimage.gaussian_filter(np.float32(edges), _between(random, 0.6, 2))
    rim *= np.exp(random.uniform(0, 0.5) * _noise(random, 20)) / rim.max()
    stain = _painted(tiles, random, numbers, *_between_each(random, (0.05, 0.4), (0.04, 0.35)))
    stain = np.exp(stain) * (1 - random.uniform(-0.1, 0.6) * cells.outward[..., None] ** 2)
    tissue = np.exp(_painted(tiles, random, 0 * numbers, 0, _between(random, 0.05, 0.4)))
    amount = np.where(numbers[..., None] > 0, stain, tissue * _between(random, 0.04, 0.7))
    amount *= 1 + rim[..., None] * random.uniform(-0.6, 0.5)
    if has_walls:
        amount = amount * random.uniform(0.1, 0.6) + rim[..., None]
    haze = ndimage.gaussian_filter(amount.mean(axis=2), smallest / 3) * random.uniform(0, 0.7)
    amount = (amount + haze[..., None]) * np.exp(random.normal(0, 0.25, 3))
    if random.random() < 0.5:
        amount = amount.mean(axis=2, keepdims=True) + np.zeros(3)
    image = amount if random.random() < 0.6 else np.exp(-amount * random.uniform(0.5, 1.5))
    return _recorded(random, image, min(smallest / 7, 2), 0.3), numbers


def _between_each(random: Generator, *ranges: tuple[float, float]) -> list[float]:
    return [_between(random, *each) for each in ranges]


def _sizes(random: Generator, least: float, most: float, cover: float) -> np.ndarray:
    """Draw diameters from a power law until they could cover the picture `cover` times."""
    power = random.uniform(-1.6, -0.3)
    sizes = random.uniform(most**power, least**power, 20_000) ** (1 / power)
    sizes = sizes[: 3 + np.searchsorted(np.cumsum(sizes**2), cover * SIDE**2)]
    return sizes[np.argsort(-sizes * random.lognormal(0, 0.3, len(sizes)))]


def _outlines(random: Generator) -> np.ndarray:
    """Return the radii of polygons whose corners are more or less rounded, and a little wavy."""
    angles = np.linspace(0, 2 * np.pi, ANGLES + 1)
    normals = (np.arange(7) + random.normal(0, 0.35, (OUTLINES, 1, 7))) * 2 * np.pi / 7
    along = np.cos(angles[:, None] - normals).clip(0) * random.lognormal(0, 0.13, normals.shape)
    sharpness = _between(random, 2.5, 12) * random.lognormal(0, 0.4, (OUTLINES, 1))
    radii = (along ** sharpness[..., None]).sum(axis=2) ** (-1 / sharpness)
    orders, strength = np.arange(2, 9), _between(random, 0.02, 0.2)
    waves = np.cos(angles[:, None] * orders + random.uniform(0, 7, normals.shape)) / orders
    radii *= np.exp((waves * random.normal(0, strength, normals.shape)).sum(axis=2))
    return radii / radii.mean(axis=1, keepdims=True)


def _heap(
    random: Generator, sizes: np.ndarray, ground: np.ndarray, overlap: float, on_top: float
) -> Heap:
    """Drop objects on the ground, but for those that would lie on others by over `overlap`.

    The share `on_top` of them stays wherever it falls.
    """
    count, outlines = len(sizes), _outlines(random)
    heap = Heap(np.zeros(ground.shape, np.int32), np.float32(ground), np.zeros(ground.shape))
    slender = np.exp(abs(random.normal(0.1, random.uniform(0.08, 0.3), count)))
    thickness = sizes * random.uniform(0.12, 0.4) * random.lognormal(0, 0.25, count)
    columns = [
        *random.uniform(0, SIDE, (2, count)),
        sizes / 2 * slender,
        sizes / 2 / slender,
        random.uniform(0, 2 * np.pi, count),
        thickness,
        thickness * random.uniform(-0.1, 1, count) * random.random(),
        *random.normal(0, 0.15 * random.random(), (2, count)),
        random.uniform(2, 5, count),
        np.where(random.random(count) < on_top * (sizes < 30), 1, overlap),
    ]
    _drop(np.column_stack(columns), outlines, ndimage.uniform_filter(heap.height, 9), *heap)
    return heap


@njit
def _drop(
    objects: np.ndarray,
    outlines: np.ndarray,
    ground: np.ndarray,
    numbers: np.ndarray,
    height: np.ndarray,
    outward: np.ndarray,
) -> None:
    for number, row in enumerate(objects):
        y, x, length, width, angle, thickness, lift, tilt, roll, flatness, overlap = row
        radii, cos, sin = outlines[number % len(outlines)], np.cos(angle), np.sin(angle)
        reach, pixels, covered = length * radii.max(), [], 0
        for i in range(max(int(y - reach), 0), min(int(y + reach) + 1, SIDE)):
            for j in range(max(int(x - reach), 0), min(int(x + reach) + 1, SIDE)):
                u, v = (i - y) * cos + (j - x) * sin, (j - x) * cos - (i - y) * sin
                place = (np.arctan2(v / width, u / length) / np.pi + 1) * (ANGLES - 1e-6) / 2
                first = int(place)
                radius = radii[first] + (place - first) * (radii[first + 1] - radii[first])
                out = np.sqrt((u / length) ** 2 + (v / width) ** 2) / radius
                if out < 1:
                    pixels.append((i, j, out, tilt * u + roll * v))
                    covered += numbers[i, j] > 0
        if covered > overlap * len(pixels):
            continue
        base = lift + (height if overlap == 1 else ground)[int(y), int(x)]
        for i, j, out, slope in pixels:
            top = base + slope + thickness * np.sqrt(1 - out**flatness)
            if top > height[i, j]:
                numbers[i, j], height[i, j], outward[i, j] = number + 1, top, out


def _shades(random: Generator, numbers: np.ndarray, spread: float) -> np.ndarray:
    """Return the logarithm of a colour for each object. It is 0 on the background."""
    count = numbers.max() + 1
    tints = random.normal(0, spread * _between(random, 0.1, 0.6), (count, 2)) * [1, 0.4]
    shades = np.float32(random.normal(0, spread, (count, 1)) + tints @ HUES)
    shades[0] = 0
    return shades[numbers]


def _scattered(random: Generator, numbers: np.ndarray) -> np.ndarray:
    """Return flat indices into a tile, which give each object a different part of it."""
    shifts = random.integers(SIDE**2, size=numbers.max() + 1)
    return (np.arange(SIDE**2).reshape(SIDE, SIDE) + shifts[numbers]) % SIDE**2


def _painted(
    tiles: np.ndarray, random: Generator, numbers: np.ndarray, spread: float, contrast: float
) -> np.ndarray:
    """Give each object a shade, and its own parts of two textures. The result is a logarithm."""
    count, paint = numbers.max() + 1, _shades(random, numbers, spread)
    for kinds in (1, 8):
        tile = random.choice(random.integers(len(tiles), size=kinds), count)
        cells = tile[numbers] * SIDE**2 + _scattered(random, numbers)
        strengths = np.float32(0.7 * contrast * random.lognormal(0, 0.45, (count, 1)))
        paint += strengths[numbers] * tiles.reshape(-1, 3).take(cells, axis=0)
    return paint


def _light(random: Generator, height: np.ndarray) -> np.ndarray:
    """Light a relief by the sky, which reaches little into hollows, and by a sun with shadows."""
    down, across = np.gradient(ndimage.gaussian_filter(height, 0.6))
    upright = (1 + down**2 + across**2) ** -0.5
    sky = 1 - random.uniform(0, 0.5) * (1 - upright)
    for width in (5, 15):
        hollow = (ndimage.uniform_filter(height, width) - height).clip(0) / width
        sky *= np.exp(-_between(random, 0.2, 4) * hollow.clip(max=0.5))
    angle, rise = random.uniform(0, 2 * np.pi), _between(random, 0.8, 4)
    towards = np.array([np.cos(angle), np.sin(angle)])
    facing = (rise - down * towards[0] - across * towards[1]) * upright / np.hypot(1, rise)
    blocked = np.zeros_like(height)
    for away in (1, 2, 3, 5, 7, 10, 14):
        there = np.roll(height, -np.round(away * towards).astype(int), (0, 1))
        blocked = np.maximum(blocked, there - height - away * rise)
    sunlit = ndimage.gaussian_filter(np.exp(-blocked), _between(random, 0.5, 3))
    return sky + _between(random, 0.1, 3) * facing.clip(0) * sunlit


def _recorded(random: Generator, image: np.ndarray, blur: float, noise: float) -> np.ndarray:
    """Add uneven light, and up to this much of a camera's blur and noise. Colours blur more."""
    drift = _noise(random, _between(random, 40, 300), tail=2) * _between(random, 0.02, 0.2)
    image = np.float32(image * np.exp(drift)[..., None])
    grey = image.mean(axis=2, keepdims=True)
    tints = ndimage.gaussian_filter(image - grey, _between(random, 0.5, 2), axes=(0, 1))
    grey = ndimage.gaussian_filter(grey, _between(random, 0.5, blur), axes=(0, 1))
    grain = random.standard_normal(grey.shape, np.float32) * np.sqrt(abs(grey) * grey.mean())
    return grey + tints + _between(random, 0.01, noise) * grain
