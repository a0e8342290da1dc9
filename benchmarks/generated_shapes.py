"""Random layouts of the things that users label: vessels, cracks, membranes, grains and phases."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw
from procedural import SIDE, _bent, _between, _noise, _stretch
from scipy import ndimage


class Shapes(NamedTuple):
    depth: np.ndarray
    """The distance to the nearest outline in pixels: positive inside a shape, negative outside."""
    tone: np.ndarray
    """A standard normal number for each shape, so that no two are equally bright."""
    size: float
    """The typical width of a shape, in pixels."""


def vessels(random: Generator) -> Shapes:
    """Draw smooth lines that branch and taper. The thinner a line is, the fainter it is."""
    widest = _between(random, 2, 12)
    widths = _walks(random, widest, bend=_between(random, 0.03, 0.2), jag=0, branching=0.07)
    depth, width = _thickened(widths)
    return Shapes(depth, 1.5 * np.log(width / widest) + 1.5, widest / 2)


def cracks(random: Generator) -> Shapes:
    """Draw a few jagged lines whose width and strength come and go."""
    widest = _between(random, 1.5, 8)
    widths = _walks(random, widest, bend=0.08, jag=random.uniform(0.3, 0.9), branching=0.01)
    depth, _ = _thickened(widths * np.exp(0.3 * _noise(random, 20)))
    return Shapes(depth, _noise(random, _between(random, 10, 60)), widest)


def fibres(random: Generator) -> Shapes:
    """Draw nearly straight lines of even width, such as roads and needles."""
    widest = _between(random, 1.5, 12)
    depth, _ = _thickened(_walks(random, widest, bend=0.015, jag=0, branching=0, most=25))
    return Shapes(depth, _noise(random, 100), widest)


def membranes(random: Generator) -> Shapes:
    """Draw the walls between cells of uneven size."""
    size = _between(random, 15, 90)
    width = min(_between(random, 1.5, 9), size / 5) * np.exp(0.3 * _noise(random, 30))
    depth = width / 2 - _depth_in(_cells(random, size))
    return Shapes(depth, _noise(random, _between(random, 10, 60)), float(width.mean()))


def grains(random: Generator, size: float | None = None) -> Shapes:
    """Draw some or all of a tiling's cells, rounded and with gaps between them."""
    size = size or _between(random, 10, 70)
    cells = _cells(random, size)
    kept = random.random(cells.max() + 1) < random.choice([0.15, 0.4, 0.7, 1])
    depth = _depth_in(cells) * np.where(kept[cells], 1, -1)
    depth = ndimage.gaussian_filter(depth, size * random.uniform(0.01, 0.1))
    tone = random.standard_normal(len(kept))[cells]
    return Shapes(depth - size * random.uniform(0.03, 0.16), tone, size * 0.7)


def glands(random: Generator) -> Shapes:
    return grains(random, _between(random, 60, 170))


def blobs(random: Generator) -> Shapes:
    """Draw ellipses or boxes, scattered or crowded, such as nuclei, particles and houses."""
    size = _between(random, 2.5, 40)
    count = int(np.clip(_between(random, 0.04, 0.7) * (SIDE / size) ** 2, 6, 2500))
    corners = random.choice([4, 14, 14, 14])
    turns = np.linspace(0, 2 * np.pi, corners, endpoint=False) + np.pi / 4
    slender = np.exp(abs(random.normal(0, random.uniform(0.1, 0.6), (count, 1))))
    outlines = np.cos(turns) * slender + 1j * np.sin(turns) / slender
    outlines *= random.normal(1, random.uniform(0, 0.15), outlines.shape)
    outlines *= size / 2 * random.lognormal(0, random.uniform(0.1, 0.5), (count, 1))
    outlines *= np.exp(
        1j * random.normal(random.uniform(0, 3), _between(random, 0.2, 9), (count, 1))
    )
    outlines += SIDE * random.random((count, 2)) @ [[1], [1j]]
    canvas = Image.new("I", (SIDE, SIDE))
    for number, polygon in enumerate(outlines.view(float).tolist(), 1):
        ImageDraw.Draw(canvas).polygon(polygon, fill=number)
    numbers = np.array(canvas)
    outside, nearest = ndimage.distance_transform_edt(numbers == 0, return_indices=True)
    depth = np.where(numbers > 0, _depth_in(numbers), 0.5 - outside)
    tone = random.standard_normal(count + 1)[numbers[tuple(nearest)]]
    return Shapes(ndimage.gaussian_filter(depth, 0.5), tone, size)


