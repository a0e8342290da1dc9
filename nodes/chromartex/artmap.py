"""Label an image with ChromARTex's orientation-invariant fuzzy ARTMAP.

`artmap_learning` explains the boxes that stand for its weight vectors.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import Features, Labels, Pixels, Plane, Scores, Value, Window, node

from .artmap_learning import Fraction, artmap_categories

LANES = 16
BLOCK = 64
"""Similar categories form blocks of this many, so that one bound can rule out a whole block."""
SLACK = np.float32(1e-4)
"""This margin keeps rounding from lifting an activity above its bound."""
ZERO = np.float32(0)


class SearchIndex(NamedTuple):
    """This arranges the categories in blocks, with bounds that let the search skip most blocks."""

    boxes: np.ndarray
    """Each category's box, as `(category, low and high, feature)`.

    Features are padded to `LANES`.
    """
    sums: np.ndarray
    """The boxes summed over orientations, as `(block, group, low and high, member)`."""
    hulls: np.ndarray
    """The bounding box of each block's `sums`, as `(group, low and high, block)`."""
    norms: np.ndarray
    """Each category's |w|, as `(block, member)`."""
    tops: np.ndarray
    """Each block's largest |w|."""
    classes: np.ndarray
    """Each category's class, as an index into the sorted labels."""
    choice: np.float32
    group: np.ndarray
    shifts: np.ndarray


