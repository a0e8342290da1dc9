"""Choose a limited number of patches that show every texture of an image, however rare."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from flowtex import Features, Valid, Value, Window, reduce

PATCH = 32
"""A patch has this side, in cells."""
SQUARE = 8
"""Patches are compared by the mean features of their squares, which have this side."""
MOST_FEATURES = 160
"""Fewer cells are kept if each has more features than this, so that the value grows no larger."""
MOST_WEIGHT = 16
"""A square's weight is capped at this many squares when patches are dropped.

Otherwise a texture that first appears late in a huge image could never displace those before it.
"""
IMAGE_OFFSET = 2**28
"""The rows of each further training image are offset by this much, to keep images apart."""


@dataclass
class _Patch:
    table: np.ndarray
    """The features of the cells, as `(cell, feature)`."""
    places: np.ndarray
    """Each cell's row and column."""
    square: np.ndarray
    """Each cell's square, counted from 0 within the patch."""
    means: np.ndarray
    """The mean features of the squares, as `(square, feature)`."""
    weights: np.ndarray
    """Each square stands for this many of the image's cells."""


def _keep_patches(partials: Iterator[xr.Dataset], cells: int) -> xr.Dataset:
    kept: list[_Patch] = []
    image, last_corner = 0, (-1, -1)
    for partial in partials:
        corner = tuple(partial["corner"].data)
        image += corner <= last_corner  # In training, another image's blocks may follow.
        last_corner = corner
        places = partial["place"].data + corner + (image * IMAGE_OFFSET, 0)
        room = cells * MOST_FEATURES // max(partial.sizes["feature"], MOST_FEATURES)
        kept = _drop_redundant([*kept, *_patches(partial["features"].data, places)], room)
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


@reduce(combine=_keep_patches, retired=("seed",))
def survey(
    features: Features,
    valid: Valid,
    *,
    cells: Annotated[int, Field(ge=PATCH**2, le=2**20)] = 32 * PATCH**2,
    window: Window,
) -> Value:
    """Look at the whole image, and keep the features of patches that together show all of it.

    A small image is kept whole. Of a larger one, the patches of 32 x 32 cells are kept that best
    stand in for all the others. A common texture gets several, and a rare one that a random sample
    would miss is there too. The value has each cell's `features`, its `place`, and as its `weight`
    the number of the image's cells that it stands for.

    cells
        How many to keep at most. With over 160 features, it is less in proportion.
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


def _patches(table: np.ndarray, places: np.ndarray) -> Iterator[_Patch]:
    rows, columns = (places // PATCH).T
    which = rows * (columns.max() + 1) + columns
    for members in (np.flatnonzero(which == each) for each in np.unique(which)):
        down, across = (places[members] % PATCH // SQUARE).T
        _, square, sizes = np.unique(down * PATCH + across, return_inverse=True, return_counts=True)
        shares = (square == np.arange(len(sizes))[:, None]) / sizes[:, None]
        own = table[members]
        yield _Patch(own, places[members], square, np.float32(shares) @ own, 1.0 * sizes)


def _drop_redundant(patches: list[_Patch], room: int) -> list[_Patch]:
    """Drop the patch that the others stand in for best, until the rest fit in `room` cells.

    This is backward elimination for k-medoids. Each square of a dropped patch hands its weight to
    the most similar square that is kept, which makes that one's patch dearer to drop.
    """
    # A sliver takes some room too, or a speckled mask would leave thousands of patches.
    sizes = np.array([max(len(patch.table), PATCH**2 // 4) for patch in patches])
    if sizes.sum() <= room:
        return patches
    owner = np.repeat(np.arange(len(patches)), [len(patch.means) for patch in patches])
    starts = np.flatnonzero(np.diff(owner, prepend=-1))
    weights = np.concatenate([patch.weights for patch in patches])
    filled = np.concatenate([np.bincount(patch.square) for patch in patches])
    distances = _distances(patches)
    distances[owner[:, None] == owner] = np.inf
    to_patch = np.minimum.reduceat(distances, starts, axis=1)

    kept = np.ones(len(patches), bool)
    while sizes[kept].sum() > room and kept.sum() > 1:
        # The root and the limit let a rare texture outbid one more patch of a common one.
        importance = filled * np.sqrt(np.minimum(weights / filled, MOST_WEIGHT))
        losses = importance * to_patch[:, kept].min(axis=1)
        dropped = np.where(kept, np.add.reduceat(losses, starts) / sizes, np.inf).argmin()
        kept[dropped] = False
        gone, left = np.flatnonzero(owner == dropped), np.flatnonzero(kept[owner])
        np.add.at(weights, left[distances[gone][:, left].argmin(axis=1)], weights[gone])

    for patch, own in zip(patches, np.split(weights, starts[1:]), strict=True):
        patch.weights = own
    return [patch for patch, keep in zip(patches, kept, strict=True) if keep]


def _distances(patches: list[_Patch]) -> np.ndarray:
    """Return the squared distances between squares, in units of the variance within a patch."""
    variance = np.median([patch.means.var(axis=0) for patch in patches], axis=0)
    points = np.concatenate([patch.means for patch in patches])
    points = (points - points.mean(axis=0)) / np.sqrt((variance + 1e-3) * len(variance))
    lengths = np.square(points).sum(axis=1)
    return np.maximum(lengths[:, None] + lengths - 2 * points @ points.T, 0)
