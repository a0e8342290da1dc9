"""Wrapping arrays as DataArrays, at a cost that can be paid for every node on every tile."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import as_strided


def rewrap(
    like: xr.DataArray, data: np.ndarray, dims: Sequence[Hashable] | None = None
) -> xr.DataArray:
    """`data` under the dims and coordinates of `like`, though its height and width may differ.

    With `dims`, it takes those instead, and keeps the coordinates along the ones that `like` has.
    """
    if dims is None and data.shape[:-2] == like.shape[:-2] and like.dims[-2:] == ("y", "x"):
        return _resized(like, data)
    dims = like.dims if dims is None else dims
    sizes = zip(dims, data.shape, strict=True)
    kept = {dim for dim, size in sizes if dim not in ("y", "x") and like.sizes.get(dim) == size}
    coords = {n: each for n, each in like.coords.variables.items() if kept.issuperset(each.dims)}
    indexes = {name: index for name, index in like.xindexes.items() if name in coords}
    return xr.DataArray(data, xr.Coordinates(coords, indexes), dims)


def _resized(like: xr.DataArray, data: np.ndarray) -> xr.DataArray:
    coords = like.coords
    if placed := [n for n, each in coords.variables.items() if {"y", "x"} & set(each.dims)]:
        return _resized(like.drop_vars(placed), data)
    if not coords:
        return xr.DataArray(data, dims=like.dims)
    if data.shape != like.shape:
        return xr.DataArray(data, coords, like.dims)
    wrapped = like.copy(deep=False, data=data)  # A third of the constructor's cost.
    wrapped.name, wrapped.attrs = None, {}
    return wrapped


def as_samples(raster: xr.DataArray, keep: np.ndarray | None = None) -> xr.DataArray:
    """A raster's pixels, or those where `keep` is true, along one `sample` dim."""
    data = raster.data.reshape(*raster.shape[:-2], -1) if keep is None else raster.data[..., keep]
    return rewrap(raster, np.ascontiguousarray(data), (*raster.dims[:-2], "sample"))


def flat_view(data: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The float32 memory under `data`, where each plane starts in it, and the distance of rows.

    For compiled kernels: a cropped view is not copied, and every input has one type.
    """
    if data.dtype != np.float32 or data.strides[-1] != 4 or min(data.strides) < 0:
        data = np.ascontiguousarray(data, np.float32)
    *lead, pitch, _ = (stride // 4 for stride in data.strides)
    starts = [0]
    for size, step in zip(data.shape[:-2], lead, strict=True):
        starts = [start + step * index for start in starts for index in range(size)]
    length = max(starts, default=0) + (data.shape[-2] - 1) * pitch + data.shape[-1]
    return as_strided(data, (length,), (4,), writeable=False), np.array(starts, np.intp), pitch
