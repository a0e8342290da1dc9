"""A weighted sum of several classifiers, whose weights are fitted to held-out predictions."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
import xarray as xr
from numba import njit
from pydantic import Field

from flowtex import (
    CrossValidation,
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
    suggest,
)

from ..planes.stacking import InputWeights
from .layers import softmaxed
from .places import count_places

ScoreSamples = Annotated[xr.DataArray, Dims("class", "sample")]

MOST_SCORES = 400_000
"""The vote is fitted on at most this many samples times classes. It has few numbers to learn."""
FEWEST_PER_CLASS = 20
PRIOR_SUM = 2.0
"""The weights add up to this where the labels say nothing about them."""
LEAST_LOSS = 0.003
"""This is added to the loss that scales the ridge, which would vanish if no view made mistakes."""
BIAS_RIDGE = 0.01
UNLABELLED_LEEWAY = 2.5
"""Dropping a view may change this many times `worth` of the unlabelled pixels. They are allowed
more than the labelled ones because many of them lie on a border."""
STRIP = 2**17
"""This many scores are summed together, which is few enough for them to stay in the cache."""


def _fitted_weights(
    views: np.ndarray, index: np.ndarray, share: np.ndarray, prior: np.ndarray, ridge: float
) -> np.ndarray:
    """Return the weights, of 0 or more, that minimise the cross-entropy and stay near `prior`.

    `views` holds log odds as `(view, class, sample)`. `index` is each sample's class, and `share`
    is its weight in the loss. The `ridge` penalty is multiplied by the loss at the prior, so that
    it is as strong on an easy task as on a hard one.

    A bias for each class is fitted too, and then discarded. It absorbs the effect of untypical
    strokes. If it were kept, a class with such a stroke would spread over the whole map.
    """
    from scipy.optimize import minimize

    count, classes, own = len(views), views.shape[1], (index, np.arange(len(index)))
    start = np.r_[prior, np.zeros(classes)]

    def loss(values: np.ndarray, ridges: np.ndarray) -> tuple[float, np.ndarray]:
        weights, biases = np.split(values.astype(np.float32), [count])
        probabilities = softmaxed(_weighted_sum(views, weights) + biases[:, None])
        entropy = -np.dot(share, np.log(probabilities[own], dtype=np.float64))
        probabilities[own] -= 1
        errors = probabilities * share
        gradient = np.r_[[np.vdot(view, errors) for view in views], errors.sum(axis=1)]
        return entropy + ridges @ (values - start) ** 2, gradient + 2 * ridges * (values - start)

    unit = LEAST_LOSS + loss(start, 0 * start)[0]
    ridges = np.r_[np.full(count, ridge * unit), np.full(classes, BIAS_RIDGE)]
    bounds = [(0, None)] * count + [(None, None)] * classes
    options = {"ftol": 1e-6, "maxiter": 100}
    return minimize(loss, start, (ridges,), jac=True, bounds=bounds, options=options).x[:count]


def _weighted_sum(views: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("v,vcs->cs", weights.astype(np.float32), views)


def _drop_needless_views(
    weights: np.ndarray,
    accuracy: Callable[[np.ndarray], float],
    unlabelled: np.ndarray,
    worth: float,
) -> np.ndarray:
    """Set each weight but the last to 0 in turn, if the vote does about as well without it.

    The accuracy may fall by `worth`, and few of the `unlabelled` samples may change their class.
    """
    least, classes_before = (
        accuracy(weights) - worth,
        _weighted_sum(unlabelled, weights).argmax(axis=0),
    )
    for view in range(len(weights) - 1):
        fewer = np.where(np.arange(len(weights)) == view, 0, weights)
        moved = _weighted_sum(unlabelled, fewer).argmax(axis=0) != classes_before
        if (
            fewer.any()
            and accuracy(fewer) >= least
            and moved.sum() <= UNLABELLED_LEEWAY * worth * len(moved)
        ):
            weights = fewer * weights.sum() / fewer.sum()
    return weights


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
    prior: InputWeights | None = None,
    ridge: Annotated[float, Field(ge=0)] = 1.0,
    worth: Annotated[float, Field(ge=0, le=1)] = 0.006,
    made_up: Annotated[float, Field(gt=0, lt=1)] = 0.1,
    samples: Annotated[int, Field(ge=1, le=1_000_000)] = 4000,
    **views: ScoreSamples,
) -> Value:
    classes, expected = _classes(views), _prior_weights(prior or {}, list(views))
    rows = np.flatnonzero(np.isin(labels.data, classes))
    rows = rows[: max(MOST_SCORES // len(classes), FEWEST_PER_CLASS * len(classes))]
    index = np.searchsorted(classes, labels.data[rows])
    # Every class weighs the same, however many real and made-up samples it has.
    is_synthetic = CrossValidation(groups).made_up()[rows]
    kinds = 2 * index + is_synthetic
    share = np.where(is_synthetic, made_up, 1 - made_up) / np.bincount(kinds)[kinds]
    share = np.float32(share / np.bincount(index, share)[index] / len(classes))
    labelled = np.array([view.data.take(rows, axis=1) for view in views.values()])
    unlabelled = np.array([view.data.compress(labels.data == 0, axis=1) for view in views.values()])

    # The parts of one stroke are so alike that holding one out says nothing about a view.
    places, weights = count_places(labels.data, groups.data, classes), expected
    if np.sum(testable := places > 1) > 1:
        ridge /= testable.sum() * (places[testable].min() - 1)
        weights = _fitted_weights(labelled, index, share * testable[index], expected, ridge)
    if not weights.any():  # No view helps, but the node needs one to give its result a shape.
        weights = expected

    def accuracy(weights: np.ndarray) -> float:
        return share @ (_weighted_sum(labelled, weights).argmax(axis=0) == index)

    if worth:
        weights = _drop_needless_views(weights, accuracy, unlabelled, worth)
    return xr.Dataset({"weight": ("view", np.float32(weights))}, {"view": list(views)})


def _prior_weights(prior: dict[str, float], names: list[str]) -> np.ndarray:
    for name in prior.keys() - set(names):
        raise FlowtexError(f"`prior` names '{name}', which is not a view. {suggest(name, names)}")
    weights = np.array([prior.get(name, 1) for name in names], float)
    if not weights.any():
        raise FlowtexError("`prior` must give some view a weight above 0")
    return PRIOR_SUM * weights / weights.sum()


def _classes(views: dict[str, xr.DataArray]) -> np.ndarray:
    found = {tuple(view["class"].data.tolist()) for view in views.values()}
    if len(found) != 1:
        raise FlowtexError("it needs one view or more, all with the same classes")
    return np.array(found.pop())


def _unweighted_views(vote: Value) -> list[str]:
    return vote["view"].data[vote["weight"].data == 0].tolist()


@node(fit=_fit_vote, unused=_unweighted_views, scratch=0.1, retired=("lenience",))
def learned_vote(vote: Value, **views: Scores) -> Scores:
    """Add up several views' log odds, with the weights that fit held-out labels best.

    Wire `labels`, and any number of views from `class_evidence`, smoothed or not. The weights
    start from `prior`, and move away from it only as far as the labels justify: a class with a
    single stroke says nothing about them. A trained model never computes a view with no weight, nor
    what feeds only that view.

    prior
        How much to trust each named view before any label is seen. A view that is not named has 1.
    ridge
        How strongly the weights are held to the prior. Only the classes that are labelled in two or
        more images or strokes count, and with fewer than two such classes the prior stands. It is
        divided by their number, and by one less than the fewest images or strokes among them.
    worth
        A view is dropped if that costs less than this in held-out accuracy, and changes
        under 2.5 times this share of the unlabelled pixels. Views are tried in the order in which
        they are wired, and the last is never dropped. So put the most robust one last.
    made_up
        The share of the fit that goes to samples from an `@augment` node. It is small, so that
        collages decide only where the real labels cannot, as when every view gets them right.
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