def phases(random: Generator, size: float | None = None) -> Shapes:
    """Draw the places where a random field lies above a level."""
    size = size or _between(random, 6, 60)
    stretch = _stretch(random) ** 0.6
    field = _noise(random, size, stretch, tail=random.uniform(1.8, 4))
    inside = field > random.uniform(-0.3, 1.2)
    depth = _depth_in(inside) * np.where(inside, 1, -1)
    return Shapes(ndimage.gaussian_filter(depth, 0.6), _noise(random, 2 * size), size)


def regions(random: Generator) -> Shapes:
    return phases(random, _between(random, 90, 300))


SMALL: list[Callable[[Generator], Shapes]] = [
    vessels,
    cracks,
    fibres,
    membranes,
    grains,
    blobs,
    blobs,
    blobs,
    phases,
]
LARGE: list[Callable[[Generator], Shapes]] = [glands, regions, regions]


def _walks(
    random: Generator, widest: float, bend: float, jag: float, branching: float, most: int = 7
) -> np.ndarray:
    """Return the centre lines of random walks. Each pixel on one holds the line's width there."""
    canvas = Image.new("F", (SIDE, SIDE))
    draw, drawn = ImageDraw.Draw(canvas), 0
    starts = SIDE * random.random((random.integers(2, most + 1), 2)) @ [1, 1j]
    walks = [(start, random.uniform(0, 7), widest * random.uniform(0.4, 1)) for start in starts]
    walks += [(start, angle + np.pi, width) for start, angle, width in walks]
    while walks and drawn < 1500:
        place, angle, width = walks.pop(0)
        for _ in range(int(random.uniform(0.3, 1) * 70 * (width / widest) ** 0.7)):
            angle += random.normal(0, bend * (widest / width) ** 0.5)
            end = place + 4 * np.exp(1j * (angle + random.normal(0, jag)))
            draw.line([place.real, place.imag, end.real, end.imag], fill=width)
            place, drawn = end, drawn + 1
            if random.random() < branching and width > 1.1:
                turn = random.choice([-1, 1]) * random.uniform(0.4, 1.5)
                walks.append((place, angle + turn, max(width * random.uniform(0.25, 0.7), 1)))
                width *= 0.93
    return np.array(canvas)


def _thickened(widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the depth inside lines of these widths, and the width of the nearest line."""
    distance, nearest = ndimage.distance_transform_edt(widths == 0, return_indices=True)
    width = np.maximum(widths[tuple(nearest)], 1)
    return width / 2 - distance, width


def _cells(random: Generator, size: float) -> np.ndarray:
    """Return numbered Voronoi cells, bent so that their walls are not straight."""
    count = max(int((SIDE / size) ** 2), 4)
    centres = np.zeros((SIDE, SIDE), int)
    centres[tuple(random.integers(SIDE, size=(2, count)))] = 1 + np.arange(count)
    _, nearest = ndimage.distance_transform_edt(centres == 0, return_indices=True)
    return centres[tuple(nearest)][_bent(random, 1.5 * size, random.uniform(0.01, 0.1))]


def _depth_in(numbers: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest place where the number changes."""
    even = ndimage.maximum_filter(numbers, footprint=ndimage.generate_binary_structure(2, 1))
    even = even == ndimage.minimum_filter(
        numbers, footprint=ndimage.generate_binary_structure(2, 1)
    )
    return ndimage.distance_transform_edt(even) + 0.5
