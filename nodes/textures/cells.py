"""Link the cells that `survey` kept into a graph of neighbours, on which textures are found.

Patches, holes and the image's edge need no special case: a cell simply lacks a neighbour there.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr
from numba import njit

from flowtex import FlowtexError

from .groups import compacted
from .slopes import without_slopes

PARTS = "colour", "traits", "borders"
"""The surveyed `stack` has these inputs. All others are taken for logarithmic energies."""
COMPONENTS = 72
"""More features than this are replaced by as many principal components."""
PASS_VARIANCE = 0.4
"""One pass of `averaged` blurs with this variance along each axis, in cells squared."""
CONTRAST, BRIGHTNESS, CHROMA = 0.12, 0.25, 0.14
"""The parts of a smooth texture may differ by about this much in mean log energy, in brightness
and in chroma. The whole range of a band is 6."""


@dataclass(frozen=True)
class SurveyCells:
    table: np.ndarray
    """The features less `centre`, times `basis`, as `(cell, component)`."""
    centre: np.ndarray
    basis: np.ndarray
    energy: np.ndarray
    """The logarithmic energies that are not constant, as `(cell, feature)`."""
    directions: np.ndarray
    """An index for each energy, which is shared by the energies that differ only in orientation."""
    colour: np.ndarray
    """The brightness and the colour contrasts that are independent of it, as `(cell, channel)`."""
    traits: np.ndarray
    """The embedding that `texture_network` gives each cell, as `(cell, trait)`."""
    border_chance: np.ndarray
    """The probability that a border runs through each cell, according to `texture_network`."""
    places: np.ndarray
    """The row and column of each cell."""
    weights: np.ndarray
    """The number of the image's cells that each cell stands for."""
    links: np.ndarray
    """The two cells of each pair of neighbours, as `(2, link)`."""
    beyond: np.ndarray
    """The next cell in line beyond each end of a link, or the end itself if there is none."""
    pooling: float
    """The sigma, in cells, of a blur that is just wide enough to even out a texture's elements."""

    @classmethod
    def of(cls, survey: xr.Dataset, pooling: float) -> Self:
        """Link the cells of a survey and sort their features by kind. `pooling` is in cells."""
        features = survey["features"].data
        is_colour, is_trait, is_border = (_planes_of(survey, name) for name in PARTS)
        centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = features - centre
        links, beyond = _links(survey["place"].data)
        level = np.eye(len(centre), dtype=np.float32)
        runs = centred[:, is_colour][np.array([beyond[0], *links, beyond[1]])]
        level[np.ix_(is_colour, is_colour)] = without_slopes(runs)
        centred = centred @ level
        varies = (np.ptp(centred, axis=0) > 1e-3) & ~is_border
        varies[is_colour] &= _independent(centred[:, is_colour])
        axes = np.eye(len(centre), dtype=np.float32)[:, varies]
        if varies.sum() > COMPONENTS:
            scatter = axes.T @ (centred.T @ centred) @ axes
            axes = axes @ np.linalg.eigh(scatter).eigenvectors[:, -COMPONENTS:]
        varies[is_colour.argmax()] = True
        is_energy = varies & ~is_colour & ~is_trait
        return cls(
            table=centred @ axes,
            centre=centre,
            basis=level @ axes,
            energy=centred[:, is_energy],
            directions=compacted(survey["group"].data[is_energy]),
            colour=centred[:, varies & is_colour],
            traits=centred[:, is_trait],
            border_chance=2 * np.hypot(*features[:, is_border].T),
            places=survey["place"].data,
            weights=survey["weight"].data,
            links=links,
            beyond=beyond,
            pooling=pooling,
        )

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def appearance(self) -> np.ndarray:
        """Return each cell's contrast, brightness and chroma, in units of a slight difference."""
        contrast = self.energy.sum(axis=1, keepdims=True) / max(self.energy.shape[1], 1)
        brightness, chroma = self.colour[:, :1], self.colour[:, 1:]
        return np.hstack([contrast / CONTRAST, brightness / BRIGHTNESS, chroma / CHROMA])

    @cached_property
    def log_clutter(self) -> np.ndarray:
        """Return the mean log chance of a border in the surroundings of each cell.

        A few clean borders hardly raise a mean of logarithms. Roads, roofs and hedges do.
        """
        return self.pooled(np.log(self.border_chance + 0.001), 3)

    def averaged(self, values: np.ndarray) -> np.ndarray:
        """Average each cell with its four neighbours, and with itself in place of a missing one."""
        return _averaged(values, self.links, 1)

    def pooled(
        self, values: np.ndarray, sigmas: float = 1.0, within: np.ndarray | None = None
    ) -> np.ndarray:
        """Blur by `sigmas` times the pooling, and never across the borders of `within`."""
        links = self.links if within is None else self.links.compress(~self.on_border(within), 1)
        return _averaged(values, links, round((sigmas * self.pooling) ** 2 / PASS_VARIANCE))

    def on_border(self, groups: np.ndarray) -> np.ndarray:
        """Return which links join two groups."""
        return groups[self.links[0]] != groups[self.links[1]]

    def thickness(self, groups: np.ndarray) -> np.ndarray:
        """Return each group's area over its border's length, which is half a strip's width."""
        sizes = np.bincount(groups)
        ends = groups[self.links[:, self.on_border(groups)]]
        return sizes / (np.bincount(ends.ravel(), minlength=len(sizes)) + 1)


def _planes_of(survey: xr.Dataset, part: str) -> np.ndarray:
    found = np.equal([str(name).partition("[")[0] for name in survey["feature"].data], part)
    if not found.any() or "group" not in survey.coords:
        raise FlowtexError(f"the survey must be of a `stack` that has an input named '{part}'")
    return found


def _independent(channels: np.ndarray) -> np.ndarray:
    """Tell which channels are independent of those before them, unlike the copies in a grey RGB."""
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


def _averaged(values: np.ndarray, links: np.ndarray, passes: int) -> np.ndarray:
    table = np.array(values, np.float32, order="C").reshape(len(values), -1)
    return _blur_passes(table, _neighbours(links, len(table)), passes).reshape(values.shape)


@njit(nogil=True, cache=True)
def _neighbours(links: np.ndarray, count: int) -> np.ndarray:
    neighbours = np.arange(count).repeat(4).reshape(count, 4)
    found = np.zeros(count, np.intp)
    for link in range(links.shape[1]):
        for end in range(2):
            cell = links[end, link]
            neighbours[cell, found[cell]] = links[1 - end, link]
            found[cell] += 1
    return neighbours


@njit(nogil=True, cache=True)
def _blur_passes(table: np.ndarray, neighbours: np.ndarray, passes: int) -> np.ndarray:
    spare = np.empty_like(table)
    for _ in range(passes):
        for cell in range(len(table)):
            a, b = np.uintp(neighbours[cell, 0]), np.uintp(neighbours[cell, 1])
            c, d = np.uintp(neighbours[cell, 2]), np.uintp(neighbours[cell, 3])
            for n in range(table.shape[1]):
                total = table[cell, n] + table[a, n] + table[b, n] + table[c, n] + table[d, n]
                spare[cell, n] = np.float32(0.2) * total
        table, spare = spare, table
    return table
