"""Seeded mosaics that are hard to segment, made of the suites' textures.

Regions are Voronoi cells, straight or curved, of uneven size, and a texture may fill several. Each
texture is magnified, turned, tilted and unevenly lit. Half of the textures are for tuning `segment`
and half for reporting on it, and the two halves also draw different layouts from one seed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage
from suites import pairs

Half = Literal["tuning", "report"]
Layout = Callable[[np.random.Generator, int, int], np.ndarray]
"""A layout takes a count of textures and a side, and returns the map of their ids."""

SIDE = 512
SMALLEST = 3000
"""The least area of a region, in pixels."""
BRODATZ = {
    "brodatz-2": [(1, 2), (1, 2), (1, 2), (1, 2)],
    "brodatz-4": [(1, 2, 3), (1, 2, 4), (1, 2, 3, 4), (1, 4)],
    "brodatz-9": [(2, 3, 5, 6, 9), (4,), (4, 6, 8), (2, 4, 5)],
}
"""These regions of each mosaic of a suite have a texture that no earlier one shows."""


class Mosaic(NamedTuple):
    image: np.ndarray
    truth: np.ndarray


@dataclass(frozen=True)
class Textures:
    """Tiles, `(y, x, channel)`, that repeat without a seam."""

    half: Half
    grey: list[np.ndarray]
    colour: list[np.ndarray]

    @classmethod
    def of(cls, suites: Path, half: Half) -> "Textures":
        first = ("tuning", "report").index(half)
        grey, colour = _brodatz(suites)[first::2], _vistex(suites)[first::2]
        return cls(half, [_repeating(t) for t in grey], [_repeating(t) for t in colour])

    def random(self, *seed: int) -> np.random.Generator:
        return np.random.default_rng([self.half == "report", *seed])

    def choices(self, in_colour: bool) -> list[np.ndarray]:
        if in_colour:
            return self.colour
        return self.grey + [tile.mean(axis=2, keepdims=True) for tile in self.colour]


def mosaic(
    textures: Textures,
    seed: int,
    count: int | None = None,
    plain: float = 0.04,
    side: int = SIDE,
    layout: Layout | None = None,
    fade: int = 0,
) -> Mosaic:
    """Even seeds are in colour. Without `count`, the seeds go through 1 to 12 textures in turn.

    `plain` is the chance that a texture is replaced by a flat colour. In a third of the mosaics,
    the textures' mean colours are drawn most of the way together. Each texture turns into the
    next over `fade` pixels.
    """
    count = count or 1 + seed // 2 % 12
    random = textures.random(seed, count)
    choices = textures.choices(in_colour=seed % 2 == 0)
    truth = (layout or voronoi_regions)(random, count, side)
    image = np.zeros((side, side, choices[0].shape[2]))
    shades = random.permutation(np.linspace(30, 225, max(count, 6)))
    together = random.uniform(0.6, 1) if random.random() < 1 / 3 else 0
    for label, pick in enumerate(random.permutation(len(choices))[:count], 1):
        share = ndimage.uniform_filter(np.float32(truth == label), fade)
        where = share > 1e-4
        across = np.argwhere(where) / side - 0.5
        if random.random() < plain:
            tint = random.uniform(-25, 25, image.shape[2])
            noise = random.normal(0, random.uniform(0, 2), image[where].shape)
            light = 1 + across @ random.uniform(-0.1, 0.1, (2, 1)) * random.integers(2)
            pixels = (shades[label - 1] + tint - tint.mean()) * light + noise
        else:
            tile = choices[pick]
            tile = tile + together * (120 - tile.mean(axis=(0, 1)))
            pixels = _photographed(tile, across, side, random)
        image[where] += share[where, None] * pixels
    return Mosaic(image.round().clip(0, 255).astype(np.uint8).squeeze(), truth)


def voronoi_regions(random: np.random.Generator, count: int, side: int) -> np.ndarray:
    """Ids from 1 to `count`. In half of the layouts, some have more regions than one."""
    regions = count + random.integers(2) * random.integers(1, 2 + 3 * side**2 // SIDE**2)
    places = _bent_places(random, side)
    while True:
        centres = random.uniform(0, side, (regions, 2)).astype(np.float32)
        coarse = _nearest(places[:, ::8, ::8], centres)
        if np.bincount(coarse.ravel(), minlength=regions).min() * 8**2 >= SMALLEST:
            break
    ids = np.append(np.arange(count), random.integers(count, size=regions - count))
    return (1 + ids[_nearest(places, centres)]).astype(np.uint8)


def patchwork_regions(random: np.random.Generator, count: int, side: int) -> np.ndarray:
    """Many small regions, as of fields, some 60 to 100 pixels wide."""
    regions = round(side / random.uniform(60, 100)) ** 2
    centres = random.uniform(0, side, (regions, 2)).astype(np.float32)
    ids = 1 + np.arange(regions) % count
    return ids[_nearest(_bent_places(random, side), centres)].astype(np.uint8)


def _bent_places(random: np.random.Generator, side: int) -> np.ndarray:
    places = np.indices((side, side), np.float32)
    for chance, spacing, depth in ((0.5, 85, 22), (0.2, 20, 6)):  # Curves, and ragged edges.
        if random.random() < chance:
            knots = side // spacing
            bends = random.normal(0, depth, (2, knots, knots)).astype(np.float32)
            places += [Image.fromarray(bend).resize((side, side)) for bend in bends]
    return places


def _nearest(places: np.ndarray, centres: np.ndarray) -> np.ndarray:
    y, x = places
    return np.argmin([(y - row) ** 2 + (x - column) ** 2 for row, column in centres], axis=0)


def winding_regions(random: np.random.Generator, count: int, side: int) -> np.ndarray:
    """Each place goes to the highest of `count` random landscapes, or to a band where one is 0."""
    knots = round(side / random.uniform(60, 130))
    while True:
        heights = random.normal(size=(count, knots, knots)) + random.normal(0, 0.5, (count, 1, 1))
        lands = [np.array(Image.fromarray(h).resize((side, side))) for h in np.float32(heights)]
        if random.random() < 0.4:
            lands[0] = np.where(abs(lands[0]) < 24 * knots / side, np.inf, -np.inf)
        truth = 1 + np.argmax(lands, axis=0).astype(np.uint8)
        if np.bincount(truth.ravel(), minlength=count + 1)[1:].min() >= SMALLEST:
            return truth


def with_rare_texture(textures: Textures, seed: int, side: int = 6144) -> Mosaic:
    """Three grey textures in bands, and somewhere a square of a fourth on 0.7% of the image."""
    random = textures.random(seed, side)
    picks = random.permutation(len(textures.grey))[:4]
    truth = np.repeat([1 + 3 * np.arange(side) // side], side, axis=0).astype(np.uint8)
    size = round(side * 0.007**0.5)
    top, left = random.integers(side - size, size=2)
    truth[top : top + size, left : left + size] = 4
    image = np.empty_like(truth)
    for label, pick in enumerate(picks, 1):
        tile = textures.grey[pick][..., 0].astype(np.uint8)
        repeated = np.pad(tile, [(0, side - length) for length in tile.shape], "wrap")
        np.copyto(image, repeated, where=truth == label)
    return Mosaic(image, truth)


def _photographed(
    tile: np.ndarray, across: np.ndarray, side: int, random: np.random.Generator
) -> np.ndarray:
    """The texture up to twice as near, at any angle, tilted, and lit from one side.

    `across` has the places wanted, from the mosaic's centre and in units of its side.
    """
    angle = random.uniform(0, 2 * np.pi) if random.random() < 0.5 else 0.0
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    depth = 1 + across @ random.uniform(-0.25, 0.25, (2, 1))
    places = side * across / depth @ turn / 2 ** random.random() + random.uniform(0, SIDE, 2)
    bands = [
        ndimage.map_coordinates(band, places.T, order=2, mode="grid-wrap")
        for band in np.moveaxis(tile, 2, 0)
    ]
    light = 1 + across @ random.uniform(-0.2, 0.2, 2)
    return np.transpose(bands * light)


def _repeating(texture: np.ndarray, overlap: int = 16) -> np.ndarray:
    """Mirrored, or blended into itself if a mirror would change the slant of its grain."""
    down, across = np.gradient(ndimage.gaussian_filter(texture.mean(axis=2), 1))
    if abs(2 * np.mean(down * across)) < 0.12 * np.mean(down**2 + across**2):
        height, width, _ = texture.shape
        return np.pad(texture, [(0, height), (0, width), (0, 0)], "symmetric")
    ramp = np.linspace(0, 1, overlap + 2)[1:-1, None, None]
    for _ in range(2):
        seam = ramp * texture[:overlap] + (1 - ramp) * texture[-overlap:]
        texture = np.concatenate([seam, texture[overlap:-overlap]]).swapaxes(0, 1)
    return texture


def _brodatz(suites: Path) -> list[np.ndarray]:
    textures = []
    for suite, new in BRODATZ.items():
        for (image, truth), labels in zip(pairs(suites / suite), new, strict=True):
            boxes = ndimage.find_objects(truth)
            textures += [image[boxes[label - 1]][..., None].astype(float) for label in labels]
    return textures


def _vistex(suites: Path) -> list[np.ndarray]:
    """The photographs, put together again from their quadrants."""
    suite, textures = suites / "vistex-30", []
    for name in (suite / "classes.txt").read_text().split():
        rows = [
            [f"train/{name}-0.png", f"test/{name}-0.png"],
            [f"test/{name}-1.png", f"train/{name}-1.png"],
        ]
        quadrants = [[np.array(Image.open(suite / path), float) for path in row] for row in rows]
        textures.append(np.vstack([np.hstack(row) for row in quadrants]))
    return textures
