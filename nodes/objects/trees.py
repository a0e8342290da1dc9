"""Extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), held in plain arrays.

Their thresholds are drawn at random, so that with few examples the trees together part two classes
in the middle of the gap between them.
"""

from typing import NamedTuple

import numba
import numpy as np

from flowtex import FlowtexError

_TRIED = 0.3
"""The share of the features that each node tries."""


class Trees(NamedTuple):
    """The nodes of all the trees. A node sends low values to its `child`, and high to the next."""

    root: np.ndarray
    feature: np.ndarray
    """It is -1 at a leaf, whose `child` is then its class."""
    threshold: np.ndarray
    child: np.ndarray


def grown(features: np.ndarray, classes: np.ndarray, count: int, seed: int) -> Trees:
    """Grow trees on `(example, feature)`, whose `classes` count from 0 and weigh alike."""
    weights, tries = 1 / np.bincount(classes).clip(1), int(np.ceil(_TRIED * features.shape[1]))
    columns = np.ascontiguousarray(features.T, np.float32)
    return Trees(*_grow(columns, classes.astype(np.int32), weights, count, tries, seed))


def votes(trees: Trees, features: np.ndarray, classes: int) -> np.ndarray:
    """Return the share of the trees that vote for each class, as `(example, class)`."""
    root, feature, threshold, child = map(np.array, trees)
    # The kernel checks no bounds, and the trees come from a file.
    lowest = np.where(feature < 0, 0, np.arange(len(child)) + 1)
    highest = np.where(feature < 0, classes - 1, len(child) - 2)
    linked = ((lowest <= child) & (child <= highest)).all() and 0 <= root.min() <= root.max() < len(
        child
    )
    if not linked or feature.max() >= features.shape[1]:
        raise FlowtexError("its trees are damaged, or were grown on other features. Train again.")
    features = np.ascontiguousarray(features, np.float32)
    return _votes(root, feature, threshold, child, features, classes) / len(root)


@numba.njit(nogil=True, cache=True)
def _best_split(
    columns: np.ndarray, classes: np.ndarray, weights: np.ndarray, rows: np.ndarray, tries: int
) -> tuple[int, float]:
    """Return the feature and threshold with the least Gini impurity, or -1 if none parts them."""
    best, found, sides = 0.0, (-1, 0.0), np.empty((2, len(weights)))
    for feature in np.random.permutation(len(columns)):
        values, low, high = columns[feature], np.inf, -np.inf
        for row in rows:
            low, high = min(low, values[row]), max(high, values[row])
        if low == high:
            continue
        threshold, purity, sides[:] = low + (high - low) * np.random.random(), 0.0, 0
        threshold = threshold if threshold < high else low
        for row in rows:
            sides[int(values[row] > threshold), classes[row]] += weights[classes[row]]
        for side in range(2):
            squares = total = 0.0
            for weight in sides[side]:
                squares, total = squares + weight**2, total + weight
            purity += squares / total
        if purity > best:
            best, found = purity, (feature, threshold)
        if not (tries := tries - 1):
            break
    return found


@numba.njit(nogil=True, cache=True)
def _grow(
    columns: np.ndarray, classes: np.ndarray, weights: np.ndarray, count: int, tries: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    np.random.seed(seed)  # This is numba's own generator, of which each thread has one.
    most, roots, used = 2 * len(classes) * count, np.empty(count, np.int32), 0
    feature, threshold, child = np.empty(most, np.int32), np.zeros(most), np.empty(most, np.int32)
    for tree in range(count):
        waiting = [(used, np.arange(len(classes)))]
        roots[tree], used = used, used + 1
        while waiting:
            node, rows = waiting.pop()
            feature[node], child[node] = -1, classes[rows[np.random.randint(len(rows))]]
            if (classes[rows] != child[node]).any():
                feature[node], threshold[node] = _best_split(columns, classes, weights, rows, tries)
            if feature[node] >= 0:
                high = columns[feature[node]][rows] > threshold[node]
                waiting.append((used, rows[~high]))
                waiting.append((used + 1, rows[high]))
                child[node], used = used, used + 2
    return roots, feature[:used].copy(), threshold[:used].copy(), child[:used].copy()


@numba.njit(nogil=True, cache=True)
def _votes(
    roots: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    child: np.ndarray,
    features: np.ndarray,
    classes: int,
) -> np.ndarray:
    found = np.zeros((len(features), classes), np.float32)
    for row, values in enumerate(features):
        for node in roots:
            while feature[node] >= 0:
                node = child[node] + np.int32(values[feature[node]] > threshold[node])
            found[row, child[node]] += 1
    return found
