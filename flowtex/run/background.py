"""Finding the plain background of a large image, such as a slide's glass, so as to skip it.

The image is cut into fixed blocks, and a model is tried on a few plain ones. If it gives all their
pixels one label, that label is filled in wherever the model would see only blocks like them.
The blocks and the survey depend only on the image, so every tile and every worker agrees on them.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flowtex.compute.resample import kernel
from flowtex.contract.window import Box, Size, cells
from flowtex.graph.graph import Ref
from flowtex.io.image import ImageInfo
from flowtex.io.memory import LRUCache
from flowtex.plan import cost
from flowtex.plan.legends import numbered_rasters
from flowtex.plan.plan import Plan
from flowtex.plan.steps import Program, dependencies
from flowtex.store.inputs import PlaneInput

SIDE = 128
"""The side of a block, in pixels."""
SCALES = 4
"""A block is measured on its pixels, and on the means of 2, 4 and 8 pixels a side."""
DIRECTIONS = 4
"""Neighbours are compared along rows, columns and both diagonals."""
FEWEST_PIXELS = 4096**2
"""Smaller images are computed whole, as trying the model would cost much of the time saved."""
SURVEYED, TRIED = 8, 8
"""A grid of `SURVEYED` blocks a side is surveyed, and the model is tried on `TRIED` of them."""
PLAIN = 1 / 8
"""Plain blocks all lie within this share of the range of the surveyed values, in every band."""
CONTRAST_MARGINS = np.array([1.35, 1.45, 1.55, 1.65], np.float32)
"""A block may have this many times the contrast of those that were tried, at each scale. In
Gaussian noise, a spot is then noticed if it stands out by about 6 deviations. Noise must almost
never do so, because all the blocks within the model's reach of a spot are computed."""
TEXTURE_MARGIN = 1.15
"""The bounds on texture are wider by this factor, as few blocks may underestimate its spread."""
_backgrounds = LRUCache(2**10)
"""This maps the key of an output to its `Background`, or to False if it has none."""
_alike = LRUCache(2**14)
"""This holds which blocks are like the background, for each square that was read recently."""
_surveying = threading.Lock()


class Statistics(NamedTuple):
    """The statistics of some blocks, for each band. They are NaN if a block holds any no data.

    The leading axes are a block's row and column, or else its place in a list.
    """

    colour: np.ndarray
    """The mean, as `(..., band)`."""
    contrast: np.ndarray
    """The greatest distance from that mean, as `(..., band, scale)`. It reveals small spots."""
    texture: np.ndarray
    """The mean absolute difference between neighbours, as `(..., band, scale, direction)`. It
    tells apart faint textures that have the same colour and contrast."""

    @classmethod
    def empty(cls, *shape: int) -> "Statistics":
        axes = (), (SCALES,), (SCALES, DIRECTIONS)
        return cls(*(np.empty((*shape, *more), np.float32) for more in axes))


class Background(NamedTuple):
    """The label of an image's background, and the bounds on the statistics of its blocks."""

    label: int
    least: Statistics
    most: Statistics

    @classmethod
    def like(cls, tried: Statistics, label: int) -> "Background":
        """Return the background whose bounds lie a little outside those of the `tried` blocks."""
        low = Statistics(*(each.min(axis=0) for each in tried))
        high = Statistics(*(each.max(axis=0) for each in tried))
        # The colour may differ by as much as it does within a block, at the coarsest scale.
        unevenness, spread = high.contrast[:, -1], high.texture - low.texture
        least = low.colour - unevenness, low.contrast / 2, low.texture / TEXTURE_MARGIN - spread
        most = (
            high.colour + unevenness,
            high.contrast * CONTRAST_MARGINS,
            high.texture * TEXTURE_MARGIN + spread,
        )
        return cls(label, Statistics(*least), Statistics(*most))

    def includes(self, blocks: Statistics) -> np.ndarray:
        """Tell for each row and column of `blocks` whether all its statistics are within bounds."""
        within = np.ones(blocks.colour.shape[:2], bool)
        for least, each, most in zip(self.least, blocks, self.most, strict=True):
            within &= ((least <= each) & (each <= most)).reshape(*within.shape, -1).all(axis=2)
        return within


