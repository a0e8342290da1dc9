"""Endless generated labelling jobs, on which the network of `pattern_features` is trained.

A job is a recipe: a ground, and layers of shapes that each have a look of their own. Some layers
are classes, and the others are clutter that belongs to whatever lies beneath it. Each picture of
a job shows other shapes, and has its own contrast, focus and noise.
"""

from dataclasses import dataclass
from typing import Self

import generated_shapes
import numpy as np
import procedural
from generated_shapes import Shapes
from numpy.random import Generator
from procedural import _between
from quick_mosaics import _photo
from scipy import ndimage

SIDE = 192
TEXTURES, SMALL_SHAPES, LARGE_SHAPES = 700, 1100, 300
FIRST_SEED = 10_000


@dataclass(frozen=True)
class Stock:
    """Textures and shapes take long to make, so every job cuts its own from these."""

    textures: list[np.ndarray]
    small: list[Shapes]
    large: list[Shapes]

    @classmethod
    def made(cls) -> Self:
        random, textures = np.random.default_rng(0), []
        for number in range(TEXTURES):
            tile = procedural.texture(FIRST_SEED + number)
            textures += [_photo(tile, random, upright).mean(axis=0) for upright in (True, False)]
            textures.append(procedural._rough(random))
        textures = [np.float32((each - each.mean()) / (each.std() + 1e-3)) for each in textures]

        def shapes(kinds: list, count: int) -> list[Shapes]:
            drawn = (kinds[n % len(kinds)](random) for n in range(count))
            return [
                Shapes(np.float32(depth), np.float32(tone), size) for depth, tone, size in drawn
            ]

        small = shapes(generated_shapes.SMALL, SMALL_SHAPES)
        return cls(textures, small, shapes(generated_shapes.LARGE, LARGE_SHAPES))


@dataclass(frozen=True)
class Paint:
    level: float
    texture: np.ndarray
    roughness: float

    @classmethod
    def drawn(cls, stock: Stock, random: Generator, contrast: float, roughness: float) -> Self:
        level = contrast * random.choice([-1, 1]) * random.uniform(0.4, 1.5)
        texture = stock.textures[random.integers(len(stock.textures))]
        return cls(level, texture, roughness * random.lognormal(0, 0.5) * random.choice([-1, 1]))

    def applied(self, random: Generator, change: float) -> tuple[float, np.ndarray]:
        """Return the level and the texture for one picture, both changed a little by chance."""
        level = self.level * random.lognormal(0, change) + random.normal(0, change / 5)
        (texture,) = _cut([self.texture], random)
        return level, np.float32(self.roughness * random.lognormal(0, change)) * texture


@dataclass(frozen=True)
class Layer:
    shapes: Shapes
    paint: Paint
    label: int | None
    """The layer's class, or None for clutter."""
    within: int | None
    """The only class on which the layer lies, or None if it lies everywhere."""
    opacity: float
    variety: float
    softness: float
    rim: Paint | None
    rim_width: float

    def add_to(
        self, image: np.ndarray, truth: np.ndarray, random: Generator, change: float
    ) -> None:
        depth, tone = _cut([self.shapes.depth, self.shapes.tone], random)
        depth = depth + np.float32(random.normal(0, change * min(self.shapes.size / 8, 2)))
        if self.within is not None:
            depth = np.where(truth == self.within, depth, np.float32(-9))
        level, texture = self.paint.applied(random, change)
        inside = texture + np.float32(level) * np.exp(np.float32(self.variety) * tone)
        if self.rim:
            level, texture = self.rim.applied(random, change)
            share = np.clip((self.rim_width - depth) / (1 + self.rim_width / 3) + 0.5, 0, 1)
            inside += share * (texture + np.float32(level) - inside)
        cover = np.clip(depth / np.float32(self.softness) + 0.5, 0, 1)
        image += cover * (inside - np.float32(self.opacity) * image)
        if self.label is not None:
            truth[depth > 0] = self.label


@dataclass(frozen=True)
class Job:
    ground: Paint
    layers: list[Layer]
    change: float
    """How much the job's pictures differ from one another."""
    blur: float
    noise: float

    @classmethod
    def drawn(cls, stock: Stock, random: Generator) -> Self:
        roughness, layers, classes = _between(random, 0.06, 0.55), [], 1
        large = random.choice([0, 1, 2, 3], p=[0.42, 0.33, 0.17, 0.08])
        small = random.integers(0 if large else 1, 4)
        wanted = 0 if large and random.random() < 0.65 else random.choice([1, 1, 2])
        counted = random.permutation(small) < wanted
        for is_large, is_class in [(True, True)] * large + [(False, each) for each in counted]:
            kinds = stock.large if is_large else stock.small
            shapes = kinds[random.integers(len(kinds))]
            contrast = _between(random, 0.03, 1) if is_large else _between(random, 0.4, 1.6)
            paint = Paint.drawn(stock, random, contrast, roughness)
            if is_large and random.random() < 0.15 and layers:
                paint = layers[-1].paint  # Only its rim or its clutter tells it apart.
            rimmed = shapes.size > 8 and random.random() < 0.35
            layers.append(
                Layer(
                    shapes,
                    paint,
                    label=classes if is_class else None,
                    within=random.integers(classes)
                    if not is_large and classes > 1 and random.random() < 0.65
                    else None,
                    opacity=1 if is_large else random.choice([0, 0.6, 1, 1]),
                    variety=random.uniform(0.05, 0.45),
                    softness=_between(random, 1, 1.2 + min(shapes.size / 3, 6)),
                    rim=Paint.drawn(stock, random, 1, 1.5 * roughness) if rimmed else None,
                    rim_width=_between(random, 1, 1 + min(shapes.size / 5, 22)),
                )
            )
            classes += is_class
        ground = Paint.drawn(stock, random, 0.1, roughness)
        change, blur = random.uniform(0.05, 0.3), _between(random, 0.3, 1.3)
        return cls(ground, layers, change, blur, noise=_between(random, 0.01, 0.3))

    def picture(self, random: Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return a grey image at any level, and each pixel's class, counted from 0."""
        level, texture = self.ground.applied(random, self.change)
        image, truth = texture + np.float32(level), np.zeros((SIDE, SIDE), np.uint8)
        for layer in self.layers:
            layer.add_to(image, truth, random, self.change)
        blur = self.blur * random.lognormal(0, self.change)
        image = ndimage.gaussian_filter(image, blur, truncate=2.5)
        if random.random() < 0.4:  # Uneven light.
            slopes = random.normal(0, 0.4, (2, 1)) * np.linspace(-1, 1, SIDE)
            image += np.float32(slopes[0, :, None] + slopes[1])
        if random.random() < 0.5:  # A sensor that saturates.
            knee = np.float32(random.uniform(1, 3))
            image = knee * np.tanh((image + np.float32(random.normal(0, 0.5))) / knee)
        noise = np.float32(self.noise * random.lognormal(0, 1.5 * self.change))
        return image + noise * random.standard_normal(image.shape, np.float32), truth


def _cut(planes: list[np.ndarray], random: Generator) -> list[np.ndarray]:
    """Cut the same square from each plane, from anywhere, and turn or mirror it."""
    top, left = random.integers(len(planes[0]) - SIDE + 1, size=2)
    turns, direction = random.integers(4), random.choice([-1, 1])
    squares = (plane[top : top + SIDE, left : left + SIDE][::direction] for plane in planes)
    return [np.ascontiguousarray(np.rot90(square, turns)) for square in squares]
