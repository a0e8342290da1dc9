"""These nodes turn the classes' scores into labels and probabilities."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numba import njit

from flowtex import ClassFactors, Labels, Plane, Scores, Window, node, rewrap

from ..kernels import read_only
from ..learners.layers import softmaxed


class Decision(NamedTuple):
    labels: Labels
    confidence: Plane


@node(halo=1, refine=True)
def argmax(scores: Scores, *, window: Window) -> Decision:
    """Pick the class with the highest score at each pixel, and that score, at full resolution.

    Labels are the ids in the `class` coordinate; of equal scores the first wins. Scores on a coarse
    grid count as interpolated bilinearly, but that work is done only along borders, so many
    classes cost little.
    """
    data = read_only(scores.data)
    winner, best = np.zeros(data.shape[1:], np.int32), data[0].copy()
    _compete(data, winner, best)
    step = window.step
    height, width = ((size - 2) * step for size in data.shape[1:])
    if step > 1:
        shape = (height + step, width + step)
        fine = np.empty(shape, np.int32), np.empty(shape, np.float32)
        fractions = (np.arange(step) + (1 - step % 2) / 2) / step
        _refine(data, winner, best, fractions.astype(np.float32), *fine)
        winner, best = fine
    # The fine cells start at the first coarse centre, which lies in the halo.
    first = step - step // 2
    inside = np.s_[first : first + height, first : first + width]
    ids = scores["class"].data if "class" in scores.coords else np.arange(1, len(data) + 1)
    labels = ids.astype(np.uint16 if ids.max() < 2**16 else np.uint32).take(winner[inside])
    return Decision(*(xr.DataArray(each, dims=("y", "x")) for each in (labels, best[inside])))


@njit(nogil=True, cache=True)
def _compete(scores: np.ndarray, winner: np.ndarray, best: np.ndarray) -> None:
    classes, height, width = scores.shape
    for y in range(height):
        for rival in range(1, classes):
            for x in range(width):
                score, leading, leader = scores[rival, y, x], best[y, x], winner[y, x]
                winner[y, x] = np.int32(rival) if score > leading else leader
                best[y, x] = score if score > leading else leading


@njit(nogil=True, cache=True)
def _refine(
    scores: np.ndarray,
    winner: np.ndarray,
    best: np.ndarray,
    fractions: np.ndarray,
    fine_winner: np.ndarray,
    fine_best: np.ndarray,
) -> None:
    """Fill the square between every four neighbouring centres.

    Bilinear weights are never negative, so a class that wins all four corners wins the square.
    """
    classes, height, width = scores.shape
    step = len(fractions)
    for y in range(height - 1):
        for x in range(width - 1):
            k = winner[y, x]
            agreed = k == winner[y, x + 1] == winner[y + 1, x] == winner[y + 1, x + 1]
            # The first corner's winner is nowhere below this, so lower rivals need no look.
            floor = min(
                best[y, x], scores[k, y, x + 1], scores[k, y + 1, x], scores[k, y + 1, x + 1]
            )
            first = True
            for rival in range(k if agreed else 0, k + 1 if agreed else classes):
                a, b = scores[rival, y, x], scores[rival, y, x + 1]
                c, d = scores[rival, y + 1, x], scores[rival, y + 1, x + 1]
                if max(a, b, c, d) < floor:
                    continue
                for dy in range(step):
                    left, right = a + fractions[dy] * (c - a), b + fractions[dy] * (d - b)
                    row = np.uintp(y * step + dy)
                    for dx in range(step):
                        score = left + fractions[dx] * (right - left)
                        column = np.uintp(x * step + dx)
                        if first or score > fine_best[row, column]:
                            fine_winner[row, column], fine_best[row, column] = rival, score
                first = False


@node(scratch=0)
def favour_classes(evidence: Scores, *, factors: ClassFactors | None = None) -> Scores:
    """Multiply the odds of some classes, which makes them commoner or rarer in the map.

    It needs no training, so `--set` can change it on a trained model.

    factors
        A factor for each class, by its id or its name. `{2: 4, grass: 0.5}` makes class 2 commoner
        and grass rarer.
    """
    if not factors:
        return evidence
    offsets = np.log([factors.get(label, 1) for label in evidence["class"].data.tolist()])
    return rewrap(evidence, evidence.data + offsets.astype(np.float32)[:, None, None])


@node(scratch=0.1)
def softmax(evidence: Scores) -> Scores:
    """Turn log odds into probabilities that sum to 1 over the classes."""
    return rewrap(evidence, softmaxed(evidence.data))
