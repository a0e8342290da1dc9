"""Surveyed cells as a graph of neighbours, and sums over groups of them.

Patches, holes and the image's edge need no special case: a cell simply lacks a neighbour there.
A grouping is an array with each cell's group, counted from 0 with none left out.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from scipy import sparse

from .slopes import without_slopes

RIDGE = 0.003
"""A variance that every feature is taken to have, so that none is trusted without limit."""
COMPONENTS = 64
"""More features than this are replaced by as many principal components."""
PASS_VARIANCE = 0.4
"""Of one pass of `averaging`, along each axis, in cells squared."""


@dataclass(frozen=True)
class Cells:
    table: np.ndarray
    """`(cell, component)`: the features, less `centre`, times `basis`."""
    centre: np.ndarray
    basis: np.ndarray
    energy: np.ndarray
    """`(cell, feature)`: the logarithmic energies that vary."""
    directions: np.ndarray
    """For each energy, a number that it shares with those that differ only in orientation."""
    colour: np.ndarray
    """`(cell, channel)`: brightness, then the colour contrasts that add to it."""
    places: np.ndarray
    """`(cell, 2)`: row and column."""
    links: np.ndarray
    """`(2, link)`: every pair of cells side by side."""
    beyond: np.ndarray
    """For each link, the next cells outwards, or its own where there are none."""
    averaging: sparse.csr_array
    pooling: float
    """The sigma, in cells, at which a texture's elements blur together."""

    @classmethod
    def of(cls, survey: xr.Dataset, is_colour: np.ndarray, pooling: float) -> Self:
        features = survey["features"].data
        centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = features - centre
        links, beyond = _links(survey["place"].data)
        level = np.eye(len(centre), dtype=np.float32)
        runs = centred[:, is_colour][np.array([beyond[0], *links, beyond[1]])]
        level[np.ix_(is_colour, is_colour)] = without_slopes(runs)
        centred = centred @ level
        varies = np.ptp(centred, axis=0) > 1e-3
        varies[is_colour] &= _independent(centred[:, is_colour])
        axes = np.eye(len(centre), dtype=np.float32)[:, varies]
        if varies.sum() > COMPONENTS:
            axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -COMPONENTS:]
        varies[is_colour.argmax()] = True
        return cls(
            table=centred @ axes,
            centre=centre,
            basis=level @ axes,
            energy=centred[:, varies & ~is_colour],
            directions=compacted(survey["group"].data[varies & ~is_colour]),
            colour=centred[:, varies & is_colour],
            places=survey["place"].data,
            links=links,
            beyond=beyond,
            averaging=averaging(links, len(features)),
            pooling=pooling,
        )

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def unturned(self) -> np.ndarray:
        """`(cell, feature)`: what does not change when a texture is turned."""
        levels = means(self.energy.T, self.directions)
        grain = np.sqrt(means(np.square(self.energy.T - levels[self.directions]), self.directions))
        return np.hstack([levels.T, grain[np.bincount(self.directions) > 1].T, self.colour])

    def pooled(
        self, values: np.ndarray, sigmas: float = 1.0, within: np.ndarray | None = None
    ) -> np.ndarray:
        """Blurred by `sigmas` times the pooling, and never across the borders of `within`."""
        one_pass = self.averaging
        if within is not None:
            one_pass = averaging(self.links[:, ~self.on_border(within)], len(self))
        for _ in range(round((sigmas * self.pooling) ** 2 / PASS_VARIANCE)):
            values = one_pass @ values
        return values

    def on_border(self, groups: np.ndarray) -> np.ndarray:
        """Which links join two groups."""
        return groups[self.links[0]] != groups[self.links[1]]

    def thickness(self, groups: np.ndarray) -> np.ndarray:
        """Each group's area over its border, which is half the width of a band."""
        sizes = np.bincount(groups)
        ends = groups[self.links[:, self.on_border(groups)]]
        return sizes / (np.bincount(ends.ravel(), minlength=len(sizes)) + 1)


def _independent(channels: np.ndarray) -> np.ndarray:
    """Which channels add to those before them. Grey in several bands is grey to the judge."""
    tall = np.pad(channels.astype(float), [(0, channels.shape[1]), (0, 0)])
    return abs(np.diagonal(np.linalg.qr(tall, mode="r"))) > 1e-3 * np.sqrt(len(channels))


def _links(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    width = places[:, 1].max() + 2
    keys = places[:, 0] * width + places[:, 1]
    order, own = np.argsort(keys), np.arange(len(keys))

    def neighbours(offset: int) -> np.ndarray:
        found = order[np.searchsorted(keys, keys + offset, sorter=order) % len(keys)]
        return np.where(keys[found] == keys + offset, found, own)

    links, beyond = [], []
    for offset in (1, width):
        before, after = neighbours(-offset), neighbours(offset)
        first = np.flatnonzero(after != own)
        links.append([first, after[first]])
        beyond.append([before[first], after[after[first]]])
    return np.hstack(links), np.hstack(beyond)


def averaging(links: np.ndarray, count: int) -> sparse.csr_array:
    """The mean of a cell and its four neighbours, where it stands in for any that it lacks."""
    own = np.arange(count)
    kept = 1 - 0.2 * np.bincount(links.ravel(), minlength=count)
    weights = np.append(np.full(links.size, 0.2), kept).astype(np.float32)
    return sparse.csr_array((weights, (np.append(links, own), np.append(links[::-1], own))))


def compacted(groups: np.ndarray) -> np.ndarray:
    """The same grouping, renumbered to leave no number out."""
    return (np.cumsum(np.bincount(groups) > 0) - 1)[groups]


def sums(values: np.ndarray, groups: np.ndarray, count: int | None = None) -> np.ndarray:
    """The rows of `values` added up by group."""
    entries = np.ones(len(groups), np.float32), groups, np.arange(len(groups) + 1)
    return sparse.csc_array(entries, (count or groups.max() + 1, len(groups))) @ values


def means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return sums(values, groups) / np.bincount(groups)[:, None].astype(np.float32)


def whitening(residuals: np.ndarray) -> np.ndarray:
    """The matrix after which `residuals` vary by about 1 in every direction."""
    variances, axes = np.linalg.eigh((residuals.T @ residuals).astype(float) / len(residuals))
    return (axes / np.sqrt(variances.clip(0) + RIDGE)).astype(np.float32)


def discriminant(table: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights `(group, feature)` and biases that give each group's log likelihood."""
    centres = means(table, groups)
    white = whitening(table - centres[groups])
    return centres @ white @ white.T, -0.5 * np.square(centres @ white).sum(axis=1)
