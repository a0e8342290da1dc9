"""Finding the plain background of a large image, such as a slide's glass, so as to skip it.

The image is cut into fixed blocks. A model is tried on a few plain ones. If it gives all their
pixels one label, then so does every place that has only blocks like those within the model's reach.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flowtex.compute.resample import kernel
from flowtex.contract.window import Box, cells
from flowtex.io.image import Patch
from flowtex.io.memory import LRUCache

SIDE = 128
"""The side of a block, in pixels."""
SCALES = 4
"""A block's contrast is measured on its pixels, and on the means of 2, 4 and 8 pixels a side."""
FEWEST_PIXELS = 4096**2
"""On a smaller image, trying the model would cost much of what skipping saves."""
SURVEYED, TRIED = 8, 8
"""A grid of `SURVEYED` blocks a side is surveyed, and the model is tried on `TRIED` of them."""
PLAIN = 1 / 8
"""Plain blocks all lie within this share of the range of the surveyed values, in every band."""
MARGIN = 1.25
"""A block may have this many times the contrast of those that were tried. In Gaussian noise, a
spot of any of the measured sizes is then noticed if it stands out by about 5 deviations."""
READ_TOGETHER = 4
"""Blocks are read and remembered in squares of this many a side."""
_found = LRUCache(2**14)
"""This holds the backgrounds of recent outputs, and which blocks of recent squares are alike."""
_surveying = threading.Lock()


class Statistics(NamedTuple):
    """These describe some blocks. Both are NaN for a block that holds any no data."""

    colour: np.ndarray
    """The mean of each band, as `(row, column, band)`."""
    contrast: np.ndarray
    """The greatest distance from that mean, as `(row, column, band, scale)`."""


class Background(NamedTuple):
    """This is the label of an image's background, and the bounds of its blocks' statistics."""

    label: int
    least: Statistics
    most: Statistics

    @classmethod
    def like(cls, tried: Statistics, label: int) -> "Background":
        colour, contrast = tried
        noise = contrast[..., -1].max(axis=0)
        least = Statistics(colour.min(axis=0) - noise, contrast.min(axis=0) / 2)
        most = Statistics(colour.max(axis=0) + noise, contrast.max(axis=0) * MARGIN)
        return cls(label, least, most)

    def includes(self, blocks: Statistics) -> np.ndarray:
        bounded = zip(self.least, blocks, self.most, strict=True)
        colour, contrast = ((least <= each) & (each <= most) for least, each, most in bounded)
        return np.logical_and(colour.all(axis=2), contrast.all(axis=(2, 3)))


