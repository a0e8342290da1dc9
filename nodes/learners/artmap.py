"""ChromARTex's orientation-invariant fuzzy ARTMAP: how it labels an image.

`artmap_learning` explains the boxes that stand for its weight vectors.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import Features, Labels, Pixels, Plane, Value, Window, node

from .artmap_learning import Fraction, artmap_categories

LANES = 16
SLACK = np.float32(1e-4)
"""Keeps rounding from lifting an activity above its bound, as a share of the activity."""
ZERO = np.float32(0)


class Network(NamedTuple):
    """The categories, laid out for the search."""

    low: np.ndarray
    high: np.ndarray
    """`(category, feature)`, with features padded to whole vectors."""
    group_low: np.ndarray
    group_high: np.ndarray
    """`(group, category)`: the boxes summed over orientations, which no shift changes."""
    norm: np.ndarray
    gain: np.ndarray
    """|w| and 1 / (alpha + |w|) of eq 13."""
    label: np.ndarray
    span: np.ndarray
    group: np.ndarray
    shifts: np.ndarray


def _network(categories: xr.Dataset) -> Network:
    low, high, span, choice = (
        np.array(categories.variables[name].data, np.float32)
        for name in ("low", "high", "span", "choice")
    )
    label, group, shifts = (
        np.array(categories.variables[name].data, np.int32) for name in ("label", "group", "shifts")
    )
    padded = (np.pad(side, ((0, 0), (0, -len(span) % LANES))) for side in (low, high))
    groups = range(group.max() + 1)
    summed = (np.array([side[:, group == g].sum(1) for g in groups]) for side in (low, high))
    norm = span.sum() - (high - low).sum(1)
    return Network(*padded, *summed, norm, 1 / (choice + norm), label, span, group, shifts)


@njit(nogil=True, cache=True, fastmath={"reassoc", "nnan", "nsz"}, inline="always")
def _distance(net: Network, category: int, shifted: np.ndarray) -> np.float32:
    """From the nearest shift of a pattern to a category's box."""
    nearest = np.float32(1e30)
    for shift in range(shifted.shape[0]):
        total = ZERO
        for j in range(shifted.shape[1]):
            value = shifted[shift, j]
            total += max(max(net.low[category, j] - value, value - net.high[category, j]), ZERO)
        nearest = min(nearest, total)
    return nearest


@njit(nogil=True, cache=True, fastmath={"reassoc", "nnan", "nsz"})
def _choose(
    net: Network,
    pattern: np.ndarray,
    hint: int,
    shifted: np.ndarray,
    sums: np.ndarray,
    bound: np.ndarray,
) -> tuple[int, np.float32]:
    """The winning category (eqs 13 to 15) and its |I ^ w|; of equals, the first.

    A group's sum is no farther from a box's than its members are in all, under any shift. That
    bounds every activity cheaply, and only those that may beat the best so far are worked out. The
    `hint` sets the first best, so it changes the time and never the result.
    """
    sums[:] = 0
    for j in range(len(pattern)):
        sums[net.group[j]] += pattern[j]
        for shift in range(len(shifted)):
            shifted[shift, j] = pattern[net.shifts[shift, j]]
    count = len(bound)
    for c in range(count):
        bound[c] = net.norm[c]
    for g in range(len(sums)):
        value = sums[g]
        for c in range(count):
            bound[c] -= max(max(net.group_low[g, c] - value, value - net.group_high[g, c]), ZERO)
    winner, best, overlap = hint, np.float32(-1), ZERO
    for turn in range(-1, count):
        c = np.uintp(hint if turn < 0 else turn)
        if bound[c] * net.gain[c] + SLACK >= best:
            shared = net.norm[c] - _distance(net, c, shifted)
            activity = shared * net.gain[c]
            if activity > best or (activity == best and turn < winner):
                winner, best, overlap = np.intp(c), activity, shared
    return winner, overlap


@njit(nogil=True, cache=True)
def _classify(
    net: Network,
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
    pattern = np.empty(len(cells), np.float32)
    shifted = np.zeros((len(net.shifts), net.low.shape[1]), np.float32)
    sums = np.empty(len(net.group_low), np.float32)
    bound = np.empty(len(net.low), np.float32)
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
                    hint = winners[y0, x0]
                    if (
                        net.label[hint]
                        == net.label[winners[y0, x1]]
                        == net.label[winners[y1, x0]]
                        == net.label[winners[y1, x1]]
                    ):
                        around = overlaps[y0, x0] + overlaps[y0, x1]
                        around += overlaps[y1, x0] + overlaps[y1, x1]
                        winners[y, x], overlaps[y, x] = hint, around / 4
                        continue
                row, column = top + y / step, left + x / step
                i, j = int(row), int(column)
                v, u = np.float32(row - i), np.float32(column - j)
                for f in range(len(pattern)):
                    upper = cells[f, i, j] + u * (cells[f, i, j + 1] - cells[f, i, j])
                    lower = cells[f, i + 1, j] + u * (cells[f, i + 1, j + 1] - cells[f, i + 1, j])
                    pattern[f] = min(max(ZERO, upper + v * (lower - upper)), net.span[f])
                hint, overlaps[y, x] = _choose(net, pattern, hint, shifted, sums, bound)
                winners[y, x] = hint
        gap //= 2


class Prediction(NamedTuple):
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
) -> Prediction:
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
    net, step = _network(categories), window.step
    spacing = 2 ** int(math.log2(max(lattice * step, 1)))
    wanted = window.box.grown(-_halo(lattice)).refined(step)
    covered = wanted.coarsened(spacing).refined(spacing)
    shape = [size + 1 for size in covered.shape]
    winners, overlaps = np.empty(shape, np.int32), np.empty(shape, np.float32)
    top = (covered.top + 0.5) / step - 0.5 - window.box.top
    left = (covered.left + 0.5) / step - 0.5 - window.box.left
    cells = np.array(features.data, np.float32, order="C")
    _classify(net, cells, top, left, step, spacing, winners, overlaps)
    confidence = (overlaps[wanted.within(covered)] / net.span.sum()).clip(0, 1)
    labels = net.label.astype(categories["label"].dtype)[winners[wanted.within(covered)]]
    labels[confidence < reject] = 0
    return Prediction(
        xr.DataArray(labels, dims=("y", "x")), xr.DataArray(confidence, dims=("y", "x"))
    )
