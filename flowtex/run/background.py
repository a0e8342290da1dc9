"""Finding the plain background of a large image, such as a slide's glass, so as to skip it.

The image is cut into fixed blocks, and a model is tried on a few plain ones. If it gives all their
pixels one label, that label is filled in wherever the model would see only blocks like them.
The blocks and the survey depend only on the image, so every tile and every worker agrees on them.
"""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flowtex.compute.block_statistics import COLOUR, CONTRAST, SIDE, TEXTURE, statistics_of
from flowtex.compute.evaluate import Cells
from flowtex.contract.window import Box, Size, cells
from flowtex.graph.graph import Ref
from flowtex.io.image import ImageInfo
from flowtex.io.memory import LRUCache
from flowtex.plan import cost
from flowtex.plan.legends import numbered_rasters
from flowtex.plan.plan import Plan
from flowtex.plan.steps import Program, dependencies
from flowtex.store.inputs import PlaneInput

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
CALL_BLOCKS = 2
"""Running a model on one more box takes about as long as computing this many blocks."""
_backgrounds = LRUCache(2**10)
"""This maps the key of an output to its `Background`, or to False if it has none."""
_alike = LRUCache(2**14)
"""This holds which blocks are like a background, for each square that was read recently."""
_surveying = threading.Lock()


@dataclass(frozen=True, eq=False)
class Background:
    """The label of a 2-D image's background, and the bounds on the statistics of its blocks."""

    label: np.generic
    least: np.ndarray
    most: np.ndarray
    margin: int
    """How many blocks beyond a block the model may read, in each direction."""

    def skipped(self, image: PlaneInput, tile: Box) -> np.ndarray:
        """Tell for each block of `tile.coarsened(SIDE)` whether it gets the background's label."""
        seen, together = tile.coarsened(SIDE).grown(self.margin), _read_together(image.info)
        read = seen.aligned(together)
        alike = np.ones(read.shape, bool)  # Beyond the image's edge, a model sees only a mirror.
        for square in (read & image.info.box.coarsened(SIDE)).tiles(together):
            if (found := _alike.get((self, square))) is None:
                found = are_within(_statistics(image, square), self.least, self.most)
                _alike.put((self, square), found, 1)
            alike[square.within(read)] = found
        around = sliding_window_view(alike[seen.within(read)], (2 * self.margin + 1,) * 2)
        return np.asarray(around.all(axis=(2, 3)))

    def filled(
        self, labels: Cells, skipped: np.ndarray, parts: Iterable[tuple[Box, np.ndarray]]
    ) -> Cells:
        """Return a tile's `labels`, which are all the background's, with computed `parts` put in.

        A `skipped` block keeps its label even where a part covers it.
        """
        like, data, tile = labels
        computed, blocks = ~skipped, tile.aligned(SIDE)
        for box, part in parts:
            data = np.require(data, requirements=["C", "W"])
            by_pixel = computed.repeat(SIDE, axis=1).repeat(SIDE, axis=0)[box.within(blocks)]
            np.copyto(data[..., *box.within(tile)], part, where=by_pixel)
        return Cells(like, data, tile)


