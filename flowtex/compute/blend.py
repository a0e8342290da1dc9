"""Joining the results of a node's windows into one raster.

Which windows a cell is made from, and in what order, does not depend on the cells that are wanted.
"""

import numpy as np
import xarray as xr

from flowtex.contract.lattice import AxisWindows, WindowResults, spans_of
from flowtex.contract.stitching import keys_of
from flowtex.contract.window import Box


def blended(results: WindowResults, wanted: Box) -> np.ndarray:
    """Return the weighted mean of the windows, or for labels those of the nearest window."""
    lattice, labels = results.lattice, results.data.dtype.kind != "f"
    out = np.zeros((*results.data.shape[:-6], *wanted.shape), results.data.dtype)
    for index in lattice.among(results.indices):
        if not (
            part := lattice.part(AxisWindows.own if labels else AxisWindows.kept, index) & wanted
        ).area:
            continue
        data = results.of(index, part)
        shares = () if labels else map(AxisWindows.weights, lattice, index, spans_of(part))
        for axis, share in enumerate(shares):
            if share.min() < 1:
                data = data * share.reshape(-1, *[1] * (2 - axis))
        out[..., *part.within(wanted)] += data
    return out


def stitched(results: WindowResults, wanted: Box, pieces: xr.Dataset) -> np.ndarray:
    """Return each cell's object in the nearest window, renumbered as `pieces` says.

    An object that the neighbouring window has missed is not cut off where that window takes over.
    """
    lattice, out = results.lattice, np.zeros(wanted.shape, np.uint32)
    keys, numbers, matched = (pieces[name].data for name in ("key", "number", "matched"))
    for which in (AxisWindows.own, AxisWindows.kept) if len(keys) else ():
        for index in lattice.among(results.indices):
            if not (part := lattice.part(which, index) & wanted).area:
                continue
            ids, into = results.of(index, part), out[part.within(wanted)]
            free = (ids > 0) & (into == 0)
            found = keys_of(lattice, index, ids[free])
            rows = keys.searchsorted(found).clip(max=len(keys) - 1)
            drawn = (keys[rows] == found) & (which is AxisWindows.own or ~matched[rows])
            into[free] = numbers[rows] * drawn
    return out
