"""Seeded textures made from random numbers alone, on which `segment`'s networks are trained.

They are meant to be as unruly as photographs: elements of all sizes and several colours, patches
of a second material, and light, tint and focus that drift. Every tile repeats without a seam.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw
from scipy import fft, ndimage

SIDE = 320
HUES = np.array([[1.0, 0.0, -1.0], [-0.5, 1.0, -0.5]])
"""From blue to orange, along which natural colours vary most, and from purple to green."""


class Pattern(NamedTuple):
    elements: np.ndarray
    """A number for each element, all over it."""
    height: np.ndarray


def texture(seed: int) -> np.ndarray:
    """`(y, x, channel)`, in 8 bits."""
    random = np.random.default_rng(seed)
    colour = np.log(random.uniform(60, 170)) + random.normal([0.12, 0.03], [0.2, 0.1]) @ HUES
    tile = _material(random, colour)
    if random.random() < 0.4:
        shift = random.normal(0, 0.3) + random.normal(0, 0.12, 2) @ HUES
        other = _material(random, colour + shift)
        if random.random() < 0.4:  # The same material, turned or in other light.
            other = np.exp(shift) * random.choice([tile.swapaxes(0, 1), tile[::-1]])
        tile = tile + _patches(random)[..., None] * (other - tile)
    if random.random() < 0.4:  # Grain that fans out, and elements that swell and shrink.
        tile = tile[_bent(random, _between(random, 120, 400), random.uniform(0.02, 0.12))]
    tile = _photographed(random, tile).clip(0, 255).astype(np.uint8)
    if random.random() < 0.25:  # Matched like veneer.
        half = tile[:, : SIDE * random.integers(2, 5) // 4]
        return np.hstack([half, half[:, ::-1]])
    return tile


def _material(random: Generator, colour: np.ndarray) -> np.ndarray:
    """A pattern, painted and lit. `colour` is the logarithm of its usual one."""
    chances = {_mottle: 0.3, _leaves: 0.3, _cells: 0.15, _bricks: 0.1, _weave: 0.15}
    kind = list(chances)[random.choice(len(chances), p=list(chances.values()))]
    elements, height = kind(random, _between(random, 3, 50))
    if random.random() < 0.7:
        places = _bent(random, _between(random, 6, 80), random.uniform(0, 0.1))
        elements, height = elements[places], height[places]

    def shades(count: int, strength: float) -> np.ndarray:
        tints = random.normal(0, strength * _between(random, 0.08, 0.8), (count, 2)) * [1, 0.6]
        return random.normal(0, strength, (count, 1)) + tints @ HUES

    count = elements.max() + 1
    kinds = shades(4, _between(random, 0.03, 0.5))
    paints = kinds[random.choice(4, count, p=random.dirichlet(np.ones(4)))]
    paints += shades(count, _between(random, 0.03, 0.3))
    grain = _rough(random) * _between(random, 0.02, 0.25)
    height = (height - height.mean()) / (height.std() + 1e-6)
    slope = _blurred(height + grain, random.uniform(0.5, 1.5))
    slope -= np.roll(slope, random.choice([-1, 1], 2), (0, 1))
    light = height * random.uniform(-0.3, 1) + slope / slope.std() * random.random()
    light = light * _between(random, 0.05, 0.5) + grain
    tile = np.exp(paints[elements] + light[..., None] * (1 + random.normal(0, 0.15, 2) @ HUES))
    return tile * np.exp(colour - np.log(tile.mean(axis=(0, 1))))


def _mottle(random: Generator, size: float) -> Pattern:
    """Clouds, grain, ridges or veins, as of stone, bark, wood and water."""
    field = _noise(random, size, _stretch(random), tail=random.uniform(0.8, 2.5))
    shapes = field, -abs(field), np.tanh(3 * field - 2), np.sin(3 * field), np.sqrt(abs(field))
    stains = np.digitize(field + _rough(random), np.sort(random.normal(0, 1.4, 7)))
    return Pattern(stains, shapes[random.integers(len(shapes))])


def _leaves(random: Generator, size: float) -> Pattern:
    """Pebbles, leaves or straws, which lie scattered or heaped on each other."""
    slender = min(_between(random, 1, 20) if random.random() < 0.5 else 1.3, size)
    cover = random.choice([0.15, 0.5, 3, 3])
    count = int(np.clip(cover * (SIDE / size) ** 2, 12, 5000))
    turns = np.linspace(0, 2 * np.pi, random.choice([4, 5, 12, 12]), endpoint=False)
    outlines = np.cos(turns) * slender**0.5 + 1j * np.sin(turns) / slender**0.5
    outlines = outlines * random.normal(1, random.uniform(0, 0.25), (count, len(turns)))
    sizes = 0.6 * size * random.lognormal(0, random.uniform(0.1, 0.6), count)
    angles = random.uniform(0, np.pi) + random.normal(0, _between(random, 0.1, 8), count)
    centres = SIDE * (0.5 + 0.5j + random.random((count, 2)) @ [1, 1j])
    corners = centres[:, None] + outlines * (sizes * np.exp(1j * angles))[:, None]
    canvas = Image.new("I", (2 * SIDE, 2 * SIDE))
    draw = ImageDraw.Draw(canvas)
    for number, polygon in enumerate(corners.view(float).tolist(), 1):
        draw.polygon(polygon, fill=number)
    elements = np.array(canvas).reshape(2, SIDE, 2, SIDE).max(axis=(0, 2))
    depth = elements / count * random.uniform(0, 3)
    return Pattern(elements, depth + _domes(elements, size / slender**0.5 * random.uniform(0, 0.2)))


def _cells(random: Generator, size: float) -> Pattern:
    """Scales, grains or a mesh, on a lattice that is more or less disturbed."""
    counts = np.maximum(SIDE / (size + 3) / random.uniform(0.7, 1.4, 2), 2).astype(int) // 2 * 2
    rows, columns = np.indices(counts) + random.normal(0, _between(random, 0.02, 1), (2, *counts))
    columns += np.arange(counts[0])[:, None] % 2 * random.choice([0, 0.5])
    y, x = (np.array([rows / counts[0], columns / counts[1]]) * SIDE).astype(int) % SIDE
    centres = np.zeros((SIDE, SIDE), int)
    centres[y, x] = 1 + np.arange(y.size).reshape(y.shape)
    margin = int(size) + 4
    centres, inside = np.pad(centres, margin, "wrap"), np.s_[margin:-margin, margin:-margin]
    distance, nearest = ndimage.distance_transform_edt(centres == 0, return_indices=True)
    elements = centres[tuple(nearest)][inside]
    if random.random() < 0.4:
        return Pattern(elements, np.tanh(distance[inside] - size * random.uniform(0.2, 0.5)))
    return Pattern(elements, _domes(elements, size * random.uniform(0, 0.2)))


def _bricks(random: Generator, size: float) -> Pattern:
    """Bricks, tiles or planks."""
    rows, columns = (max(round(SIDE / (size + 4) / n), 1) for n in (1, _between(random, 1, 8)))
    y, x = np.indices((SIDE, SIDE)) / SIDE
    row = (y * rows).astype(int)
    shifts = random.choice([np.zeros(rows), np.arange(rows) / 2, random.random(rows)])
    elements = 1 + row * columns + (x * columns + shifts[row]).astype(int) % columns
    height = _domes(elements, size * random.uniform(0, 0.08))
    return Pattern(elements * (height > random.uniform(0.3, 0.9)), height)


def _weave(random: Generator, size: float) -> Pattern:
    """Threads over and under each other, plain or twilled, and dyed in stripes."""
    counts = 4 * np.ceil(SIDE / 4 / (size**0.8 * random.uniform(0.7, 1.4, 2))).astype(int)
    y, x = np.indices((SIDE, SIDE)) / SIDE * counts[:, None, None]
    row, column = y.astype(int), x.astype(int)
    over = (row + column) // random.integers(1, 3) % 2 == 0
    stripe = random.choice([1, 1, 2, 4])
    elements = np.where(over, row // stripe, counts[0] + column // stripe)
    across = abs(np.sin(np.pi * np.where(over, y, x)))
    return Pattern(elements, across + over * random.random())


def _domes(elements: np.ndarray, rounding: float) -> np.ndarray:
    """1 inside the elements, and less towards their rims."""
    inside = (elements == np.roll(elements, 1, 0)) & (elements == np.roll(elements, 1, 1))
    return _blurred(1.0 * inside, 0.5 + rounding)


def _patches(random: Generator) -> np.ndarray:
    """Where a second material covers the first, from 0 to 1: in blotches or in bands."""
    size = _between(random, 15, 120)
    field = _noise(random, size, _stretch(random), tail=random.uniform(1.2, 2.5))
    if random.random() < 0.25:
        bands = round(SIDE / size / 1.3) * np.arange(SIDE) / SIDE
        field = 1.4 * np.sin(2 * np.pi * bands) + field * random.uniform(0, 0.5)
    return 0.5 + 0.5 * np.tanh((field - random.uniform(0, 1.2)) * _between(random, 1, 20))


def _photographed(random: Generator, tile: np.ndarray) -> np.ndarray:
    """With drifting focus, contrast, light and tint, and a camera's blur and noise."""

    def drift(least: float, most: float) -> np.ndarray:
        field = _noise(random, _between(random, 60, 400), _stretch(random), tail=2)
        return field[..., None] * _between(random, least, most)

    tile = _blurred(tile, _between(random, 0.3, 1.1))
    smooth = _blurred(tile, _between(random, 1, 10))
    faded = _between(random, 0.1, 0.6) if random.random() < 0.15 else 1
    tile = smooth + (tile - smooth) * np.exp(drift(0.03, 0.5))
    tile = faded * tile + (1 - faded) * tile.mean(axis=(0, 1))
    tile = tile * np.exp(drift(0.015, 0.3) + drift(0.004, 0.06) * (random.normal(size=2) @ HUES))
    tile = 270 * np.tanh(tile / 240) + random.normal(0, _between(random, 0.3, 4), tile.shape)
    grey = tile.mean(axis=2, keepdims=True)
    return grey + _blurred(tile - grey, _between(random, 0.4, 2))


