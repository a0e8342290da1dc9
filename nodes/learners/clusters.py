"""Clustering pixels by their features alone, with k-means followed by Ward's merging."""

from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Self

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Dims, Features, FeatureSamples, Scores, Seed, Value, learner, node

from .discriminant import RIDGE, linear_rule
from .layers import probabilities
from .nearest import nearest

PlaneSamples = Annotated[xr.DataArray, Dims("sample")]

EXTRA_CLUSTERS = 16
"""k-means makes this many more clusters than are wanted, and they are then merged."""
COMPONENTS = 64
"""The number of principal components that merging uses. Its work grows with the cube of this."""
SHRINKAGE = 0.3
"""This share of the mean covariance is added to that of a pair, which has few samples."""
MOST_COST = 4.0
"""Costs are capped at this when the number of clusters is chosen. Such a merge is surely wrong."""
COST_OFFSET = 0.1
"""This is added to a cost before dividing by it, so that tiny costs give no large ratios."""


@dataclass(frozen=True)
class _Group:
    share: float
    mean: np.ndarray
    scatter: np.ndarray
    """The covariance times the share."""

    @classmethod
    def of(cls, rows: np.ndarray, total: int) -> Self:
        mean = rows.mean(axis=0)
        return cls(len(rows) / total, mean, (rows - mean).T @ (rows - mean) / total)

    def __add__(self, other: "_Group") -> "_Group":
        share, gap = self.share + other.share, other.mean - self.mean
        between = np.outer(gap, gap) * (self.share * other.share / share)
        mean = self.mean + gap * (other.share / share)
        return _Group(share, mean, self.scatter + other.scatter + between)

    def cost(self, other: "_Group", prior: np.ndarray) -> float:
        """Return Ward's cost of merging, with distance scaled by the pair's own covariance."""
        share, gap = self.share + other.share, other.mean - self.mean
        covariance = (self.scatter + other.scatter) / share + prior
        return float(gap @ np.linalg.solve(covariance, gap)) * self.share * other.share / share


@learner(samples=8000)
def _fit_clusters(
    features: FeatureSamples,
    slope: PlaneSamples | None = None,
    *,
    classes: Annotated[int, Field(ge=1, le=64)] | None = None,
    most: Annotated[int, Field(ge=2, le=64)] = 16,
    seed: Seed = 0,
) -> Value:
    random, table = np.random.default_rng(seed), features.data.T.astype(np.float64)
    if slope is not None:
        table = table[_away_from_borders(slope.data, random)]
    points = _leading_components(table)
    pieces = k_means(points, (classes or most) + EXTRA_CLUSTERS, random)
    groupings, costs = merge_sequence(points, pieces)
    count = min(classes or _choose_count(costs[:most]), len(groupings))
    _, groups, sizes = np.unique(groupings[count - 1], return_inverse=True, return_counts=True)
    ids = np.argsort(np.argsort(-sizes, kind="stable")).astype(np.uint16) + 1
    return linear_rule(table, ids[groups])


@node(fit=_fit_clusters, scratch=0.5)
def cluster(features: Features, rule: Value) -> Scores:
    """Cluster the image's features, and give each cluster's probability. The largest is number 1.

    k-means cuts a sample into many pieces. These are merged pair by pair, cheapest first, at a cost
    of D^2 p q / (p + q): p and q are the pair's shares of the sample, and D the distance between
    their means in units of their own covariance. So a texture that varies much stays whole while
    two steady ones that differ little stay apart, which k-means alone gets wrong. A linear
    discriminant then assigns the pixels. The features should be standardised and well smoothed.

    The optional input `slope`, such as the features' `gradient_magnitude`, keeps most pixels on
    borders out of the sample. They are mixtures, and would become classes of their own.

    classes
        How many. If not given, merging stops where its cost rises most steeply, at 2 classes or
        more. An image with too few distinct pixels gets fewer.
    most
        The largest number to choose when `classes` is not given.
    seed
        It picks the start of k-means.
    """
    return probabilities(features, rule)


def _away_from_borders(slope: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Choose the samples to keep: all up to the median slope, and half at 1.7 times that."""
    # Measured against a large blank background, every texture would count as a border.
    usual = np.median(slope[slope >= 0.05 * np.quantile(slope, 0.99)])
    steepness = slope.astype(np.float64) / max(1.7 * usual, 1e-12)
    return (slope <= usual) | (random.random(len(slope)) * (1 + steepness**8) < 1)


def _leading_components(table: np.ndarray) -> np.ndarray:
    centred = table - table.mean(axis=0)
    return centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -COMPONENTS:]


def k_means(points: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Return each point's cluster, of at most `count`, from a k-means++ start."""
    table = np.ascontiguousarray(points.T, np.float32)
    starts: list[int] = []
    apart = np.ones(len(points))
    while len(starts) < count and apart.any():
        starts.append(random.choice(len(points), p=apart / apart.sum()))
        to_newest = np.square(table - table[:, starts[-1], None]).sum(axis=0, dtype=np.float64)
        apart = np.minimum(apart, to_newest) if len(starts) > 1 else to_newest
    clusters = nearest(table, points[starts])
    for _ in range(20):
        members = (clusters == np.unique(clusters)[:, None]).astype(np.float32)
        clusters = nearest(table, members @ table.T / members.sum(axis=1, keepdims=True))
    return clusters


def merge_sequence(points: np.ndarray, pieces: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each point's group when there are 1, 2, ... groups, and the cost of each merge."""
    groups = {n: _Group.of(points[pieces == n], len(points)) for n in np.unique(pieces)}
    prior = SHRINKAGE * sum(g.scatter for g in groups.values()) + RIDGE * np.eye(points.shape[1])
    pairs = {(a, b): groups[a].cost(groups[b], prior) for a, b in combinations(groups, 2)}
    groupings, costs = [pieces], []
    while pairs:
        kept, gone = min(pairs, key=pairs.__getitem__)
        costs.append(pairs[kept, gone])
        groups[kept] += groups.pop(gone)
        groupings.append(np.where(groupings[-1] == gone, kept, groupings[-1]))
        pairs = {
            (a, b): groups[a].cost(groups[b], prior) if kept in (a, b) else pairs[a, b]
            for a, b in combinations(groups, 2)
        }
    return groupings[::-1], np.array(costs[::-1])


def _choose_count(costs: np.ndarray) -> int:
    """Return the number of groups at which the next merge costs most, compared with the last."""
    if len(costs) < 2:
        return len(costs) + 1
    return 2 + int(np.argmax(np.minimum(costs[:-1], MOST_COST) / (costs[1:] + COST_OFFSET)))
