"""Weighing views against one another, on answers that were held out."""

from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import (
    MADE_UP,
    Dims,
    FlowtexError,
    GroupSamples,
    LabelSamples,
    Scores,
    Value,
    flat_view,
    learner,
    node,
    rewrap,
)

from .layers import softmaxed

ScoreSamples = Annotated[xr.DataArray, Dims("class", "sample")]

MOST_SCORES = 400_000
"""Samples times classes that the vote is fitted on. It has only a few numbers to learn."""
FEWEST_A_CLASS = 20
SLIGHT = 1e-4
"""A ridge that only keeps the weights finite where the views make no mistakes."""
LOOSER = 2.5
"""How much more may change among unlabelled pixels, many of which are toss-ups on a border."""
ROUNDS = 2
"""How often a lenient vote weighs the samples anew."""
STRIP = 2**17
"""Scores that are summed together: few enough that they stay in the cache."""


class _Vote(NamedTuple):
    weights: np.ndarray
    loss: float
    """The mean cross-entropy, with the ridge."""
    winners: np.ndarray


def _sum(views: Sequence[np.ndarray], weights: Iterable[float]) -> np.ndarray:
    total = np.zeros(views[0].shape, np.float32)
    for view, weight in zip(views, weights, strict=True):
        total += np.float32(weight) * view
    return total


def _best(views: Sequence[np.ndarray], index: np.ndarray, share: np.ndarray, ridge: float) -> _Vote:
    """The weights of 0 or more whose softmax fits best, by each sample's `share`.

    A bias for each class is fitted beside them, and thrown away. It takes up the quirks of a few
    strokes, and if it were kept, a class with an odd stroke would spread over the whole map.
    """
    from scipy.optimize import minimize

    count, classes, own = len(views), len(views[0]), (index, np.arange(len(index)))

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, biases = np.split(values, [count])
        total = _sum(views, weights) + biases.astype(np.float32)[:, None]
        total -= total.max(axis=0)
        error = np.exp(np.maximum(total, -30))
        sums = error.sum(axis=0)
        entropy = np.dot(share, np.log(sums) - total[own].astype(np.float64))
        error /= sums
        error[own] -= 1
        error *= share
        slopes = [np.vdot(view, error) for view in views] + 2 * ridge * weights
        return entropy + ridge * weights @ weights, np.r_[slopes, error.sum(axis=1)].astype(float)

    start = np.r_[np.full(count, 1 / count), np.zeros(classes)]
    bounds = [(0, None)] * count + [(None, None)] * classes
    found = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-6, "maxiter": 100})
    weights, biases = np.split(found.x, [count])
    return _Vote(weights, found.fun, (_sum(views, weights) + biases[:, None]).argmax(0))


def _with_ridge(
    views: Sequence[np.ndarray], index: np.ndarray, share: np.ndarray, ridge: float
) -> tuple[_Vote, float]:
    """The best vote under a ridge that is in proportion to the least loss, and that ridge."""
    penalty = SLIGHT + ridge * _best(views, index, share, SLIGHT).loss
    return _best(views, index, share, penalty), penalty


