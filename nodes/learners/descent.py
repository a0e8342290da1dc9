"""Fitting dense layers to labelled samples, by Adam on the cross-entropy."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from .layers import DenseLayer

BATCH = 256
NOISE_ROWS = BATCH + 4096
"""The rows in a table of noise. Batches reuse them, as drawing new ones would dominate the time."""
WEIGHT_DECAY = 0.01
"""Each step shrinks every weight by this times the rate."""
BETAS = 0.9, 0.99
"""Adam's decay rates for its running means of the gradient and of the gradient's square."""
AT_ONCE = 1000
"""This many batches are trained in one call. Ctrl-C takes effect between calls."""


class Noise(NamedTuple):
    """Noise changes the samples at random in training. Each table is `(NOISE_ROWS, feature)`.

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


class TrainingArrays(NamedTuple):
    """All the arrays of a network in training.

    A kernel that allocates none compiles much sooner.
    """

    state: np.ndarray
    """Its rows are every weight and bias, their gradient, and Adam's two means of that."""
    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]
    weight_gradients: tuple[np.ndarray, ...]
    bias_gradients: tuple[np.ndarray, ...]
    """These four are views of `state`, with one array for each layer."""
    activities: tuple[np.ndarray, ...]
    """A batch's inputs and then each layer's units, as `(sample, unit)`."""
    errors: tuple[np.ndarray, ...]
    """The gradient of the loss with respect to each layer's units."""
    classes: np.ndarray
    """The class of each sample in the batch."""

    @classmethod
    def of(cls, widths: Sequence[int], batch: int) -> "TrainingArrays":
        shapes = [(units, inputs) for inputs, units in pairwise(widths)]
        sizes = [size for units, inputs in shapes for size in (units * inputs, units)]
        state = np.zeros((4, sum(sizes)), np.float32)
        views: list[Any] = []
        for row in state[:2]:
            parts = np.split(row, np.cumsum(sizes[:-1]))
            views += [tuple(map(np.reshape, parts[::2], shapes)), tuple(parts[1::2])]
        activities = tuple(np.zeros((batch, width), np.float32) for width in widths)
        errors = tuple(map(np.zeros_like, activities[1:]))
        return cls._make((state, *views, activities, errors, np.zeros(batch, np.intp)))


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
) -> list[DenseLayer]:
    """Fit a network of ReLU layers with `sizes` units, and return its layers.

    `table` is `(sample, feature)`, of which only `rows` are used. `index` has each sample's class,
    counted from 0, and the last layer has a unit for each class. Batches are balanced by class, and
    the learning rate falls linearly to 0.
    """
    rows = np.arange(len(table)) if rows is None else rows
    net = TrainingArrays.of([table.shape[1], *sizes], BATCH)
    for weights in net.weights:
        weights[:] = random.normal(0, weights.shape[1] ** -0.5, weights.shape)
    done = 0
    for batches in _balanced(index[rows], steps, random):
        starts = random.integers(NOISE_ROWS - BATCH, size=len(batches))
        _take_steps(table, index, rows[batches], starts, noise, net, done, steps, rate)
        done += len(batches)
    return list(zip(net.weights, net.biases, strict=True))


def _balanced(index: np.ndarray, steps: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield `(step, BATCH)` positions in `index`, among which every class is as likely."""
    order = np.argsort(index, kind="stable")
    _, starts, counts = np.unique(index[order], return_index=True, return_counts=True)
    for done in range(0, steps, AT_ONCE):
        classes = random.integers(len(counts), size=(min(steps - done, AT_ONCE), BATCH))
        places = random.random(classes.shape) * counts[classes]
        yield order[starts[classes] + places.astype(np.intp)]


@njit(nogil=True, cache=True, error_model="numpy")
def _take_steps(
    table: np.ndarray,
    index: np.ndarray,
    batches: np.ndarray,
    starts: np.ndarray,
    noise: Noise,
    net: TrainingArrays,
    done: int,
    steps: int,
    rate: float,
) -> None:
    inputs, classes = net.activities[0], net.classes
    for batch in range(len(batches)):
        for sample in range(BATCH):
            row, place = batches[batch, sample], starts[batch] + sample
            classes[sample] = index[row]
            variety = noise.variety[index[row]]
            for n in range(inputs.shape[1]):
                shift = noise.shifts[place, n] + variety * noise.variations[place, n]
                inputs[sample, n] = table[row, n] * noise.factors[place, n] + shift
        backpropagate(net)
        step = done + batch
        _adam(net.state, step + 1, rate * (1 - step / steps))


@njit(inline="always")
def _adam(state: np.ndarray, step: int, rate: float) -> None:
    values, gradient, mean, square = state[0], state[1], state[2], state[3]
    bias_correction = (1 - BETAS[1] ** step) ** 0.5 / (1 - BETAS[0] ** step)
    step_size, shrink = np.float32(rate * bias_correction), np.float32(rate * WEIGHT_DECAY)
    # A dead unit's means would decay into subnormal numbers, which are slow.
    least = np.float32(1e-15)
    for n in range(len(values)):
        slope = gradient[n] + least
        mean[n] += np.float32(1 - BETAS[0]) * (slope - mean[n])
        square[n] += np.float32(1 - BETAS[1]) * (slope * slope - square[n])
        direction = mean[n] / (np.sqrt(square[n]) + np.float32(1e-8))
        values[n] -= step_size * direction + shrink * values[n]


@njit(inline="always")
def backpropagate(net: TrainingArrays) -> None:
    """Work out the gradient of the mean cross-entropy of the network's batch."""
    last = len(net.weights) - 1
    for depth in range(last + 1):
        units, biases = net.activities[depth + 1], net.biases[depth]
        floor = np.float32(0 if depth < last else -np.inf)
        np.dot(net.activities[depth], net.weights[depth].T, units)
        for sample in range(len(units)):
            for n in range(len(biases)):
                total = units[sample, n] + biases[n]
                units[sample, n] = floor if total < floor else total
    _softmax_error(net.activities[-1], net.classes, net.errors[-1])
    for depth in range(last, -1, -1):
        error, below, of_biases = (
            net.errors[depth],
            net.activities[depth],
            net.bias_gradients[depth],
        )
        np.dot(error.T, below, net.weight_gradients[depth])
        for n in range(len(of_biases)):
            of_biases[n] = 0
        for sample in range(len(error)):
            for n in range(len(of_biases)):
                of_biases[n] += error[sample, n]
        if depth:
            earlier = net.errors[depth - 1]
            np.dot(error, net.weights[depth], earlier)
            for sample in range(len(earlier)):
                for n in range(earlier.shape[1]):
                    earlier[sample, n] *= np.float32(below[sample, n] > 0)


@njit(inline="always")
def _softmax_error(scores: np.ndarray, classes: np.ndarray, error: np.ndarray) -> None:
    """Write the gradient of the mean cross-entropy of `(sample, class)` scores into `error`."""
    samples, count = scores.shape
    for sample in range(samples):
        highest, total = scores[sample, 0], np.float32(0)
        for n in range(count):
            highest = max(highest, scores[sample, n])
        for n in range(count):
            # Smaller probabilities would soon be subnormal numbers.
            error[sample, n] = np.exp(max(scores[sample, n] - highest, np.float32(-20)))
            total += error[sample, n]
        error[sample, classes[sample]] -= total
        for n in range(count):
            error[sample, n] /= total * np.float32(samples)