def bounds_around(tried: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the most statistics of a block that is like the `tried` ones."""
    least, most = tried.min(axis=0), tried.max(axis=0)
    # The colour may differ by as much as it does within a block, at the coarsest scale.
    unevenness, spread = most[:, CONTRAST][:, -1:], (most - least)[:, TEXTURE]
    lower = least[:, COLOUR] - unevenness, least[:, CONTRAST] / 2
    upper = most[:, COLOUR] + unevenness, most[:, CONTRAST] * CONTRAST_MARGINS
    return (
        np.hstack([*lower, least[:, TEXTURE] / TEXTURE_MARGIN - spread]),
        np.hstack([*upper, most[:, TEXTURE] * TEXTURE_MARGIN + spread]),
    )


def are_within(blocks: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Tell for each of some blocks whether all its statistics are within the bounds."""
    return np.asarray(((least <= blocks) & (blocks <= most)).all(axis=(-2, -1)))


def background_of(
    key: str, image: PlaneInput, reach: int, predict: Callable[[Box], np.ndarray]
) -> Background | None:
    """Return an image's background, if it has one and the model gives it one label.

    `predict` runs the model on a box of pixels, and reads up to `reach` pixels beyond it. The
    answer is remembered under `key`.
    """
    with _surveying:
        if (found := _backgrounds.get(key)) is None:
            _backgrounds.put(key, found := _survey(image, cells(reach, SIDE), predict) or False, 1)
    return found or None


def _survey(
    image: PlaneInput, margin: int, predict: Callable[[Box], np.ndarray]
) -> Background | None:
    tried, labels = _plain_blocks(image, margin), set[np.generic]()
    if len(tried) < TRIED:
        return None
    for block in tried:
        predicted = predict(block.refined(SIDE) & image.info.box)
        labels |= {predicted.min(), predicted.max()}
        if len(labels) > 1:
            return None
    statistics = np.array([_statistics(image, block)[0, 0] for block in tried])
    return Background(labels.pop(), *bounds_around(statistics), margin)


def _plain_blocks(image: PlaneInput, margin: int) -> list[Box]:
    """Return up to `TRIED` blocks that have only the usual plain colour within `margin` blocks."""
    middles, whole = (np.arange(SURVEYED) + 0.5) / SURVEYED, image.info.box.coarsened(SIDE)
    rows, columns = (sorted({int(at) for at in middles * size}) for size in whole.shape)
    surveyed = [Box(row, column, row + 1, column + 1) for row in rows for column in columns]
    statistics = np.array([_statistics(image, block)[0, 0] for block in surveyed])
    colour, spread = statistics[..., COLOUR.start], statistics[..., CONTRAST.start]
    limit = PLAIN / 2 * (np.fmax.reduce(colour + spread) - np.fmin.reduce(colour - spread))
    plain = np.flatnonzero((spread <= limit).all(axis=1))
    if len(plain) < TRIED:
        return []
    usual = np.median(colour[plain], axis=0)

    def is_amid_background(block: Box) -> bool:
        squares = (block.grown(margin) & whole).tiles(_read_together(image.info))
        return all(
            (abs(each[..., COLOUR.start] - usual) + each[..., CONTRAST.start] <= limit).all()
            for each in (_statistics(image, square) for square in squares)
        )

    # The shuffle spreads the tried blocks over the image, whose light may be uneven.
    shuffled = (surveyed[each] for each in np.random.default_rng(0).permutation(plain))
    return list(islice(filter(is_amid_background, shuffled), TRIED))


def _statistics(image: PlaneInput, blocks: Box) -> np.ndarray:
    patch = image.read(blocks.refined(SIDE) & image.info.box)
    # Bytes are measured as they are, since converting them would take most of the time.
    as_stored = patch.valid is None and patch.pixels.dtype == np.uint8
    return statistics_of(patch.pixels if as_stored else patch.with_nan())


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


def _read_together(info: ImageInfo) -> int:
    """Return the side, in blocks, of the squares that are read at once."""
    return 4 if len(info.channels) <= 4 else 2 if len(info.channels) <= 16 else 1


def boxes_to_compute(tile: Box, skipped: np.ndarray, margin: int) -> list[Box]:
    """Cover the blocks of a tile that are not `skipped` with boxes.

    A box is halved wherever that saves more than it adds in halos of `margin` blocks.
    """

    def work(boxes: list[Box]) -> int:
        # A model computes about half of its halo, since each step needs less than the last.
        return sum((b.shape[0] + margin) * (b.shape[1] + margin) + CALL_BLOCKS for b in boxes)

    def cover(part: Box) -> list[Box]:
        if skipped[part.slices].all():
            return []
        box = Box.around(~skipped[part.slices]).moved(part.top, part.left)
        if not skipped[box.slices].any():
            return [box]
        return min([box], [each for half in box.cut(1 / 2) for each in cover(half)], key=work)

    corner = tile.coarsened(SIDE)
    boxes = cover(Box.of(skipped.shape))
    return [box.moved(corner.top, corner.left).refined(SIDE) & tile for box in boxes]
