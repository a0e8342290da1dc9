"""Wrap NumPy arrays as DataArrays, quickly enough to do it for every node on every tile."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import as_strided


def rewrap(
    like: xr.DataArray,
    data: np.ndarray,
    dims: Sequence[Hashable] | None = None,
    coords: Mapping[Any, Any] | None = None,
) -> xr.DataArray:
    """Wrap an array in the dims and coordinates of another, whose height and width may differ.

    Parameters
    ----------
    like
        The DataArray whose dims and coordinates are taken.
    data
        The new values.
    dims
        The new dims, if they differ. The coordinates along those that `like` has are kept.
    coords
        The coordinates of new dims, as sequences by name or as `xarray.Coordinates`.
    """
    dims = like.dims if dims is None else dims
    try:
        variable = xr.Variable(dims, data)
    except ValueError:
        given = getattr(data, "shape", None)
        given = f"a {type(data).__name__}" if given is None else f"an array of shape {given}"
        raise ValueError(
            f"rewrap cannot give the dims {tuple(dims)} to {given}. It takes an array, and a name "
            f"for each of its axes. The input has the dims {like.dims}."
        ) from None
    old, new = like.variable.sizes, variable.sizes
    kept = {dim for dim in new if dim not in ("y", "x") and old.get(dim) == new[dim]}
    kept.difference_update(() if coords is None else coords)
    variables = {n: each for n, each in like.coords.variables.items() if kept >= set(each.dims)}
    indexes = (
        {n: index for n, index in like.xindexes.items() if n in variables} if variables else {}
    )
    for added in () if coords is None else _as_coordinates(coords):
        if any(new.get(dim) != size for dim, size in added.sizes.items()):
            raise ValueError(f"coordinates of sizes {dict(added.sizes)} do not fit {dict(new)}")
        variables |= added.variables
        indexes |= added.xindexes
    # xarray calls `fastpath` internal, so its version is pinned. The ordinary constructor copies
    # every index, which costs ten times as much, and half of all the time on a small image.
    return xr.DataArray(variable, variables, indexes=indexes, fastpath=True)


def _as_coordinates(coords: Mapping[Any, Any]) -> list[xr.Coordinates]:
    if isinstance(coords, xr.Coordinates):
        return [coords]
    arrays = {dim: np.asarray(values) for dim, values in coords.items()}
    return [_coordinate(dim, each.dtype, tuple(each.tolist())) for dim, each in arrays.items()]


@lru_cache(maxsize=1024)
def _coordinate(dim: str, dtype: np.dtype, values: tuple[Any, ...]) -> xr.Coordinates:
    return xr.Coordinates({dim: np.array(values, dtype)})


def as_samples(raster: xr.DataArray, keep: np.ndarray | None = None) -> xr.DataArray:
    """Return a raster's pixels, or those where `keep` is true, along one `sample` dim."""
    ahead = raster.ndim - 2 - ("z" in raster.dims)
    data = (
        raster.data.reshape(*raster.shape[:ahead], -1) if keep is None else raster.data[..., keep]
    )
    return rewrap(raster, np.ascontiguousarray(data), (*raster.dims[:ahead], "sample"))


def with_z(like: xr.DataArray, data: np.ndarray) -> xr.DataArray:
    """Wrap `data`, which has a z axis ahead of y, in the other dims of the picture `like`."""
    return rewrap(like, data, (*like.dims[:-2], "z", "y", "x"))


def first_plane(volume: xr.DataArray) -> xr.DataArray:
    return rewrap(volume, volume.data[..., 0, :, :], (*volume.dims[:-3], "y", "x"))


def flat_view(data: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Return an array's memory as a flat array, where each plane starts, and the pitch of its rows.

    This is for compiled kernels. A cropped view is not copied, and every input has the same type,
    so a kernel is compiled once. Row `y` of plane `p` starts at `starts[p] + y * pitch`.

    Parameters
    ----------
    data
        An array whose last two axes are y and x. It is copied unless it is float32 with unbroken
        rows.
    """
    if data.dtype != np.float32 or data.strides[-1] != 4 or min(data.strides) < 0:
        data = np.ascontiguousarray(data, np.float32)
    *lead, pitch, _ = (stride // 4 for stride in data.strides)
    starts = [0]
    for size, step in zip(data.shape[:-2], lead, strict=True):
        starts = [start + step * index for start in starts for index in range(size)]
    length = max(starts, default=0) + (data.shape[-2] - 1) * pitch + data.shape[-1]
    return as_strided(data, (length,), (4,), writeable=False), np.array(starts, np.intp), pitch