def _bent(random: Generator, size: float, strength: float) -> tuple[np.ndarray, ...]:
    """Rows and columns that index a tile, in bends about `size` long."""
    bends = [_noise(random, size) * min(size, SIDE / 2) * strength for _ in range(2)]
    return tuple(np.round(np.indices((SIDE, SIDE)) + bends).astype(int) % SIDE)


def _rough(random: Generator) -> np.ndarray:
    return _noise(random, _between(random, 2, 30), _stretch(random), random.uniform(0.6, 1.2))


def _noise(random: Generator, size: float, stretch: complex = 1, tail: float = 3) -> np.ndarray:
    """Of deviation 1, with features about `size` wide. The lower `tail`, the more finer ones."""
    waves = (fft.fftfreq(SIDE)[:, None] + 1j * fft.rfftfreq(SIDE)) * stretch / abs(stretch)
    squared = np.square(waves.real) * abs(stretch) + np.square(waves.imag) / abs(stretch)
    gains = (1 + np.float32(squared * size**2 * 4)) ** np.float32(-tail / 2 - 0.2)
    gains[0, 0] = 0
    real, imaginary = random.standard_normal((2, *gains.shape), np.float32)
    field = fft.irfft2(gains * (real + 1j * imaginary))
    return field / field.std()


def _stretch(random: Generator) -> complex:
    """By how much, and as its angle in which direction."""
    length = _between(random, 1, 25) if random.random() < 0.45 else 1
    return length * np.exp(1j * random.choice([0, np.pi / 2, random.uniform(0, np.pi)]))


def _blurred(planes: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(planes, sigma, mode="wrap", truncate=2.5, axes=(0, 1))


def _between(random: Generator, least: float, most: float) -> float:
    """Evenly on a logarithmic scale."""
    return least * (most / least) ** random.random()
