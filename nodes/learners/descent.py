"""Fitting dense layers to labelled samples, by Adam on the cross-entropy."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numba import njit

from .layers import Layer

BATCH = 256
POOL = BATCH + 4096
"""Fresh random numbers would cost more than the network, so batches cut theirs from this many."""
DECAY = 0.01
"""Each step shrinks every weight by this times the rate."""
MEMORY = 0.9, 0.99
"""How much of its means of the gradient, and of its square, Adam keeps at each step."""
AT_ONCE = 1000
"""Batches that are drawn together. Between them, Ctrl-C is heard."""


class Noise(NamedTuple):
    """How samples are changed at random in training. Each table is `(POOL, feature)`.

    A sample is multiplied by a row of `factors`. It then gets that row of `shifts` added, and that
    row of `variations` times its class's number in `variety`.
    """

    shifts: np.ndarray
    factors: np.ndarray
    variations: np.ndarray
    variety: np.ndarray

    @classmethod
    def additive(cls, shifts: np.ndarray, classes: int) -> "Noise":
        return cls(shifts, np.ones_like(shifts), shifts, np.zeros(classes, np.float32))


def descend(
    table: np.ndarray,
    index: np.ndarray,
    sizes: Sequence[int],
    random: np.random.Generator,
    *,
    steps: int,
    rate: float,
    noise: Noise,
    rows: np.ndarray | None = None,
) -> list[Layer]:
    """Fit rectified layers of `sizes` units. The last has one for each class, and all weigh alike.

    `table` is `(sample, feature)`, of which only `rows` are used, and `index` counts the classes
    from 0. The rate falls to 0 in a straight line.
    """
    rows = np.arange(len(table)) if rows is None else rows
    widths = np.array([table.shape[1], *sizes])
    # One vector holds every weight. Adam's two means lie beside it.
    state = np.zeros((3, sum((a + 1) * b for a, b in pairwise(widths))), np.float32)
    layers = list(_layers(state[0], widths))
    for weights, _ in layers:
        weights[:] = random.normal(0, weights.shape[1] ** -0.5, weights.shape)
    done = 0
    for batches in _balanced(index[rows], steps, random):
        starts = random.integers(POOL - BATCH, size=len(batches))
        _take_steps(table, index, rows[batches], starts, noise, state, widths, done, steps, rate)
        done += len(batches)
    return layers


def _balanced(index: np.ndarray, steps: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield `(step, BATCH)` positions in `index`, among which every class is as likely."""
    order = np.argsort(index, kind="stable")
    _, starts, counts = np.unique(index[order], return_index=True, return_counts=True)
    for done in range(0, steps, AT_ONCE):
        classes = random.integers(len(counts), size=(min(steps - done, AT_ONCE), BATCH))
        places = random.random(classes.shape) * counts[classes]
        yield order[starts[classes] + places.astype(np.intp)]


@njit(nogil=True, cache=True)
def _layers(vector: np.ndarray, widths: np.ndarray) -> list[Layer]:
    layers, start = [], 0
    for depth in range(len(widths) - 1):
        inputs, units = widths[depth], widths[depth + 1]
        middle = start + inputs * units
        layers.append((vector[start:middle].reshape(units, inputs), vector[middle:][:units]))
        start = middle + units
    return layers


@njit(nogil=True, cache=True)
def _take_steps(
    table: np.ndarray,
    index: np.ndarray,
    batches: np.ndarray,
    starts: np.ndarray,
    noise: Noise,
    state: np.ndarray,
    widths: np.ndarray,
    done: int,
    steps: int,
    rate: float,
) -> None:
    inputs, classes = np.empty((BATCH, widths[0]), np.float32), np.empty(BATCH, np.intp)
    gradient = np.empty(state.shape[1], np.float32)
    for batch in range(len(batches)):
        for sample in range(BATCH):
            row, place = batches[batch, sample], starts[batch] + sample
            classes[sample] = index[row]
            variety = noise.variety[index[row]]
            for n in range(widths[0]):
                shift = noise.shifts[place, n] + variety * noise.variations[place, n]
                inputs[sample, n] = table[row, n] * noise.factors[place, n] + shift
        backpropagate(state[0], widths, inputs, classes, gradient)
        step = done + batch
        _adam(state, gradient, step + 1, rate * (1 - step / steps))


@njit(nogil=True, cache=True, error_model="numpy")
def _adam(state: np.ndarray, gradient: np.ndarray, step: int, rate: float) -> None:
    values, mean, square = state[0], state[1], state[2]
    warmth = (1 - MEMORY[1] ** step) ** 0.5 / (1 - MEMORY[0] ** step)
    stride, shrink = np.float32(rate * warmth), np.float32(rate * DECAY)
    # A dead unit's means would decay into subnormal numbers, which are slow.
    least = np.float32(1e-15)
    for n in range(len(values)):
        slope = gradient[n] + least
        mean[n] += np.float32(1 - MEMORY[0]) * (slope - mean[n])
        square[n] += np.float32(1 - MEMORY[1]) * (slope * slope - square[n])
        direction = mean[n] / (np.sqrt(square[n]) + np.float32(1e-8))
        values[n] -= stride * direction + shrink * values[n]


@njit(nogil=True, cache=True, error_model="numpy")
def backpropagate(
    values: np.ndarray,
    widths: np.ndarray,
    inputs: np.ndarray,
    classes: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Write the gradient of the mean cross-entropy of `(sample, feature)` into `gradient`."""
    layers, slopes, seen = _layers(values, widths), _layers(gradient, widths), [inputs]
    for weights, biases in layers:
        floor = np.float32(0 if len(seen) < len(layers) else -np.inf)
        units = seen[-1] @ weights.T
        for sample in range(len(units)):
            for n in range(len(biases)):
                units[sample, n] = max(units[sample, n] + biases[n], floor)
        seen.append(units)
    error = seen.pop()
    _softmax_error(error, classes)
    for depth in range(len(layers) - 1, -1, -1):
        below, (of_weights, of_biases) = seen[depth], slopes[depth]
        np.dot(error.T, below, of_weights)
        of_biases[:] = 0
        for sample in range(len(error)):
            for n in range(len(of_biases)):
                of_biases[n] += error[sample, n]
        if depth:
            error = error @ layers[depth][0]
            for sample in range(len(error)):
                for n in range(error.shape[1]):
                    error[sample, n] *= np.float32(below[sample, n] > 0)


@njit(nogil=True, cache=True, error_model="numpy")
def _softmax_error(scores: np.ndarray, classes: np.ndarray) -> None:
    """Replace `(sample, class)` scores by the gradient of their mean cross-entropy."""
    samples, count = scores.shape
    for sample in range(samples):
        highest, total = scores[sample, 0], np.float32(0)
        for n in range(count):
            highest = max(highest, scores[sample, n])
        for n in range(count):
            # Smaller probabilities would soon be subnormal numbers.
            scores[sample, n] = np.exp(max(scores[sample, n] - highest, np.float32(-20)))
            total += scores[sample, n]
        scores[sample, classes[sample]] -= total
        for n in range(count):
            scores[sample, n] /= total * np.float32(samples)
