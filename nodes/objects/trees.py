"""Grow and apply extremely randomised trees (Geurts, Ernst and Wehenkel, 2006).

Their thresholds are drawn at random. With few examples, the forest's boundary therefore lies in the
middle of the gap between two classes.
"""

from typing import NamedTuple

import numba
import numpy as np

from flowtex import FlowtexError

_FEATURE_LIMITS = 4, 16, None
"""A third of the trees use only the 4 features that best separate the classes alone, a third the
best 16, and a third all. With few examples, most features would offer only chance splits."""


class Trees(NamedTuple):
    """These arrays hold all the trees' nodes. Low values go to `child`, and high to `child + 1`."""

    root: np.ndarray
    feature: np.ndarray
    """The feature that each node splits on. It is -1 at a leaf, whose `child` is then its class."""
    threshold: np.ndarray
    child: np.ndarray


def grow_forest(
    features: np.ndarray,
    classes: np.ndarray,
    count: int,
    seed: int,
    best: tuple[int | None, ...] = _FEATURE_LIMITS,
) -> Trees:
    """Grow trees on `(example, feature)`, whose `classes` count from 0 and weigh alike."""
    weights, order = 1 / np.bincount(classes).clip(1), _by_separation(features, classes)
    columns = np.ascontiguousarray(features.T[order], np.float32)
    widths = np.resize([len(order[:most]) for most in best], count)
    trees = Trees(*_grow(columns, classes.astype(np.int32), weights, widths, seed))
    return trees._replace(
        feature=np.where(trees.feature < 0, -1, order[trees.feature]).astype(np.int32)
    )


def _by_separation(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Order the features by the share of their variance that lies within the classes."""
    groups = (features[classes == label] for label in np.unique(classes))
    within = sum(len(group) * group.var(0, dtype=float) for group in groups)
    total = features.var(0, dtype=float)
    return np.argsort(within / np.where(total > 0, total, np.nan), kind="stable")


def votes(trees: Trees, features: np.ndarray, classes: int) -> np.ndarray:
    """Return the share of the trees that vote for each class, as `(example, class)`."""
    root, feature, threshold, child = map(np.array, trees)
    # The kernel checks no bounds, and the trees come from a file.
    lowest = np.where(feature < 0, 0, np.arange(len(child)) + 1)
    highest = np.where(feature < 0, classes - 1, len(child) - 2)
    linked = ((lowest <= child) & (child <= highest)).all()
    if (
        not linked
        or root.min() < 0
        or root.max() >= len(child)
        or feature.max() >= features.shape[1]
    ):
        raise FlowtexError("its trees are damaged, or were grown on other features. Train again.")
    features = np.ascontiguousarray(features, np.float32)
    return _votes(root, feature, threshold, child, features, classes) / len(root)


@numba.njit(nogil=True, cache=True)
def _best_split(
    columns: np.ndarray, classes: np.ndarray, weights: np.ndarray, rows: np.ndarray
) -> tuple[int, float]:
    """Try half the features, and return the one whose threshold leaves the least Gini impurity.

    The feature is -1 if none parts the rows.
    """
    tries = (len(columns) + 1) // 2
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
    columns: np.ndarray, classes: np.ndarray, weights: np.ndarray, widths: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    np.random.seed(seed)  # This is numba's own generator, of which each thread has one.
    most, roots, used = 2 * len(classes) * len(widths), np.empty(len(widths), np.int32), 0
    feature, threshold, child = np.empty(most, np.int32), np.zeros(most), np.empty(most, np.int32)
    for tree, width in enumerate(widths):
        waiting = [(used, np.arange(len(classes)))]
        roots[tree], used = used, used + 1
        while waiting:
            node, rows = waiting.pop()
            feature[node], child[node] = -1, classes[rows[np.random.randint(len(rows))]]
            if (classes[rows] != child[node]).any():
                feature[node], threshold[node] = _best_split(
                    columns[:width], classes, weights, rows
                )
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