@dataclass(frozen=True)
class Blocks:
    """This is a picture cut into blocks, as one of a model's outputs sees it."""

    key: str
    """The key of that output, under which what is found here is remembered."""
    read: Callable[[Box], Patch]
    image: Box
    reach: int
    """How many pixels the model looks in each direction."""
    labels_in: Callable[[Box], np.ndarray]
    """This runs the model on a box of pixels."""

    @property
    def background(self) -> Background | None:
        """The background, if the image has one and the model gives it one label throughout."""
        with _surveying:
            if (found := _found.get(self.key)) is None:
                _found.put(self.key, found := self._survey() or False, 1)
        return found or None

    def skipped(self, box: Box, background: Background) -> np.ndarray:
        """Tell for each block of `box.coarsened(SIDE)` whether it gets the background's label."""
        margin = cells(self.reach, SIDE)
        seen = box.coarsened(SIDE).grown(margin)
        read = seen.aligned(READ_TOGETHER)
        alike = np.ones(read.shape, bool)  # Beyond the image's edge, a model sees only a mirror.
        for square in (read & self._whole).tiles(READ_TOGETHER):
            if (found := _found.get((self.key, square))) is None:
                found = background.includes(self._statistics(square))
                _found.put((self.key, square), found, 1)
            alike[square.within(read)] = found
        around = sliding_window_view(alike[seen.within(read)], (2 * margin + 1,) * 2)
        return np.asarray(around.all(axis=(2, 3)))

    @property
    def _whole(self) -> Box:
        return self.image.coarsened(SIDE)

    def _statistics(self, blocks: Box) -> Statistics:
        box = blocks.refined(SIDE)
        patch = self.read(box & self.image)
        # Bytes are measured as they are, since converting them would double the time.
        as_stored = patch.valid is None and patch.pixels.dtype == np.uint8
        pixels = patch.pixels if as_stored else patch.with_nan()
        if any(lacking := np.subtract(box.shape, pixels.shape[1:])):
            pixels = np.pad(pixels, [(0, 0), *((0, each) for each in lacking)], "symmetric")
        found = np.empty((*blocks.shape, len(pixels), 1 + SCALES), np.float32)
        _measure(np.require(pixels, requirements=["C", "W"]), found)
        return Statistics(found[..., 0], found[..., 1:])

    def _statistics_of_each(self, blocks: Sequence[Box]) -> Statistics:
        """Return the statistics of single blocks, with one axis in place of row and column."""
        colours, contrasts = zip(*map(self._statistics, blocks), strict=True)
        return Statistics(np.vstack(colours)[:, 0], np.vstack(contrasts)[:, 0])

    def _survey(self) -> Background | None:
        tried, labels = self._plain_blocks(), set[int]()
        if len(tried) < TRIED:
            return None
        for block in tried:
            found = self.labels_in(block.refined(SIDE) & self.image)
            labels |= {int(found.min()), int(found.max())}
            if len(labels) > 1:
                return None
        return Background.like(self._statistics_of_each(tried), labels.pop())

    def _plain_blocks(self) -> list[Box]:
        """Return up to `TRIED` blocks that have only the usual plain colour within reach."""
        middles = (np.arange(SURVEYED) + 0.5) / SURVEYED
        rows, columns = (sorted({int(at) for at in middles * size}) for size in self._whole.shape)
        surveyed = [Box(row, column, row + 1, column + 1) for row in rows for column in columns]
        colour, contrast = self._statistics_of_each(surveyed)
        spread = contrast[..., 0]
        span = np.fmax.reduce(colour + spread) - np.fmin.reduce(colour - spread)
        limit = PLAIN / 2 * span
        plain = np.flatnonzero((spread <= limit).all(axis=1))
        if len(plain) < TRIED:
            return []
        usual = np.median(colour[plain], axis=0)

        def is_amid_background(block: Box) -> bool:
            near = self._statistics(block.grown(cells(self.reach, SIDE)) & self._whole)
            return bool((abs(near.colour - usual) + near.contrast[..., 0] <= limit).all())

        # The shuffle spreads the tried blocks over the image, whose light may be uneven.
        shuffled = (surveyed[each] for each in np.random.default_rng(0).permutation(plain))
        return list(islice(filter(is_amid_background, shuffled), TRIED))


def not_skipped(tile: Box, skipped: np.ndarray) -> Box | None:
    """Return the bounds of a tile's blocks that are not `skipped`, or None if they all are."""
    if skipped.all():
        return None
    corner = tile.coarsened(SIDE)
    return Box.around(~skipped).moved(corner.top, corner.left).refined(SIDE) & tile


def fill(labels: np.ndarray, tile: Box, skipped: np.ndarray, label: int) -> None:
    """Give `label` to the `skipped` blocks of a tile's `labels`."""
    for block, is_skipped in zip(tile.coarsened(SIDE).tiles(1), skipped.flat, strict=True):
        if is_skipped:
            labels[..., *(block.refined(SIDE) & tile).within(tile)] = label


@kernel
def _measure(pixels: np.ndarray, found: np.ndarray) -> None:
    """Fill `found[row, column, band]` with a block's mean, and then its contrast at each scale."""
    means = np.empty((SIDE, SIDE), np.float32)
    lowest, highest, sums = np.empty((3, SIDE), np.float32)
    for row, column, band in np.ndindex(found.shape[:3]):
        sums[:] = 0
        for y in range(SIDE):
            line = pixels[band, row * SIDE + y, column * SIDE : (column + 1) * SIDE]
            for x in range(SIDE):
                means[y, x] = line[x]
                sums[x] += line[x]
        mean = found[row, column, band, 0] = sums.sum() / SIDE**2
        for scale in range(SCALES):
            side = SIDE >> scale
            lowest[:], highest[:] = mean, mean
            for y in range(side):
                for x in range(side):
                    lowest[x] = min(lowest[x], means[y, x])
                    highest[x] = max(highest[x], means[y, x])
            found[row, column, band, 1 + scale] = max(highest.max() - mean, mean - lowest.min())
            for y in range(side // 2):
                for x in range(side):
                    sums[x] = means[2 * y, x] + means[2 * y + 1, x]
                for x in range(side // 2):
                    means[y, x] = (sums[2 * x] + sums[2 * x + 1]) / 4
