"""Endless small mosaics of procedural textures, at a few milliseconds each, to train a network on.

Textures and layouts are made once. Each mosaic then cuts, turns and recolours some of them.
"""

import io
from dataclasses import dataclass
from typing import Self

import mosaics
import numpy as np
import procedural
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from flowtex_nodes.filters.passes import mix

SIDE = 256
PHOTO = 320
"""The side of a texture's picture."""
FIRST_SEED, TEXTURES, LAYOUTS = 2000, 1600, 500
"""The judge is fitted on the textures below the first seed, which the network has never seen."""


@dataclass(frozen=True)
class Stock:
    photos: list[np.ndarray]
    """`(channel, y, x)`, in 8 bits. Three in a row are of the same texture."""
    layouts: list[np.ndarray]

    @classmethod
    def made(cls) -> Self:
        random = np.random.default_rng(0)
        tiles = (procedural.texture(FIRST_SEED + n) for n in range(TEXTURES))
        photos = [_photo(tile, random, upright=n == 0) for tile in tiles for n in range(3)]
        return cls(photos, [_layout(random) for _ in range(LAYOUTS)])

    def mosaic(self, random: Generator) -> mosaics.Mosaic:
        """The image is `(channel, y, x)`, from about 0 to 1, and the truth counts from 0."""
        layout = self.layouts[random.integers(LAYOUTS)]
        truth = _cut(layout[::2, ::2] if random.random() < 0.3 else layout, random)
        picks = random.integers(len(self.photos), size=truth.max() + 1)
        if random.random() < 0.25:  # Relatives, which differ by little but angle and size.
            picks = picks[0] - random.permutation(len(picks))
        style = _Style.drawn(random)
        feather = random.integers(1, 9) if random.random() < 0.15 else 0
        image = np.zeros((3, SIDE, SIDE), np.float32)
        for label, box in enumerate(ndimage.find_objects(truth + 1)):
            if box:
                box = tuple(
                    slice(max(each.start - feather, 0), each.stop + feather) for each in box
                )
                share = np.float32(truth[box] == label)
                share = ndimage.uniform_filter(share, 2 * feather + 1) if feather else share
                photo = _cut(self.photos[picks[label]], random)[:, *box]
                image[:, *box] += share * style.painted(photo, random)
        return mosaics.Mosaic(_recorded(image, random), truth)


@dataclass(frozen=True)
class _Style:
    """What the textures of one mosaic have in common."""

    saturation: float
    together: float
    """How far their mean colours are drawn together."""
    contrast: float | None
    plain: float
    """The chance of a flat colour in place of a texture."""

    @classmethod
    def drawn(cls, random: Generator) -> Self:
        return cls(
            saturation=random.uniform(0.2, 1.1) if random.random() < 0.45 else 0.0,
            together=random.uniform(0.6, 1) if random.random() < 0.5 else 0.0,
            contrast=random.uniform(0.08, 0.3) if random.random() < 0.6 else None,
            plain=0.7 if random.random() < 0.04 else 0.03,
        )

    def painted(self, photo: np.ndarray, random: Generator) -> np.ndarray:
        some = photo[:, ::5, ::5].reshape(3, -1) / 255
        mean, deviation = some.mean(axis=1), some.mean(axis=0).std() + 0.01
        gain = (self.contrast / deviation) ** 0.8 if self.contrast else 1
        gain *= random.lognormal(0, 0.25) * (-1 if random.random() < 0.2 else 1)
        gain *= random.random() > self.plain
        level = mean + random.normal(0, 0.08) + random.normal(0, 0.02, 3)
        level += self.together * (0.47 - level)
        paler = self.saturation * np.eye(3) + (1 - self.saturation) / 3
        mixing = gain * (paler + self.saturation * random.normal(0, 0.08, (3, 3)))
        painted = mix(
            photo.astype(np.float32, order="C"), mixing / 255, paler @ level - mixing @ mean
        )
        if random.random() < 0.08:
            painted += _noise(painted.shape[1:], random)
        return painted.clip(random.uniform(-0.1, 0.1), random.uniform(0.9, 1.1), out=painted)