def _balanced(share: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`share`, scaled so that every class weighs the same and all of them 1."""
    share = share / np.bincount(index, share)[index]
    return (share / share.sum()).astype(np.float32)


@learner(
    samples=lambda samples: samples,
    unlabelled=3000,
    trial={"worth": 0},
    preview={"samples": 1500},
    steady=True,
)
def _fit_vote(
    labels: LabelSamples,
    groups: GroupSamples,
    *,
    ridge: Annotated[float, Field(ge=0)] = 0.2,
    worth: Annotated[float, Field(ge=0, le=1)] = 0.006,
    made_up: Annotated[float, Field(gt=0, lt=1)] = 0.1,
    lenience: Annotated[float, Field(ge=0, le=1)] = 0.0,
    samples: Annotated[int, Field(ge=1, le=1_000_000)] = 4000,
    **views: ScoreSamples,
) -> Value:
    classes = _classes(views)
    rows = np.flatnonzero(np.isin(labels.data, classes))
    rows = rows[: max(MOST_SCORES // len(classes), FEWEST_A_CLASS * len(classes))]
    index = np.searchsorted(classes, labels.data[rows])
    # Every class weighs the same, however many samples it has of either kind.
    invented = groups.data[rows] >= MADE_UP
    kinds = 2 * index + invented
    share = _balanced(np.where(invented, made_up, 1 - made_up) / np.bincount(kinds)[kinds], index)
    odds = {name: view.data.take(rows, axis=1) for name, view in views.items()}
    free = {name: view.data.compress(labels.data == 0, axis=1) for name, view in views.items()}

    def unlabelled_winners(names: Iterable[str], vote: _Vote) -> np.ndarray:
        return _sum([free[name] for name in names], vote.weights).argmax(axis=0)

    heed = share
    full, penalty = _with_ridge(list(odds.values()), index, heed, ridge)
    for _ in range(ROUNDS if lenience else 0):
        total = _sum(list(odds.values()), full.weights)
        right = softmaxed(total)[index, np.arange(len(index))]
        heed = _balanced(share * right**lenience, index)
        full, penalty = _with_ridge(list(odds.values()), index, heed, ridge)

    kept, vote = list(odds), full
    by_all = unlabelled_winners(odds, full)
    for _, name in sorted(zip(full.weights, odds, strict=True)):
        if worth and (rest := [other for other in kept if other != name]):
            without = _best([odds[other] for other in rest], index, heed, penalty)
            moved = unlabelled_winners(rest, without) != by_all
            on_labels = share @ (without.winners != full.winners)
            if on_labels < worth and moved.sum() <= LOOSER * worth * len(moved):
                kept, vote = rest, without

    shared = dict(zip(kept, vote.weights, strict=True))
    if not vote.weights.any():  # No view knows anything, but the node needs one for its shape.
        shared[kept[0]] = 1
    # The ridge shares the weight among like views, but also lowers it: fit its level again.
    level = _best([_sum([odds[name] for name in kept], [*shared.values()])], index, share, SLIGHT)
    weights = [max(level.weights[0], SLIGHT) * shared.get(name, 0) for name in views]
    return xr.Dataset({"weight": ("view", np.array(weights, np.float32))}, {"view": list(views)})


def _classes(views: dict[str, xr.DataArray]) -> np.ndarray:
    found = {tuple(view["class"].data.tolist()) for view in views.values()}
    if len(found) != 1:
        raise FlowtexError("it needs one view or more, all with the same classes")
    return np.array(found.pop())


def _without_weight(vote: Value) -> list[str]:
    return vote["view"].data[vote["weight"].data == 0].tolist()


@node(fit=_fit_vote, unused=_without_weight, scratch=0.1)
def learned_vote(vote: Value, **views: Scores) -> Scores:
    """A weighted sum of several views' log odds, with the weights that fit held-out labels best.

    Wire `labels`, and any number of views from `class_evidence`, smoothed or not. Each gets a
    weight of 0 or more, such that the `softmax` of the sum is a calibrated probability for classes
    that are equally common. A trained model never computes a view with no weight, nor what feeds
    only that view.

    ridge
        How strongly to prefer sharing the weight among views that do about as well.
    worth
        Views are dropped, the lightest first, while that changes less than this share of the
        held-out labels that all of them give, and 2.5 times that share of the unlabelled pixels
        among them. Labels in the middle of regions are so easy that one view gets them all.
    made_up
        The weight of what an `@augment` node made up. It is small, so that collages decide only
        where the real labels cannot, as when every view gets them right.
    lenience
        In sharing out the weight, each sample counts by this power of the probability that the
        vote gives its class. So a stroke that every view gets wrong does not decide among them.
        The calibration still counts every sample.
    samples
        How many pixels of each class to learn from.
    """
    arrays = vote.variables
    weights = dict(zip(arrays["view"].data.tolist(), arrays["weight"].data, strict=True))
    used = [(flat_view(view.data), weights[name]) for name, view in views.items() if weights[name]]
    like = next(iter(views.values()))
    total = np.empty(like.shape, np.float32)
    rows = max(STRIP // (len(total) * total.shape[2]), 1)
    for top in range(0, total.shape[1], rows):
        total[:, top : top + rows] = 0
        for view, weight in used:
            _add(*view, weight, top, min(top + rows, total.shape[1]), total)
    return rewrap(like, total)


@njit(nogil=True, cache=True)
def _add(
    source: np.ndarray,
    starts: np.ndarray,
    pitch: int,
    weight: np.float32,
    top: int,
    bottom: int,
    total: np.ndarray,
) -> None:
    for plane in range(len(total)):
        for y in range(top, bottom):
            row, sums = source[starts[plane] + y * pitch :], total[plane, y]
            for x in range(len(sums)):
                sums[x] += weight * row[x]
