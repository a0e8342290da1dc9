"""Wrapping arrays as DataArrays, at a cost that can be paid for every node on every tile."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr


def rewrap(
    like: xr.DataArray, data: np.ndarray, dims: Sequence[Hashable] | None = None
) -> xr.DataArray:
    """`data` under the dims and coordinates of `like`, though its height and width may differ.

    With `dims`, it takes those instead, and keeps the coordinates along the ones that `like` has.
    """
    variable = xr.Variable(like.dims if dims is None else dims, data)
    kept = {
        dim
        for dim, size in variable.sizes.items()
        if dim not in ("y", "x") and like.sizes.get(dim) == size
    }
    coords = {n: each for n, each in like.coords.variables.items() if kept.issuperset(each.dims)}
    indexes = {name: index for name, index in like.xindexes.items() if name in coords}
    # The ordinary constructor copies every index, which costs ten times as much.
    return xr.DataArray(variable, coords, indexes=indexes, fastpath=True)


def as_samples(raster: xr.DataArray, keep: np.ndarray | None = None) -> xr.DataArray:
    """A raster's pixels, or those where `keep` is true, along one `sample` dim."""
    data = raster.data.reshape(*raster.shape[:-2], -1) if keep is None else raster.data[..., keep]
    return rewrap(raster, np.ascontiguousarray(data), (*raster.dims[:-2], "sample"))
