"""What is to be learned from the outlines in one block. A picture is a volume of one plane."""

from typing import NamedTuple

import numpy as np
import scipy
import xarray as xr

from flowtex import Window

from ..objects.pieces import as_volume, pieces_of
from ..objects.watershed import distances

DEEPEST = 128
"""Distances from an object's edge are measured up to this many cells."""
LIGHTEST, HEAVIEST = 0.5, 3
"""An object's cells are weighted by the inverse of its radius, within these limits."""
CONTACT_WEIGHT = 1
"""This is added to the weight where two objects meet."""
WEIGHT_BOX = (1, 5, 5)
"""Both kinds of weight spread over a box of this shape."""


class Targets(NamedTuple):
    inside: np.ndarray
    depth: np.ndarray
    """The distance from the object's edge, as a share of the greatest in that object."""
    weight: np.ndarray
    """Each cell's weight in the loss. It is 0 at no data."""
    centres: np.ndarray
    """The z, y and x of each object's deepest cell."""


def cell_sizes(raster: xr.DataArray, window: Window) -> np.ndarray:
    """Return a cell's size along z, y and x, in cell widths."""
    return np.array([window.aspect if "z" in raster.dims else 1, 1, 1], np.float32)


def targets_of(labels: xr.DataArray, valid: xr.DataArray, window: Window) -> Targets:
    """Return the targets, for which each connected region of one id is an object.

    The side of the block and the border of no data are no edges, since an object may go on there.
    """

    ids, known = as_volume(labels.data, np.uint32), as_volume(valid.data, np.bool_)
    steps = cell_sizes(labels, window)
    if not known.all():
        nearest = scipy.ndimage.distance_transform_edt(~known, steps, False, return_indices=True)
        ids = ids[tuple(nearest)]
    numbers = pieces_of(ids, ids > 0, corners=True).numbers
    away, seen = distances(as_volume(numbers, np.uint32), steps, DEEPEST), numbers * known
    radii = np.ones(numbers.max() + 1, np.float32)
    np.maximum.at(radii, seen.ravel(), away.ravel())
    deepest = np.flatnonzero((away == radii[numbers]) & (seen > 0))
    firsts = deepest[np.unique(seen.ravel()[deepest], return_index=True)[1]]
    centres = np.column_stack(np.unravel_index(firsts, ids.shape))
    depth = np.minimum(away / radii[numbers], 1)
    return Targets(numbers > 0, depth, known * _weights(numbers, radii), centres)


def _weights(numbers: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Give more weight to small objects, and to the places where two objects meet."""

    typical = np.median(radii[1:]) if len(radii) > 1 else 1
    own = np.clip(typical / radii, LIGHTEST, HEAVIEST)
    weights = scipy.ndimage.maximum_filter(own[numbers] * (numbers > 0), WEIGHT_BOX)
    lowest = scipy.ndimage.minimum_filter(np.where(numbers, numbers, len(radii)), WEIGHT_BOX)
    meeting = scipy.ndimage.maximum_filter(numbers, WEIGHT_BOX) > lowest
    return np.where(weights > 0, weights, 1) + np.float32(CONTACT_WEIGHT) * meeting