@dataclass(frozen=True)
class Blocks:
    """A 2-D image that is cut into blocks, as one of a model's outputs sees it."""

    key: str
    """The key of that output, under which what is found here is remembered."""
    image: PlaneInput
    reach: int
    """How many pixels beyond a block the model may read, in each direction."""
    predict: Callable[[Box], np.ndarray]
    """A function that runs the model on a box of pixels, and returns the labels."""

    def background(self) -> Background | None:
        """Return the background, if the image has one and the model gives it one label."""
        with _surveying:
            if (found := _backgrounds.get(self.key)) is None:
                _backgrounds.put(self.key, found := self._survey() or False, 1)
        return found or None

    def skipped(self, box: Box, background: Background) -> np.ndarray:
        """Tell for each block of `box.coarsened(SIDE)` whether it gets the background's label."""
        margin, together = cells(self.reach, SIDE), _read_together(self.image.info)
        seen = box.coarsened(SIDE).grown(margin)
        read = seen.aligned(together)
        alike = np.ones(read.shape, bool)  # Beyond the image's edge, a model sees only a mirror.
        for square in (read & self._whole).tiles(together):
            if (found := _alike.get((self.key, square))) is None:
                found = background.includes(self._statistics(square))
                _alike.put((self.key, square), found, 1)
            alike[square.within(read)] = found
        around = sliding_window_view(alike[seen.within(read)], (2 * margin + 1,) * 2)
        return np.asarray(around.all(axis=(2, 3)))

    @property
    def _whole(self) -> Box:
        return self.image.info.box.coarsened(SIDE)

    def _statistics(self, blocks: Box) -> Statistics:
        box = blocks.refined(SIDE)
        patch = self.image.read(box & self.image.info.box)
        # Bytes are measured as they are, since converting them would double the time.
        as_stored = patch.valid is None and patch.pixels.dtype == np.uint8
        pixels = patch.pixels if as_stored else patch.with_nan()
        if any(lacking := np.subtract(box.shape, pixels.shape[1:])):
            pixels = np.pad(pixels, [(0, 0), *((0, each) for each in lacking)], "symmetric")
        statistics = Statistics.empty(*blocks.shape, len(pixels))
        _measure(np.require(pixels, requirements=["C", "W"]), *statistics)
        return statistics

    def _statistics_of_each(self, blocks: Sequence[Box]) -> Statistics:
        """Return the statistics of a list of single blocks."""
        fields = zip(*map(self._statistics, blocks), strict=True)
        return Statistics(*(np.vstack(field)[:, 0] for field in fields))

    def _survey(self) -> Background | None:
        tried, labels = self._plain_blocks(), set[int]()
        if len(tried) < TRIED:
            return None
        for block in tried:
            predicted = self.predict(block.refined(SIDE) & self.image.info.box)
            labels |= {int(predicted.min()), int(predicted.max())}
            if len(labels) > 1:
                return None
        return Background.like(self._statistics_of_each(tried), labels.pop())

    def _plain_blocks(self) -> list[Box]:
        """Return up to `TRIED` blocks that have only the usual plain colour within reach."""
        middles = (np.arange(SURVEYED) + 0.5) / SURVEYED
        rows, columns = (sorted({int(at) for at in middles * size}) for size in self._whole.shape)
        surveyed = [Box(row, column, row + 1, column + 1) for row in rows for column in columns]
        colour, contrast, _ = self._statistics_of_each(surveyed)
        spread = contrast[..., 0]
        span = np.fmax.reduce(colour + spread) - np.fmin.reduce(colour - spread)
        limit = PLAIN / 2 * span
        plain = np.flatnonzero((spread <= limit).all(axis=1))
        if len(plain) < TRIED:
            return []
        usual = np.median(colour[plain], axis=0)

        def is_amid_background(block: Box) -> bool:
            within_reach = block.grown(cells(self.reach, SIDE)) & self._whole
            parts = map(self._statistics, within_reach.tiles(_read_together(self.image.info)))
            return all((abs(p.colour - usual) + p.contrast[..., 0] <= limit).all() for p in parts)

        # The shuffle spreads the tried blocks over the image, whose light may be uneven.
        shuffled = (surveyed[each] for each in np.random.default_rng(0).permutation(plain))
        return list(islice(filter(is_amid_background, shuffled), TRIED))


