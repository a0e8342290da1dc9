"""Compare the maps of two dates pixel by pixel, to find which class turned into which."""

from typing import Annotated

import numpy as np
import xarray as xr

from flowtex import Context, Dims, Labels, node

_NO_IMAGE = Context()


@node(grid=1)
def transitions(
    before: Labels, after: Labels, *, context: Context = _NO_IMAGE
) -> Annotated[xr.DataArray, Dims("y", "x", labels=True, pairs=True)]:
    """Give each pixel a class such as `forest to grass`, from its classes in two maps.

    The two maps need not have the same classes or ids. A pixel that either of them leaves without
    a class has none. The pairs are numbered from 1, in the order of `before` and then of `after`.
    """
    pairs = np.array(context.pairs, np.int64).reshape(-1, 2)
    (firsts, rows), (seconds, columns) = (np.unique(ids, return_inverse=True) for ids in pairs.T)
    table = np.zeros((len(firsts) + 1, len(seconds) + 1), np.uint16)
    table[rows + 1, columns + 1] = np.arange(len(pairs)) + 1
    places = firsts.searchsorted(before.data, "right"), seconds.searchsorted(after.data, "right")
    return before.copy(data=table[places])