def _recorded(image: np.ndarray, random: Generator) -> np.ndarray:
    """With the faults of real images now and then, and stretched as `stretch_bands` might."""
    if random.random() < 0.1:  # Bands need not be red, green and blue.
        mixing = random.dirichlet(np.full(3, 0.3), 3) * random.uniform(-0.5, 1.2, (3, 1))
        image = mix(image, mixing, 0.5 - mixing.sum(axis=1) / 2)
    if random.random() < 0.15:  # Uneven light, or a band of height.
        knots = random.standard_normal((random.integers(2, 5),) * 2, np.float32)
        hills = np.array(Image.fromarray(knots).resize((SIDE, SIDE)))
        tint = random.normal(0, 0.2, 3) if random.random() < 0.5 else np.full(3, 0.1)
        image += np.float32(tint)[:, None, None] * hills
    if random.random() < 0.15:
        image = ndimage.gaussian_filter(image, random.uniform(0.5, 1.5), axes=(1, 2), truncate=2)
    if random.random() < 0.3:
        image += _noise(image.shape if random.random() < 0.3 else image.shape[1:], random)
    if random.random() < 0.1:  # Its blocks have seams, which are no borders.
        file = io.BytesIO()
        Image.fromarray(np.uint8(255 * np.dstack(image).clip(0, 1))).save(
            file, "JPEG", quality=int(random.integers(30, 90))
        )
        image = np.moveaxis(np.array(Image.open(file), np.float32), 2, 0) / 255
    return (image - 0.5) * 2 ** random.uniform(-0.4, 0.8) + random.normal(0.5, 0.05)


def _noise(shape: tuple[int, ...], random: Generator) -> np.ndarray:
    return random.standard_normal(shape, np.float32) * (0.002 * 40 ** random.random())


def _cut(picture: np.ndarray, random: Generator) -> np.ndarray:
    """A square from anywhere in it, turned or mirrored."""
    top, left = random.integers(picture.shape[-1] - SIDE + 1, size=2)
    square = picture[..., top : top + SIDE, left : left + SIDE][..., :: random.choice([-1, 1]), :]
    return np.rot90(square, random.integers(4), axes=(-2, -1))


def _photo(tile: np.ndarray, random: Generator, upright: bool) -> np.ndarray:
    """Tilted and zoomed, and in a third of them sharpened or with the tones of a hard print."""
    if random.random() < 0.33:
        sharp = tile + random.uniform(0, 2) * (tile - ndimage.uniform_filter(1.0 * tile, (5, 5, 1)))
        sharp = (sharp - sharp.mean(axis=(0, 1))) / sharp.std() + random.normal(0, 0.5)
        tile = np.uint8(128 + 120 * np.tanh(sharp * 2 ** random.uniform(-1, 1.5)))
    angle = 0 if upright else random.uniform(0, np.pi)
    cos, sin = np.array([np.cos(angle), np.sin(angle)]) * 2 ** random.uniform(-0.9, 0.5)
    matrix = cos, -sin, 2 * PHOTO, sin, cos, 2 * PHOTO, *random.normal(0, 2e-4, 2)
    wide = Image.fromarray(np.tile(tile, (5, 5 * PHOTO // tile.shape[1], 1)))
    seen = wide.transform(
        (PHOTO, PHOTO), Image.Transform.PERSPECTIVE, matrix, Image.Resampling.BICUBIC
    )
    return np.moveaxis(np.array(seen), 2, 0).copy()


def _layout(random: Generator) -> np.ndarray:
    """Voronoi cells, winding regions, or rectangles with a disc."""
    kind, side = random.random(), 2 * SIDE
    if kind < 0.65:
        return mosaics.voronoi_regions(random, random.integers(6, 17), side) - 1
    if kind < 0.85:
        return mosaics.winding_regions(random, random.integers(2, 6), side) - 1
    y, x = np.indices((side, side)) - random.integers(side, size=(2, 1, 1))
    rows, columns = y // random.integers(70, 200) % 3, x // random.integers(70, 200) % 4
    return np.uint8(np.where(np.hypot(y, x) < random.uniform(30, 130), 12, 4 * rows + columns))