@lru_cache(maxsize=8)
def skippable_outputs(plan: Plan) -> dict[Ref, int]:
    """Return the outputs whose background may be skipped, each with its reach beyond a block.

    They are a trained model's maps of classes. One that depends on a reduce over the image is
    left out, since a pixel's class may then depend on places however far away.
    """
    if plan.in_volume or not (plan.trained and plan.layout.skips_background):
        return {}
    reaches, numbered = {}, numbered_rasters(plan.steps, ())
    for ref in (plan.specs.keys() & plan.outputs.values()) - numbered:
        above = (plan.steps[name] for name in dependencies(plan.steps, [ref], plan.trained))
        reduces = any(step.op == "reduce" and step.fit == "image" for step in above)
        if plan.specs[ref].labels and plan.specs[ref].stride == 1 and not reduces:
            reaches[ref] = cost.reach(Program.of(plan.steps, [ref]), plan.specs, Size(SIDE)).side
    return reaches


def reading_bytes(info: ImageInfo) -> int:
    """Return the memory that measuring blocks takes: their pixels, and two copies as floats."""
    values = (_read_together(info) * SIDE) ** 2 * len(info.channels)
    return values * (info.dtype.itemsize + 8) + info.windowed * info.chunk_bytes


def _read_together(info: ImageInfo) -> int:
    """Return the side, in blocks, of the squares that are read at once."""
    return 4 if len(info.channels) <= 4 else 2 if len(info.channels) <= 16 else 1


def box_to_compute(tile: Box, skipped: np.ndarray) -> Box | None:
    """Return the bounds of a tile's blocks that are not `skipped`, or None if they all are."""
    if skipped.all():
        return None
    corner = tile.coarsened(SIDE)
    return Box.around(~skipped).moved(corner.top, corner.left).refined(SIDE) & tile


def fill_skipped(labels: np.ndarray, tile: Box, skipped: np.ndarray, label: int) -> None:
    """Give `label` to the `skipped` blocks of a tile's `labels`."""
    by_pixel = skipped.repeat(SIDE, axis=1).repeat(SIDE, axis=0)
    np.copyto(labels, label, where=by_pixel[tile.within(tile.aligned(SIDE))])


@kernel
def _measure(
    pixels: np.ndarray, colour: np.ndarray, contrast: np.ndarray, texture: np.ndarray
) -> None:
    """Fill the fields of `Statistics` from `(band, y, x)` pixels that make whole blocks.

    Totals are first kept for each column, which lets the compiler vectorise the inner loops.
    """
    means = np.empty((SIDE, SIDE), np.float32)
    lowest, highest, sums = np.empty((3, SIDE), np.float32)
    for row, column, band in np.ndindex(colour.shape):
        sums[:] = 0
        for y in range(SIDE):
            line = pixels[band, row * SIDE + y, column * SIDE : (column + 1) * SIDE]
            for x in range(SIDE):
                means[y, x] = line[x]
                sums[x] += line[x]
        mean = colour[row, column, band] = sums.sum() / SIDE**2
        for scale in range(SCALES):
            side = SIDE >> scale
            lowest[:], highest[:] = mean, mean
            for y in range(side):
                for x in range(side):
                    lowest[x] = min(lowest[x], means[y, x])
                    highest[x] = max(highest[x], means[y, x])
            contrast[row, column, band, scale] = max(highest.max() - mean, mean - lowest.min())
            for direction, (down, right) in enumerate(((0, 1), (1, 0), (1, 1), (1, -1))):
                sums[:] = 0
                for y in range(side - 1):
                    here, there = means[y, 1:], means[y + down, 1 + right :]
                    for x in range(side - 2):
                        sums[x] += abs(here[x] - there[x])
                texture[row, column, band, scale, direction] = sums.sum() / (side - 1) / (side - 2)
            for y in range(side // 2):
                for x in range(side):
                    sums[x] = means[2 * y, x] + means[2 * y + 1, x]
                for x in range(side // 2):
                    means[y, x] = (sums[2 * x] + sums[2 * x + 1]) / 4
