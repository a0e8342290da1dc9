"""Compute the measures from which the judge tells whether two groups are different textures."""

import numpy as np

from .cells import SurveyCells
from .groups import means, whitening
from .layout import layout
from .learned import borders_seen, traits_apart
from .pairs import Evidence, GroupBorders, of_both, pairs

COMPONENTS = 24
"""The number of components in which groups are compared. The work grows with its cube."""
SHRINKAGE = 0.5
"""This share of the image's covariance is added to that of a pair, which may have few cells."""
NO_NEIGHBOUR = 6.0
"""This is taken as a pair's gap to the nearest other group, if there is no other."""


def measure_pairs(cells: SurveyCells, groups: np.ndarray) -> Evidence:
    """Measure each pair of groups. Most measures are logarithms, and none grows with the image."""
    borders = GroupBorders.of(cells, groups)
    return (
        _separation(cells, groups, borders)
        | _pattern(cells, groups)
        | _colour(cells, groups)
        | layout(cells, groups, borders)
        | traits_apart(cells, groups)
        | borders_seen(cells, groups, borders)
    )


def _separation(cells: SurveyCells, groups: np.ndarray, borders: GroupBorders) -> Evidence:
    """Measure the distance between the means, relative to the scatter and to the slow drift."""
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
    direction = _solved((scatter[a] + scatter[b]) / 2 + SHRINKAGE * identity, gaps)
    by_scatter = (direction * gaps).sum(axis=1)
    share = (sizes[a] / (sizes[a] + sizes[b])).astype(np.float32)[:, None, None]
    usual = drifts.T @ drifts / len(cells) + 0.002 * identity
    pair_drift = share * drift[a] + (1 - share) * drift[b]
    by_drift = (_solved(pair_drift + SHRINKAGE * usual, gaps) * gaps).sum(axis=1)

    points, direction = centres[groups] + residuals, direction / (by_scatter[:, None] + 1e-6)
    return {
        "gap against their drift": np.log(by_drift + 1),
        "gap against the image's scatter": np.log(np.square(gaps).sum(axis=1) + 0.5),
        **_among_others(np.log(by_scatter + 0.5), groups),
        **of_both("drift", np.log(np.trace(drift, axis1=1, axis2=2) + 0.1)),
        **_steps(cells, groups, borders, points, direction),
    }


def _among_others(gaps: np.ndarray, groups: np.ndarray) -> Evidence:
    """Compare a pair's gap with the gaps between its two groups and all the others."""
    (a, b), count = pairs(groups), groups.max() + 1
    table = np.full((count, count), NO_NEIGHBOUR)
    table[a, b] = table[b, a] = gaps
    usual = (table.sum(axis=1) - NO_NEIGHBOUR) / (count - 1)
    nearest, second = np.sort(table, axis=1)[:, :2].T
    rivals = [np.where(nearest[side] == gaps, second[side], nearest[side]) for side in (a, b)]
    return {
        "gap against their scatter": gaps,
        "gap to the other groups": (usual[a] + usual[b]) / 2,
        "lesser gap to the nearest other": np.minimum(*rivals),
        "greater gap to the nearest other": np.maximum(*rivals),
    }


def _steps(
    cells: SurveyCells,
    groups: np.ndarray,
    borders: GroupBorders,
    points: np.ndarray,
    direction: np.ndarray,
) -> Evidence:
    """Measure how abrupt each border is. Regions meet at a step, but light changes gradually.

    Along a pair's `direction`, the `points` go from the second's mean, at 0, to the first's, at 1.
    """
    first, second = borders.sides
    here, there = cells.beyond[:, borders.crossing]
    crossed = ((points[here] - points[there]) * direction[borders.pair]).sum(axis=1)

    jumps = np.log(np.square(points[cells.links[0]] - points[cells.links[1]]).sum(axis=1) + 1)
    owners, count = groups[cells.links[0, ~borders.crossing]], groups.max() + 1
    inside = np.bincount(owners, jumps[~borders.crossing], count)
    inside = inside / np.bincount(owners, minlength=count).clip(1)
    return {
        "slope": borders.mean(1 - crossed * np.sign(second - first)).clip(-0.5, 1),
        "jump": borders.mean(jumps[borders.crossing] - np.maximum(inside[first], inside[second])),
    }


def _pattern(cells: SurveyCells, groups: np.ndarray) -> Evidence:
    """Compare the mean log energies. A change of light shifts them all alike, as contrast."""
    a, b = pairs(groups)
    energy = means(cells.energy, groups)
    undirected = means(energy.T, cells.directions).T
    return {
        "pattern": np.log((energy[a] - energy[b]).std(axis=1) + 0.03),
        "pattern in any direction": np.log((undirected[a] - undirected[b]).std(axis=1) + 0.03),
        "contrast": np.log(abs((energy[a] - energy[b]).mean(axis=1)) + 0.1),
    }


def _colour(cells: SurveyCells, groups: np.ndarray) -> Evidence:
    """Compare the mean colours, and the directions in which each group's colour varies."""
    (a, b), count = pairs(groups), cells.colour.shape[1]
    colour = means(cells.colour, groups)
    gaps = colour[a] - colour[b]
    scatter = _covariances(cells.colour - colour[groups], groups) + 0.001 * np.eye(count)
    by_scatter = (_solved(scatter[a] + scatter[b], gaps) * gaps).sum(axis=1)
    shapes = scatter / np.trace(scatter, axis1=1, axis2=2)[:, None, None]
    ratios = np.einsum("aij,bij->ab", np.linalg.inv(shapes), shapes) / count
    chroma = np.sqrt(np.square(gaps[:, 1:]).sum(axis=1) / max(count - 1, 1))
    return {
        "in colour": np.full(len(a), float(count > 1)),
        "brightness": np.log(abs(gaps[:, 0]) + 0.2),
        "chroma": np.log(chroma + 0.1),
        "colour against its scatter": np.log(by_scatter + 0.1),
        "unlike scatter of colour": np.log((ratios[a, b] + ratios[b, a]) / 2 - 0.98),
    }


def _covariances(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    parts = np.split(rows[np.argsort(groups, kind="stable")], np.bincount(groups).cumsum()[:-1])
    return np.array([part.T @ part / len(part) for part in parts])


def _solved(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]
