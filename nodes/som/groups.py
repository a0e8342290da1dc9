"""Group the many units of a self-organising map into a few segments."""

from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import FlowtexError, Labels, Scores, Seed, Value, node

_RESTARTS = 64


@node
def group_units(
    som: Value,
    *,
    classes: Annotated[int, Field(ge=1, le=255)] | None = None,
    most: Annotated[int, Field(ge=2, le=64)] = 12,
    seed: Seed = 0,
) -> Value:
    """Group the units of a `batch_som` into segments, by k-means weighted by their hits.

    The value is the map, with each unit's `segment`. Segments count from 1, largest first.

    classes
        How many segments. If not given, the number with the best silhouette.
    most
        The largest number of segments to try when `classes` is not given.
    seed
        It picks the starts of k-means.
    """
    codebook, hits = som["codebook"].data.astype(np.float64), som["hits"].data
    if classes and classes > len(codebook):
        raise FlowtexError(
            f"a map of {len(codebook)} units cannot make {classes} segments. "
            "Give it more `rows` or `columns`, or ask for fewer `classes`."
        )
    codebook -= codebook.mean(axis=0)
    products = codebook @ codebook.T
    squared_distances = (np.diag(products)[:, None] + np.diag(products) - 2 * products).clip(0)
    weights = hits / hits.sum()
    # With a group for every unit that has hits, the silhouette would be perfect.
    most = max(min(most, int(np.count_nonzero(hits)) - 1), 2)
    counts = [classes] if classes else range(2, most + 1)
    groupings = [_k_means(squared_distances, weights, count, seed) for count in counts]
    groups = max(
        groupings, key=lambda groups: _silhouette(np.sqrt(squared_distances), weights, groups)
    )
    rank = np.argsort(np.argsort(-np.bincount(groups, weights), kind="stable"))
    return som.assign(segment=("unit", (rank[groups] + 1).astype(np.uint16)))


@node
def memberships(units: Labels, groups: Value) -> Scores:
    """Make a plane for each segment of `group_units`, which is 1 where a pixel's unit is in it."""
    segment = np.concatenate([[0], groups["segment"].data])
    ids = np.arange(1, segment.max() + 1, dtype=np.uint16)
    table = (ids[:, None] == segment).astype(np.float32)
    return xr.DataArray(table.take(units.data, axis=1), {"class": ids}, ("class", "y", "x"))


def _k_means(
    squared_distances: np.ndarray, weights: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Return the best of many k-means runs, made side by side from the points' squared distances.

    scikit-learn's takes longer to import than this takes to segment a photograph.
    """
    random = np.random.default_rng(seed)
    groups = np.zeros((_RESTARTS, len(squared_distances)), np.intp)
    to_nearest = np.full(groups.shape, squared_distances.max() + 1)
    for group in range(count):  # k-means++
        picked = (weights * to_nearest / random.exponential(size=groups.shape)).argmax(axis=1)
        groups[squared_distances[picked] < to_nearest] = group
        to_nearest = np.minimum(to_nearest, squared_distances[picked])
    for _ in range(100):
        shares, mass = _shares(groups, weights, count)
        to_members = shares @ squared_distances
        scatter = (shares * to_members).sum(axis=-1, keepdims=True) / 2
        before, groups = groups, np.where(mass > 0, to_members - scatter, np.inf).argmin(axis=1)
        if (groups == before).all():
            break
    return groups[(mass * scatter).sum(axis=(1, 2)).argmin()]


def _shares(groups: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's share of each group, `(..., group, point)`, and the groups' weights."""
    members = (groups[..., None, :] == np.arange(count)[:, None]) * weights
    mass = members.sum(axis=-1, keepdims=True)
    return members / np.where(mass > 0, mass, 1), mass


def _silhouette(distances: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> float:
    shares, mass = _shares(groups, weights, groups.max() + 1)
    mean = np.where(mass > 0, shares @ distances, np.inf)
    points = np.arange(len(groups))
    inside = mean[groups, points]
    mean[groups, points] = np.inf
    outside = mean.min(axis=0)
    return float(weights @ (1 - inside / outside.clip(1e-12)))
