"""Programs that label inside a full mask in the ways that people do."""

import numpy as np
from scipy import ndimage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

TURNS = np.array([0, 0.3, -0.3, 0.7, -0.7, 1.2, -1.2])
"""A scribble looks ahead in these directions, in radians, and takes the deepest."""


def interior(region: np.ndarray, margin: float) -> np.ndarray:
    """Return what lies `margin` pixels inside, or the deepest third of a thinner region."""
    depth = ndimage.distance_transform_edt(region)
    return depth >= min(margin, np.percentile(depth[region], 67))


def offsets_from(allowed: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return each pixel's rows and columns from a random one of those `allowed`."""
    return np.indices(allowed.shape) - random.choice(np.argwhere(allowed))[:, None, None]


def strokes(truth: np.ndarray, counts: list[int], random: np.random.Generator) -> np.ndarray:
    """Draw straight strokes of 3 by 44 pixels, clear of borders. Classes take `counts` in turn."""
    labels = np.zeros_like(truth)
    for turn, label in enumerate(random.permutation(np.unique(truth[truth > 0]))):
        allowed = interior(truth == label, 3)
        for _ in range(counts[turn % len(counts)]):
            (y, x), angle = offsets_from(allowed, random), random.uniform(0, np.pi)
            on_line = abs(y * np.cos(angle) + x * np.sin(angle)) < 1.5
            labels[allowed & on_line & (np.hypot(y, x) < 22)] = label
    return labels


def plainness(image: np.ndarray, truth: np.ndarray) -> dict[int, np.ndarray]:
    """Return, for each class, how surely colour and grain alone tell it at each place."""
    colour = ndimage.gaussian_filter(np.float32(image), (1, 1, 0))
    grain = np.log1p(ndimage.gaussian_filter(abs(image - colour), (2, 2, 0)))
    table, classes = np.dstack([colour, grain]), np.unique(truth[truth > 0])
    model = LinearDiscriminantAnalysis(priors=np.full(len(classes), 1 / len(classes)))
    model.fit(table[truth > 0][::5], truth[truth > 0][::5])
    chances = model.predict_proba(table.reshape(truth.size, -1)).T.reshape(-1, *truth.shape)
    return dict(zip(classes, ndimage.gaussian_filter(chances, (0, 2, 2)), strict=True))


def polygons(image: np.ndarray, truth: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw three to seven rectangles a class, deep inside regions and where it is plainest."""
    labels, reach = np.zeros_like(truth), max(min(truth.shape) / 40, 6)
    for label, plain in plainness(image, truth).items():
        allowed, centres = interior(truth == label, 2), interior(truth == label, reach / 2)
        centres &= plain >= np.percentile(plain[centres], 70)
        allowed &= plain >= np.percentile(plain[allowed], 35)
        for _ in range(random.integers(3, 8)):
            halves = reach * random.uniform(0.4, 1, (2, 1, 1))
            labels[allowed & (abs(offsets_from(centres, random)) <= halves).all(axis=0)] = label
    return labels


def points(truth: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Label `count` single pixels of each class."""
    labels = np.zeros_like(truth)
    for label in np.unique(truth[truth > 0]):
        labels.flat[random.permutation(np.flatnonzero(truth == label))[:count]] = label
    return labels


def scribbles(
    truth: np.ndarray, count: int, length: int, random: np.random.Generator
) -> np.ndarray:
    """Draw curves along the middle of each class, with a brush that spills over thin things."""
    labels, (classes, areas) = np.zeros_like(truth), np.unique(truth[truth > 0], return_counts=True)
    for label in classes[np.argsort(-areas)]:
        depth = ndimage.distance_transform_edt(truth == label)
        depth = np.minimum(depth / min(np.percentile(depth[depth > 0], 75), 14), 1)
        path = np.zeros(truth.shape, bool)
        for start in random.choice(np.argwhere(depth == 1), count):
            _follow(np.pad(depth, 4, constant_values=-1), start + 4, length, path, random)
        labels[(ndimage.distance_transform_edt(~path) <= 2.5) & (truth > 0)] = label
    return labels


def _follow(
    depth: np.ndarray, place: np.ndarray, length: int, path: np.ndarray, random: np.random.Generator
) -> None:
    """Mark in `path` a walk that keeps to deep places. `depth` has a margin of 4 pixels."""
    angle = random.uniform(0, 2 * np.pi)
    for _ in range(length):
        path[tuple(np.clip(place.astype(int) - 4, 0, np.subtract(path.shape, 1)))] = True
        ahead = place[:, None] + 3 * np.array([np.sin(angle + TURNS), np.cos(angle + TURNS)])
        appeal = depth[tuple(ahead.astype(int))] - abs(TURNS) / 4 + random.normal(0, 0.05, 7)
        if appeal.max() < -0.05:
            return
        angle += 0.7 * TURNS[appeal.argmax()]
        place = np.clip(place + np.array([np.sin(angle), np.cos(angle)]), 4, np.add(path.shape, 3))
