"""Cut the cells into pieces of one texture each, and move the borders between groups."""

import numpy as np

from .cells import SurveyCells
from .groups import compacted, fit_discriminant, means, sums, whitening

COMPONENTS = 16
"""The number of components by which the cells are cut into pieces."""
SMALLEST = 20
"""A piece is meant to have at least this many cells."""
PIECE = 100
"""Groups are joined only to their neighbours until the mean group has about this many cells."""
LIKELIHOOD_WEIGHT, MOST_PENALTY, NEIGHBOUR_WEIGHT = 0.15, 3.0, 4.0
"""These are the Potts model's terms: the factor on a cell's log likelihoods, the most that they
can count against a group, and the reward if all its neighbours agree.
"""
THIN = 0.7
"""A group that is thinner than this times `pooling` is only an edge or a texture's element."""


def cut_into_pieces(cells: SurveyCells, count: int) -> np.ndarray:
    """Cut the cells into about `count` groups, each unlikely to hold two textures."""
    groups = np.arange(len(cells))
    if not cells.links.size:
        return _ward(cells.table, groups, None, count)

    # What varies between cells close together is noise, unless they lie across a border.
    smooth = cells.averaged(cells.table)
    steps = smooth[cells.beyond[0, ::3]] - smooth[cells.beyond[1, ::3]]
    lengths = np.square(steps @ whitening(steps)).sum(axis=1)
    points = _steady_components(cells, steps[lengths <= np.quantile(lengths, 0.6)])
    groups = _ward(points, groups, cells.links, max(len(cells) // 14, count))

    points = _steady_components(cells, cells.table - means(cells.table, groups)[groups])
    groups = _ward(points, groups, cells.links, max(len(cells) // PIECE, count))
    return _ward(points, groups, None, count)


def halve_groups(cells: SurveyCells, groups: np.ndarray) -> np.ndarray:
    """Cut each group in two, along the feature direction that varies most slowly across it."""
    residuals = cells.table - means(cells.table, groups)[groups]
    drifts = cells.pooled(residuals, 1.5, within=groups)
    sides = np.zeros(len(cells), int)
    for members in (np.flatnonzero(groups == each) for each in range(groups.max() + 1)):
        if len(members) < 4 * SMALLEST:
            continue
        drift = drifts[members] @ whitening(residuals[members] - drifts[members])
        along = drift @ np.linalg.eigh(drift.T @ drift).eigenvectors[:, -1]
        # Where the two sides' means lie furthest apart for their sizes, as in Otsu's method.
        order, below = np.argsort(along, kind="stable"), np.arange(1, len(along))
        between = np.square(along[order].cumsum()[:-1]) / (below * (len(along) - below))
        first = SMALLEST + between[SMALLEST:-SMALLEST].argmax() + 1
        sides[members[order[first:]]] = 1
    return compacted(2 * groups + sides)


def relax_borders(
    cells: SurveyCells, groups: np.ndarray, least: int, dissolve: bool = True
) -> np.ndarray:
    """Move each cell to the group that it resembles and its neighbours are in.

    With `dissolve`, thin groups are shared out among the others. If fewer than `least` groups
    would be left, nothing moves.
    """
    thickness = cells.thickness(groups)
    thin = min(THIN * cells.pooling, np.sort(thickness)[-least:][0]) if dissolve else 0
    kept = np.flatnonzero(thickness >= thin)
    weights, biases = fit_discriminant(cells.table, groups)
    moved = _mean_field(cells, groups[:, None] == kept, weights[kept], biases[kept])
    return moved if moved.max() + 1 >= least else groups


def refine_borders(cells: SurveyCells, groups: np.ndarray, rounds: int) -> np.ndarray:
    """Return the same groups with better borders.

    The first rounds learn each group from its inside alone. Otherwise a flat region that has taken
    both sides of an edge would know itself by the edge's energy, and keep them.
    """
    count = groups.max() + 1
    for _ in range(rounds):
        rim = np.zeros(len(cells), np.float32)
        rim[cells.links[:, cells.on_border(groups)]] = 1
        inside = cells.averaged(rim) == 0
        inside |= (np.bincount(groups, inside) < SMALLEST)[groups]
        rule = fit_discriminant(cells.table[inside], groups[inside])
        moved = _mean_field(cells, groups[:, None] == np.arange(count), *rule)
        groups = moved if moved.max() + 1 == count else groups
    for _ in range(rounds):
        groups = relax_borders(cells, groups, count, dissolve=False)
    return groups


def _mean_field(
    cells: SurveyCells, members: np.ndarray, weights: np.ndarray, biases: np.ndarray
) -> np.ndarray:
    """Take two mean-field steps of a Potts model, starting from `members`, `(cell, group)`."""
    scores = cells.table @ (LIKELIHOOD_WEIGHT * weights.T) + LIKELIHOOD_WEIGHT * biases
    scores = np.maximum(scores - scores.max(axis=1, keepdims=True), -MOST_PENALTY)
    beliefs = members.astype(np.float32)
    for _ in range(2):
        beliefs = np.exp(scores + NEIGHBOUR_WEIGHT * cells.pooled(beliefs, 0.8))
        beliefs /= beliefs.sum(axis=1, keepdims=True)
    return compacted(cells.averaged(beliefs).argmax(axis=1))


def _steady_components(cells: SurveyCells, noise: np.ndarray) -> np.ndarray:
    """Return the components that stand out most from `noise`.

    Each is weighted by the share of its variance that survives pooling.
    """
    points = cells.table @ whitening(noise)
    pooled = cells.pooled(points)
    left, axes = np.linalg.eigh(pooled.T @ pooled)
    points = points @ axes[:, -COMPONENTS:]
    return points * left[-COMPONENTS:] / (np.square(points).sum(axis=0) + 1e-6)


def _ward(
    points: np.ndarray, groups: np.ndarray, links: np.ndarray | None, count: int
) -> np.ndarray:
    """Merge by Ward's method down to `count` groups, along `links` or between any two.

    Each round joins the cheapest of the pairs that are each other's best, which NumPy can do.
    """
    totals, sizes = sums(points, groups), np.bincount(groups).astype(np.float32)
    ends = None if links is None else groups[links]
    renamed = np.arange(len(sizes))
    while (present := len(sizes)) > count:
        centres = totals / sizes[:, None]
        a, b = _nearest_pairs(centres, sizes) if ends is None else _distinct_pairs(ends, present)
        if not len(a):
            break
        gaps = centres[a] - centres[b]
        costs = np.einsum("pf,pf->p", gaps, gaps) * sizes[a] * sizes[b] / (sizes[a] + sizes[b])
        # Ties, as in a blank area, go in a scrambled order: in rows, one pair a round would join.
        order = np.lexsort((np.arange(len(a)) * 2654435761 % 2**32, costs))
        a, b, ranks = a[order], b[order], np.arange(len(a))
        best = np.full(present, len(a))
        np.minimum.at(best, a, ranks)
        np.minimum.at(best, b, ranks)
        mutual = np.flatnonzero((best[a] == ranks) & (best[b] == ranks))
        joined = mutual[: min(present - count, max(present // 6, 1))]

        into = np.arange(present)
        into[b[joined]] = a[joined]
        into = compacted(into)
        totals, sizes, renamed = sums(totals, into), sums(sizes, into), into[renamed]
        ends = None if ends is None else into[np.array([a, b])]
    return renamed[groups]


def _distinct_pairs(ends: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.minimum(*ends), np.maximum(*ends)
    keys = np.sort((low * count + high)[low != high])
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], count)


def _nearest_pairs(centres: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each group with the one that it is cheapest to join."""
    lengths = np.square(centres).sum(axis=1)
    costs = (lengths[:, None] + lengths - 2 * centres @ centres.T) / (
        1 / sizes[:, None] + 1 / sizes
    )
    np.fill_diagonal(costs, np.inf)
    return _distinct_pairs(np.array([np.arange(len(sizes)), costs.argmin(axis=1)]), len(sizes))
