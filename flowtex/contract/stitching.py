"""Give one number to each object that a node found in overlapping windows.

What one window has of an object is a piece, whose key is made of the window's number and its id
there. Touching is not enough to join two pieces, since neighbouring objects touch too. They are
joined where both windows outline much the same region of their overlap.
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import xarray as xr

from flowtex.contract.lattice import (
    AxisWindows,
    Lattice,
    WindowIndex,
    WindowResults,
    box_like,
    spans_of,
)
from flowtex.contract.node import Node
from flowtex.contract.ports import Dims, Value
from flowtex.contract.signature import signature_of
from flowtex.contract.window import Box, Window, cells

LEAST_IOU = 0.5
"""Two regions match above this intersection over union, so that each has one match at most."""
WindowIds = Annotated[xr.DataArray, Dims(..., "z", "y", "x", labels=True, objects=True)]


def keys_of(lattice: Lattice, index: WindowIndex, ids: np.ndarray) -> np.ndarray:
    """Return keys for a window's ids that no other window's pieces have."""
    return ids.astype(np.int64) + (lattice.number(index) << 32)


def stitch(ids: WindowIds, *, lattice: Lattice, window: Window) -> Value:
    """List the pieces in the windows of a block, and the pairs of them that are one object."""
    lattice = lattice.over(window.whole)
    spans = zip(lattice, spans_of(window.box), strict=True)
    indices = [range(span.start // row.pitch, cells(span.stop, row.pitch)) for row, span in spans]
    results = WindowResults(lattice, ids.data, box_like(window.box, indices))
    present = set(lattice.among(results.indices))
    pieces, pairs = [], [np.empty((2, 0), np.int64)]
    for index in sorted(present):
        own = results.of(index, lattice.part(AxisWindows.own, index))
        pieces.append(keys_of(lattice, index, np.unique(own[own > 0])))
        for axis in range(3):
            following = tuple(each + (n == axis) for n, each in enumerate(index))
            if following in present and lattice[axis].overlap:
                pairs.append(_matches(results, index, following, axis))
    return xr.Dataset(
        {"key": ("piece", np.concat(pieces)), "pairs": (("side", "pair"), np.hstack(pairs))}
    )


def _matches(
    results: WindowResults, first: WindowIndex, second: WindowIndex, axis: int
) -> np.ndarray:
    """Return the keys of the pieces that match in two windows that are neighbours along `axis`."""
    from skimage.measure import label

    lattice = results.lattice
    shared = lattice.part(AxisWindows.kept, first) & lattice.part(AxisWindows.kept, second)
    # Near their other sides both windows see too little. One cell more joins objects by a corner.
    spans = list(spans_of(lattice.part(AxisWindows.own, first).grown(1, 1) & shared))
    spans[axis] = spans_of(shared)[axis]
    zone: Box = box_like(shared, spans)
    ids = [results.of(index, zone) for index in (first, second)]
    # A bent object crosses the overlap more than once, and one window may not see that it is one.
    one, other = (label(each, connectivity=1).astype(np.int64) for each in ids)
    both = (one > 0) & (other > 0)
    pairs, where, common = np.unique(one[both] << 32 | other[both], True, return_counts=True)
    areas = np.bincount(one.ravel())[pairs >> 32] + np.bincount(other.ravel())[pairs & 0xFFFFFFFF]
    where = where[common > LEAST_IOU * (areas - common)]
    found = zip((first, second), ids, strict=True)
    return np.stack([keys_of(lattice, index, each[both][where]) for index, each in found])


def number_objects(partials: Iterator[xr.Dataset]) -> xr.Dataset:
    """Give each piece that reaches into its window's own cells the number of its object."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    listed = [(each["key"].data, each["pairs"].data) for each in partials]
    keys, pairs = (np.hstack(column) for column in zip(*listed, strict=True))
    keys, known = np.unique(keys), np.union1d(keys, pairs)
    links = np.ones(pairs.shape[1], bool), tuple(known.searchsorted(pairs))
    objects = connected_components(coo_array(links, (len(known),) * 2), directed=False)[1]
    numbers = np.unique(objects[known.searchsorted(keys)], return_inverse=True)[1] + 1
    columns = {"key": keys, "number": numbers.astype(np.uint32), "matched": np.isin(keys, pairs)}
    return xr.Dataset({name: ("piece", column) for name, column in columns.items()})


STITCH = Node(stitch, "reduce", signature_of(stitch), combine=number_objects, keeps=8)
STITCH.standard = True
