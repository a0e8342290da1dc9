"""Fitting dense layers to labelled samples, by Adam on the cross-entropy."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from .layers import Layer

BATCH = 256
DECAY = 0.01
"""Each step shrinks every weight by this times the rate."""
MEMORY = 0.9, 0.99
"""How much of its means of the gradient, and of its square, Adam keeps at each step."""


def descend(
    table: np.ndarray,
    index: np.ndarray,
    sizes: Sequence[int],
    random: np.random.Generator,
    *,
    steps: int,
    rate: float,
    noise: float | np.ndarray,
    vary: Callable[[np.ndarray], np.ndarray] | None = None,
    rows: np.ndarray | None = None,
) -> list[Layer]:
    """Rectified layers of `sizes` units, the last with one for each class, which weigh the same.

    `table` is `(sample, feature)`, of which only `rows` are used, and `index` counts the classes
    from 0. Each batch goes through `vary`, and gets Gaussian `noise` in every feature.
    The rate falls to 0 in a straight line.
    """
    rows = np.arange(len(table)) if rows is None else rows
    features = table.shape[1]
    shapes = list(pairwise([features, *sizes]))
    # One vector holds every weight, so that a step of Adam is a few calls in all.
    values = np.zeros(sum((inputs + 1) * units for inputs, units in shapes), np.float32)
    gradient, mean, square = np.zeros((3, len(values)), np.float32)
    layers, slopes = _views(values, shapes), _views(gradient, shapes)
    for weights, _ in layers:
        weights[:] = random.normal(0, weights.shape[1] ** -0.5, weights.shape)
    # Fresh random numbers would cost more than the network, so batches cut theirs from one pool.
    pool = random.standard_normal((BATCH + 4096, features), np.float32) * np.float32(noise)
    batches = _balanced(index[rows], steps, random)
    for step, (batch, start) in enumerate(
        zip(batches, random.integers(4096, size=steps), strict=True)
    ):
        drawn = rows[batch]
        shaken = vary(table[drawn]) if vary else table[drawn]
        shaken += pool[start : start + BATCH]
        backpropagate(layers, shaken.T, index[drawn], slopes)
        mean += (1 - MEMORY[0]) * (gradient - mean)
        square += (1 - MEMORY[1]) * (gradient * gradient - square)
        warmth = (1 - MEMORY[1] ** (step + 1)) ** 0.5 / (1 - MEMORY[0] ** (step + 1))
        direction = warmth * mean / (np.sqrt(square) + 1e-8) + DECAY * values
        values -= rate * (1 - step / steps) * direction
    return layers


def backpropagate(
    layers: Sequence[Layer], inputs: np.ndarray, index: np.ndarray, slopes: Sequence[Layer]
) -> None:
    """Write the gradient of the mean cross-entropy of `(feature, sample)` into `slopes`."""
    seen = [inputs]
    for weights, biases in layers[:-1]:
        seen.append(np.maximum(weights @ seen[-1] + biases[:, None], 0))
    error = layers[-1][0] @ seen[-1] + layers[-1][1][:, None]
    # Smaller probabilities would soon be subnormal numbers, which are slow.
    np.exp(np.maximum(error - error.max(axis=0), -20), out=error)
    error /= error.sum(axis=0)
    error[index, np.arange(len(index))] -= 1
    error /= len(index)
    for depth in reversed(range(len(layers))):
        np.matmul(error, seen[depth].T, out=slopes[depth][0])
        error.sum(axis=1, out=slopes[depth][1])
        if depth:
            error = (layers[depth][0].T @ error) * (seen[depth] > 0)


def _views(vector: np.ndarray, shapes: Sequence[tuple[int, int]]) -> list[Layer]:
    layers, start = [], 0
    for inputs, units in shapes:
        middle = start + inputs * units
        layers.append((vector[start:middle].reshape(units, inputs), vector[middle:][:units]))
        start = middle + units
    return layers


def _balanced(index: np.ndarray, steps: int, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Batches of positions in `index`, in which every class is as likely."""
    order = np.argsort(index, kind="stable")
    _, starts, counts = np.unique(index[order], return_index=True, return_counts=True)
    for done in range(0, steps, 1000):
        classes = random.integers(len(counts), size=(min(steps - done, 1000), BATCH))
        yield from order[starts[classes] + random.integers(counts[classes])]
