"""A bounded set of patches that shows every texture of an image, however rare."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Features, Seed, Valid, Value, Window, reduce

PATCH = 32
"""The side of a patch, in cells."""
SQUARE = 8
"""Patches are compared by the mean features of their squares, which have this side."""
WIDE = 160
"""With more features than this, fewer cells are kept, so that the value stays as small."""
APART = 2**28
"""Rows between the places of one image and the next."""


@dataclass
class _Patch:
    table: np.ndarray
    """`(cell, feature)`."""
    places: np.ndarray
    """Each cell's row and column."""
    square: np.ndarray
    """Each cell's square, counted from 0 within the patch."""
    means: np.ndarray
    """`(square, feature)`."""
    weights: np.ndarray
    """For each square, how many of the image's cells it stands for."""
    lot: float
    """The patches with the lowest lots are a fair sample."""


def _keep_patches(partials: Iterator[xr.Dataset], cells: int, seed: int) -> xr.Dataset:
    kept: list[_Patch] = []
    image, last_corner = 0, (-1, -1)
    for partial in partials:
        corner = tuple(partial["corner"].data)
        image += corner <= last_corner  # In training, another image's blocks may follow.
        last_corner = corner
        places = partial["place"].data + corner + (image * APART, 0)
        room = cells * WIDE // max(partial.sizes["feature"], WIDE)
        kept = _thinned([*kept, *_patches(partial["features"].data, places, seed)], room)
    weights = [(patch.weights / np.bincount(patch.square))[patch.square] for patch in kept]
    return xr.Dataset(
        {
            "features": (("cell", "feature"), np.concatenate([patch.table for patch in kept])),
            "place": (("cell", "axis"), np.concatenate([patch.places for patch in kept])),
            "weight": ("cell", np.concatenate(weights)),
            "step": partial["step"],
        },
        partial.coords,
    )


@reduce(combine=_keep_patches)
def survey(
    features: Features,
    valid: Valid,
    *,
    cells: Annotated[int, Field(ge=PATCH**2, le=2**20)] = 32 * PATCH**2,
    seed: Seed = 0,
    window: Window,
) -> Value:
    """Look at the whole image, and keep the features of patches that together show all of it.

    A small image is kept whole. Of a larger one, half of what is kept is a fair sample, and the
    rest are the patches of 32 x 32 cells that are least like any other kept. So a texture that a
    sample would miss is there too. The value has each cell's `features`, its `place`, and as its
    `weight` the number of the image's cells that it stands for.

    cells
        How many to keep at most. With over 160 features, it is less in proportion.
    seed
        Picks the fair sample.
    """
    inside = valid.data.astype(bool)
    return xr.Dataset(
        {
            "features": (("cell", "feature"), np.moveaxis(features.data, 0, -1)[inside]),
            "place": (("cell", "axis"), np.argwhere(inside)),
            "corner": ("axis", [window.box.top, window.box.left]),
            "step": window.step,
        },
        features.drop_vars("weight", errors="ignore").coords,
    )


def _patches(table: np.ndarray, places: np.ndarray, seed: int) -> Iterator[_Patch]:
    rows, columns = (places // PATCH).T
    which = rows * (columns.max() + 1) + columns
    for members in (np.flatnonzero(which == each) for each in np.unique(which)):
        down, across = (places[members] % PATCH // SQUARE).T
        _, square, sizes = np.unique(down * PATCH + across, return_inverse=True, return_counts=True)
        shares = (square == np.arange(len(sizes))[:, None]) / sizes[:, None]
        own = table[members]
        lot = np.random.default_rng([seed, rows[members[0]], columns[members[0]]]).random()
        yield _Patch(own, places[members], square, np.float32(shares) @ own, 1.0 * sizes, lot)


def _thinned(patches: list[_Patch], room: int) -> list[_Patch]:
    """Drop the patch that the others explain best, until the rest fit in `room` cells."""
    # A sliver takes some room too, or a speckled mask would leave thousands of patches.
    sizes = np.array([max(len(patch.table), PATCH**2 // 4) for patch in patches])
    if sizes.sum() <= room:
        return patches
    by_lot = np.argsort([patch.lot for patch in patches])
    fair = by_lot[: max(np.count_nonzero(sizes[by_lot].cumsum() <= room // 2), 1)]
    owner = np.repeat(np.arange(len(patches)), [len(patch.means) for patch in patches])
    starts = np.flatnonzero(np.diff(owner, prepend=-1))
    distances = _distances(patches)
    distances[owner[:, None] == owner] = np.inf
    likeness = np.add.reduceat(1 / np.square(1 + distances), starts, axis=1)
    filled = np.concatenate([np.bincount(patch.square) for patch in patches])

    kept = np.ones(len(patches), bool)
    while sizes[kept].sum() > room and kept.sum() > len(fair):
        unexplained = filled / np.sqrt(likeness[:, kept].sum(axis=1))
        novelty = np.where(kept, np.add.reduceat(unexplained, starts) / sizes, np.inf)
        novelty[fair] = np.inf
        kept[novelty.argmin()] = False

    weights = np.concatenate([patch.weights for patch in patches])
    gone, left = np.flatnonzero(~kept[owner]), np.flatnonzero(kept[owner])
    np.add.at(weights, left[distances[gone][:, left].argmin(axis=1)], weights[gone])
    for patch, own in zip(patches, np.split(weights, starts[1:]), strict=True):
        patch.weights = own
    return [patch for patch, keep in zip(patches, kept, strict=True) if keep]


def _distances(patches: list[_Patch]) -> np.ndarray:
    """Between every two squares, squared, in units of each feature's variance within a patch."""
    variance = np.median([patch.means.var(axis=0) for patch in patches], axis=0)
    points = np.concatenate([patch.means for patch in patches])
    points = (points - points.mean(axis=0)) / np.sqrt((variance + 1e-3) * len(variance))
    lengths = np.square(points).sum(axis=1)
    return np.maximum(lengths[:, None] + lengths - 2 * points @ points.T, 0)