def _in_blocks(points: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Order `index` as the leaves of a k-d tree, and repeat some to fill the last block."""
    if len(index) <= BLOCK:
        return np.resize(index, BLOCK)
    index = index[np.argsort(points[index, points[index].std(0).argmax()], kind="stable")]
    halves = np.split(index, [BLOCK * math.ceil(len(index) / (2 * BLOCK))])
    return np.concatenate([_in_blocks(points, half) for half in halves])


def _network(categories: xr.Dataset) -> tuple[SearchIndex, np.ndarray]:
    """Arrange the categories for the search, and return them with the label of each class."""
    group, shifts = (categories[name].values.astype(np.uint32) for name in ("group", "shifts"))
    boxes = np.stack([categories["low"].values, categories["high"].values], 1)
    sums = np.stack([boxes[..., group == g].sum(-1) for g in range(group.max() + 1)], 1)
    order = _in_blocks(sums.sum(-1), np.arange(len(boxes)))
    boxes, sums = boxes[order], np.moveaxis(sums[order.reshape(-1, BLOCK)], 1, -1).copy()
    norms = categories["span"].values.sum() - np.diff(boxes, axis=1).sum(-1).reshape(-1, BLOCK)
    labels, classes = np.unique(categories["label"].values[order], return_inverse=True)
    network = SearchIndex(
        boxes=np.pad(boxes, ((0, 0), (0, 0), (0, -len(group) % LANES))),
        sums=sums,
        hulls=np.stack([sums[:, :, 0].min(-1).T, sums[:, :, 1].max(-1).T], 1).copy(),
        norms=norms,
        tops=norms.max(1),
        classes=classes,
        choice=np.float32(categories["choice"].item()),
        group=group,
        shifts=shifts,
    )
    return network, labels


@njit(inline="always")
def _outside(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    return max(max(low - value, value - high), ZERO)


@njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "nnan", "nsz"})
def _choose(
    net: SearchIndex,
    pattern: np.ndarray,
    hint: int,
    margin: np.float32,
    shifted: np.ndarray,
    totals: np.ndarray,
    limits: np.ndarray,
    bounds: np.ndarray,
    activities: np.ndarray,
) -> tuple[int, np.float32]:
    """Return the winning category (eqs 13 to 15) and its |I ^ w|. The first wins a tie.

    This is a branch-and-bound search. The sum of a group of orientations is the same under every
    shift, and its distance from a box's sum is at most the sum of the features' distances. That
    gives an upper bound on the activity of a block, and then of each category in it. Only the
    categories whose bound beats the best so far are evaluated.

    The category `hint` is tried first, which changes the time but never the result. `activities`
    is raised to each class's highest activity, if that is within `margin` of the winner's.
    """
    boxes, sums, hulls, norms, tops, classes, choice, group, shifts = net
    for g in range(len(totals)):
        totals[g] = 0
    for j in range(len(pattern)):
        totals[group[j]] += pattern[j]
    for shift in range(len(shifted)):
        for j in range(len(pattern)):
            shifted[shift, j] = pattern[shifts[shift, j]]
    for block in range(len(limits)):
        limits[block] = tops[block]
    for g in range(len(totals)):
        for block in range(len(limits)):
            limits[block] -= _outside(totals[g], hulls[g, 0, block], hulls[g, 1, block])
    for block in range(len(limits)):
        limits[block] = limits[block] / (choice + tops[block]) + SLACK
    winner, best, overlap = hint, np.float32(-1), ZERO
    for turn in range(-1, len(sums)):
        if turn < 0:
            block, first, last = hint // BLOCK, hint % BLOCK, hint % BLOCK + 1
            bounds[first] = 1
        else:
            block, first, last, candidates = turn, 0, BLOCK, 0
            if limits[block] < best - margin:
                continue
            for m in range(len(bounds)):
                bounds[m] = norms[block, m]
            for g in range(len(totals)):
                for m in range(len(bounds)):
                    bounds[m] -= _outside(totals[g], sums[block, g, 0, m], sums[block, g, 1, m])
            for m in range(len(bounds)):
                bounds[m] = bounds[m] / (choice + norms[block, m]) + SLACK
                candidates += bounds[m] >= best - margin
            if not candidates:
                continue
        for m in range(first, last):
            if bounds[m] < best - margin:
                continue
            c, norm = block * BLOCK + m, norms[block, m]
            for shift in range(len(shifted)):
                shared = norm
                for j in range(shifted.shape[1]):
                    shared -= _outside(shifted[shift, j], boxes[c, 0, j], boxes[c, 1, j])
                activity = shared / (choice + norm)
                activities[classes[c]] = max(activities[classes[c]], activity)
                if activity > best or (activity == best and c < winner):
                    winner, best, overlap = c, activity, shared
    return winner, overlap


@njit(inline="always")
def _scratch(net: SearchIndex) -> tuple:
    """Allocate the working arrays that `_choose` takes as its last five arguments."""
    return (
        np.zeros((len(net.shifts), net.boxes.shape[2]), np.float32),
        np.empty(net.sums.shape[1], np.float32),
        np.empty(len(net.tops), np.float32),
        np.empty(BLOCK, np.float32),
        np.zeros(net.classes.max() + 1, np.float32),
    )


@njit(nogil=True, cache=True)
def _classify(
    net: SearchIndex,
    span: np.ndarray,
    cells: np.ndarray,
    top: float,
    left: float,
    step: int,
    spacing: int,
    winners: np.ndarray,
    overlaps: np.ndarray,
) -> None:
    """Fill `winners` on ever finer lattices. Its first pixel lies at `(top, left)` of `cells`."""
    height, width = winners.shape
    pattern, scratch, label = np.empty(len(span), np.float32), _scratch(net), net.classes
    gap, hint = spacing, 0
    while gap:
        for y in range(0, height, gap):
            for x in range(0, width, gap):
                if gap < spacing:
                    dy, dx = y & gap, x & gap
                    if dy == 0 and dx == 0:
                        continue
                    # The two or four nearest points of the lattice before.
                    y0, y1, x0, x1 = y - dy, y + dy, x - dx, x + dx
                    hint = int(winners[y0, x0])
                    if (
                        label[hint]
                        == label[winners[y0, x1]]
                        == label[winners[y1, x0]]
                        == label[winners[y1, x1]]
                    ):
                        around = overlaps[y0, x0] + overlaps[y0, x1]
                        around += overlaps[y1, x0] + overlaps[y1, x1]
                        winners[y, x], overlaps[y, x] = hint, around / 4
                        continue
                row, column = top + y / step, left + x / step
                i, j = int(row), int(column)
                v, u = np.float32(row - i), np.float32(column - j)
                for f in range(len(pattern)):
                    upper = cells[i, j, f] + u * (cells[i, j + 1, f] - cells[i, j, f])
                    lower = cells[i + 1, j, f] + u * (cells[i + 1, j + 1, f] - cells[i + 1, j, f])
                    pattern[f] = min(max(ZERO, upper + v * (lower - upper)), span[f])
                hint, overlaps[y, x] = _choose(net, pattern, hint, ZERO, *scratch)
                winners[y, x] = hint
        gap //= 2


class Winner(NamedTuple):
    labels: Labels
    confidence: Plane


def _halo(lattice: float) -> int:
    return math.ceil(lattice) + 1


@node(halo=_halo, refine=True, fit=artmap_categories, scratch=2)
def artmap(
    features: Features,
    categories: Value,
    *,
    lattice: Annotated[Pixels, Field(gt=0, le=64)] = 4.0,
    reject: Fraction = 0.0,
    window: Window,
) -> Winner:
    """Label each pixel by an orientation-invariant fuzzy ARTMAP (ChromARTex eqs 10 to 17).

    The most active category wins, under any shift of the orientations. Its match, the left side
    of eq 16, is the `confidence`. Features on a coarse grid are interpolated, and the results are
    at full resolution. `artmap_categories` does the learning, and its parameters are set here.

    lattice
        Classify one pixel in this many each way, rounded down to a power of two, and those in
        between only where their neighbours disagree. A blob narrower than this can be missed. With
        1 every pixel is classified.
    reject
        The vigilance in testing: a pixel whose confidence is below it gets the label 0.
    """
    (net, ids), step = _network(categories), window.step
    span = np.array(categories["span"].values)
    spacing = 2 ** int(math.log2(max(lattice * step, 1)))
    wanted = window.box.grown(-_halo(lattice)).refined(step)
    covered = wanted.coarsened(spacing).refined(spacing)
    shape = [size + 1 for size in covered.shape]
    winners, overlaps = np.empty(shape, np.int32), np.empty(shape, np.float32)
    top = (covered.top + 0.5) / step - 0.5 - window.box.top
    left = (covered.left + 0.5) / step - 0.5 - window.box.left
    cells = np.array(np.moveaxis(features.data, 0, -1), np.float32, order="C")
    _classify(net, span, cells, top, left, step, spacing, winners, overlaps)
    confidence = (overlaps[wanted.within(covered)] / span.sum()).clip(0, 1)
    labels = ids[net.classes][winners[wanted.within(covered)]]
    labels[confidence < reject] = 0
    return Winner(xr.DataArray(labels, dims=("y", "x")), xr.DataArray(confidence, dims=("y", "x")))


@njit(nogil=True, cache=True)
def _class_activities(
    net: SearchIndex, patterns: np.ndarray, margin: np.float32, out: np.ndarray
) -> None:
    scratch, hint = _scratch(net), 0
    activities = scratch[-1]
    for cell in range(len(patterns)):
        activities[:] = 0
        hint, _ = _choose(net, patterns[cell], hint, margin, *scratch)
        out[:, cell] = activities


@node(scratch=2)
def artmap_probabilities(
    features: Features, categories: Value, *, margin: Annotated[float, Field(gt=0, le=1)] = 0.02
) -> Scores:
    """Give each class a probability by how near its best category comes to `artmap`'s winner.

    Wire that node's `categories` to it. The paper's network keeps only the winner, so the rule is
    ours: a class whose activity (eq 13) falls short by d weighs (1 - d / margin)^4, and the
    weights are scaled to sum to 1.

    margin
        The shortfall at which a class has no chance. Larger is less sure, and slower.
    """
    net, ids = _network(categories)
    table = features.data.reshape(len(features), -1)
    patterns = np.ascontiguousarray(table.T.clip(0, categories["span"].values), np.float32)
    weights = np.empty((len(ids), len(patterns)), np.float32)
    _class_activities(net, patterns, np.float32(margin), weights)
    weights -= weights.max(0) - margin
    np.maximum(weights, 0, out=weights)
    weights /= margin
    weights **= 4
    weights /= weights.sum(0)
    return xr.DataArray(
        weights.reshape(-1, *features.shape[1:]), {"class": ids}, ("class", "y", "x")
    )
