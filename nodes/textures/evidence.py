"""What speaks for and against two groups of cells being different textures."""

import numpy as np

from .cells import Cells, means, sums, whitening

COMPONENTS = 24
"""The directions kept for comparing groups, whose work grows with the cube of their number."""
BORROWED = 0.5
"""How much of the image's covariance is added to a pair's, which may come from few cells."""

Evidence = dict[str, np.ndarray]
"""Named measures, each with one number for every pair of groups in the order of `pairs`."""


def pairs(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(groups.max() + 1, 1)
    return first, second


def evidence(cells: Cells, groups: np.ndarray) -> Evidence:
    """Most measures are logarithms, and none grows with the image's size or its bands."""
    statistical, direction, points = _separation(cells, groups)
    return (
        statistical
        | _appearance(cells, groups)
        | _shapes(cells, groups)
        | _steps(cells, groups, points, direction)
    )


def _separation(cells: Cells, groups: np.ndarray) -> tuple[Evidence, np.ndarray, np.ndarray]:
    """How far apart the means lie, against several ideas of how much a texture varies.

    It also returns the whitened cells, and for each pair the direction along which they go from
    the second's mean, at 0, to the first's, at 1.
    """
    (a, b), sizes = pairs(groups), np.bincount(groups)
    centres = means(cells.table, groups)
    residuals = cells.table - centres[groups]
    white = whitening(residuals)
    centres, residuals = centres @ white, residuals @ white
    drifts = cells.pooled(residuals, 1.1, within=groups)
    between = centres - centres.mean(axis=0)
    spread = between.T @ between / len(sizes) + drifts.T @ drifts / len(cells)
    axes = np.linalg.eigh(spread).eigenvectors[:, -COMPONENTS:]
    centres, residuals, drifts = centres @ axes, residuals @ axes, drifts @ axes
    identity = np.eye(axes.shape[1], dtype=np.float32)

    gaps = centres[a] - centres[b]
    scatter, drift = _covariances(residuals, groups), _covariances(drifts, groups)
    direction = _solved((scatter[a] + scatter[b]) / 2 + BORROWED * identity, gaps)
    by_cell = (direction * gaps).sum(axis=1)
    direction /= by_cell[:, None] + 1e-6

    share = (sizes[a] / (sizes[a] + sizes[b])).astype(np.float32)[:, None, None]
    usual = drifts.T @ drifts / len(cells) + 0.002 * identity
    pair_drift = share * drift[a] + (1 - share) * drift[b]
    by_drift = (_solved(pair_drift + BORROWED * usual, gaps) * gaps).sum(axis=1)
    wider = np.maximum(_along(direction, scatter[a]), _along(direction, scatter[b]))

    steadied = scatter + 0.1 * identity
    ratios = np.einsum("aij,bij->ab", np.linalg.inv(steadied), steadied) / len(identity)
    distance = np.log(by_cell + 0.5)
    to_others = (np.bincount(a, distance, len(sizes)) + np.bincount(b, distance)) / (len(sizes) - 1)
    measures = {
        "gap against their scatter": distance,
        "gap against their drift": np.log(by_drift + 1),
        "gap against the image's scatter": np.log(np.square(gaps).sum(axis=1) + 0.5),
        "gap against the wider scatter": np.log(1 / (wider + 1e-3) + 0.5),
        "gap against their own drift": np.log(1 / (_along(direction, pair_drift) + 1e-4) + 1),
        "gap to the other groups": (to_others[a] + to_others[b]) / 2,
        "unlike scatter": np.log(np.maximum((ratios[a, b] + ratios[b, a]) / 2 - 1, 0) + 0.05),
    }
    return measures, direction, centres[groups] + residuals


def _appearance(cells: Cells, groups: np.ndarray) -> Evidence:
    """Differences in the features' own units, where a change of light is known for what it is."""
    a, b = pairs(groups)
    energy, colour = means(cells.energy, groups), means(cells.colour, groups)
    undirected = means(energy.T, cells.directions).T
    unrest = np.log(means(np.square(cells.energy - energy[groups]), groups).mean(axis=1) + 0.01)
    mottling = means(np.square(cells.colour - colour[groups]), groups)
    tints = np.square(colour[a] - colour[b])
    chroma = np.sqrt(tints[:, 1:].sum(axis=1) / max(tints.shape[1] - 1, 1))
    tints_in_scatter = tints / ((mottling[a] + mottling[b]) / 2 + 0.01)
    return {
        "pattern": np.log((energy[a] - energy[b]).std(axis=1) + 0.03),
        "pattern in any direction": np.log((undirected[a] - undirected[b]).std(axis=1) + 0.03),
        "contrast": np.log(abs((energy[a] - energy[b]).mean(axis=1)) + 0.1),
        "brightness": np.log(np.sqrt(tints[:, 0]) + 0.2),
        "chroma": np.log(chroma + 0.1),
        "in colour": np.full(len(a), float(tints.shape[1] > 1)),
        "colour against its scatter": np.log(tints_in_scatter.max(axis=1) + 0.3),
        "unrest": (unrest[a] + unrest[b]) / 2,
        "unlike unrest": abs(unrest[a] - unrest[b]),
    }


def _shapes(cells: Cells, groups: np.ndarray) -> Evidence:
    """The elements of one texture are small, thin and interlocked. Regions are not."""
    (a, b), sizes = pairs(groups), np.bincount(groups)
    first, second = groups[cells.links[:, cells.on_border(groups)]]
    shared = np.bincount(first * len(sizes) + second, minlength=len(sizes) ** 2)
    shared = shared.reshape(len(sizes), -1)
    shared = shared + shared.T
    borders = shared.sum(axis=1) + 1
    smaller, larger = np.sort([sizes[a], sizes[b]], axis=0)
    thinner, thicker = np.sort((sizes / borders)[[a, b]], axis=0).clip(0.3, 8)
    return {
        "touching": 1.0 * (shared[a, b] > 0),
        "share of the border": shared[a, b] / np.minimum(borders[a], borders[b]),
        "length of the border": np.minimum(shared[a, b] / np.sqrt(smaller), 5),
        "smaller area": np.log(smaller.clip(10, 1000)),
        "larger area": np.log(larger.clip(10, 2000)),
        "thinner": np.log(thinner),
        "thicker": np.log(thicker),
    }


def _steps(cells: Cells, groups: np.ndarray, points: np.ndarray, direction: np.ndarray) -> Evidence:
    """How much of the gap is crossed at the border: all of it at a step, and little on a slope."""
    (a, b), count = pairs(groups), groups.max() + 1
    crossing = cells.on_border(groups)
    first, second = groups[cells.links[:, crossing]]
    pair = np.zeros((count, count), int)
    pair[a, b] = pair[b, a] = np.arange(len(a))
    which, sign = pair[first, second], np.sign(second - first)
    lengths = np.bincount(which, minlength=len(a))

    def shortfall(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
        jumps = (values[ends[0, crossing]] - values[ends[1, crossing]]) * sign[:, None]
        crossed = (sums(jumps, which, len(a)) * direction).sum(axis=1)
        return ((lengths - crossed) / (lengths + 3)).clip(-0.5, 1)

    return {
        "slope, narrowly": shortfall(points, cells.beyond),
        "slope, broadly": shortfall(cells.pooled(points, 1.1, within=groups), cells.links),
    }


def _covariances(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    parts = np.split(rows[np.argsort(groups, kind="stable")], np.bincount(groups).cumsum()[:-1])
    return np.array([part.T @ part / len(part) for part in parts])


def _solved(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]


def _along(directions: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    return np.maximum((directions[:, None] @ covariances @ directions[..., None])[:, 0, 0], 0)
